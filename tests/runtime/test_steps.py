"""What a step is given, how it is called, and what becomes of its value."""

import asyncio
import logging
import threading
import time
from decimal import Decimal

import pandas as pd
import pytest
from pydantic import BaseModel, ConfigDict

from lazy_dagster import (
    ArtifactRef,
    Check,
    CheckResult,
    Context,
    Cost,
    Fallback,
    Map,
    Parallel,
    Plan,
    PlanFailed,
    PlanPaused,
    Retry,
    Step,
    from_resource,
    from_start,
    from_step,
)
from lazy_dagster.runtime import Request, run_checks
from tests.drivers import KEY, RunFailed

AT_ONCE = Retry(2, delay=0)


class Line(BaseModel):
    amount: Decimal


class Order(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    lines: list[Line]
    fills: pd.DataFrame


def test_a_model_is_still_a_model_after_a_resume(driver, world):
    def order() -> Order:
        return Order(lines=[Line(amount=Decimal("1.10"))], fills=pd.DataFrame({"size": [3, 4]}))

    def total(order: Order) -> Decimal:
        world.did("total")
        return order.lines[0].amount * int(order.fills["size"].sum())

    world.breaks("total")
    with pytest.raises(RunFailed):
        driver.run(Plan("p", order, total))
    world.mends("total")
    assert driver.run(Plan("p", order, total))["total"] == Decimal("7.70")


def test_changing_an_input_in_place_harms_no_other_step(driver):
    def items() -> list[int]:
        return [1, 2]

    def spoil(items: list[int]) -> int:
        return items.pop()

    def count(items: list[int]) -> int:
        return len(items)

    run = driver.run(Plan("p", items, spoil, count))
    assert run.values == {"items": [1, 2], "spoil": 2, "count": 2}


def test_parameters_are_wired_by_name_position_and_inputs(registry, world):
    def report(_previous: int, a: int, b: int, start: int, rate: float, unit: str = "EUR") -> str:
        return f"{_previous} {a} {b} {start} {rate} {unit}"

    inputs = {"b": from_step("a"), "start": from_start, "rate": from_resource("fx")}
    plan = Plan("p", world.step("a"), world.step("b"), Step(report, inputs=inputs))
    result = plan.run(KEY, registry=registry, input=10, resources={"fx": 1.5})
    assert result.value == "12 11 11 10 1.5 EUR"
    with pytest.raises(PlanFailed, match="it needs the resource 'fx'"):
        plan.run(KEY, registry=registry)


def test_a_handle_is_given_and_returned_without_loading(driver, registry):
    def rates() -> pd.DataFrame:
        return pd.DataFrame({"rate": [1.2]})

    def forward(rates: ArtifactRef[pd.DataFrame]) -> ArtifactRef[pd.DataFrame]:
        assert rates.is_table
        return rates

    assert driver.run(Plan("p", rates, forward))["forward"]["rate"].tolist() == [1.2]
    assert registry.head("p/forward", KEY).ref == registry.head("p/rates", KEY).ref


def test_a_value_that_breaks_its_declared_type_fails_its_step(driver, registry):
    def count() -> int:
        return "three"

    with pytest.raises(RunFailed, match=r"p/count .*expected int, got str"):
        driver.run(Plan("p", count))
    assert registry.names() == []


def test_a_handle_on_nothing_fails_its_step(registry):
    def lost() -> ArtifactRef[int]:
        return ArtifactRef("0" * 64)

    with pytest.raises(PlanFailed, match=r"p/lost .*MissingArtifact"):
        Plan("p", lost).run(KEY, registry=registry)


@pytest.mark.parametrize("error", [SystemExit(0), ValueError("\0 \ud800" + "x" * 10**5)])
def test_any_error_is_a_failure_with_its_cause(registry, error):
    def step() -> int:
        raise error

    with pytest.raises(PlanFailed) as failed:
        Plan("p", step).run(KEY, registry=registry)
    assert failed.value.__cause__ is error
    assert failed.value.result.nodes["step"].state == "failed"


async def fetch() -> int:
    await asyncio.sleep(0)
    return 20


def test_sync_and_async_steps_mix(driver, world):
    assert driver.run(Plan("p", fetch, world.step("add")))["add"] == 21


def test_a_plan_runs_from_inside_a_running_event_loop(registry, world):
    plan = Plan("p", fetch, world.step("add"))

    async def notebook():
        return plan.run(KEY, registry=registry), await plan.arun(KEY, registry=registry)

    assert [result.value for result in asyncio.run(notebook())] == [21, 21]


def test_parallel_async_steps_share_one_loop(registry):
    meeting = asyncio.Barrier(2)

    async def meet(meeting: object) -> int:
        return await asyncio.wait_for(meeting.wait(), 30)

    steps = [Step(meet, name, inputs={"meeting": from_resource("m")}) for name in "ab"]
    result = Plan("p", Parallel(*steps)).run(KEY, registry=registry, resources={"m": meeting})
    assert sorted(result.value.values()) == [0, 1]


def test_a_pause_inside_a_task_group_is_a_pause(registry):
    async def later():
        raise PlanPaused("not yet")

    async def step() -> int:
        async with asyncio.TaskGroup() as group:
            group.create_task(later())
        return 1

    assert Plan("p", step).run(KEY, registry=registry).status == "paused"


def flaky(world, failures, error=ConnectionError):
    def flaky() -> int:
        world.did("flaky")
        if world.counts["flaky"] <= failures:
            raise error("down")
        return 1

    return flaky


def test_a_step_is_retried_up_to_its_limit(driver, world):
    plan = Plan("p", Step(flaky(world, 5), retry=AT_ONCE))
    with pytest.raises(RunFailed, match="ConnectionError: down"):
        driver.run(plan)
    assert world.counts["flaky"] == 3
    assert driver.run(plan)["flaky"] == 1


@pytest.mark.parametrize(("error", "calls"), [(ConnectionError, 2), (KeyError, 1), (PlanPaused, 1)])
def test_only_the_chosen_errors_are_retried(registry, world, error, calls):
    step = Step(flaky(world, 1, error), retry=Retry(delay=0, on=ConnectionError))
    with Request(Plan("p", step), registry) as request:
        request.run(*request.open([KEY]))
    assert world.counts["flaky"] == calls


def test_retries_back_off_with_jitter_up_to_a_limit(registry, world, monkeypatch):
    waits, test = [], threading.current_thread()
    sleep = time.sleep
    monkeypatch.setattr(
        time, "sleep", lambda s: waits.append(s) if threading.current_thread() is test else sleep(s)
    )
    retry = Retry(4, delay=1, backoff=3, max_delay=10, jitter=0.5)
    Plan("p", Step(flaky(world, 4), retry=retry)).run(KEY, registry=registry)
    assert all(1 < wait / base <= 1.5 for wait, base in zip(waits, [1, 3, 9, 10], strict=True))


def test_a_plans_retry_runs_only_its_unfinished_steps(driver, world):
    assert driver.run(Plan("p", Plan("inner", world.source("a"), flaky(world, 2), retry=AT_ONCE)))
    assert world.counts == {"a": 1, "flaky": 3}


def test_a_fallback_runs_while_a_blocking_step_outlives_its_timeout(driver, registry, world):
    def slow() -> int:
        world.wait_for("go on")
        world.did("late")
        return -1

    plan = Plan("p", Fallback(Step(slow, timeout=0.3), world.source("quick"), name="quote"))
    assert driver.run(plan)["quote"] == 1
    world.set("go on")
    world.wait_for("late")
    assert driver.run(plan, mode="resume")["quote"] == 1
    assert len(registry.history("p/quote", KEY)) == 1


def test_an_async_step_is_cancelled_at_its_timeout(registry, world):
    async def slow() -> int:
        try:
            await asyncio.sleep(600)
        finally:
            world.did("cancelled")

    with pytest.raises(PlanFailed, match="StepTimeout"):
        Plan("p", Step(slow, timeout=0.3)).run(KEY, registry=registry)
    world.wait_for("cancelled")


def test_an_async_step_that_blocks_the_loop_holds_up_no_other(registry, world):
    async def blocks() -> int:
        world.wait_for("go on")
        return -1

    plan = Plan("p", Fallback(Step(blocks, timeout=0.2), fetch))
    assert plan.run(KEY, registry=registry).value == 20
    world.set("go on")


def test_a_plans_timeout_starts_no_later_step(registry, world):
    def slow() -> int:
        world.wait_for("go on")
        return 1

    with pytest.raises(PlanFailed, match=r"p/slow .*StepTimeout"):
        Plan("p", slow, world.step("next"), timeout=0.2).run(KEY, registry=registry)
    world.set("go on")
    assert world.log == []


def positive(value: int) -> bool:
    return value > 0


def test_a_failed_check_blocks_its_date_alone(driver, registry, world):
    def day(ctx: Context) -> int:
        return ctx.date.day - 15

    plan = Plan("p", Step(day, checks=[positive]), world.source("unrelated"))
    with pytest.raises(RunFailed, match="check 'positive' failed"):
        driver.run(plan)
    with pytest.raises(RunFailed, match="ancestor 'day' is not finished"):
        driver.run(plan, select=["unrelated"])
    assert driver.run(plan, "2015-01-16").status == "done"
    assert list(registry.heads("p/day")) == ["2015-01-16"]
    assert world.log == ["unrelated"]


def test_a_check_that_does_not_block_only_reports(registry, world):
    def few(value: int) -> CheckResult:
        return CheckResult(False, "too few", count=1, sample=[{"value": value}])

    plan = Plan("p", Step(world.source("a"), checks=[Check(few, blocking=False)]))
    for mode in ("auto", "resume"):
        (report,) = plan.run(KEY, registry=registry, mode=mode).nodes["a"].checks
        assert (report.passed, report.message, report.sample) == (False, "too few", [{"value": 1}])
    with Request(plan, registry, only=()) as request:
        assert run_checks(request, KEY, "a") == (report,)


@pytest.mark.parametrize("check", [lambda v: [v], lambda v: 1 / 0, lambda v: "fine"])
def test_a_check_with_no_clear_verdict_has_failed(registry, world, check):
    plan = Plan("p", Step(world.source("a"), checks=[Check(check, "odd")]))
    with pytest.raises(PlanFailed, match="check 'odd' failed") as failed:
        plan.run(KEY, registry=registry)
    assert failed.value.result.nodes["a"].state == "blocked"


def test_a_new_check_is_run_on_the_kept_value(driver, world):
    world.set("a", -1)
    driver.run(Plan("p", world.source("a")))
    with pytest.raises(RunFailed, match="check 'positive' failed"):
        driver.run(Plan("p", Step(world.source("a"), checks=[positive])), mode="resume")
    assert world.log == ["a"]


def test_a_log_line_names_its_step_and_key(registry, caplog):
    def talk(ctx: Context) -> int:
        ctx.log.info("%d%% done", 50)
        return 1

    with caplog.at_level(logging.INFO, "lazy_dagster"):
        Plan("p", talk).run(KEY, registry=registry)
    assert caplog.messages == ["p/talk [2015-01-15]: 50% done"]


def test_costs_add_up_over_nested_nodes(registry, world):
    def ask(_item: int, ctx: Context) -> int:
        for _ in range(2):
            ctx.spend(Cost(input_tokens=10, usd=0.5), id=ctx.scope)
        return 1

    plan = Plan("p", world.source("a"), Map(ask, over=[1, 2], name="asks"))
    result = plan.run(KEY, registry=registry)
    assert result.cost == result.cost_of("asks") == Cost(input_tokens=20, usd=1.0)
    assert result.cost_of("a") == Cost()


def test_a_step_and_its_checks_know_the_head_that_it_publishes(registry):
    def where(ctx: Context) -> str | None:
        return ctx.artifact

    def agrees(value, ctx: Context) -> bool:
        return value == ctx.artifact

    step = Step(where, produces="market/rates", checks=[agrees])
    result = Plan("p", step, Map(Step(where, "each"), over=[1])).run(KEY, registry=registry)
    assert (result["where"], result.value) == ("market/rates", [None])


def test_a_check_that_gives_verdicts_does_not_pass_by_giving_none(registry, world):
    def large(value):  # noqa: RET503
        if value > 5:
            return True

    def asserts(value):
        assert value == 1

    for check in (large, lambda value: {}.get(value)):
        plan = Plan("p", Step(world.source("a"), checks=[Check(check, "c")]))
        with pytest.raises(PlanFailed, match="not NoneType"):
            plan.run(registry=registry)
    assert Plan("p", Step(world.source("a"), checks=[asserts])).run(registry=registry).value == 1


def test_common_slips_are_named(registry, world):
    import dagster as dg

    def waits() -> int:
        raise PlanPaused("later", until="2030-01-01")

    with pytest.raises(PlanFailed, match="Pass a datetime"):
        Plan("p", waits).run(registry=registry)
    with pytest.raises(TypeError, match="from_asset"):
        Step(dg.asset(waits))
    with pytest.raises(TypeError, match="outer takes a list"):
        Plan("p", waits, outer="abc")
    assert list(Plan("q", world.source("a"), world.step("b")).run(registry=registry)) == ["a", "b"]
