"""Runs, ranges and re-executions."""

from collections import Counter

import dagster as dg
import pandas as pd
import pytest
from pydantic import BaseModel

from lazy_dagster import AtMostOnce, Context, Cost, Parallel, Plan, Route, Step, Stop, from_asset
from tests.orchestration.support import D1, D2, D3, D4, DAYS, JANUARY


def chain(world, name="p"):
    def first(ctx: Context) -> int:
        world.did(f"first {ctx.key}")
        return world.get("base", 0) + len(ctx.key)

    def second(first: int, ctx: Context) -> int:
        world.did(f"second {ctx.key}")
        if world.get(f"stop {ctx.key}"):
            raise Stop("closed")
        return first + 1

    def third(second: int, ctx: Context) -> int:
        world.did(f"third {ctx.key}")
        return second + 1

    return Plan(name, first, second, third)


def test_a_materialisation_describes_its_value(site):
    def table(ctx: Context) -> pd.DataFrame:
        """The day's rates."""
        ctx.log.warning("a line from the step")
        ctx.spend(Cost(input_tokens=7, usd=0.25), model="m")
        return pd.DataFrame({"name": ["[x](y)", "b"], "rate": [1.5, 2.5]})

    run = site.load(Plan("p", table)).run(D1)

    event = run.made["p/table", D1]
    shown = {name: entry.value for name, entry in event.metadata.items()}
    assert (
        shown["hash"]
        == event.tags["dagster/data_version"]
        == site.registry.head("p/table", D1).ref.hash
    )
    assert (shown["dagster/row_count"], shown["outcome"]) == (2, "ran")
    assert (shown["cost_usd"], shown["input_tokens"]) == (0.25, 7)
    assert [column.name for column in shown["dagster/column_schema"].columns] == ["name", "rate"]
    assert r"\[x\]\(y\)" in shown["preview"]
    assert shown["bytes"] > 0 and shown["seconds"] > 0
    assert site.graph.get(event.asset_key).description == "The day's rates."
    lines = [entry.user_message for entry in site.instance.all_logs(run.id)]
    assert f"p/table [{D1}]: a line from the step" in lines


@pytest.mark.parametrize("from_failure", [False, True])
def test_one_bad_date_fails_alone_and_is_all_that_a_reexecution_runs(site, world, from_failure):
    world.breaks(f"second {D2}")
    run = site.load(chain(world)).run(D1, D3)

    assert not run.success
    assert f"p/second [{D2}]: OSError" in run.error
    assert run.days("p/first") == [D1, D2, D3]
    assert run.days("p/second") == run.days("p/third") == [D1, D3]
    assert any("Traceback" in entry.user_message for entry in site.instance.all_logs(run.id))

    world.mends(f"second {D2}")
    world.news()
    again = site.reexecute(run, from_failure=from_failure)

    assert again.success, again.error
    assert world.news() == [f"second {D2}", f"third {D2}"]
    assert again.made["p/third", D1].metadata["outcome"].value == "kept"
    assert again.made["p/third", D2].metadata["outcome"].value == "ran"
    assert site.unsynced([D1, D2, D3]) == {}


@pytest.mark.parametrize("partitioned", [True, False])
def test_three_nights_are_three_executions_though_one_fails(site, world, partitioned):
    site.load(Plan("p", world.source("a"), world.step("b")), days=JANUARY if partitioned else None)
    results = []
    for night, day in enumerate([D1, D2, D3]):
        world.set("a", night * 10)
        world.set("broken b", night == 1)
        results.append(site.run(day if partitioned else None).success)

    assert results == [True, False, True]
    assert world.log == ["a", "b"] * 3
    assert site.registry.load("p/b", D3 if partitioned else None) == 21


def test_a_reexecution_keeps_its_own_launch_and_leaves_a_newer_head_alone(site, world):
    site.load(Plan("p", world.source("a"), world.step("b")), days=None)
    world.breaks("b")
    failed = site.run()
    world.mends("b")
    world.set("a", 10)
    site.run()
    world.news()

    late = site.reexecute(failed)

    assert late.success and world.news() == ["b"]
    assert site.registry.load("p/b") == 11
    assert not late.made and "newer launch" in late.observed["p/b", None].description


def test_a_mistyped_launch_runs_nothing(one_site, world):
    one_site.load(Plan("p", world.source("a")), days=None).run()

    assert "no launch 'typo'" in one_site.run(mode="resume", keys=["typo"]).error
    assert world.log == ["a"]


def test_an_op_retry_stays_in_its_launch(site, world):
    def notify(book: int) -> int:
        world.did("notify")
        return 1 // (world.counts["notify"] - 1)

    plan = Plan("p", world.source("a"), Step(world.step("book"), effect=AtMostOnce()), notify)
    retried = dg.define_asset_job("retried", op_retry_policy=dg.RetryPolicy(2))
    site.load(plan, days=None, beside=dg.Definitions(jobs=[retried]))

    assert site.execute(site.defs.resolve_job_def("retried"), {}).success
    assert world.log == ["a", "book", "notify", "notify"]


def test_a_failed_date_is_red_though_the_ops_after_it_are_skipped(site, world):
    @dg.asset(partitions_def=JANUARY, output_required=False)
    def optional():
        yield from ()

    def first(ctx: Context) -> int:
        world.did(ctx.key)
        return 1

    beside = Step(world.step("beside"), inputs={"_previous": from_asset(optional)})
    site.load(Plan("p", Parallel(first, beside, name="both")), beside=dg.Definitions([optional]))
    world.breaks(D2)

    assert site.run(D1, D2).success == (D2 not in world.log)


