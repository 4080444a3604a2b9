"""A completed effect is never repeated, changed or left behind without a person."""

import pandas as pd
import pytest

from lazy_dagster import (
    AtLeastOnce,
    AtMostOnce,
    Context,
    Fallback,
    Loop,
    Map,
    NotPerformed,
    Plan,
    PlanFailed,
    Retry,
    Route,
    Step,
    Stop,
)
from lazy_dagster.runtime import DecisionError, due, in_doubt, pending
from tests.drivers import KEY, RunFailed

AT_ONCE = Retry(2, delay=0)


def payment(world, name="pay", effect=None, **options):
    def pay(amount: int, ctx: Context) -> int:
        world.set("keys", [*world.get("keys", []), ctx.idempotency_key])
        if world.get("refused"):
            raise NotPerformed("the bank is closed")
        world.did(name)
        return amount * 100

    return Step(pay, name, effect=effect or AtMostOnce(), **options)


def paying(world, *after, **options):
    return Plan("p", world.source("a"), payment(world, **options), *after)


def leave_in_doubt(driver, world, plan):
    world.breaks("pay")
    with pytest.raises(RunFailed, match=r"in doubt \(OSError: pay is broken\)"):
        driver.run(plan)
    world.mends("pay")
    (doubt,) = in_doubt(driver.registry)
    return doubt


@pytest.mark.parametrize("effect", [AtMostOnce(), AtLeastOnce()])
def test_no_new_pass_or_new_code_repeats_an_effect(driver, world, effect):
    driver.run(paying(world, effect=effect))
    assert driver.run(paying(world, effect=effect), mode="fresh")["pay"] == 100
    assert driver.run(paying(world, effect=effect, version=2), select=["pay"])["pay"] == 100
    assert world.counts["pay"] == 1
    driver.run(paying(world, effect=effect), "2015-01-16")
    assert len(set(world.get("keys"))) == 2


def test_an_effect_waits_for_earlier_steps_that_it_does_not_read(driver, world):
    plan = Plan("p", world.source("reserve"), world.source("a"), payment(world))
    with pytest.raises(RunFailed, match="ancestor 'reserve' has not run"):
        driver.run(plan, select=["a", "pay"])
    assert world.log == ["a"]


def test_doubt_stops_retries_and_fallbacks(driver, world):
    twice = Fallback(payment(world, retry=AT_ONCE), payment(world, "by_post"))
    plan = Plan("p", world.source("a"), twice, retry=AT_ONCE)
    leave_in_doubt(driver, world, plan)
    assert driver.run(plan, mode="fresh").status == "paused"
    assert (world.counts["pay"], world.counts["by_post"]) == (1, 0)


def test_a_timeout_leaves_it_in_doubt_whatever_the_receiver_says_meanwhile(registry, world):
    def pay() -> None:
        world.did("pay")
        world.wait_for("arrived")

    def ask() -> bool:
        if not world.get("arrived"):
            raise NotPerformed
        return True

    plan = Plan("p", Step(pay, effect=AtMostOnce(reconcile=ask, settles_after=0), timeout=1))
    with pytest.raises(PlanFailed, match=r"in doubt \(StepTimeout"):
        plan.run(KEY, registry=registry)
    assert plan.run(KEY, registry=registry).status == "paused"
    world.set("arrived")
    assert plan.run(KEY, registry=registry).status == "done"
    assert world.log == ["pay"]


def test_what_was_not_performed_is_tried_again_with_the_same_key(driver, world):
    world.set("refused")
    with pytest.raises(RunFailed, match="the bank is closed"):
        driver.run(paying(world, retry=AT_ONCE))
    world.set("refused", False)
    assert driver.run(paying(world))["pay"] == 100
    assert (len(world.get("keys")), len(set(world.get("keys")))) == (4, 1)


