"""A run changes nothing until it has an outcome, also beside another run."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from lazy_dagster import (
    Approval,
    AtLeastOnce,
    Check,
    Context,
    Fallback,
    Map,
    Parallel,
    Plan,
    PlanFailed,
    PlanPaused,
    Registry,
    Route,
    Step,
    from_artifact,
)
from lazy_dagster.runtime import Request, due, inspect_key, pending, remaining
from lazy_dagster.runtime.status import status_of
from tests.drivers import KEY, RunFailed
from tests.runtime.processes import killed_at
from tests.upgrade.downgrade import to_format_1

DAYS = [f"2015-01-0{day}" for day in range(1, 6)]


def read(registry, name, key=KEY):
    """The value that another plan gets."""

    def reader(value: int | list[int]) -> int | list[int]:
        return value

    step = Step(reader, inputs={"value": from_artifact(name)})
    return Plan("reader", step).run(key, registry=registry).value


def record_of(registry, key=KEY):
    tables = ("passes", "checkpoints", "pauses")
    sql = "SELECT * FROM {} WHERE plan = 'p' AND key = ?"
    return [sorted(registry.catalog.rows(sql.format(table), (key,)), key=str) for table in tables]


def interruptible(world, name):
    def step(_previous: int, ctx: Context) -> int:
        world.did(f"{name} {ctx.key}")
        if world.get("interrupt") == [name, ctx.key]:
            raise KeyboardInterrupt
        return _previous + 1

    return Step(step, name)


@pytest.fixture
def plan(world):
    return Plan("p", world.source("a"), interruptible(world, "b"), interruptible(world, "c"))


def interrupt(world, run, step="b", key=KEY):
    world.set("interrupt", [step, key])
    with pytest.raises(KeyboardInterrupt):
        run()
    world.set("interrupt", None)
    world.news()


def test_an_interrupted_backfill_leaves_the_dates_it_did_not_reach_alone(registry, world, plan):
    plan.run_many(DAYS[:4], registry=registry)
    before = [record_of(registry, day) for day in DAYS[2:]]
    interrupt(world, lambda: plan.run_many(DAYS, registry=registry), key=DAYS[1])
    assert [record_of(registry, day) for day in DAYS[2:]] == before
    assert [read(registry, "p/c", day) for day in DAYS[:4]] == [3] * 4


def test_an_interrupted_date_goes_on_where_it_stopped(registry, world, plan):
    plan.run(KEY, registry=registry)
    interrupt(world, lambda: plan.run(KEY, registry=registry))
    assert status_of(registry, "p", KEY).state == "open"
    with Request(plan, registry, only=()) as request:
        assert remaining(request, KEY) == ["b", "c"]
    assert plan.run(KEY, registry=registry).pass_ == 2
    assert world.news() == [f"b {KEY}", f"c {KEY}"]


def test_a_selection_builds_on_values_that_an_interrupted_run_left_current(registry, world, plan):
    plan.run(KEY, registry=registry)
    interrupt(world, lambda: plan.run(KEY, registry=registry))
    assert plan.run(KEY, registry=registry, select=["c"])["c"] == 3
    assert status_of(registry, "p", KEY).state == "open"  # It still has to run b.
    assert plan.run(KEY, registry=registry).status == "done"
    assert world.news() == [f"c {KEY}", f"b {KEY}"]


def test_a_value_is_refused_once_what_it_was_made_from_has_changed(registry, world, plan):
    plan.run(KEY, registry=registry)
    world.set("a", 10)
    interrupt(world, lambda: plan.run(KEY, registry=registry))
    assert read(registry, "p/a") == 10
    with pytest.raises(PlanFailed, match="'b' is out of date, because 'a' changed"):
        read(registry, "p/c")


def test_a_value_is_refused_once_its_plan_has_another_input(registry, world):
    plan = Plan("p", interruptible(world, "b"))
    plan.run(KEY, registry=registry, input=1)
    interrupt(world, lambda: plan.run(KEY, registry=registry, input=2))
    with pytest.raises(PlanFailed, match="out of date, because '<input>' changed"):
        read(registry, "p/b")


def test_a_failure_withdraws_only_what_was_made_from_it(driver, registry, world):
    plan = Plan("p", world.source("a"), world.step("b"), world.source("apart", 7))
    driver.run(plan)
    world.breaks("a")
    with pytest.raises(RunFailed):
        driver.run(plan)
    assert read(registry, "p/apart") == 7
    assert world.counts["apart"] == 1
    with pytest.raises(PlanFailed, match="'a' is failed"):
        read(registry, "p/b")


def test_a_failed_item_withdraws_its_map(registry, world):
    plan = Plan("p", Map(world.step("item"), over=[1, 2], name="items"))
    plan.run(KEY, registry=registry)
    world.breaks("item")
    with pytest.raises(PlanFailed):
        plan.run(KEY, registry=registry)
    with pytest.raises(PlanFailed, match="no current value"):
        read(registry, "p/items")


def test_a_step_that_was_renamed_loses_its_value_when_the_pass_is_done(registry, world):
    Plan("p", world.source("old")).run(KEY, registry=registry)
    Plan("p", world.source("new")).run(KEY, registry=registry, mode="fresh")
    with pytest.raises(PlanFailed, match="no current value"):
        read(registry, "p/old")


@pytest.mark.parametrize("times", range(1, 14))
def test_a_kill_at_any_point_of_a_rerun_leaves_the_values_readable(registry, plan, times):
    plan.run(KEY, registry=registry)
    killed_at(None, lambda: plan.run(KEY, registry=registry), times)
    assert [read(registry, f"p/{name}") for name in "abc"] == [1, 2, 3]


def test_a_reader_beside_a_rerun_gets_the_previous_value(registry, world):
    def rate() -> int:
        if world.get("rerun"):
            world.set("seen beside", read(registry, "p/double"))
        return 5

    plan = Plan("p", rate, world.step("double", 5))
    plan.run(KEY, registry=registry)
    world.set("rerun")
    plan.run(KEY, registry=registry)
    assert world.get("seen beside") == 10


@pytest.mark.parametrize("mode", ["auto", "resume", "fresh"])
def test_a_refused_selection_leaves_no_trace(driver, registry, world, mode):
    def plan(version):
        return Plan("p", Step(world.source("a"), version=version), Parallel(world.step("b")))

    driver.run(plan(1))
    before = record_of(registry)
    with pytest.raises(RunFailed, match="ancestor 'a' is out of date"):
        driver.run(plan(2), select=["b", "parallel"], mode=mode)
    assert record_of(registry) == before
    assert read(registry, "p/b") == 2


def test_an_interrupted_fresh_run_leaves_a_request_open(registry, world):
    plan = Plan("p", world.source("a"), interruptible(world, "b"), Approval("ok"))
    (asked,) = plan.run(KEY, registry=registry).pending
    interrupt(world, lambda: plan.run(KEY, registry=registry, mode="fresh"))
    assert pending(registry) == [asked]
    asked.approve(by="treasury")
    assert [wake.key for wake in due(registry, "p")] == [KEY]
    assert plan.run(KEY, registry=registry, mode="resume").value == 2


def test_a_new_pass_starts_a_deadline_anew(registry):
    def waits() -> int:
        raise PlanPaused("not yet", deadline=60)

    plan = Plan("p", waits)
    first, again, fresh = (
        plan.run(KEY, registry=registry, mode=mode).pending[0].deadline
        for mode in ("auto", "auto", "fresh")
    )
    assert first == again < fresh


@pytest.mark.parametrize("other", [{}, {"mode": "fresh"}, {"select": ["a"]}, {"select": ["b"]}])
def test_overlapping_backfills_both_succeed(registry, world, other):
    def b(a: int, ctx: Context) -> int:
        return a + ctx.date.day

    def c(b: int, before: list[int]) -> int:
        return b + sum(before)

    window = from_artifact("p/b", window=2, allow_missing=True)
    plan = Plan("p", world.source("a"), b, Step(c, inputs={"before": window}))
    days = [f"2015-01-{day:02}" for day in range(1, 31)]
    expected = [result.value for result in plan.run_many(days, registry=registry)]
    start = threading.Barrier(2)

    def backfill(options):
        start.wait()
        return plan.run_many(days, registry=registry, **options)

    with ThreadPoolExecutor(2) as pool:
        for results in pool.map(backfill, [{}, other]):
            assert {result.status for result in results} == {"done"}
    assert [read(registry, "p/c", day) for day in days] == expected
    assert {status_of(registry, "p", day).state for day in days} == {"done"}


def test_an_op_builds_on_a_value_that_another_launch_is_making_again(registry, world, plan):
    def op(name):
        with Request(plan, registry, only=[name]) as request:
            return request.run(*request.open([KEY], launch="backfill"))

    op("a"), op("b")
    interrupt(world, lambda: plan.run(KEY, registry=registry, select=["b"]))
    assert op("c")["c"] == 3


def test_a_fallback_that_recovers_in_a_new_pass_serves_the_steps_after_it(driver, world):
    either = Fallback(world.source("live", 1), world.source("cached", 5), name="rate")
    plan = Plan("p", either, world.step("b"), Approval("ok"))
    world.breaks("live")
    driver.run(plan)
    world.mends("live")
    driver.run(plan, mode="fresh").pending[0].approve(by="treasury")
    assert driver.run(plan, select=["ok"], mode="resume")["ok"] == 2


def test_a_selection_does_not_finish_a_pass_that_was_changed_under_it(registry, world):
    def c(b: int) -> int:
        if world.get("overlap"):
            world.set("a", 10)
            with ThreadPoolExecutor(1) as pool:
                pool.submit(plan(2).run, KEY, registry=registry, select=["a"], mode="resume")
        return b + 1

    def plan(version):
        return Plan("p", Step(world.source("a"), version=version), world.step("b"), c)

    plan(1).run(KEY, registry=registry)
    world.set("overlap")
    plan(1).run(KEY, registry=registry, select=["c"])
    assert read(registry, "p/a") == 10
    assert status_of(registry, "p", KEY).state == "open"
    with pytest.raises(PlanFailed, match="'b' is out of date, because 'a' changed"):
        read(registry, "p/c")


@pytest.mark.parametrize("change", ["an approval", "a quorum", "a blocking check"])
def test_an_overtaken_runner_does_not_pass_by_a_gate_that_it_lacks(registry, world, change):
    def a() -> int:
        if world.get("deploy"):
            world.set("deploy", False)
            with ThreadPoolExecutor(1) as pool:
                pool.submit(new.run, KEY, registry=registry, mode="fresh")
        return 1

    def checked(blocking):
        return Step(a, checks=[Check(lambda value: False, "never", blocking=blocking)])

    pay = Step(world.step("pay"), effect=AtLeastOnce(), inputs={"_previous": "a"})
    before, after = {
        "an approval": ([a], [a, Approval("ok")]),
        "a quorum": ([a, Approval("ok")], [a, Approval("ok", quorum=2)]),
        "a blocking check": ([checked(False)], [checked(True)]),
    }[change]
    old, new = Plan("p", *before, pay), Plan("p", *after, pay)
    world.set("deploy")
    with pytest.raises(PlanFailed, match="superseded"):
        old.run(KEY, registry=registry)
    assert world.counts["pay"] == 0


def test_a_step_that_overtakes_itself_fails_and_does_not_go_round_for_ever(registry, world):
    def first(x: int) -> int:
        return x

    def second(first: int, ctx: Context) -> int:
        if first == 1:
            world.set(f"inside {world.counts['outer']}")
            world.wait_for(f"replaced {world.counts['outer']}")
        return first

    inner = Plan("inner", first, second, input=int)

    def outer(ctx: Context) -> int:
        world.did("outer")
        count = world.counts["outer"]
        assert count < 10
        with ThreadPoolExecutor(1) as pool:
            one = pool.submit(ctx.run, inner, 1)
            world.wait_for(f"inside {count}")
            ctx.run(Plan("inner", first, input=int), 2)  # The label is the same.
            world.set(f"replaced {count}")
            return one.result()

    with pytest.raises(PlanFailed, match="another runner changed 'first'"):
        Plan("p", outer).run(KEY, registry=registry)


def test_a_cancelled_launch_leaves_the_unpartitioned_values_readable(registry, world):
    def b(a: int) -> int:
        if world.get("interrupt"):
            raise KeyboardInterrupt
        return a + 1

    items = Map(world.step("item"), over=[1, 2], name="items")
    plan = Plan("p", world.source("a"), b, world.step("c"), items)
    plan.run(registry=registry)
    for _ in range(2):
        interrupt(world, lambda: plan.run(registry=registry))
        assert [read(registry, f"p/{name}") for name in ("a", "c", "items")] == [1, 3, [2, 3]]
    world.set("a", 10)
    interrupt(world, lambda: plan.run(registry=registry))
    with pytest.raises(PlanFailed, match="'b' is out of date, because 'a' changed"):
        read(registry, "p/c")
    world.breaks("item")
    with pytest.raises(PlanFailed):
        plan.run(registry=registry)
    assert read(registry, "p/c") == 12
    with pytest.raises(PlanFailed, match="no current value"):
        read(registry, "p/items")


@pytest.mark.parametrize("kind", ["map", "route"])
def test_the_steps_after_an_effect_that_was_left_behind_wait_with_it(driver, world, kind):
    def items(a: int) -> list[int]:
        return [a]

    def after(_previous: int | list[int]) -> int:
        return 0

    pay = Step(world.step("pay"), effect=AtLeastOnce())
    middle = {
        "map": [items, Map(pay, key=str, name="paid")],
        "route": [Route({1: pay}, default=world.step("skip"), name="paid")],
    }
    plan = Plan("p", world.source("a"), *middle[kind], after)
    driver.run(plan)
    world.set("a", 2)
    (left,) = driver.run(plan).pending
    assert inspect_key(plan, left.registry, KEY).nodes["paid"].state == "paused"
    left.settle("keep", by="treasury")
    assert driver.run(plan).status == "done"


def test_a_date_that_another_run_has_just_opened_is_not_taken_for_another_spelling(registry, world):
    plan = Plan("p", Step(world.step("pay"), effect=AtLeastOnce()))

    class Late(list):
        """A request has looked for its keys by the time that it takes their inputs."""

        def __iter__(self):
            plan.run(KEY, registry=registry, input=1)
            yield 1

    with Request(plan, registry) as request:
        assert request.run(*request.open([KEY], inputs=Late([1]))).value == 2
    assert world.counts["pay"] == 1


def test_an_upgrade_carries_over_no_value_that_was_collected(tmp_path, world):
    route = Route({1: world.step("b")}, default=world.step("other"), name="route")
    plan = Plan("p", world.source("a"), route, interruptible(world, "c"))
    old = Registry(tmp_path / "old")
    plan.run(KEY, registry=old)
    with Request(plan, old, select=["c"]) as request:
        request.enqueue(*request.open([KEY]))
    with old.catalog.write() as tx:  # In format 1, the new pass began empty.
        tx.execute("DELETE FROM checkpoints WHERE pass = 2")
    old.gc(grace=0)
    to_format_1(old)
    upgraded = Registry(tmp_path / "old")
    assert read(upgraded, "p/a") == 1
    assert inspect_key(plan, upgraded, KEY, select=["c"]).status == "open"
    assert plan.run(KEY, registry=upgraded).value == 3
