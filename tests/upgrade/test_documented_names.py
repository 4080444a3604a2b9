"""Every module, name and method in the docs of version 0.1 is still where they say it is."""

import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

NAMES = Path(__file__).with_name("documented_names.txt").read_text().split()


def test_every_documented_name_imports():
    missing = []
    for name in NAMES:
        try:
            pkgutil.resolve_name(name)
        except (ImportError, AttributeError) as error:
            missing.append(f"{name}: {error}")
    assert missing == []


@pytest.mark.parametrize(
    ("package", "name"), [("lazy_dagster", "Plan"), ("lazy_dagster.testing", "MockAgent")]
)
def test_a_package_that_loads_lazily_lists_its_names(package, name):
    script = f"import {package} as p; listed = dir(p); from {package} import *; "
    script += "print(*(name for name in listed if name in globals()))"
    listed = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert name in listed
    assert "exports" not in listed
