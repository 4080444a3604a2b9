"""kill -9 at every commit point of a plan with every kind of node, then resume."""

import itertools

import pytest

from lazy_dagster import (
    Approval,
    AtLeastOnce,
    AtMostOnce,
    Context,
    Fallback,
    Loop,
    Map,
    Parallel,
    Plan,
    PlanPaused,
    Route,
    Step,
    Stop,
    from_previous_round,
)
from lazy_dagster.runtime import due, in_doubt, inspect_key, pending
from tests.runtime.processes import killed_at
from tests.runtime.world import World


def every_kind(world):
    def note(ctx):
        world.did(f"{ctx.key} {ctx.step}{ctx.scope}")

    def step(name, **options):
        def add(x: int, ctx: Context) -> int:
            note(ctx)
            return x + 1

        return Step(add, name, **options)

    def document(ctx: Context) -> bytes:
        note(ctx)
        return ctx.key.encode() * 20_000

    def size(document: bytes, ctx: Context) -> int:
        if not world.get(f"{ctx.key} arrived"):
            raise PlanPaused("not yet")
        return len(document) // len(ctx.key)

    def is_positive(value: int) -> bool:
        return value > 0

    def down() -> int:
        raise ConnectionError

    def grow(last: int, ctx: Context) -> int:
        note(ctx)
        return last + 1

    def agent(rounds: int, ctx: Context) -> int:
        return ctx.run(tool, ctx.checkpoint("turn", lambda: rounds * 2, int))

    def stop() -> int:
        raise Stop

    tool = Plan("tool", step("pay_inside", effect=AtMostOnce()))
    rounds = Step(grow, inputs={"last": from_previous_round("grow", default=0)})
    return Plan(
        "p",
        document,
        Step(size, checks=[is_positive], pure=True),
        Route({(lambda n: n > 0): Plan("branch", step("taken"))}, default=step("untaken")),
        Parallel(step("left"), Fallback(down, step("spare"))),
        Loop(rounds, until=lambda n: n == 2, name="rounds"),
        Approval("ok"),
        step("notify", effect=AtLeastOnce()),
        Map(step("pay", effect=AtMostOnce()), over=[1, 2], key=str),
        agent,
        stop,
    )


def finish(plan, registry, world, key):
    """Resume the key as a sensor and a person would, until it is done."""
    for _ in range(6):
        result = plan.run(key, registry=registry, mode="resume")
        if result.status == "done":
            return {name: result[name] for name in result.nodes if name in result}
        for item in result.pending:
            if item.kind == "poll":
                world.set(f"{key} arrived")
            elif item.kind == "approval":
                item.approve(by="treasury")
            elif f"{key} {item.node}{item.scope}" in world.log:
                value = {'["1"]': 2, '["2"]': 3}.get(item.scope, 5)
                item.settle("happened", by="ops", value=value)
            else:
                item.settle("not_happened", by="ops")
    raise AssertionError(f"{result} does not finish")


@pytest.mark.slow
def test_a_crash_at_any_point_changes_no_result_and_repeats_no_finished_work(registry, tmp_path):
    doubts = set()
    for point in itertools.count(1):
        key, world = f"{point:03}", World(tmp_path / str(point))
        plan = every_kind(world)
        if point == 1:
            expected = finish(plan, registry, world, "all")
            calls = {line.removeprefix("all ") for line in world.news()}
        if not killed_at(None, lambda: finish(plan, registry, world, key), point):  # noqa: B023
            break
        steps = inspect_key(plan, registry, key).steps
        finished = {f"{key} {step.name}{step.scope}" for step in steps if step.has_value}
        before = world.news()
        doubts |= {(w.node, f"{key} {w.node}{w.scope}" in before) for w in in_doubt(registry)}

        values = finish(plan, registry, world, key)

        after = world.news()
        assert values == expected | {"document": key.encode() * 20_000}, point
        assert {line.removeprefix(f"{key} ") for line in before + after} == calls, point
        assert finished.isdisjoint(after), point
        assert all(n == 1 for call, n in world.counts.items() if " pay" in call), point
        # Only what was under way is done again, and at most two branches are at once.
        assert len(before + after) <= len(calls) + 2, point
        assert set(registry.heads("p/agent")) >= {key}
    assert point > 100
    # Kills landed between a claim and its record, both before the call and after it.
    assert doubts == set(itertools.product(["pay", "pay_inside"], [False, True]))
    assert (pending(registry), due(registry, "p"), registry.verify()) == ([], [], [])
