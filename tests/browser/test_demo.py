"""The demo, as a person meets it in Dagster's UI."""

import re

import dagster as dg
import pytest

from definitions import counterparty, ledger, review, risk
from lazy_dagster import Registry, stale
from lazy_dagster.runtime import pending
from tests.browser.ui import PATIENCE, PHOTOGRAPHS
from tests.runtime.world import eventually

pytestmark = [pytest.mark.browser, pytest.mark.timeout(1200)]
SHOCK, APPROVED, REJECTED = "2015-01-15", "2015-01-14", "2015-01-13"
CORRECTED = "2015-01-12"


def test_a_click_turns_a_partition_green_and_its_metadata_is_readable(ui):
    page = ui.page
    ui.materialise("fx", SHOCK)

    ui.open_partition("fx/anomalies", SHOCK)
    page.get_by_text("Materialized (1)").wait_for()
    page.get_by_role("cell", name="CHF", exact=True).wait_for()
    page.get_by_role("cell", name="1.028", exact=True).wait_for()
    page.get_by_text(Registry().head("fx/anomalies", SHOCK).ref.hash).first.wait_for()
    ui.photograph("metadata")

    if PHOTOGRAPHS:  # Only a complete asset is drawn green.
        ui.materialise("fx", "[2015-01-01...2015-12-31]")
    page.set_viewport_size({"width": 2300, "height": 1000})
    page.goto("/locations/demo/asset-groups/fx")
    for step in review.plan.wiring.assets:
        page.get_by_text(step, exact=True).first.wait_for()
    page.get_by_text("% filled").first.wait_for()
    ui.photograph("lineage")


def wait_at_the_gate(ui, day):
    """Materialise a day, see it wait for its file, and let the sensor take it to the approval."""
    registry = Registry()
    review.plan.run(day, registry=registry)
    ui.materialise("settlement", day)
    ui.page.goto("/assets/settlement/confirmations?view=events")
    ui.page.get_by_text(re.compile(f"Waiting: .*{day}.csv")).wait_for()

    with ui.runs(1):
        counterparty.confirm(day, registry)
    assert [wait.kind for wait in pending(registry, "settlement", day)] == ["approval"]


def booked(day):
    return [entry for entry in ledger.entries() if str(entry.day) == day]


def test_an_approved_day_is_booked_once(ui):
    wait_at_the_gate(ui, APPROVED)
    ui.page.goto("/assets/settlement/sign_off?view=events")
    ui.page.get_by_text("FX-20150114-CHF").wait_for()
    ui.photograph("approval")
    assert booked(APPROVED) == []

    ui.decide("Approve")
    assert len(booked(APPROVED)) == 4

    ui.materialise("settlement", APPROVED)
    assert len(booked(APPROVED)) == 4


def test_a_rejected_day_books_nothing(ui):
    wait_at_the_gate(ui, REJECTED)
    ui.page.goto("/assets/settlement/sign_off?view=checks&checkDetail=not_waiting")

    ui.decide("Reject")

    ui.page.goto("/assets/settlement/sign_off?view=events")
    ui.page.get_by_text(re.compile("Rejected: rejected by treasury")).wait_for()
    ui.page.get_by_role("link", name="Ask again").wait_for()
    assert booked(REJECTED) == []


def test_a_corrected_day_warns_and_one_job_restates_it_without_booking_again(ui):
    page, registry = ui.page, Registry()
    wait_at_the_gate(ui, CORRECTED)
    ui.materialise("fx", CORRECTED)
    with ui.runs(1):
        pending(registry, "settlement", CORRECTED)[0].approve(by="treasury")
    ui.materialise_unpartitioned("treasury_dbt")
    risk.plan.run(registry=registry)
    rates = registry.load("fx/rates", CORRECTED)
    rates.loc[rates["currency"] == "NOK", "rate"] *= 1.001
    registry.publish("fx/rates", rates, partition=CORRECTED)
    listed = {item.name for item in stale(registry=registry)}
    assert {
        "fx/moves",
        "settlement/bookings",
        "treasury/monthly_volatility",
        "risk/limits",
    } <= listed

    last = dg.AssetCheckKey(dg.AssetKey(["treasury", "monthly_volatility"]), "not_stale")
    eventually(lambda: ui.check_status(last) == "FAILED", PATIENCE)
    page.goto("/assets/fx/moves?view=checks&checkDetail=not_stale")
    page.get_by_text(re.compile(f"Stale .corrected.: fx/rates.*{CORRECTED}")).first.wait_for()
    ui.photograph("stale")
    page.get_by_role("link", name="Restate").first.click()
    with ui.runs(1):
        page.get_by_role("button", name="Launch Run").click()

    assert stale(registry=registry) == [] and len(booked(CORRECTED)) == 4
    made = ui.instance.get_latest_materialization_event(last.asset_key)
    assert made.job_name == "registry_restate"
    eventually(lambda: ui.check_status(last) == "SUCCEEDED", PATIENCE)