def test_at_least_once_is_sent_again_with_the_same_key(driver, world):
    plan = paying(world, effect=AtLeastOnce(), retry=AT_ONCE)
    world.breaks("pay")
    with pytest.raises(RunFailed, match="pay is broken"):
        driver.run(plan)
    world.mends("pay")
    driver.run(plan, mode="fresh")
    assert (world.counts["pay"], len(set(world.get("keys")))) == (4, 1)


def test_an_unfinished_send_is_in_doubt_once_it_is_declared_at_most_once(driver, world):
    world.breaks("pay")
    with pytest.raises(RunFailed):
        driver.run(paying(world, effect=AtLeastOnce()))
    assert [item.kind for item in driver.run(paying(world)).pending] == ["doubt"]
    assert world.counts["pay"] == 1


def test_a_doubt_that_arises_while_the_receiver_is_asked_is_not_taken_for_done(registry, world):
    def pay() -> None:
        world.did("pay")

    def ask(ctx: Context) -> bool:
        with ctx.registry.catalog.write() as tx:  # As a rival does whose call has timed out.
            tx.execute("UPDATE effects SET state = 'timed_out'")
        raise NotPerformed

    plan = Plan("p", Step(pay, effect=AtMostOnce(reconcile=ask)))
    world.breaks("pay")
    with pytest.raises(PlanFailed):
        plan.run(KEY, registry=registry)
    assert [item.kind for item in plan.run(KEY, registry=registry).pending] == ["doubt"]


def test_settled_as_not_happened_it_is_sent(driver, registry, world):
    doubt = leave_in_doubt(driver, world, paying(world))
    assert due(registry, "p") == []
    with pytest.raises(DecisionError, match="decide happened or not_happened, not 'keep'"):
        doubt.settle("keep", by="ops")
    doubt.settle("not_happened", by="ops")
    with pytest.raises(DecisionError, match="it is settled"):
        doubt.settle("happened", by="ops")
    assert [wake.key for wake in due(registry, "p")] == [KEY]
    assert driver.run(paying(world))["pay"] == 100
    assert (world.counts["pay"], pending(registry)) == (2, [])


def test_settled_as_happened_it_needs_a_fitting_value_if_that_is_read(driver, world):
    plan = paying(world, world.step("receipt"))
    doubt = leave_in_doubt(driver, world, plan)
    assert doubt.form == {"type": "integer"}
    with pytest.raises(DecisionError, match="a later step reads its result"):
        doubt.settle("happened", by="ops")
    with pytest.raises(DecisionError, match=r"Pass registry\.put\(value\)"):
        doubt.settle("happened", by="ops", value=pd.DataFrame())
    with pytest.raises(DecisionError, match="'seven' is not of type 'integer'"):
        doubt.settle("happened", by="ops", value="seven")
    assert doubt.decisions == []
    doubt.settle("happened", by="ops", value=7)
    assert driver.run(plan)["receipt"] == 8
    assert world.counts["pay"] == 1


def test_a_value_that_nothing_read_is_asked_for_once_a_step_does(driver, registry, world):
    leave_in_doubt(driver, world, paying(world)).settle("happened", by="ops")
    assert driver.run(paying(world)).values == {"a": 1}
    longer = paying(world, world.step("receipt"))
    (doubt,) = driver.run(longer).pending
    assert "its result is not on record" in doubt.reason
    with pytest.raises(DecisionError, match="decide happened, not"):
        doubt.settle("not_happened", by="ops")
    doubt.settle("happened", by="ops", value=registry.put(7))
    assert driver.run(longer)["receipt"] == 8


def test_a_repeat_that_is_settled_without_a_value_leaves_no_old_head(driver, registry, world):
    driver.run(paying(world))
    world.set("a", 2)
    driver.run(paying(world)).pending[0].settle("repeat", by="ops")
    leave_in_doubt(driver, world, paying(world)).settle("happened", by="ops")
    assert driver.run(paying(world)).status == "done"
    assert registry.head("p/pay", KEY) is None


