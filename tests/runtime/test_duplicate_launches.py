"""A launch without a key does not repeat what a failed one has sent."""

import threading
from functools import partial

import pytest

from lazy_dagster import (
    Approval,
    AtMostOnce,
    Context,
    Map,
    NotPerformed,
    Plan,
    Step,
)
from tests.runtime.bank import amount, only_wait, reporting, run
from tests.runtime.processes import killed_at


def test_a_command_that_is_run_again_after_a_failure_adopts_its_payment(registry, bank, world):
    plan = Plan("p", amount, bank.step(), reporting(world))
    world.breaks("report")
    assert run(plan, registry, None).status == "failed"
    second, third = (run(plan, registry, None) for _ in range(2))
    only_wait(second, "duplicate").settle("same", by="ops")
    world.mends("report")
    assert run(plan, registry, second.key).value == "receipt 1"
    only_wait(run(plan, registry, third.key), "duplicate")
    assert bank.payments == [100]


def test_a_finished_launch_ends_the_suspicion(registry, bank, world):
    plan = Plan("p", bank.step(), reporting(world), input=int)
    world.breaks("report")
    run(plan, registry, None, input=1)
    world.mends("report")
    assert [run(plan, registry, None, input=n).status for n in (2, 1, 1)] == ["done"] * 3


def test_a_launch_that_died_counts_and_a_live_one_does_not(registry, world):
    def wait(pay: int) -> int:
        world.wait_for("go")
        return pay

    plan = Plan("p", Step(world.source("pay"), effect=AtMostOnce()), wait)
    live = threading.Thread(target=run, args=(plan, registry, None))
    live.start()
    world.wait_for("pay")
    assert run(plan, registry, None, select=["pay"]).status == "done"
    world.set("go")
    live.join()
    assert run(plan, registry, None, select=["pay"]).status == "done"
    assert killed_at("checkpoint.after", lambda: run(plan, registry, None))
    only_wait(run(plan, registry, None), "duplicate")


def test_a_failed_launch_that_is_resumed_after_its_rerun_has_paid_asks(registry, bank, world):
    plan = Plan("p", world.source("amount", 100), bank.step())
    world.breaks("amount")
    failed = run(plan, registry, None)
    world.mends("amount")
    assert run(plan, registry, None).status == "done"
    only_wait(run(plan, registry, failed.key, mode="resume"), "duplicate")


@pytest.mark.parametrize("order", ["old first", "new first"])
@pytest.mark.parametrize("verdict", ["happened", "not_happened"])
def test_the_same_deed_in_doubt_is_settled_once(registry, bank, verdict, order):
    plan, bank.error = Plan("p", amount, bank.step()), TimeoutError()
    old, new = run(plan, registry, None), run(plan, registry, None)
    only_wait(new, "duplicate").settle("same", by="ops")
    doubt = only_wait(run(plan, registry, new.key), "doubt")
    assert doubt.id == old.pending[0].id
    if verdict == "not_happened":
        bank.by_key.clear()
    doubt.settle(verdict, by="ops")
    keys = [old.key, new.key][:: 1 if order == "old first" else -1]
    assert run(plan, registry, keys[0]).status == "done"
    for wait in run(plan, registry, keys[1]).pending:
        wait.settle("same", by="ops")
    assert run(plan, registry, keys[1]).status == "done"
    assert bank.payments == [100]


def test_a_launch_that_waited_and_was_killed_after_paying_counts(registry, bank):
    plan = Plan("p", Approval("ok"), bank.step(), input=int)

    def approved(amount):
        result = run(plan, registry, None, input=amount)
        result.pending[0].approve(by="cfo")
        return partial(run, plan, registry, result.key)

    resume = approved(100)
    assert approved(7)().status == "done"
    assert killed_at("checkpoint.before", resume, times=2)
    only_wait(approved(100)(), "duplicate")


def test_each_rerun_of_a_batch_knows_what_all_the_earlier_ones_paid(registry, bank, world):
    def pay(amount: int, ctx: Context) -> str:
        if world.get(f"refuse {amount}"):
            raise NotPerformed
        return bank.take(ctx, amount)

    plan = Plan("p", Map(Step(pay, effect=AtMostOnce()), over=[1, 2], key=str))
    world.set("refuse 2")
    run(plan, registry, None)
    world.set("refuse 2", False)
    assert [len(run(plan, registry, None).pending) for _ in range(2)] == [1, 2]
    assert bank.payments == [1, 2]


def test_a_doubt_counts_until_a_verdict_whatever_finishes_or_is_configured(registry, bank):
    def pay(timeout, amount: int, ctx: Context) -> str:
        return bank.take(ctx, amount)

    def launch(amount, timeout=60):
        plan = Plan("p", Step(partial(pay, timeout), effect=AtMostOnce()), input=int)
        return plan, run(plan, registry, None, input=amount)

    bank.error = TimeoutError()
    launch(100, timeout=5)
    assert launch(7)[1].status == "done"
    plan, again = launch(100)
    only_wait(again, "duplicate").settle("different", by="ops")
    assert [run(plan, registry, again.key).status, launch(100)[1].status] == ["done", "done"]


def test_a_killed_launch_counts_after_it_has_been_resumed_to_a_wait(registry, bank):
    plan = Plan("p", bank.step(), Approval("ok"), input=int)
    assert killed_at("checkpoint.after", lambda: run(plan, registry, None, input=100))
    only_wait(run(plan, registry, None, mode="resume"), "approval")
    only_wait(run(plan, registry, None, input=100), "duplicate")


def test_launches_that_were_told_to_be_different_pass_no_question_on(registry, bank, world):
    plan = Plan("p", amount, bank.step(), reporting(world), Approval("ok"))
    world.breaks("report")
    run(plan, registry, None)
    world.mends("report")
    for asked in [run(plan, registry, None) for _ in range(3)]:
        only_wait(asked, "duplicate").settle("different", by="ops")
        only_wait(run(plan, registry, asked.key), "approval")
    only_wait(run(plan, registry, None), "approval")
    assert len(bank.payments) == 5


def test_a_longer_timeout_makes_no_other_deed(registry, bank, world):
    def pay(amount: int, ctx: Context, timeout=0) -> str:
        return bank.take(ctx, amount)

    def plan(timeout):
        step = Step(partial(pay, timeout=timeout), effect=AtMostOnce())
        return Plan("p", amount, step, reporting(world))

    world.breaks("report")
    run(plan(5), registry, None)
    only_wait(run(plan(60), registry, None), "duplicate")
