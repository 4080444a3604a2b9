"""`was=`, and the other deploys that change nothing about a completed effect."""

import pytest
from pydantic import BaseModel

from lazy_dagster import Approval, AtMostOnce, Context, Map, Plan, Step
from lazy_dagster.plan import PlanError
from lazy_dagster.runtime import pending
from tests.drivers import KEY
from tests.runtime.bank import Bank, amount, only_wait, run


def test_a_renamed_plan_takes_over_heads_checkpoints_approvals_and_effects(registry, world):
    bank = Bank()
    nodes = (world.source("amount", 100), Approval("ok"), bank.step())
    old, new = Plan("old", *nodes), Plan("new", *nodes, was="old")
    for key in ("paid", "approved", "asking"):
        wait = only_wait(run(old, registry, key), "approval")
        if key != "asking":
            wait.approve(by="cfo")
    run(old, registry, "paid")
    assert run(new, registry, "approved").status == "done"
    assert registry.load("new/pay", "paid") == "receipt 1"
    assert registry.names("old") == []
    assert [(item.plan, item.id) for item in pending(registry)] == [("new", wait.id)]
    assert world.counts["amount"] == 3
    assert run(new, registry, "paid", mode="fresh").status == "done"
    assert run(Plan("old", *nodes, was="new"), registry, "paid").status == "done"
    assert run(new, registry, "paid").status == "done"
    assert bank.payments == [100, 100]


def test_old_code_that_runs_after_a_rename_pays_nothing_again(registry):
    bank = Bank()
    old, new = Plan("old", amount, bank.step()), Plan("new", amount, bank.step(), was="old")
    run(old, registry)
    run(new, registry)
    only_wait(run(old, registry), "duplicate")
    run(old, registry, "late")
    assert (run(new, registry, "late").status, len(bank.payments)) == ("done", 2)


@pytest.mark.parametrize("id", [None, "payment"])
def test_a_renamed_step_takes_over_its_own(registry, world, id):
    bank, source = Bank(), world.source("amount", 100)
    run(Plan("p", source, bank.step(AtMostOnce(id))), registry)
    new = Plan(
        "p", Step(source, "total", was="amount"), bank.step(AtMostOnce(id), name="wire", was="pay")
    )
    assert run(new, registry, mode="resume")["wire"] == "receipt 1"
    assert (world.counts["amount"], sorted(registry.names())) == (1, ["p/total", "p/wire"])
    assert run(new, registry, mode="fresh").status == "done"
    run(Plan("p", source, bank.step(AtMostOnce(id))), registry, "by old code")
    assert run(new, registry, "by old code").status == "done"
    assert bank.payments == [100, 100]


def test_a_rename_can_be_declared_after_the_key_has_paused_for_it(registry):
    bank = Bank()

    def plan(**settings):
        return Plan("p", Map(bank.step(**settings), over=[1, 2], key=str))

    run(plan(), registry)
    assert {wait.kind for wait in run(plan(name="wire"), registry).pending} == {"abandoned"}
    assert run(plan(name="wire", was="pay"), registry).status == "done"
    assert (registry.names(), bank.payments, pending(registry)) == (["p/wire_map"], [1, 2], [])


def test_renames_hold_inside_a_step(registry):
    bank = Bank()

    def hosting(inner, **settings):
        def settle(amount: int, ctx: Context) -> str:
            return ctx.run(inner, amount)

        return Plan("p", amount, Step(settle, **settings))

    old = hosting(Plan("inner", Approval("ok"), bank.step(), input=int))
    only_wait(run(old, registry), "approval").approve(by="cfo")
    run(old, registry)
    inner = Plan("wires", Approval("ok"), bank.step(name="wire", was="pay"), input=int, was="inner")
    assert run(hosting(inner, name="clear", was="settle"), registry).value == "receipt 1"


def test_a_former_name_must_be_gone():
    with pytest.raises(PlanError, match="still has a node of that name"):
        Plan("p", amount, Step(amount, "total", was="amount"))


def test_renaming_a_source_with_its_parameter_disputes_nothing_but_a_swap_does(registry):
    def plan(first, second, **inputs):
        def wire(ctx: Context, payer: str, payee: str) -> None: ...
        def wire_renamed(ctx: Context, debtor: str, payee: str) -> None: ...
        def one() -> str:
            return "a"

        def other() -> str:
            return "b"

        fn = wire if first == "payer" else wire_renamed
        return Plan(
            "p",
            Step(one, first),
            Step(other, second),
            Step(fn, "wire", effect=AtMostOnce(), inputs=inputs),
        )

    run(plan("payer", "payee"), registry)
    assert run(plan("debtor", "payee"), registry).status == "done"
    only_wait(run(plan("payer", "payee", payer="payee", payee="payer"), registry), "changed")


def test_a_new_field_with_a_default_voids_a_yes_but_disputes_no_effect(registry):
    class Old(BaseModel):
        amount: int

    class New(Old):
        currency: str = "EUR"

    def plan(model, *gate, **fields):
        def orders() -> list[model]:
            return [model(amount=100, **fields)]

        def send(given: list[model]) -> str:
            return "sent"

        return Plan("p", orders, *gate, Step(send, effect=AtMostOnce()))

    run(plan(Old), registry)
    assert run(plan(New), registry).status == "done"
    only_wait(run(plan(New, currency="USD"), registry), "changed")
    only_wait(run(plan(Old, Approval("ok")), registry, "b"), "approval").approve(by="cfo")
    only_wait(run(plan(New, Approval("ok")), registry, "b"), "approval")


def test_a_date_whose_file_was_archived_stays_booked(registry, tmp_path):
    bank, file = Bank(), tmp_path / "statement.txt"

    def arrival(ctx: Context) -> str:
        return str(ctx.wait_for_file(file, marker=file))

    def total(arrival: str) -> int:
        with open(arrival) as opened:
            return int(opened.read())

    plan = Plan("p", arrival, total, Approval("ok"), bank.step())
    file.write_text("100")
    only_wait(run(plan, registry), "approval").approve(by="cfo")
    run(plan, registry)
    file.unlink()
    assert [run(plan, registry, mode=mode).status for mode in ("auto", "fresh")] == ["done"] * 2
    assert registry.load("p/total", KEY) == 100
    file.write_text("200")
    only_wait(run(plan, registry), "approval")
