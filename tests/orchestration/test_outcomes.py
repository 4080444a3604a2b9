"""What Dagster shows of the dates of a backfill that do not simply finish."""

import time

import dagster as dg
import pytest

from lazy_dagster import Approval, Context, Plan, Route, Step, Stop, from_artifact
from tests.orchestration.support import D1, D2, D3, D4, D5, DAYS, JANUARY, asset_key
from tests.orchestration.test_waiting import click, drop, inbox_plan, waiting_for_approval

pytestmark = pytest.mark.slow


def colours(site, asset, days):
    found = site.instance.get_status_by_partition(asset_key(asset), days, JANUARY)
    return [found[day] and found[day].value for day in days]


def test_one_failed_date_is_red_alone_and_a_re_execution_completes_all(site, world):
    def move(ctx: Context) -> int:
        world.did(f"move {ctx.key}")
        return 1

    def report(move: int, week: list[int]) -> int:
        return move + sum(week)

    week = from_artifact("p/move", window=7, allow_missing=True)
    world.breaks(f"move {D2}")
    run = site.load(Plan("p", move, Step(report, inputs={"week": week}))).run(D1, D4)
    green = "MATERIALIZED"
    assert colours(site, "p/report", DAYS[:5]) == [green, "FAILED", green, green, None]

    world.mends(f"move {D2}")
    assert site.reexecute(run).success
    assert colours(site, "p/report", DAYS[:5]) == [green] * 4 + [None]
    assert site.registry.load("p/report", D4) == 4


def test_a_bad_file_turns_only_its_own_date_red(site, world):
    def parsed(statement: str) -> int:
        return int(statement)

    site.load(inbox_plan(world, parsed, Approval("gate"))).run(D1, D2)
    drop(world.folder / f"{D1}.csv", "bad")
    drop(world.folder / f"{D2}.csv", "1")
    (resumed,) = site.resume()

    assert not resumed.success
    assert colours(site, "p/parsed", [D1, D2]) == ["FAILED", "MATERIALIZED"]
    assert colours(site, "p/gate", [D2]) == colours(site, "p/book", [D2]) == [None]


def test_checks_with_no_partition_run_on_every_current_head(site, world):
    def day(ctx: Context) -> int:
        if ctx.key == D3:
            raise Stop
        world.did(ctx.key)
        return ctx.date.day

    def allowed(value: int) -> bool:
        return value != world.get("forbidden")

    world.breaks(D4)
    site.load(Plan("p", Step(day, checks=[allowed]), Approval("gate"))).run(D1, D4)
    checks = [("p/day", "allowed"), ("p/gate", "not_waiting"), ("p/gate", "not_stale")]
    assert site.run(checks=checks).success

    world.set("forbidden", 2)
    run = site.run(checks=checks[:1])
    assert {at[2]: check.passed for at, check in run.checks.items()} == {D1: True, D2: False}
    assert not run.success


def test_an_edited_branch_makes_its_route_unsynced(one_site):
    def routed(text):
        def pick() -> bool:
            return True

        def note() -> str:
            return text

        return Plan("p", Route(pick, {True: note, False: Step(note, name="other")}, name="r"))

    one_site.load(routed("old")).run(D1)
    assert one_site.unsynced([D1]) == {}
    assert "code" in one_site.load(routed("new")).unsynced([D1])["p/r", D1]


def test_the_old_values_of_a_date_that_now_stops_warn(site, world):
    def day() -> int:
        if world.get("closed"):
            raise Stop("closed")
        return 1

    def use(day: int) -> int:
        return day

    site.load(Plan("p", day, use)).run(D1)
    world.set("closed", 1)
    run = site.run(D1, D2)

    warned = {at: check for at, check in run.checks.items() if not check.passed}
    assert run.success and set(warned) == {(a, "not_stale", D1) for a in ("p/day", "p/use")}
    for check in warned.values():
        assert check.description.startswith("No current value") and check.severity.value == "WARN"
        assert check.target_materialization_data


def test_the_old_value_of_a_branch_is_shown_as_withdrawn(site, world):
    def pick() -> bool:
        return not world.get("other")

    branches = {True: world.source("a"), False: world.source("b")}
    site.load(Plan("p", Route(pick, branches, name="r"))).run(D1)
    world.set("other", 1)
    observed = site.run(D1).observed

    assert "No current value" in observed["p/a", D1].metadata["preview"].value


