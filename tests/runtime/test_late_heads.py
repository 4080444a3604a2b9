"""A yes covers the heads that a plan reads although a later step only builds it as it runs."""

import pytest

from lazy_dagster import Approval, AtMostOnce, Context, Map, Parallel, Plan, Step, from_artifact
from tests.drivers import KEY
from tests.runtime.bank import Bank, amount, only_wait, run


@pytest.mark.parametrize("partition", [None, KEY])
def test_a_yes_covers_a_head_that_only_a_plan_built_in_a_later_step_reads(driver, partition):
    bank, registry = Bank(), driver.registry

    def settle(ctx: Context) -> str:
        return ctx.run(Plan("inner", bank.step(inputs={"amount": from_artifact("desk/sum")})))

    plan = Plan("p", amount, Approval("ok"), settle)
    registry.publish("desk/sum", 100, partition=partition)
    only_wait(driver.run(plan), "approval").approve(by="cfo")
    registry.publish("desk/sum", 999, partition=partition)
    for select in (None, ["settle"]):
        again = only_wait(driver.run(plan, mode="resume", select=select), "approval")
    assert (registry.get(again.covers["read later <desk/sum>"]), bank.payments) == (999, [])
    again.approve(by="cfo")
    assert (driver.run(plan, mode="resume").status, bank.payments) == ("done", [999])

    registry.publish("desk/sum", 5, partition=partition and "2015-01-16")
    only_wait(driver.run(plan, "2015-01-16"), "approval").approve(by="cfo")
    assert (driver.run(plan, "2015-01-16").status, bank.payments) == ("done", [999, 5])


def paying(bank, name="settle", source="desk/sum"):
    def pay(amount: int | None, ctx: Context) -> str:
        return bank.take(ctx, amount)

    def settle(ctx: Context) -> str:
        inputs = {"amount": from_artifact(source, allow_missing=True)}
        return ctx.run(Plan("inner", Step(pay, effect=AtMostOnce(), inputs=inputs)))

    return Step(settle, name)


def names() -> list[str]:
    return ["a", "b", "c"]


@pytest.mark.parametrize(
    "after",
    [
        lambda bank: Map(paying(bank), key=str, concurrency=3),
        lambda bank: Parallel(paying(bank, "one"), paying(bank, "other"), name="both"),
    ],
)
@pytest.mark.parametrize("removed", [False, True])
def test_no_item_or_branch_pays_before_the_one_new_request_is_answered(
    registry, bank, after, removed
):
    plan = Plan("p", names, Approval("ok"), after(bank))
    registry.publish("desk/sum", 100)
    only_wait(run(plan, registry), "approval").approve(by="cfo")
    registry.rm("desk/sum") if removed else registry.publish("desk/sum", 999)
    again = only_wait(run(plan, registry), "approval")
    assert bank.payments == []
    again.approve(by="cfo")
    assert run(plan, registry).status == "done"
    assert set(bank.payments) == {None if removed else 999}


@pytest.mark.parametrize("source", ["desk/sum", "p/amount"])
def test_nobody_is_asked_again_about_the_same_value_or_the_plans_own(registry, bank, source):
    plan = Plan("p", names, Approval("ok"), amount, paying(bank, source=source))
    registry.publish("desk/sum", 100)
    only_wait(run(plan, registry), "approval").approve(by="cfo")
    registry.publish("desk/sum", 5), registry.rollback("desk/sum")
    assert (run(plan, registry).status, bank.payments) == ("done", [100])
