"""Routes, parallel nodes, maps, loops, fallbacks and nested plans."""

from typing import Any, Literal

import pytest
from pydantic import BaseModel

from lazy_dagster import (
    Fallback,
    Loop,
    Map,
    Parallel,
    Plan,
    PlanFailed,
    PlanPaused,
    Route,
    Step,
    from_previous_round,
)
from lazy_dagster.runtime import inspect_key
from tests.drivers import KEY, RunFailed


class Triage(BaseModel):
    category: Literal["urgent", "normal"]


def fail_then_mend(driver, world, plan, step):
    """What runs in the resume after `step` has failed, and that run."""
    world.breaks(step)
    with pytest.raises(RunFailed, match=f"{step} is broken"):
        driver.run(plan)
    world.mends(step)
    world.news()
    run = driver.run(plan)
    return world.news(), run


@pytest.fixture
def routed(world):
    def triage(a: int) -> Triage:
        return Triage(category="urgent" if a > 5 else "normal")

    branches = {"urgent": world.step("explain", 100), "normal": world.step("note", 10)}
    route = Route(triage, branches, by="category", name="commentary")
    return Plan("p", world.source("a"), route, world.step("join"))


@pytest.mark.parametrize("key", [KEY, None])
def test_the_join_never_sees_the_old_branch(driver, registry, world, routed, key):
    assert driver.run(routed, key)["join"] == 12
    world.set("a", 6)
    run = driver.run(routed, key)
    assert (run["join"], "note" in run.values) == (107, False)
    assert registry.head("p/note", key) is None
    assert world.log == ["a", "note", "join", "a", "explain", "join"]


def test_the_old_branch_loses_its_head_even_if_the_new_one_fails(driver, registry, world, routed):
    driver.run(routed)
    world.set("a", 6)
    world.breaks("explain")
    with pytest.raises(RunFailed):
        driver.run(routed)
    assert registry.head("p/note", KEY) is None
    with pytest.raises(RunFailed, match="ancestor 'explain' is not finished"):
        driver.run(routed, select=["join"])


def test_a_label_with_no_branch_fails_and_runs_none(driver, world):
    def desk() -> str:
        return "metals"

    with pytest.raises(RunFailed, match="no branch covers 'metals'"):
        driver.run(Plan("p", Route(desk, {"fx": world.source("fx")})))
    assert world.log == []


@pytest.mark.parametrize(("value", "branch"), [(100, "large"), (10, "medium"), (1, "small")])
def test_the_first_predicate_that_holds_picks_the_branch(driver, world, value, branch):
    branches = {(lambda a: a > 50): world.step("large"), (lambda a: a > 5): world.step("medium")}
    world.set("a", value)
    driver.run(Plan("p", world.source("a"), Route(branches, default=world.step("small"))))
    assert world.log == ["a", branch]


def test_a_nested_plan_resumes_at_its_failed_step(driver, world):
    plan = Plan("p", world.source("a"), Plan("inner", world.step("b"), world.step("c")))
    ran, run = fail_then_mend(driver, world, plan, "c")
    assert (ran, run["c"]) == (["c"], 3)


def test_a_nested_plan_reads_the_plan_around_it(driver, world):
    def add(b: int, a: int) -> int:
        return a + b

    inner = Plan("inner", world.step("b"), add, outer=["a"])
    assert driver.run(Plan("p", world.source("a"), inner))["add"] == 3


def test_finished_siblings_stay_finished(driver, world):
    plan = Plan("p", world.source("a"), Parallel(world.step("b"), world.step("c", 5), name="both"))
    ran, run = fail_then_mend(driver, world, plan, "b")
    assert (ran, run["both"]) == (["b"], {"b": 2, "c": 6})


def squares(world, **options):
    def items() -> list[int]:
        return world.get("items", [3, 1, 2])

    def square(item: int) -> int:
        world.did(f"square {item}")
        return item * item

    return Plan("p", items, Map(square, name="squares", **options))