def test_values_that_wait_for_a_new_yes_warn(site, world):
    click(site, waiting_for_approval(site, world), "approve")
    site.resume()
    drop(world.folder / f"{D1}.csv", "pay less")
    run = site.run(D1)

    assert not any(run.checks[asset, "not_stale", D1].passed for asset in ("p/gate", "p/book"))


def test_the_run_and_the_sensor_count_the_dates_in_each_state(site, world):
    def open_day(ctx: Context) -> int:
        if ctx.key == D1:
            raise Stop("a holiday")
        return 1

    for day in (D2, D3, D4):
        drop(world.folder / f"{day}.csv", day)
    site.load(inbox_plan(world, Approval("gate")))
    plan = Plan("p", open_day, *site.plan.wiring.root.node.nodes)
    site.load(plan).run(D1, D5)
    assert site.tick().skip_message == (
        f"Nothing to resume. 3 waiting for approval ({D2}, {D3}, {D4}); "
        f"1 waiting for a file ({D5})."
    )
    yes, no, *_ = site.pending()
    yes.approve(by="ops")
    no.reject(by="ops")
    run = site.run(D1, D5)

    counts = "1 stopped, 1 done, 1 rejected, 1 waiting for approval, 1 waiting for a file"
    assert site.instance.get_run_by_id(run.id).tags["lazy_dagster/outcome.p"] == counts
    (line,) = [e for e in site.instance.all_logs(run.id) if "1 stopped" in e.user_message]
    assert f"1 rejected ({D3})" in line.user_message
    shown = {day: event for (asset, day), event in run.observed.items() if asset == "p/open_day"}
    assert shown[D3].metadata["status"].value == "Rejected: rejected by ops" and D2 not in shown

    site.pending()[0].approve(by="ops")
    assert site.resume()[-1].observed["p/open_day", D4].metadata["status"].value == "Done"
    assert site.unsynced([D2, D4]) == {}


def test_a_rejected_date_warns_and_a_corrected_file_asks_again(site, world):
    click(site, waiting_for_approval(site, world), "reject")
    (rejected,) = site.resume()
    assert not rejected.checks["p/gate", "not_waiting", D1].passed
    alone = site.run(D1, checks=[("p/gate", "not_waiting")])
    assert "rejected by ops" in alone.checks["p/gate", "not_waiting", D1].description
    assert site.resume() == []

    drop(world.folder / f"{D1}.csv", "pay less", age=30)
    (asked,) = site.resume()
    assert click(site, asked.observed["p/gate", D1], "approve").success
    site.resume()
    assert [line for line in world.log if "book" in line] == ["book pay less"]
    assert site.resume() == []


@pytest.mark.parametrize("expires", [None, 1])
def test_a_no_or_an_expiry_is_lifted_from_its_link(site, world, expires):
    event = waiting_for_approval(site, world, Approval("gate", expires=expires))
    if expires:
        time.sleep(1)
    else:
        click(site, event, "reject")
    (ended,) = site.resume()
    check = ended.checks["p/gate", "not_waiting", D1]
    assert not check.passed and check.description.startswith("Expired" if expires else "Rejected")
    site.load(inbox_plan(world, Approval("gate")))

    assert click(site, check, "ask again").success
    (asked,) = site.resume()
    assert "Nothing was recorded" in click(site, check, "ask again").error
    assert click(site, asked.observed["p/gate", D1], "approve").success
    assert site.resume()[0].days("p/book") == [D1]
    assert world.counts["orders"] == 1 and site.resume() == []


def test_a_decision_shows_on_its_run_and_on_the_asset(one_site, world):
    event = waiting_for_approval(one_site, world)
    decided = click(one_site, event, "approve", by="treasury", comment="as agreed")
    (resumed,) = one_site.resume()

    tags = one_site.instance.get_run_by_id(decided.id).tags
    assert tags["lazy_dagster/decision"] == f"p/gate [{D1}]: approve by treasury: as agreed"
    shown = resumed.made["p/gate", D1].metadata["decision"]
    assert isinstance(shown, dg.TextMetadataValue)
    assert shown.value.endswith("UTC: approved by treasury: as agreed")
