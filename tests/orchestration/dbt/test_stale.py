"""Published models know when their sources have moved on."""

import dagster as dg
import pandas as pd
import pytest

from lazy_dagster import Plan, Step, from_artifact, stale
from lazy_dagster.orchestration.dbt import DbtError, build_dbt_definitions, run_dbt
from lazy_dagster.orchestration.dbt.build import Build
from lazy_dagster.orchestration.dbt.project import Project

pytestmark = pytest.mark.slow

SCHEMA = """
sources:
  - name: till
    config: {meta: {registry: true}}
    tables:
      - name: sales
      - {name: taxed, config: {meta: {artifact: tax/taxed}}}
      - {name: lenient, config: {meta: {artifact: tax/taxed, allow_stale: true}}}
      - {name: total, config: {meta: {artifact: shop/total}}}
"""
TOTAL = "select sum(amount) as amount from {{ %s }}"
SALES = "source('till', 'sales')"
NEWEST = """{{ config(materialized='incremental', %s) }} from {{ source('till', 'sales') }}
{%% if is_incremental() %%} where "partition" > (select max("partition") from {{ this }})
{%% endif %%}
"""


@pytest.fixture
def project(tmp_path, monkeypatch, registry):
    monkeypatch.setenv("HOME", str(tmp_path))
    (folder := tmp_path / "shop" / "models").mkdir(parents=True)

    def write(**models):
        (folder.parent / "dbt_project.yml").write_text(
            "{name: shop, profile: shop, models: {+meta: {publish: true}}}"
        )
        (folder.parent / "profiles.yml").write_text(
            "shop: {target: a, outputs: {a: {type: duckdb, path: shop.duckdb}}}"
        )
        (folder / "schema.yml").write_text(SCHEMA)
        for name, sql in models.items():
            (folder / f"{name}.sql").write_text(sql)
        return Build(Project(folder.parent), registry)

    return write


def sell(registry, day, amount):
    registry.publish("till/sales", pd.DataFrame({"amount": [amount]}), partition=day)


def causes(registry):
    return {item.name: item.cause for item in stale(registry=registry)}


def amount(registry, model):
    return registry.sql(f"select sum(amount) from shop.{model}").fetchall()[0][0]


def test_a_new_partition_is_behind_and_a_changed_one_corrected_even_during_the_build(
    project, registry
):
    registry.publish("till/sales", pd.DataFrame({"amount": ["from before it had days"]}))
    sell(registry, "1", 1)
    build = project(total=TOTAL % SALES, child="from {{ ref('total') }}")
    build.run(build.graph.models)
    assert (amount(registry, "child"), causes(registry)) == (1, {})

    sell(registry, "2", 2)
    assert causes(registry) == {"shop/child": "behind", "shop/total": "behind"}
    build.run({"model.shop.child"})
    assert (amount(registry, "child"), causes(registry)) == (3, {"shop/total": "behind"})

    build.log = lambda _: sell(registry, "2", 20)
    build.rebuild(stale(registry=registry))
    assert causes(registry) == {"shop/child": "corrected", "shop/total": "corrected"}


def test_a_model_is_rebuilt_after_the_published_model_that_is_its_source(project, registry):
    sell(registry, "1", 1)
    build = project(total=TOTAL % SALES, after=TOTAL % "source('till', 'total')")
    for name in ("total", "after"):
        build.run({f"model.shop.{name}"})
    sell(registry, "1", 5)
    assert causes(registry) == {"shop/after": "corrected", "shop/total": "corrected"}

    results = build.rebuild(stale(registry=registry))

    assert [result.status for result in results.values()] == ["pass", "pass"]
    assert (amount(registry, "after"), causes(registry)) == (5, {})


