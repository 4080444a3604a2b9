"""The command in a project that `dg` lays out, which has no workspace.yaml and is not installed."""

import os
import sys
from unittest.mock import patch

import pytest

from lazy_dagster import Registry

SETTINGS = '[tool.dg]\ndirectory_type = "project"\n[tool.dg.project]\nroot_module = "{}"\n'
PLAN = """
from lazy_dagster import Plan

def module() -> str:
    return __name__

plan = Plan("{}", module)
"""
FILES = {
    "pyproject.toml": SETTINGS.format("store"),
    "src/store/__init__.py": "",
    "src/store/defs/__init__.py": "",
    "src/store/definitions.py": """
from pathlib import Path
import dagster as dg
from lazy_dagster import Plan, build_definitions

def one() -> int:
    return 1

more = build_definitions(Plan("more", one), registry="data/registry")

@dg.definitions
def defs():
    return dg.Definitions.merge(more, dg.load_from_defs_folder(path_within_project=Path(__file__)))
""",
    "src/store/defs/orders/plan.py": PLAN.format("orders"),
    "src/store/defs/orders/defs.yaml": """
type: lazy_dagster.orchestration.component.PlanComponent
attributes:
  plan: .plan:plan
  registry: data/registry
  partitions_def: {type: daily, start_date: "2015-01-01", end_date: "2015-02-01"}
""",
}
DEPLOY = "from lazy_dagster import build_definitions\ndefs = build_definitions(plan)\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def flat_project(folder, name):
    settings = 'directory_type = "project"\n[project]\nroot_module = "{0}"\n'
    settings += 'code_location_target_module = "{0}.deployed"\n'
    code = {f"{name}/__init__.py": "", f"{name}/deployed.py": PLAN.format(name) + DEPLOY}
    write(folder / name, {"dg.toml": settings.format(name), **code})


@pytest.fixture(autouse=True)
def _restored():
    with patch.dict(os.environ):
        os.environ.pop("LAZY_DAGSTER_HOME", None)
        yield
    for name in [name for name in sys.modules if name.startswith("store.")]:
        del sys.modules[name]  # A folder with no __init__.py has no file for `cli` to go by.


@pytest.mark.slow
def test_a_component_runs_from_a_subfolder_with_its_registry_and_partitions(
    cli, project, monkeypatch
):
    write(project, FILES)
    monkeypatch.chdir(project / "src/store/defs")

    assert cli("run orders --from 2015-01-30 --to 2015-01-31").code == 0
    assert "has no partition '2015-02-01'" in cli("run orders -k 2015-02-01").err
    assert cli("run more").code == 0

    with Registry(project / "data/registry", create=False) as registry:
        assert registry.load("orders/module", "2015-01-31") == "store.defs.orders.plan"
    (project / ".env").write_text("LAZY_DAGSTER_HOME=data/registry\n")
    assert cli("status orders 2015-01-30").code == 0
    os.environ["LAZY_DAGSTER_HOME"] = str(project / "elsewhere")
    assert "elsewhere" in cli("status orders 2015-01-30").err.replace("\n", "")


@pytest.mark.parametrize("name", ["store.defs.orders.plan:plan", "src/store/defs/orders/plan.py"])
def test_a_module_has_the_name_that_dg_gives_it(cli, project, name):
    write(project, FILES)
    assert cli("run", name).code == 0
    assert Registry().load("orders/module") == "store.defs.orders.plan"


def test_a_dg_workspace_has_the_plans_of_all_its_projects(cli, project, monkeypatch):
    listed = (
        'directory_type = "workspace"\n[workspace]\nprojects = [{path = "north"}, {path = "%s"}]'
    )
    write(project, {"dg.toml": listed % "south"})
    for name in ("north", "south"):
        flat_project(project, name)
    assert [cli("run", name).code for name in ("north", "south")] == [0, 0]
    write(project, {"dg.toml": listed % "west"})
    assert "is no dg project" in " ".join(cli("run north").err.split())
    monkeypatch.chdir(project / "north")
    assert "no plan 'south'" in cli("run south").err


def test_a_workspace_yaml_above_is_used_only_if_it_loads_the_project(cli, project, monkeypatch):
    for name in ("north", "south"):
        flat_project(project, name)
    monkeypatch.chdir(project / "north")
    entry = "  - python_file: {0}/{0}/deployed.py\n"
    write(project, {"workspace.yaml": "load_from:\n" + entry.format("south")})
    assert [cli("run", name).code for name in ("north", "south")] == [0, 1]
    with open(project / "workspace.yaml", "a") as file:
        file.write(entry.format("north"))
    assert cli("run south").code == 0


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ('[tool.dg]\ndirectory_type = "project"', "needs a root_module"),
        ("[tool.dg]\ndirectory_type = ", "not valid TOML"),
        (SETTINGS.format("absent"), "no module 'absent.definitions'"),
        ("not = [dg's", "no workspace.yaml or dg project"),
    ],
)
def test_settings_that_lead_to_no_code_are_explained(cli, project, settings, cause):
    write(project, {"pyproject.toml": settings})
    assert cause in " ".join(cli("run orders").err.split())