@pytest.mark.parametrize(
    ("says", "status", "sends"),
    [(100, "done", 1), ("never came", "done", 2), (None, "paused", 1), ("down", "paused", 1)],
)
def test_reconcile_asks_the_receiver(driver, world, says, status, sends):
    def ask(amount: int, ctx: Context) -> int | None:
        assert (amount, ctx.idempotency_key) == (1, world.get("keys")[0])
        if isinstance(says, str):
            raise NotPerformed if says == "never came" else ConnectionError
        return says

    plan = paying(world, effect=AtMostOnce(reconcile=ask, settles_after=0))
    leave_in_doubt(driver, world, plan)
    run = driver.run(plan)
    assert (run.status, world.counts["pay"]) == (status, sends)
    assert run.values.get("pay") == (100 if status == "done" else None)


@pytest.mark.parametrize(("verdict", "value", "sends"), [("keep", 100, 1), ("repeat", 200, 2)])
def test_changed_inputs_wait_for_a_decision(driver, world, verdict, value, sends):
    driver.run(paying(world))
    world.set("a", 2)
    (changed,) = driver.run(paying(world)).pending
    assert (changed.kind, "'a' changed" in changed.reason) == ("changed", True)
    changed.settle(verdict, by="ops")
    for mode in ("resume", "fresh"):
        assert driver.run(paying(world), mode=mode)["pay"] == value
    assert world.counts["pay"] == len(set(world.get("keys"))) == sends


def test_leave_to_repeat_holds_only_for_the_inputs_that_were_shown(driver, world):
    driver.run(paying(world))
    world.set("a", 2)
    driver.run(paying(world)).pending[0].settle("repeat", by="ops")
    world.set("a", 3)
    assert [item.kind for item in driver.run(paying(world), mode="fresh").pending] == ["changed"]
    assert world.counts["pay"] == 1


def test_a_send_that_never_completed_is_not_taken_for_done(driver, world):
    plan = paying(world, effect=AtLeastOnce())
    world.breaks("pay")
    with pytest.raises(RunFailed):
        driver.run(plan)
    world.mends("pay")
    world.set("a", 2)
    driver.run(plan, mode="fresh").pending[0].settle("repeat", by="ops")
    world.set("a", 1)
    assert driver.run(plan, mode="fresh")["pay"] == 100


def abandoned(driver, plan, because):
    (item,) = driver.run(plan, mode="fresh").pending
    assert (item.kind, because in item.reason) == ("abandoned", True)
    return item


def test_a_renamed_effect_is_not_sent_again(driver, world):
    driver.run(paying(world))
    abandoned(driver, paying(world, name="wire"), "give it its old id=")
    assert driver.run(paying(world, name="wire", effect=AtMostOnce(id="pay")))["wire"] == 100
    assert world.counts["wire"] == 0


def test_an_effect_that_moved_into_a_map_is_not_sent_again(driver, world):
    driver.run(paying(world))
    abandoned(driver, Plan("p", Map(payment(world), over=[1], key=str)), "no longer has it")
    assert world.counts["pay"] == 1


def test_a_removed_effect_holds_the_key_until_it_is_kept(driver, world):
    driver.run(paying(world))
    shorter = Plan("p", world.source("a"))
    abandoned(driver, shorter, "no longer has it").settle("keep", by="ops")
    assert driver.run(shorter).status == "done"
    driver.run(paying(world))
    assert world.counts["pay"] == 1


def test_another_branch_waits_until_the_old_ones_effect_is_kept(driver, world):
    route = Route({(lambda a: a > 5): payment(world, "wire")}, default=payment(world))
    plan = Plan("p", world.source("a"), route)
    driver.run(plan)
    world.set("a", 6)
    item = abandoned(driver, plan, "now takes another branch")
    assert world.counts["wire"] == 0
    item.settle("keep", by="ops")
    assert driver.run(plan)["route"] == 600


