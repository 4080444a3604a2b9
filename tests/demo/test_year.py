from urllib.parse import quote

import pytest

from definitions.risk import Limit
from lazy_dagster.registry import Registry

# Imported fixtures are this module's own, so the year gets a server and a registry to itself.
from tests.browser.conftest import chromium, homes, server, ui  # noqa: F401
from tests.runtime.world import eventually

# Settlement waits for people, and an asset backfill counts a waiting date as a failure.
SELECTION = 'not group:"settlement"+'
STALENESS = """{
    dated: assetNodes(group: {
        groupName: "fx", repositoryName: "__repository__", repositoryLocationName: "demo"
    }) { assetKey { path } states: staleStatusByPartition }
    whole: assetNodes { assetKey { path } isPartitioned state: staleStatus }
}"""


@pytest.mark.browser
@pytest.mark.timeout(1200)
def test_a_year_launched_from_the_ui_succeeds_with_dbt_downstream(ui):  # noqa: F811
    page, instance = ui.page, ui.instance
    page.goto(f"/asset-groups~{quote(SELECTION)}/")
    page.get_by_role("button", name="Materialize all (12)").click()
    page.get_by_role("button", name="All", exact=True).click()
    page.get_by_role("button", name="Launch backfill").click()
    page.get_by_text("Created backfill").wait_for()

    def has_ended():
        page.wait_for_timeout(1000)
        return instance.get_backfills()[0].status.value.startswith(("COMPLETED", "FAILED"))

    page.goto("about:blank")  # An open lineage polls the server, which only slows the runs.
    eventually(has_ended, patience=900)

    assert instance.get_backfills()[0].status.value == "COMPLETED_SUCCESS"
    groups = [{key.path[0] for key in run.asset_selection} for run in instance.get_runs()]
    assert sum("treasury" in run for run in groups) == 1
    registry = Registry()
    assert len(registry.heads("fx/report")) == 365
    dollar = "select count(*), sum(fixings) from treasury.monthly_volatility where currency = 'USD'"
    assert registry.sql(dollar).fetchall() == [(12, 256)]
    assert registry.load("risk/limits", as_=dict[str, Limit])["CHF"].month.month == 12

    reply = page.request.post("/graphql", data={"query": STALENESS}, timeout=300_000).json()
    assert "errors" not in reply
    states = {
        "/".join(node["assetKey"]["path"]): set(node.get("states") or [node["state"]])
        for node in reply["data"]["dated"] + reply["data"]["whole"]
        if not node.get("isPartitioned")
    }
    assert not any("STALE" in found for found in states.values())
    unselected = {"treasury/stg_breaks", "treasury/settlement_breaks"}
    branches = {"fx/explain", "fx/note", "fx/closed"}
    fresh = {name for name, found in states.items() if found == {"FRESH"}}
    assert states.keys() - fresh <= unselected | branches
    assert len(fresh - branches) == 12
