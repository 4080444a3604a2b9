"""Snapshots and incremental models are built only where their earlier rows are kept."""

import pandas as pd
import pytest

from lazy_dagster.orchestration.dbt import run_dbt, run_dbt_tests

pytestmark = pytest.mark.slow

FILES = {
    "dbt_project.yml": "{name: bank, profile: bank, models: {+meta: {publish: true}}}",
    "models/schema.yml": """
sources: [{name: desk, config: {meta: {registry: true}}, tables: [{name: limits}]}]
models: [{name: seen, columns: [{name: cap, data_tests: [not_null]}]}]
""",
    "snapshots/past.yml": """
snapshots:
  - name: past
    relation: source('desk', 'limits')
    config: {unique_key: id, strategy: check, check_cols: all, meta: {publish: true}}
""",
    "models/seen.sql": "{{ config(materialized='incremental') }} from {{ ref('now') }}",
    "models/now.sql": "from {{ source('desk', 'limits') }}",
    "models/highest.sql": "select max(cap) as cap from {{ ref('past') }}",
    "models/rebuilt.sql": "{{ config(materialized='incremental', full_refresh=true) }} select 1 a",
}


@pytest.fixture
def bank(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name, text in FILES.items():
        (file := tmp_path / "bank" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    return tmp_path / "bank"


def use(bank, settings):
    output = f"{{type: duckdb, {settings}}}"
    (bank / "profiles.yml").write_text(f"bank: {{target: a, outputs: {{a: {output}}}}}")


def refusals(bank, registry, cap):
    registry.publish("desk/limits", pd.DataFrame({"id": [1], "cap": [cap]}))
    return {r.name: r.message for r in run_dbt(bank, registry) if r.status == "error"}


def caps(registry, model):
    return [cap for (cap,) in registry.sql(f"select cap from bank.{model} order by 1").fetchall()]


def test_in_memory_they_are_refused_with_their_readers_but_can_be_tested(bank, registry):
    refused = refusals(bank, registry, 10)

    assert sorted(refused) == ["highest", "past", "seen"]
    assert "bank/past is a snapshot" in refused["highest"] and "`path`" in refused["seen"]
    assert registry.names("bank/") == ["bank/now", "bank/rebuilt"]
    assert [result.status for result in run_dbt_tests(bank, registry)] == ["pass"]


def test_a_file_keeps_their_past_and_its_loss_replaces_no_history(bank, registry):
    use(bank, "path: bank.duckdb")
    assert refusals(bank, registry, 10) == refusals(bank, registry, 20) == {}
    assert caps(registry, "past") == caps(registry, "seen") == [10, 20]

    (bank / "bank.duckdb").unlink()
    refused = refusals(bank, registry, 30)

    assert sorted(refused) == ["highest", "past"]
    assert "lazy-dagster rm bank/past" in refused["past"]
    assert caps(registry, "past") == [10, 20]


def test_an_attached_file_keeps_their_past_and_attached_memory_does_not(bank, registry):
    use(bank, "attach: [{path: vault.duckdb}, {path: ':memory:', alias: brief}]")
    (bank / "dbt_project.yml").write_text(
        FILES["dbt_project.yml"].replace("true}", "true}, bank: {seen: {+database: brief}}")
    )
    snapshot = bank / "snapshots/past.yml"
    snapshot.write_text(snapshot.read_text().replace("meta: {publish: true}", "database: vault"))
    (bank / "models/highest.sql").write_text(
        "{{ config(materialized='table') }}" + FILES["models/highest.sql"]
    )

    assert [list(refusals(bank, registry, cap)) for cap in (20, 10)] == [["seen"], ["seen"]]
    assert caps(registry, "highest") == [20]
