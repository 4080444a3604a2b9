"""The restate job builds dbt's models in their turn among the plans."""

import pandas as pd
import pytest

from lazy_dagster import Plan, Step, from_artifact, stale
from lazy_dagster.orchestration.dbt import build_dbt_definitions
from tests.orchestration.test_restating import follow, warnings


def grand(totals: pd.DataFrame) -> float:
    return float(totals["total"].sum())


@pytest.mark.slow
def test_a_mart_is_rebuilt_before_its_reader_and_one_that_fails_is_not_retried(
    shop, one_site, sell
):
    plan = Plan("sum", Step(grand, inputs={"totals": from_artifact("shop/totals")}))
    sales = "from {{ source('till', 'sales') }} where amount < {{ var('ceiling') }}"
    (shop / "models" / "sales.sql").write_text(sales)
    dbt = build_dbt_definitions(shop, registry=one_site.registry, vars={"ceiling": 100})
    site = one_site.load(plan, days=None, beside=dbt, restate="auto")
    assert site.run().success
    sell("mon", 10, 20, 500)

    (ran,) = follow(site)
    assert ran.success, ran.error
    assert [name for name, _ in ran.made] == [
        "shop/sales",
        "shop/totals",
        "shop/large",
        "sum/grand",
    ]
    version = ran.made["shop/totals", None].tags["dagster/data_version"]
    assert version == site.registry.head("shop/totals").hash
    assert ran.checks["shop/totals", "usual", None].severity.value == "WARN"
    assert site.registry.load("sum/grand") == 37 and stale(registry=site.registry) == []
    assert follow(site) == [] and site.unsynced([]) == {}
    assert warnings(site, "shop/totals") == [(None, "FAILED"), (None, "SUCCEEDED")]

    sell("mon", 7)  # The totals are no longer unique.
    (ran,) = follow(site)
    assert "unique_totals_total" in ran.error and ("sum/grand", None) not in ran.made
    assert follow(site) == []
