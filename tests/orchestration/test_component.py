import json
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

from lazy_dagster import Registry

pytestmark = pytest.mark.slow

TYPE = "lazy_dagster.orchestration.component.PlanComponent"
PROJECT = """
[project]
name = "shop"
version = "0"

[tool.dg]
directory_type = "project"

[tool.dg.project]
root_module = "shop"
"""
DEFINITIONS = """
from pathlib import Path
import dagster as dg

@dg.definitions
def defs():
    return dg.load_from_defs_folder(path_within_project=Path(__file__).parent)
"""
SETTINGS = f"""
type: {TYPE}
attributes:
  plan: .plan:plan
  partitions_def: {{type: daily, start_date: "2015-01-01", end_date: "2015-02-01"}}
  key_prefix: finance
  group: books
  restate: auto
  owners: ["team:treasury"]
  automation_condition: "{{{{ dg.AutomationCondition.eager() }}}}"
"""


@pytest.fixture
def dg(tmp_path):
    package = tmp_path / "src" / "shop"
    (package / "defs").mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "defs" / "__init__.py").touch()
    (package / "definitions.py").write_text(DEFINITIONS)
    (tmp_path / "pyproject.toml").write_text(PROJECT)

    path = os.pathsep.join([str(tmp_path / "src"), str(Path(__file__).parents[2])])

    def run(*arguments, ok=True):
        done = subprocess.run(
            [Path(sys.executable).with_name("dg"), *arguments],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": path, "COLUMNS": "300"},
            capture_output=True,
            text=True,
        )
        assert (done.returncode == 0) == ok, done.stdout + done.stderr
        return done.stdout if ok else done.stdout + done.stderr

    run.defs = package / "defs"
    return run


def test_dg_scaffolds_checks_lists_and_launches_plans_named_in_yaml(dg, monkeypatch):
    dg("scaffold", "defs", TYPE, "orders")
    dg("scaffold", "defs", TYPE, "refunds")
    (dg.defs / "orders" / "defs.yaml").write_text(SETTINGS)
    dg("check", "yaml")
    dg("check", "defs")

    listed = json.loads(dg("list", "defs", "--json"))
    assert {asset["asset_key"] for asset in listed["assets"]} == {
        *("finance/orders/numbers", "finance/orders/total"),
        *("refunds/numbers", "refunds/total"),
    }
    assert [job["name"] for job in listed["jobs"]].count("registry_restate") == 1
    monkeypatch.syspath_prepend(dg.defs.parents[1])
    specs = pkgutil.resolve_name("shop.definitions:defs")().resolve_all_asset_specs()
    (total,) = (spec for spec in specs if spec.key.path == ["finance", "orders", "total"])
    assert (total.group_name, list(total.owners)) == ("books", ["team:treasury"])
    assert total.automation_condition.get_label() == "eager"

    dg("launch", "--assets", "group:books", "--partition", "2015-01-15")
    assert Registry().load("orders/total", "2015-01-15") == 45


DBT = {
    "dbt_project.yml": "{name: marts, profile: marts, models: {+meta: {publish: true}}}",
    "models/doubled.sql": "select value * {{ var('by') }} from {{ source('refunds', 'total') }}",
    "models/schema.yml": (
        "sources: [{name: refunds, config: {meta: {registry: true}}, tables: [{name: total}]}]"
    ),
}


def test_a_dbt_project_is_a_component_beside_the_plans(dg, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "marts" / "models").mkdir(parents=True)
    for name, text in DBT.items():
        (tmp_path / "marts" / name).write_text(text)
    dg("scaffold", "defs", TYPE, "refunds")
    dg("scaffold", "defs", TYPE.replace("Plan", "Dbt"), "marts", "--project", "marts")
    with open(dg.defs / "marts" / "defs.yaml", "a") as file:
        file.write("  vars: {by: 2}\n")
    dg("check", "yaml")
    dg("launch", "--assets", "*")
    registry = Registry()
    assert registry.sql("from marts.doubled").fetchall() == [(2 * registry.load("refunds/total"),)]


def test_a_name_that_is_no_plan_is_explained(dg):
    dg("scaffold", "defs", TYPE, "orders", "--plan", "json:dumps")
    assert "Name a Plan as module:name" in dg("list", "defs", ok=False)