def test_a_corrected_source_is_refused_unless_it_is_allowed(project, registry):
    def taxed(sales: pd.DataFrame) -> pd.DataFrame:
        return sales * 2

    sell(registry, "1", 1)
    tax = Plan("tax", Step(taxed, inputs={"sales": from_artifact("till/sales")}))
    tax.run("1", registry=registry)
    sell(registry, "1", 5)
    build = project(**{name: TOTAL % f"source('till', '{name}')" for name in ("taxed", "lenient")})
    assert build.rebuild(stale(registry=registry)) == {}

    refusal = build.run(build.graph.models)["model.shop.taxed"].message

    assert "till/sales" in refusal and "has changed" in refusal
    assert "lazy-dagster restate" in refusal
    assert registry.names("shop/") == ["shop/lenient"]
    assert causes(registry)["shop/lenient"] == "corrected"


def test_an_incremental_model_takes_in_corrections_or_stays_stale(project, registry):
    build = project(
        days=NEWEST % "meta={'publish': false}",
        total=TOTAL % "ref('days')",
        never=NEWEST % "full_refresh=false",
        trusted=NEWEST % "meta={'publish': true, 'takes_corrections': true}",
    )
    sell(registry, "1", 1)
    build.run(build.graph.models)
    sell(registry, "3", 3)
    build.run(build.graph.models - {"model.shop.total"})
    sell(registry, "3", 30)  # Only the unpublished table has seen the old value.

    results = build.run(build.graph.models)

    assert [amount(registry, name) for name in ("total", "never", "trusted")] == [4, 4, 4]
    assert causes(registry) == {"shop/total": "corrected", "shop/never": "corrected"}
    assert "takes_corrections" in results["model.shop.never"].message

    sell(registry, "2", 200)
    run_dbt(build.project.folder, registry, full_refresh=True)
    assert (amount(registry, "total"), causes(registry)) == (231, {"shop/never": "corrected"})


def test_only_a_full_refresh_drops_rows_that_the_sources_no_longer_have(
    project, registry, monkeypatch
):
    monkeypatch.setenv("DBT_FULL_REFRESH", "true")
    build = project(days=NEWEST % "", copied=NEWEST % "")
    sell(registry, "1", 1)
    sell(registry, "2", 2)
    build.run(build.graph.models)
    registry.rm("till/sales", "1")

    results = build.rebuild(stale(registry=registry))
    assert (amount(registry, "days"), causes(registry)["shop/days"]) == (3, "corrected")
    assert "full_refresh=['days']" in results["model.shop.days"].message

    folder = build.project.folder
    with pytest.raises(DbtError, match="'dais', which is no model"):
        run_dbt(folder, registry, full_refresh=["dais"])
    run_dbt(folder, registry, full_refresh=["days"])
    assert [amount(registry, name) for name in ("days", "copied")] == [2, 3]
    assert causes(registry) == {"shop/copied": "corrected"}

    job = build_dbt_definitions(folder, registry=registry).resolve_job_def("shop_dbt")
    launchpad = {"ops": {"shop_dbt_build": {"config": {"full_refresh": True}}}}
    job.execute_in_process(launchpad, asset_selection=[dg.AssetKey(["shop", "copied"])])
    assert (amount(registry, "copied"), causes(registry)) == (2, {})


def test_a_snapshot_by_timestamp_stays_stale_and_one_that_compares_rows_does_not(project, registry):
    folder = project().project.folder
    (folder / "snapshots").mkdir()
    strategies = {
        "timed": "'timestamp', updated_at='seen'",
        "compared": "'check', check_cols='all'",
    }
    for name, strategy in strategies.items():
        (folder / "snapshots" / f"{name}.sql").write_text(
            f"{{% snapshot {name} %}} {{{{ config(unique_key='id', strategy={strategy}, "
            f"meta={{'publish': true}}) }}}} select 1 as id, amount, date '2015-01-01' as seen "
            f"from {{{{ {SALES} }}}} {{% endsnapshot %}}"
        )
    build = project()
    for value in (1, 10):
        sell(registry, "1", value)
        build.run(build.graph.models)

    assert [amount(registry, name) for name in strategies] == [1, 11]
    assert causes(registry) == {"shop/timed": "corrected"}