def test_fresh_opens_one_pass_however_often_the_run_is_repeated(site, world):
    site.load(chain(world)).run(D1)
    world.news()

    run = site.run(D1, mode="fresh")
    assert len(world.news()) == 3
    assert site.reexecute(run).success and site.run(D1, mode="resume").success
    assert world.news() == []


def test_a_reexecution_opens_the_pass_that_its_first_run_never_reached(site, world):
    @dg.asset(key=["p0"], partitions_def=JANUARY)
    def upstream():
        world.did("upstream")
        return 1

    def a(x: int) -> int:
        world.did("a")
        return x

    plan = Plan("p", Step(a, inputs={"x": from_asset(upstream)}))
    site.load(plan, beside=dg.Definitions([upstream])).run(D1)
    world.breaks("upstream")
    failed = site.run(D1)
    world.mends("upstream")

    assert site.reexecute(failed).success
    assert world.counts["a"] == 2


def test_a_subset_runs_alone_and_names_a_missing_ancestor(site, world):
    site.load(chain(world))
    assert "its ancestor 'first' has not run" in site.run(D1, select=["p/second"]).error

    assert list(site.run(D1, select=["p/first"]).made) == [("p/first", D1)]
    assert site.run(D1, select=["p/second", "p/third"]).success
    assert world.log == [f"first {D1}", f"second {D1}", f"third {D1}"]


def test_steps_keep_their_order_though_the_lineage_does_not_link_them(site, world):
    z, y, x, w, v = (world.source(name) for name in "zyxwv")
    site.load(Plan("p", z, y, Parallel(x, w, name="both"), v))

    assert site.run(D1).success
    assert world.news() in (list("zyxwv"), list("zywxv"))
    assert site.parents("p/y") == site.parents("p/v") == set()
    assert site.run(D1, select=["p/z", "p/v"]).success
    assert world.news() == ["z", "v"]


def test_a_stopped_date_is_observed_and_the_run_stays_green(site, world):
    world.set(f"stop {D2}")
    run = site.load(chain(world)).run(D1, D3)

    assert run.success
    assert run.days("p/second") == run.days("p/third") == [D1, D3]
    assert list(run.observed) == [("p/second", D2), ("p/first", D2)]
    assert run.observed["p/first", D2].metadata["status"].value == "Stopped: closed"
    assert run.observed["p/second", D2].description == "Stopped: closed"


def test_a_rerun_on_the_other_branch_never_shows_the_old_one(site, world):
    def urgent() -> bool:
        return world.get("urgent")

    branches = {True: world.source("loud", 10), False: world.source("quiet", 20)}
    site.load(Plan("p", Route(urgent, branches, name="note"), world.step("send")))
    world.set("urgent", True)
    assert ("p/quiet", D1) not in site.run(D1).made

    world.set("urgent", False)
    run = site.run(D1)

    assert {name for name, _ in run.made} == {"p/urgent", "p/quiet", "p/note", "p/send"}
    assert run.observed["p/loud", D1].metadata["outcome"].value == "skipped"
    assert site.registry.load("p/send", D1) == 21
    assert site.parents("p/note") == {"p/urgent", "p/loud", "p/quiet"}
    assert site.graph.get(dg.AssetKey(["p", "loud"])).is_external
    assert site.unsynced([D1]) == {}


def test_an_asset_is_unsynced_exactly_when_its_input_changed(site, world):
    site.load(chain(world)).run(D1, D4)
    site.run(D2, select=["p/first"])
    assert site.unsynced(DAYS[:4]) == {}

    world.set("base", 100)
    site.run(D3, select=["p/first"])
    assert site.unsynced(DAYS[:4]) == {("p/second", D3): "has a new dependency data version"}


class Order(BaseModel):
    amount: int


class Desk(dg.ConfigurableResource):
    fee: int


def test_input_resources_and_the_backfill_id_reach_a_step(site):
    def price(order: Order, desk: Desk, ctx: Context) -> str:
        return f"{order.amount + desk.fee} in {ctx.batch}"

    site.load(Plan("p", price, input=Order), resources={"desk": Desk(fee=2)})

    assert "needs an input" in site.run(D1).error
    with pytest.raises(dg.DagsterInvalidConfigError, match="input:amount"):
        site.run(D1, input={"amount": "lots"})
    assert site.run(D1, input=Order(amount=5), tags={"dagster/backfill": "abc"}).success
    assert site.registry.load("p/price", D1) == "7 in abc"


def test_an_input_that_is_no_json_goes_by_its_handle(one_site):
    def total(table: pd.DataFrame) -> int:
        return int(table["n"].sum())

    ref = one_site.registry.put(pd.DataFrame({"n": [1, 2]}))
    assert one_site.load(Plan("p", total)).run(D1, input=ref).success
    assert one_site.registry.load("p/total", D1) == 3


def test_keys_run_side_by_side_and_cost_one_event_for_each_step(one_site, world):
    run = one_site.load(chain(world)).run(D1, DAYS[9], concurrency=4)

    assert len(run.made) == 30
    logged = Counter(e.dagster_event_type for e in one_site.instance.all_logs(run.id))
    del logged[dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED]
    assert logged.total() < 30 + 25, logged
    assert one_site.unsynced(DAYS[:10]) == {}
