"""`make lint` catches an import cycle wherever it is, and however it is hidden."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PLANTED = {
    "inside a function": {
        "codecs/shape.py": "def late():\n    import lazy_dagster.codecs.declared",
    },
    "under TYPE_CHECKING": {
        "agents/dialogue.py": "if TYPE_CHECKING:\n    import lazy_dagster.agents.agent",
    },
    "through a package's __init__": {
        "registry/errors.py": "from lazy_dagster.registry import Registry",
    },
    "between deep folders, though not between their modules": {
        "registry/backends/s3/one.py": "import lazy_dagster.registry.backends.local.two",
        "registry/backends/s3/two.py": "",
        "registry/backends/local/one.py": "import lazy_dagster.registry.backends.s3.two",
        "registry/backends/local/two.py": "",
    },
}


def lint(folder, additions):
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "lazy_dagster", folder / "lazy_dagster", ignore=ignore)
    for path, code in additions.items():
        with open(folder / "lazy_dagster" / path, "a") as module:
            print(code, file=module)
    command = [Path(sys.executable).with_name("lint-imports"), "--config", ROOT / "pyproject.toml"]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_the_source_has_no_cycle(tmp_path):
    linted = lint(tmp_path, {})
    assert linted.returncode == 0, linted.stdout


@pytest.mark.parametrize("where", PLANTED)
def test_a_planted_cycle_is_caught(tmp_path, where):
    linted = lint(tmp_path, PLANTED[where])
    assert linted.returncode == 1
    assert "in a cycle BROKEN" in linted.stdout
