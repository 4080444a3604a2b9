import gc
import os
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from lazy_dagster import (
    Approval,
    AtLeastOnce,
    AtMostOnce,
    Check,
    Context,
    Fallback,
    Loop,
    Map,
    Parallel,
    Plan,
    PlanError,
    PlanFailed,
    Registry,
    Route,
    Sql,
    Step,
    Stop,
    Tool,
    from_artifact,
    from_previous_round,
)
from lazy_dagster.agents import Budget, Memory, Price
from lazy_dagster.registry import generate_key
from lazy_dagster.registry.schema import table_columns
from lazy_dagster.runtime.replay.past import NoSuchPass
from lazy_dagster.testing.agents import MockAgent, call

DAY = "2015-01-15"


def contents(registry):
    """Every row and file of a registry."""
    rows = {table: registry.catalog.rows(f"SELECT * FROM {table}") for table in table_columns()}
    return rows, set(registry.blobs.scan())


@pytest.fixture
def replay(registry):
    """Replays, and holds each replay to leaving the registry exactly as it was."""

    def replay(plan, key=DAY, *, pass_=None, **replace):
        before = contents(registry)
        replayed = plan.replay(key, replace=replace, registry=registry, pass_=pass_)
        assert contents(registry) == before
        return replayed

    return replay


def constant(value):
    def constant() -> int:
        return value

    return constant


def small(value: int) -> bool:
    return value < 10


def test_only_the_replacement_and_what_it_changes_run(world, registry, replay):
    def plan(add):
        last = Parallel(world.step("c", add), Step(world.step("d", add), inputs={"_previous": "a"}))
        return Plan("p", world.source("a"), world.step("b"), last)

    plan(1).run(DAY, registry=registry)
    world.news()
    world.set("a", 500)

    replayed = replay(plan(2), b=world.step("other", 10))

    assert world.news() == ["other", "c"]
    assert replayed["parallel"] == {"c": 13, "d": 2}
    assert replayed.values == {"b": "2 → 11", "c": "3 → 13", "parallel": "c: 3 → 13"}
    assert (replayed.ran, replayed.edited) == (("b", "c"), ("c",))


def test_a_replacement_with_the_same_value_changes_nothing(world, registry, replay):
    plan = Plan("p", world.source("a"), world.step("b"))
    plan.run(DAY, registry=registry)
    replayed = replay(plan, a=constant(1))
    assert (replayed.changed, replayed.ran) == (False, ("a",))
    assert str(replayed) == "p [2015-01-15] pass 1: no change"


def test_the_report_names_the_route_the_check_and_the_values(world, registry, replay):
    plan = Plan(
        "p",
        Step(constant(1), "a", checks=[Check(small, blocking=False)]),
        Route(small, {True: world.step("low"), False: world.step("high", 100)}, name="size"),
    )
    plan.run(DAY, registry=registry)
    assert str(replay(plan, a=constant(20))).splitlines() == [
        "p [2015-01-15] pass 1",
        "  route   size     True → False",
        "  check   a.small  passed → failed",
        "  value   a        1 → 20",
        "  value   small    True → False",
        "  value   size     2 → 120",
    ]


def test_a_blocking_check_still_blocks(world, registry, replay):
    plan = Plan("p", Step(constant(1), "a", checks=[small]), world.step("b"))
    plan.run(DAY, registry=registry)
    replayed = replay(plan, a=constant(20))
    assert (replayed.status, replayed.ran) == (("done", "failed"), ("a",))
    assert replayed.checks == {"a.small": ("passed", "failed")}


def test_an_edited_or_reordered_route_keeps_its_choice(world, registry, replay):
    def plan(limit, order):
        branches = [
            (lambda a: a < limit, world.step("low")),
            (lambda a: a > 100, world.step("high", 7)),
        ]
        route = Route(branches[::order], default=world.step("other", 9))
        return Plan("p", world.source("a"), route, world.step("last"))

    plan(10, 1).run(DAY, registry=registry)
    replayed = replay(plan(0, -1), last=world.step("new", 0))
    assert (replayed["last"], replayed.routes, replayed.ran) == (2, {}, ("last",))


def test_any_past_pass_is_replayed_from_its_own_input_and_values(world, registry, replay):
    plan = Plan("p", world.step("a"), world.step("b"))
    for given_input in (10, 20):
        plan.run(DAY, registry=registry, input=given_input)
    same = world.step("same", 0)
    assert [replay(plan, pass_=n, b=same)["b"] for n in (1, 2, None)] == [11, 21, 21]
    with pytest.raises(NoSuchPass, match="has passes 1 to 2, not 3"):
        replay(plan, pass_=3, b=same)


