"""Checkpoints and plans inside a step."""

import time
from functools import partial

import pytest

from lazy_dagster import Approval, AtMostOnce, Context, Fallback, Map, Plan, PlanFailed, Retry, Step
from lazy_dagster.registry import faults
from tests.drivers import RunFailed


def turns(world, **options):
    def turn(number):
        world.did(f"turn {number}")
        return number

    def talk(a: int, ctx: Context) -> int:
        total = sum(ctx.checkpoint(str(n), partial(turn, n), int) for n in range(3))
        if world.get("start over"):
            ctx.forget()
            raise ValueError("a dead end")
        return total + a

    return Plan("p", world.source("a"), Step(talk, **options))


def test_inner_checkpoints_survive_retries_and_resumes(driver, world):
    plan = turns(world, retry=Retry(1, delay=0, on=OSError))
    world.breaks("turn 2")
    with pytest.raises(RunFailed, match="turn 2 is broken"):
        driver.run(plan)
    world.mends("turn 2")
    assert driver.run(plan)["talk"] == 4
    assert world.counts == {"a": 1, "turn 0": 1, "turn 1": 1, "turn 2": 3}


def test_inner_checkpoints_fall_with_their_steps_code(driver, world):
    world.breaks("turn 2")
    with pytest.raises(RunFailed):
        driver.run(turns(world))
    world.mends("turn 2")
    driver.run(turns(world, version=2))
    assert world.counts["turn 0"] == 2


def test_forgotten_checkpoints_are_made_again(driver, world):
    world.set("start over")
    with pytest.raises(RunFailed, match="a dead end"):
        driver.run(turns(world))
    world.set("start over", False)
    driver.run(turns(world))
    assert world.counts["turn 0"] == 2


@pytest.mark.parametrize("inside", [True, False])
def test_inner_checkpoints_fall_with_a_file_that_their_step_read(driver, tmp_path, inside):
    path = tmp_path / "amount.txt"

    def parse(ctx: Context) -> str:
        wait = partial(ctx.wait_for_file, path, quiet=0)
        early = None if inside else wait()
        return ctx.checkpoint("text", lambda: (early or wait()).read_text(), str)

    for text in ("first", "corrected"):
        path.write_text(text)
        assert driver.run(Plan("p", parse), mode="resume")["parse"] == text


def host(world, *gate, name="pay"):
    tool = Plan("tool", *gate, Step(world.step(name), effect=AtMostOnce()), input=int)

    def agent(a: int, ctx: Context) -> list[int]:
        try:
            return [ctx.run(tool, a, label=label) for label in world.get("calls", ["x"])]
        except Exception:
            world.did("caught")
            return []

    return Plan("p", world.source("a"), Step(agent, retry=Retry(2, delay=0)))


def test_an_approval_inside_a_step_pauses_it(driver, world):
    plan = host(world, Approval("ok"))
    (ask,) = driver.run(plan).pending
    assert (ask.node, ask.owner, world.log) == ("ok", "agent", ["a"])
    ask.approve(by="treasury")
    assert driver.run(plan)["agent"] == driver.run(plan, mode="fresh")["agent"] == [2]
    assert world.counts["pay"] == 1


def test_a_step_cannot_catch_a_rejection_inside_it(driver, world):
    plan = host(world, Approval("ok"))
    driver.run(plan).pending[0].reject(by="treasury")
    assert (driver.run(plan).status, world.log) == ("rejected", ["a"])


def test_a_step_cannot_catch_or_retry_an_inner_effect_in_doubt(driver, world):
    world.breaks("pay")
    with pytest.raises(RunFailed, match="in doubt"):
        driver.run(host(world))
    assert world.log == ["a", "pay"]


def test_an_inner_effect_with_other_inputs_waits(driver, world):
    driver.run(host(world))
    world.set("a", 2)
    assert [item.kind for item in driver.run(host(world)).pending] == ["changed"]


def test_an_inner_effect_that_is_left_out_waits(driver, world):
    world.set("calls", ["x", "y"])
    driver.run(host(world))
    world.set("calls", ["x"])
    (item,) = driver.run(host(world)).pending
    assert (item.kind, item.scope) == ("abandoned", '("agent","y")')
    item.settle("keep", by="ops")
    assert driver.run(host(world)).status == "done"
    assert world.counts["pay"] == 2


def test_a_renamed_inner_effect_is_not_sent_again(driver, world):
    driver.run(host(world))
    (item,) = driver.run(host(world, name="wire")).pending
    assert (item.kind, item.node, world.counts["wire"]) == ("abandoned", "pay", 0)


def test_an_async_step_can_run_an_async_plan(driver):
    async def leaf() -> int:
        return 1

    tool = Plan("tool", leaf)

    async def agent(ctx: Context) -> int:
        return ctx.run(tool)

    assert driver.run(Plan("p", agent))["agent"] == 1


def test_an_inner_effect_under_a_new_label_is_not_sent_again_unasked(driver, world):
    driver.run(host(world))
    world.set("calls", ["renamed"])
    (item,) = driver.run(host(world)).pending
    assert (item.kind, item.scope, world.counts["pay"]) == ("abandoned", '("agent","x")', 1)
    item.settle("keep", by="ops")
    assert (driver.run(host(world)).status, world.counts["pay"]) == ("done", 2)


def test_a_label_added_after_the_earlier_ones_is_a_new_effect(driver, world):
    driver.run(host(world))
    world.set("calls", ["x", "y"])
    assert (driver.run(host(world)).status, world.counts["pay"]) == ("done", 2)


def test_an_inner_effect_needs_its_map_to_have_a_key(registry, world):
    tool = Plan("tool", Step(world.step("pay"), effect=AtMostOnce()), input=int)

    def each(amount: int, ctx: Context) -> int:
        return ctx.run(tool, amount)

    with pytest.raises(PlanFailed, match="the Map 'each_map' needs key="):
        Plan("p", Map(each, over=[5])).run("k", registry=registry)
    assert world.log == []
    for amounts in ([5], [7, 5]):
        Plan("p", Map(each, over=amounts, key=str)).run("k", registry=registry)
    assert world.counts["pay"] == 2


def test_only_an_effect_may_launch_a_plan_that_has_effects(registry, world):
    tool = Plan("tool", Step(world.source("pay"), effect=AtMostOnce()))

    def launch() -> int:
        return tool.run(registry=registry).value

    with pytest.raises(PlanFailed, match="would repeat each time 'launch' runs"):
        Plan("p", launch).run("k", registry=registry)
    for _ in range(2):
        Plan("p", Step(launch, effect=AtMostOnce())).run("k", registry=registry)
    assert world.log == ["pay"]


def test_no_selection_gets_past_an_approval_inside_a_step(registry, world):
    plan = Plan("p", *host(world, Approval("ok")).nodes, world.source("later"))
    (ask,) = plan.run("k", registry=registry).pending
    assert plan.run("k", registry=registry, select=["later"]).status == "paused"
    assert "later" not in world.log
    ask.approve(by="treasury")
    assert plan.run("k", registry=registry)["later"] == 1


def test_a_step_that_timed_out_while_claiming_sends_nothing(registry, world, monkeypatch):
    def stall(point):
        if point == "effect.claimed":
            time.sleep(1)

    monkeypatch.setattr(faults, "hook", stall)
    pay = Step(world.source("pay"), effect=AtMostOnce(), timeout=1)
    assert Plan("p", Fallback(pay, world.source("other"))).run(registry=registry).status == "done"
    assert world.log == ["other"]