def test_items_keep_their_effects_when_the_list_changes(driver, world):
    def amounts() -> list[int]:
        return world.get("amounts", [1, 2])

    plan = Plan("p", amounts, Map(payment(world), key=str, name="paid"))
    driver.run(plan)
    world.set("amounts", [3, 2, 1])
    assert driver.run(plan)["paid"] == [300, 200, 100]
    world.set("amounts", [3, 1])
    assert abandoned(driver, plan, "no longer has that item").scope == '["2"]'
    assert world.counts["pay"] == 3


def test_a_loop_that_ends_earlier_leaves_a_round_behind(driver, world):
    def enough(pay: int, ctx: Context):
        return ctx.scope == world.get("last", "[2]")

    plan = Plan("p", world.source("a"), Loop(payment(world), until=enough))
    driver.run(plan)
    world.set("last", "[1]")
    assert abandoned(driver, plan, "ends before that round").scope == "[2]"


def test_a_stop_before_an_effect_that_has_happened_waits(driver, world):
    def screen(a: int) -> int:
        if a == 0:
            raise Stop
        return a

    plan = Plan("p", world.source("a"), screen, payment(world))
    driver.run(plan)
    world.set("a", 0)
    abandoned(driver, plan, "now stops before it").settle("keep", by="ops")
    assert driver.run(plan).status == "done"


def test_an_alternative_that_has_paid_is_not_undercut_by_one_that_recovers(driver, world):
    def wire(a: int) -> int:
        if not world.get("open"):
            raise NotPerformed
        world.did("wire")
        return a

    plan = Plan("p", world.source("a"), Fallback(Step(wire, effect=AtMostOnce()), payment(world)))
    driver.run(plan)
    world.set("open")
    assert driver.run(plan, mode="fresh")["fallback"] == 100
    assert world.log == ["a", "pay", "a"]


def test_no_fallback_follows_an_alternative_that_paid_and_then_failed(driver, world):
    first = Plan("first", payment(world), world.step("confirm"))
    plan = Plan("p", world.source("a"), Fallback(first, payment(world, "by_post")))
    world.breaks("confirm")
    abandoned(driver, plan, "'first' then failed")
    world.mends("confirm")
    assert driver.run(plan)["fallback"] == 101
    assert world.counts["by_post"] == 0


def test_only_an_effect_has_an_idempotency_key(registry):
    def step(ctx: Context) -> str:
        return ctx.idempotency_key

    with pytest.raises(PlanFailed, match="only an effect has an idempotency key"):
        Plan("p", step).run(KEY, registry=registry)


@pytest.mark.parametrize(
    "ways",
    [
        ("2015-01-05", "2015-01-05 00:00:00"),
        ("2015-01-05", "2015-01-05T00:00:00+00:00"),
        ("2015-01-05", "20150105"),
        ("2015-01-05", "2015-1-5"),
        ("2015-01-05-09:00", "2015-01-05 09:00:00"),
    ],
)
def test_another_spelling_of_a_date_repeats_no_effect(registry, world, ways):
    for name, (first, second) in {"p": ways, "q": ways[::-1]}.items():
        plan = Plan(name, Step(world.source(f"pay_{name}"), effect=AtMostOnce()))
        plan.run(first, registry=registry)
        with pytest.raises(ValueError, match="has run that date as"):
            plan.run(second, registry=registry)
    with pytest.raises(ValueError, match="Strip it"):
        plan.run(f"{first}\n", registry=registry)
    assert world.log == ["pay_p", "pay_q"]


def test_no_other_effect_stands_in_for_one_that_timed_out_and_runs_on(registry, world):
    def card() -> int:
        world.wait_for("answered")
        return 7

    wire = Step(world.source("wire"), effect=AtLeastOnce())
    plan = Plan("p", Fallback(Step(card, effect=AtLeastOnce(), timeout=1), wire))
    with pytest.raises(PlanFailed, match="timeout"):
        plan.run("k", registry=registry)
    world.set("answered")
    assert (plan.run("k", registry=registry).value, world.log) == (7, [])