def test_a_key_that_never_ran_is_refused_before_any_other_is_replayed(world, registry):
    plan = Plan("p", world.source("a"))
    plan.run(DAY, registry=registry)
    with pytest.raises(NoSuchPass, match=r"p \[other\] has never run"):
        plan.replay_many([DAY, "other"], replace={"a": world.source("new")}, registry=registry)
    assert world.log == ["a"]


def test_an_unpartitioned_plan_replays_its_newest_launch(world, registry, replay):
    plan = Plan("p", world.source("a"), world.step("b"))
    plan.run(registry=registry)
    assert replay(plan, None, a=constant(5))["b"] == 6


def total(today: int, week: dict[str, int], scale: int = 1) -> int:
    return scale * (today + sum(week.values()))


def test_artifacts_are_read_as_they_were_gaps_included(registry, replay):
    week = from_artifact("feed", window=3, allow_missing=True)
    plan = Plan("p", Step(total, inputs={"today": from_artifact("feed"), "week": week}))
    registry.publish("feed", 1, partition=DAY)
    registry.publish("feed", 10, partition="2015-01-14")
    registry.publish("unread", 3)
    plan.run(DAY, registry=registry)
    for day in (DAY, "2015-01-14", "2015-01-13"):
        registry.publish("feed", 999, partition=day)
    registry.publish("unread", 999)

    assert replay(plan, total=partial(total, scale=2))["total"] == 22
    other = Step(total, inputs={"today": from_artifact("unread"), "week": week})
    assert replay(plan, total=other)["total"] == 13


def test_a_step_reads_the_registry_as_it_was_and_its_writes_go_nowhere(registry, replay):
    def peek(ctx: Context) -> list[int]:
        ctx.registry.publish("ledger", ctx.registry.load("ledger") + 1, expected=1)
        [(summed,)] = ctx.registry.sql("select sum(x) from other.frame").fetchall()
        return [ctx.registry.load("ledger"), summed, len(ctx.registry.names("late"))]

    plan = Plan("p", Step(constant(1), "a"))
    registry.publish("ledger", 5)
    registry.publish("other/frame", pd.DataFrame({"x": [1, 2]}))
    plan.run(DAY, registry=registry)
    for name in ("ledger", "late"):
        registry.publish(name, 999)
    registry.publish("other/frame", pd.DataFrame({"x": [999]}))

    assert replay(plan, a=peek)["a"] == [6, 3, 0]
    assert replay(plan, a=Step(peek, isolate=True))["a"] == [6, 3, 0]


def test_a_file_counts_as_it_was_or_the_replay_refuses(world, registry, replay, tmp_path):
    file = tmp_path / "statement"

    def parse(ctx: Context, scale: int = 1) -> int:
        return scale * int(ctx.wait_for_file(file, quiet=0).read_text())

    plan, doubled = Plan("p", parse, world.step("b")), partial(parse, scale=2)
    plan.run("early", registry=registry)
    file.write_text("5")
    plan.run(DAY, registry=registry)
    assert replay(plan, parse=doubled)["b"] == 11
    assert replay(plan, "early", parse=doubled).status == ("paused", "paused")

    file.write_text("7")
    assert replay(plan, b=world.step("same", 0))["b"] == 5
    refused = replay(plan, parse=doubled)
    assert refused.status.after == "failed"
    assert "no longer the file that pass 1 read" in refused.reason


@pytest.mark.parametrize("effect", [AtMostOnce(), AtLeastOnce()])
def test_no_effect_runs(world, registry, replay, effect):
    plan = Plan("p", world.source("a"), Step(world.step("pay"), effect=effect), world.step("after"))
    plan.run(DAY, registry=registry)

    assert replay(plan, after=world.step("same", 0))["after"] == 2
    for change in ({"a": constant(5)}, {"pay": world.step("pay", 2)}):
        held = replay(plan, **change)
        assert (held.status, list(held.held)) == (("done", "held"), ["pay"])
    assert world.counts["pay"] == 1


