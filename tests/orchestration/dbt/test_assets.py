import dagster as dg
import pandas as pd
import pytest

from lazy_dagster import Plan, PlanFailed, Step, from_artifact
from lazy_dagster.orchestration.dbt import build_dbt_definitions, dbt_projects, run_dbt

TOTALS = dg.AssetKey(["shop", "totals"])


def launch(definitions, **selection):
    job = definitions.resolve_job_def("shop_dbt").get_subset(**selection)
    result = job.execute_in_process(raise_on_error=False)
    made = {
        e.asset_key.path[-1]: e.materialization for e in result.get_asset_materialization_events()
    }
    return result, made, {check.check_name: check for check in result.get_asset_check_evaluations()}


@pytest.mark.slow
def test_a_model_is_an_asset_below_its_artifacts_and_can_be_built_alone(shop, registry, sell):
    definitions = build_dbt_definitions(shop, registry=registry, vars={"who": "a private matter"})
    snapshot = definitions.resolve_job_def("shop_dbt").get_job_snapshot()
    assert "a private matter" not in dg.serialize_value(snapshot)
    graph = definitions.resolve_asset_graph()
    assert dbt_projects(definitions) == [shop]
    assert graph.get(dg.AssetKey(["shop", "sales"])).parent_keys == {dg.AssetKey(["till", "sales"])}

    result, made, checks = launch(definitions, asset_selection={TOTALS})

    assert result.success
    assert registry.names("shop/") == ["shop/totals"]
    assert list(made) == ["totals"]
    assert made["totals"].tags["dagster/data_version"] == registry.head("shop/totals").ref.hash
    assert made["totals"].metadata["dagster/row_count"].value == 2
    assert {name: c.passed for name, c in checks.items()} == {
        "unique_totals_total": True,
        "usual": True,
    }


def days(totals: pd.DataFrame) -> list[str]:
    return list(totals["day"])


@pytest.mark.slow
def test_a_failed_test_holds_back_its_model_and_all_that_reads_it(shop, registry, sell):
    definitions = build_dbt_definitions(shop, registry=registry)
    reader = Plan("reader", Step(days, inputs={"totals": from_artifact("shop/totals")}))
    for name in ("shop/totals", "shop/large"):
        registry.publish(name, pd.DataFrame({"day": ["last week"]}))
    sell("thu", 5000)
    sell("fri", 5000)

    result, made, checks = launch(definitions)

    assert not result.success
    assert sorted(made) == ["refunded", "sales"]
    assert (checks["rung_up"].asset_key.path, checks["rung_up"].passed) == (["shop", "sales"], True)
    assert checks["unique_totals_total"].metadata["dagster_dbt/failed_row_count"].value == 1
    sample = checks["unique_totals_total"].metadata["sample"].value
    assert "5000" in sample and "sample" not in checks["rung_up"].metadata
    assert registry.sql("from shop.totals union from shop.large").fetchall() == [("last week",)]
    with pytest.raises(PlanFailed, match=r"'shop/totals' has no current value.*dbt"):
        reader.run(registry=registry)

    sell("fri", 9)
    result, made, checks = launch(definitions)

    assert result.success
    assert (checks["usual"].passed, checks["usual"].severity) == (False, dg.AssetCheckSeverity.WARN)
    assert reader.run(registry=registry).value == ["fri", "mon", "thu", "tue"]


@pytest.mark.slow
def test_a_check_runs_alone_and_publishes_nothing(shop, registry, sell):
    definitions = build_dbt_definitions(shop, registry=registry)
    only = {dg.AssetCheckKey(TOTALS, "unique_totals_total")}

    result, made, checks = launch(definitions, asset_selection=set(), asset_check_selection=only)

    assert (result.success, made, list(checks)) == (True, {}, ["unique_totals_total"])
    assert registry.names("shop/") == []


@pytest.mark.slow
def test_a_date_whose_last_run_failed_is_not_read(shop, registry, sell, world):
    def sales() -> pd.DataFrame:
        world.did("sales")
        return pd.DataFrame({"amount": [1.0]})

    till = Plan("till", sales)
    till.run("wed", registry=registry)
    world.breaks("sales")
    with pytest.raises(PlanFailed):
        till.run("wed", registry=registry)

    results = {result.name: result for result in run_dbt(shop, registry)}

    assert "till/sales has no current value for wed" in results["totals"].message
    assert registry.names("shop/") == ["shop/refunded"]
