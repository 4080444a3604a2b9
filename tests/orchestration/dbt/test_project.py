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