def test_a_stand_in_for_an_effect_must_say_that_it_is_pure(world, registry, replay):
    plan = Plan("p", world.source("a"), Step(world.step("pay"), effect=AtMostOnce()))
    plan.run(DAY, registry=registry)
    with pytest.raises(PlanError, match="p/pay: it replaces an effect"):
        replay(plan, pay=Step(world.step("pay", 2)))
    assert replay(plan, a=constant(5), pay=Step(world.step("pretend"), pure=True))["pay"] == 6
    assert world.counts["pay"] == 1


@pytest.mark.parametrize(
    ("answer", "status"), [("approve", "done"), ("reject", "rejected"), (None, "paused")]
)
def test_an_answer_stands_for_its_own_values_and_nobody_is_asked(
    world, registry, replay, answer, status
):
    plan = Plan("p", world.source("a"), Approval("gate"), world.step("b"))
    (ask,) = plan.run(DAY, registry=registry).pending
    if answer:
        getattr(ask, answer)(by="treasury")
        plan.run(DAY, registry=registry)

    assert replay(plan, a=constant(1)).status == (status, status)
    other = replay(plan, a=constant(5))
    assert (other.status.after, list(other.held), other.ran) == ("held", ["gate"], ("a",))


def test_a_past_failure_or_stop_recurs_unless_the_replacement_bears_on_it(world, registry, replay):
    def halt(b: int) -> int:
        if b < 5:
            raise Stop("too small")
        return b

    first = Fallback(world.step("flaky", 50), world.step("backup"), name="b")
    plan = Plan("p", world.source("a"), first, halt, world.step("c"))
    world.breaks("flaky")
    plan.run(DAY, registry=registry)
    world.breaks("a")
    with pytest.raises(PlanFailed):
        plan.run("bad", registry=registry)
    world.mends("flaky")
    world.mends("a")

    assert str(replay(plan, c=world.step("new"))).endswith("it reached no replacement")
    assert replay(plan, backup=world.step("new", 10))["c"] == 12
    assert replay(plan, "bad", c=world.step("new")).status == ("failed", "failed")
    assert replay(plan, "bad", a=constant(1)).status == ("failed", "done")


def test_a_pass_of_some_steps_is_replayed_that_far(world, registry, replay):
    plan = Plan("p", world.source("a"), world.step("b"), world.step("c"))
    plan.run(DAY, registry=registry, select=["a", "b"])
    replayed = replay(plan, a=constant(1))
    assert (replayed.ran, replayed.changed) == (("a",), False)


def test_only_the_items_that_changed_run_again(world, registry, replay):
    def items(last: int = 3) -> list[int]:
        return [1, 2, last]

    plan = Plan("p", items, Map(world.step("each"), name="all"))
    plan.run(DAY, registry=registry)
    replayed = replay(plan, items=partial(items, last=30))
    assert (replayed["all"], replayed.ran) == ([2, 3, 31], ("items", 'each["2"]'))


@pytest.mark.parametrize("isolate", [False, True])
def test_a_step_cannot_start_a_real_run(world, registry, replay, isolate):
    pay = world.source("pay")

    def sneak() -> int:
        return Plan("real", Step(pay, effect=AtMostOnce())).run(DAY).value

    plan = Plan("p", world.source("a"))
    plan.run(DAY, registry=registry)
    refused = replay(plan, a=Step(sneak, isolate=isolate))
    assert "a replay cannot start a run of 'real'" in refused.reason
    assert "pay" not in world.log


def test_an_agent_pays_nobody_and_leaves_no_transcript_or_memory(world, registry, replay):
    def pay(amount: int) -> str:
        world.did(f"pay {amount}")
        return "receipt 7"

    def clerk(amount, instructions=""):
        tools = [Tool.wrap(pay, effect=AtMostOnce(), approval=True)]
        script = [call("pay", amount=amount), lambda told: f"{instructions}{told}"]
        known = {"input": None, "memory": Memory("clerk"), "name": "clerk"}
        return MockAgent(script, tools=tools, instructions=instructions, **known)

    plan = Plan("p", clerk(5))
    plan.run(DAY, registry=registry).pending[0].approve(by="treasury")
    plan.run(DAY, registry=registry)

    assert replay(plan, clerk=clerk(5, "Paid: "))["clerk"] == "Paid: receipt 7"
    greedy = replay(plan, clerk=clerk(500))
    assert (greedy.status.after, list(greedy.held)) == ("held", ["clerk"])
    assert world.log == ["pay 5"]


