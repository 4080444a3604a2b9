"""docs/api.md has every public name, as the code has it."""

import inspect
import re
from importlib import import_module

import pytest

from tests import api_reference
from tests.api_reference import MODULES, PAGE, ROOT

# Its one public name is also one of `lazy_dagster.orchestration`.
INTERNAL = {"lazy_dagster.orchestration.io_manager"}
NEEDS_TORCH = {"lazy_dagster.patterns.local"}


@pytest.fixture(scope="module")
def package():
    return api_reference.load()


def test_the_page_is_up_to_date(package):
    written = PAGE.read_text(encoding="utf-8").splitlines()
    assert written == api_reference.render(package).splitlines(), "python -m tests.api_reference"


def test_every_package_that_exports_names_is_on_the_page():
    exporting = {
        ".".join(init.parent.relative_to(ROOT).parts)
        for init in (ROOT / "lazy_dagster").rglob("__init__.py")
        if re.search(r"__all__|exports\(", init.read_text(encoding="utf-8"))
    }
    assert exporting - INTERNAL <= MODULES.keys()


def test_every_public_class_and_function_states_its_contract(package):
    items = (item for path in MODULES for item in api_reference.public(package, path).values())
    assert [item.path for item in items if not (item.docstring or item.is_attribute)] == []


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(MODULES.keys() - NEEDS_TORCH))
def test_the_parameters_read_from_the_source_are_those_at_run_time(package, path):
    for name, item in api_reference.public(package, path).items():
        real = getattr(import_module(path), name)
        if item.is_function or (item.is_class and "__init__" in item.all_members):
            given = list(inspect.signature(real.__init__ if item.is_class else real).parameters)
            at_run_time = [parameter for parameter in given[item.is_class :] if parameter[0] != "_"]
            assert [p.name for p in api_reference.parameters(item)] == at_run_time, name