def test_a_map_resumes_at_its_failed_item_and_keeps_input_order(driver, world):
    ran, run = fail_then_mend(driver, world, squares(world, concurrency=3), "square 3")
    assert (ran, run["squares"]) == (["square 3"], [9, 1, 4])


def test_a_map_over_nothing_gives_nothing(driver, world):
    world.set("items", [])
    assert driver.run(squares(world))["squares"] == []


def test_items_with_one_key_are_refused_before_any_runs(driver, world):
    world.set("items", [1, 2, 1])
    with pytest.raises(RunFailed, match="two items have the key '1'"):
        driver.run(squares(world, key=lambda item: item))
    assert world.log == []


def test_none_is_not_an_empty_list(registry, world):
    def items() -> Any:
        return None

    with pytest.raises(PlanFailed, match="a list or a tuple, not NoneType"):
        Plan("p", items, Map(world.step("each"))).run(KEY, registry=registry)


def test_a_map_shows_that_an_item_has_failed(registry, world):
    world.breaks("square 1")
    with pytest.raises(PlanFailed, match=r'p/square\["1"\]'):
        squares(world).run(KEY, registry=registry)
    assert inspect_key(squares(world), registry, KEY).nodes["squares"].state == "failed"


def test_items_run_at_the_same_time(registry, world):
    def meet(name: str) -> str:
        world.did(name)
        world.wait_for({"x": "y", "y": "x"}[name])
        return name

    plan = Plan("p", Map(meet, over=["x", "y"], concurrency=2))
    assert plan.run(KEY, registry=registry).value == ["x", "y"]


def growing(world, **options):
    def grow(a: int, size: int) -> int:
        world.did(f"grow {size}")
        return size + a

    step = Step(grow, inputs={"size": from_previous_round("grow", default=0)})
    return Plan("p", world.source("a"), Loop(step, until=lambda n: n >= 4, name="loop", **options))


def test_a_loop_resumes_at_its_failed_round(driver, world):
    ran, run = fail_then_mend(driver, world, growing(world), "grow 2")
    assert (ran, run["loop"]) == (["grow 2", "grow 3"], 4)


def test_an_exhausted_loop_fails_unless_its_last_value_will_do(driver, world):
    with pytest.raises(RunFailed, match="until was still false after 2 rounds"):
        driver.run(growing(world, max_iterations=2))
    assert driver.run(growing(world, max_iterations=2, on_exhausted="last"))["loop"] == 2
    assert world.log == ["a", "grow 0", "grow 1"]


def test_a_fallback_keeps_its_outcome_when_the_first_choice_recovers(driver, world):
    quote = Fallback(world.source("live", 1), world.source("cached", 2))
    plan = Plan("p", quote, world.step("next"))
    world.breaks("live")
    world.breaks("next")
    with pytest.raises(RunFailed):
        driver.run(plan)
    world.mends("live")
    world.mends("next")
    assert driver.run(plan)["next"] == 3
    assert driver.run(plan)["next"] == 2


def test_when_every_alternative_fails_all_are_tried_again(driver, world):
    plan = Plan("p", Fallback(world.source("live", 1), world.source("cached", 2), name="quote"))
    world.breaks("live")
    world.breaks("cached")
    with pytest.raises(RunFailed, match="cached is broken"):
        driver.run(plan)
    world.mends("live")
    assert driver.run(plan)["quote"] == 1


def test_a_pause_does_not_fall_back(driver, world):
    def waits() -> int:
        raise PlanPaused("not yet")

    assert driver.run(Plan("p", Fallback(waits, world.source("cached")))).status == "paused"
    assert world.log == []


def test_an_async_predicate_is_not_taken_for_true(registry, world):
    async def never(value):
        return False

    plan = Plan("p", world.source("a"), Route({never: world.step("b")}, default=world.step("c")))
    with pytest.raises(PlanFailed, match="cannot be async"):
        plan.run(registry=registry)
    assert world.log == ["a"]
