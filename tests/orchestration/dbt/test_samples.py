"""A test that fails shows some of its rows."""

import duckdb
import pandas as pd
import pytest

from lazy_dagster import Registry
from lazy_dagster.orchestration.dbt import build_dbt_definitions
from lazy_dagster.orchestration.dbt.samples import failing_rows
from lazy_dagster.registry import generate_key


def test_a_sample_is_bounded_and_masked_before_it_is_cut(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "dummy-0f3a9c71")
    columns = ", ".join(f"{n} as c{n}" for n in range(30))
    note = "repeat('x', 195) || 'dummy-0f3a9c71' || repeat('y', 9999)"
    sql = f"select {note} as note, {columns} from range(1000000) -- All of them."
    rows = failing_rows(duckdb.connect(), {}, sql)
    assert (len(rows), len(rows[0]), rows[0]["note"]) == (10, 12, "x" * 195 + "***yy")


def test_sql_that_only_dbt_can_run_gives_no_sample():
    assert failing_rows(duckdb.connect(), {}, "from attached.main.sales") == ()


@pytest.mark.slow
def test_the_rows_of_an_encrypted_registry_stay_out_of_dagster(shop, tmp_path):
    registry = Registry(tmp_path / "sealed", key=generate_key())
    sales = pd.DataFrame({"amount": [1.0, None], "buyer": ["first buyer", "second buyer"]})
    registry.publish("till/sales", sales, partition="mon")
    job = build_dbt_definitions(shop, registry=registry).resolve_job_def("shop_dbt")

    result = job.execute_in_process(raise_on_error=False)

    (failed,) = (check for check in result.get_asset_check_evaluations() if not check.passed)
    assert failed.metadata["dagster_dbt/failed_row_count"].value == 1
    assert "second buyer" not in repr(result.all_events)