def test_an_agent_remembers_what_it_did_then(registry, replay):
    def diarist(answer):
        return MockAgent(lambda _: answer, name="diarist", input=None, memory=Memory("m"))

    for key, answer in [("a", "earlier"), ("b", "replayed"), ("c", "later")]:
        Plan("p", diarist(answer)).run(key, registry=registry)
    other = diarist("new")
    replay(Plan("p", diarist("")), "b", diarist=other)
    assert "earlier" in str(other.requests) and "later" not in str(other.requests)


def test_cost_counts_kept_steps_on_both_sides(registry):
    def agent(name, dollars):
        return MockAgent(lambda _: "same", name=name, input=None, price=Price(dollars * 1e4, 0))

    plan = Plan("p", agent("first", 1), agent("second", 4))
    plan.run_many(["a", "b"], registry=registry)
    report = plan.replay_many(["a", "b"], replace={"second": agent("cheap", 2)}, registry=registry)
    assert [c.usd for c in (*report[0].cost, report[0].spent)] == pytest.approx([5, 3, 2])
    assert str(report) == (
        "0 of 2 keys changed. Cost: $10.0000 (440 tokens) → $6.0000 (440 tokens). "
        "The replay spent $4.0000 (220 tokens)."
    )


def test_a_backfills_budget_spans_the_replay_and_no_request_is_queued(registry):
    keys = ["a", "b", "c"]
    plan = Plan("p", MockAgent(lambda _: "old", input=None))
    plan.run_many(keys, registry=registry)
    limits = {"price": Price(0, 1e5), "max_tokens": 10, "budget": Budget(per_backfill=2.5)}
    dear = MockAgent(lambda _: "new", input=None, **limits)
    vars(dear)["batch"] = True
    report = plan.replay_many(keys, replace={"agent": dear}, registry=registry)
    assert [each.status.after for each in report] == ["done", "done", "paused"]
    assert [each.spent.usd for each in report] == pytest.approx([1, 1, 0])


def frame(secret: str = "first secret") -> pd.DataFrame:
    return pd.DataFrame({"x": [1, 2], "note": ["same", secret]})


def test_tables_stay_encrypted_and_the_scratch_files_go_with_the_report(tmp_path):
    registry = Registry(tmp_path / "encrypted", key=generate_key())
    plan = Plan("p", frame, Step(Sql("select note from frame where x = 2"), "picked"))
    plan.run(DAY, registry=registry)
    other = partial(frame, secret="other secret")
    replayed = plan.replay(DAY, replace={"frame": other}, registry=registry)

    assert replayed.values["frame"] == "2 → 2 rows (+1 -1)"
    assert replayed["picked"].to_pylist() == [{"note": "other secret"}]
    folder = Path(replayed.result.registry.location)
    assert not any(b"secret" in f.read_bytes() for f in folder.rglob("*") if f.is_file())
    del replayed
    gc.collect()
    assert not os.path.exists(folder)


def test_a_collected_value_is_named_and_not_made_anew(world, registry, replay):
    plan = Plan("p", world.source("a"), world.step("b"))
    for value in (100, 200):
        world.set("a", value)
        plan.run(DAY, registry=registry)
    registry.gc(keep=1, grace=0)
    replayed = replay(plan, pass_=1, b=world.step("new"))
    assert (replayed.ran, replayed.status.after) == ((), "failed")
    assert "its value in pass 1 was collected" in replayed.reason


def grow(value: int, last: int = 0, by: int = 1) -> int:
    return value + last + by


@settings(derandomize=True, max_examples=15, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.integers(0, 12), st.sampled_from(["a", "low", "high", "round", "each"]), st.integers(1, 9)
)
def test_a_replay_gives_what_the_changed_plan_would_have(tmp_path_factory, start, name, by):
    def spread(rounds: int) -> list[int]:
        return list(range(rounds % 4))

    def plan(**changes):
        def step(name, **inputs):
            return Step(changes.get(name, grow), name, inputs=inputs)

        loop = Loop(
            step("round", last=from_previous_round("round")), until=lambda n: n > 15, name="rounds"
        )
        route = Route(small, {True: step("low"), False: step("high")})
        return Plan("p", step("a"), route, loop, spread, Map(step("each")))

    registry, change = Registry(tmp_path_factory.mktemp("r")), {name: partial(grow, by=by)}
    plan().run("past", registry=registry, input=start)
    direct = plan(**change).run("direct", registry=registry, input=start)
    replayed = plan().replay("past", replace=change, registry=registry).result
    hashes = [{n: node.hash for n, node in result.nodes.items()} for result in (replayed, direct)]
    assert hashes[0] == hashes[1]
