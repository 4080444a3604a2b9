import subprocess
import sys

import pytest

from lazy_dagster.orchestration.dbt import DbtError
from lazy_dagster.orchestration.dbt.manifest import load_manifest
from lazy_dagster.orchestration.dbt.project import Project


def test_the_project_is_parsed_again_only_when_what_it_reads_changes(shop, monkeypatch):
    parses = []

    def parse(self, arguments, scratch, database):
        parses.append(arguments)
        (scratch / "manifest.json").write_text(f'{{"parse": {len(parses)}}}')

    monkeypatch.setattr(Project, "invoke", parse)

    def current():
        return load_manifest(Project(shop))["parse"]

    assert [current(), current()] == [1, 1]
    (shop / "models" / "new.sql").write_text("select {{ env_var('SHOP_FLOOR', 0) }}")
    assert current() == 2
    monkeypatch.setenv("SHOP_FLOOR", "1")
    assert current() == 3
    monkeypatch.setenv("SHOP_OTHER", "1")
    (shop / "notes.md").write_text("Nothing that dbt reads.")
    assert current() == 3
    (shop / "models" / "large.sql").unlink()
    assert current() == 4
    assert [load_manifest(Project(shop, vars={"floor": n}))["parse"] for n in (1, 2, 1)] == [
        5,
        6,
        5,
    ]


def test_vars_reach_the_profile_and_a_secret_one_is_masked(shop):
    output = "{type: duckdb, path: \"{{ var('region') }}.duckdb\"}"
    (shop / "profiles.yml").write_text(f"shop: {{target: a, outputs: {{a: {output}}}}}")
    given = {"region": "north", "api_key": "dummy-0f3a9c71", "sort_key": "customer_7_name"}
    assert Project(shop, vars=given).warehouse == shop / "north.duckdb"
    assert str(DbtError("dummy-0f3a9c71 customer_7_name")) == "*** customer_7_name"


@pytest.mark.parametrize(
    ("given", "cause"), [("{a: 1}", "must be a mapping"), ({"a": [object()]}, "of type object")]
)
def test_vars_that_dbt_cannot_read_are_refused(shop, given, cause):
    with pytest.raises(DbtError, match=cause):
        Project(shop, vars=given)


@pytest.mark.parametrize(
    ("profile", "cause"),
    [
        ("shop: {target: a, outputs: {a: {type: snowflake}}}", "no target 'a' of type duckdb"),
        ("other: {}", "in profile 'shop'"),
        ("shop: {target: a, outputs: {a: {type: duckdb, path: 'md:x'}}}", "a local DuckDB file"),
        ("shop: {target: \"{{ env_var('SHOP_UNSET') }}\"}", "variable SHOP_UNSET"),
        ("shop: [", "not valid YAML"),
    ],
)
def test_a_profile_that_cannot_be_used_is_named(shop, profile, cause):
    (shop / "profiles.yml").write_text(profile)

    with pytest.raises(DbtError, match=cause):
        _ = Project(shop).warehouse


def test_a_broken_profile_is_not_quoted(shop):
    (shop / "profiles.yml").write_text("shop:\n  login: open-sesame: x")

    with pytest.raises(DbtError, match="line 2") as raised:
        Project(shop)
    assert "sesame" not in str(raised.value)


def test_a_folder_that_is_no_project_is_named(tmp_path):
    with pytest.raises(DbtError, match=r"has no dbt_project\.yml"):
        Project(tmp_path)


def test_dbt_is_imported_only_when_used():
    code = (
        "import sys, lazy_dagster.orchestration.dbt; "
        "print(sorted({'dbt', 'dagster_dbt'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
