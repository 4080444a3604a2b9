"""Gates fail closed."""

import time

import pytest
from pydantic import BaseModel, field_validator

from lazy_dagster import (
    Approval,
    AtMostOnce,
    Context,
    Fallback,
    Map,
    Parallel,
    Plan,
    Step,
    Stop,
    from_artifact,
)
from lazy_dagster.runtime import DecisionError, reopen
from tests.drivers import KEY, RunFailed


def gated(world, **options):
    pay = Step(world.step("pay"), effect=AtMostOnce())
    return Plan("p", world.source("a"), Approval("ok", **options), pay)


def test_a_yes_passes_the_value_on_and_is_recorded(driver, registry, world):
    run = driver.run(gated(world, reason="over the limit"))
    (ask,) = run.pending
    assert (run.status, ask.kind, ask.reason) == ("paused", "approval", "over the limit")
    assert registry.get(ask.covers["a"]) == 1
    assert ask.approve(by="treasury", comment="checked")
    assert driver.run(gated(world)).values == {"a": 1, "ok": 1, "pay": 2}
    (decision,) = ask.decisions
    assert (decision.by, decision.comment) == ("treasury", "checked")
    assert decision.digest == ask.request.digest
    assert world.log == ["a", "pay"]


def test_no_resume_or_selection_gets_past_an_unanswered_gate(driver, world):
    plan = Plan("p", world.source("a"), Approval("ok"), world.source("reads_nothing"))
    (first,) = driver.run(plan).pending
    for mode in ("auto", "resume", "fresh"):
        assert [ask.id for ask in driver.run(plan, mode=mode).pending] == [first.id]
    with pytest.raises(RunFailed, match="ancestor 'ok' is not finished"):
        driver.run(plan, select=["reads_nothing"])
    assert "reads_nothing" not in world.log


def test_a_rejection_stands_for_those_values_until_it_is_reopened(driver, registry, world):
    plan = gated(world, on_reject=world.step("tell"))
    (ask,) = driver.run(plan).pending
    ask.reject(by="treasury", comment="approve? no")
    for mode in ("resume", "fresh"):
        run = driver.run(plan, mode=mode)
        assert (run.status, run.pending, run["tell"]) == ("rejected", [], 2)
    assert "pay" not in driver.run(plan, select=["pay"]).values
    with pytest.raises(DecisionError, match="was rejected"):
        ask.approve(by="treasury")
    assert "pay" not in world.log

    reopen(registry, "p", KEY, by="ops")
    driver.run(plan).pending[0].approve(by="treasury")
    assert driver.run(plan)["pay"] == 2
    assert registry.head("p/tell", KEY) is None
    with pytest.raises(DecisionError, match="no rejection to reopen"):
        reopen(registry, "p", KEY, by="ops")


def test_other_values_are_asked_about_after_a_rejection(driver, world):
    driver.run(gated(world)).pending[0].reject(by="treasury")
    driver.run(gated(world))
    world.set("a", 5)
    assert driver.run(gated(world)).status == "paused"


def test_a_rejection_leads_to_no_fallback_even_if_its_handler_fails(driver, world):
    asked = Plan("asked", Approval("ok", on_reject=world.step("tell")), world.step("pay"))
    plan = Plan("p", world.source("a"), Fallback(asked, world.step("pay_anyway")))
    driver.run(plan).pending[0].reject(by="treasury")
    world.breaks("tell")
    with pytest.raises(RunFailed, match="tell is broken"):
        driver.run(plan)
    world.mends("tell")
    assert driver.run(plan).status == "rejected"
    assert world.log == ["a", "tell", "tell"]


def test_a_handler_that_stops_leaves_the_pass_rejected(driver, world):
    def give_up() -> int:
        raise Stop

    plan = gated(world, on_reject=give_up)
    driver.run(plan).pending[0].reject(by="treasury")
    assert driver.run(plan).status == "rejected"


def test_no_answer_before_expiry_ends_the_pass(driver, world, monkeypatch):
    plan = gated(world, expires=3600, on_reject=world.step("tell"))
    (ask,) = driver.run(plan).pending
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 3601)
    with pytest.raises(DecisionError, match="has expired"):
        ask.approve(by="treasury")
    assert driver.run(plan).status == "rejected"
    assert world.log == ["a", "tell"]


def test_two_gates_wait_for_separate_answers(driver, world):
    desks = [Plan(f"{n}_desk", Approval(f"{n}_ok"), world.step(n)) for n in ("fx", "metals")]
    plan = Plan("p", world.source("a"), Parallel(*desks))
    fx, metals = driver.run(plan).pending
    fx.approve(by="treasury")
    assert [ask.id for ask in driver.run(plan).pending] == [metals.id]
    assert world.log == ["a", "fx"]


def test_each_item_of_a_map_is_approved_alone(driver, world):
    plan = Plan("p", Map(Plan("each", Approval("ok"), world.step("pay")), over=[1, 2]))
    driver.run(plan).pending[1].approve(by="treasury")
    assert [ask.scope for ask in driver.run(plan).pending] == ['["0"]']
    assert world.log == ["pay"]


def test_a_change_to_any_value_that_is_read_later_voids_the_yes(driver, world):
    def pay(account: int, amount: int) -> int:
        world.did("pay")
        return account

    plan = Plan("p", world.source("account"), world.source("amount"), Approval("ok"), pay)
    (ask,) = driver.run(plan).pending
    assert list(ask.covers) == ["amount", "account"]
    ask.approve(by="treasury")
    world.set("account", 2)
    driver.run(plan, select=["account"])
    with pytest.raises(RunFailed, match="ancestor 'ok'"):
        driver.run(plan, select=["pay"])
    (again,) = driver.run(plan).pending
    assert (again.id != ask.id, ask.request.state) == (True, "void")
    assert "pay" not in world.log


def test_a_step_never_reads_an_artifact_that_changed_behind_its_gate(registry):
    def meanwhile(ctx: Context) -> int:
        return ctx.registry.publish("payee", "other", partition=KEY).revision

    def pay(payee: str) -> str:
        return payee

    plan = Plan("p", Approval("ok"), meanwhile, Step(pay, inputs={"payee": from_artifact("payee")}))
    registry.publish("payee", "approved", partition=KEY)
    plan.run(KEY, registry=registry).pending[0].approve(by="treasury")
    assert plan.run(KEY, registry=registry).value == "approved"
    assert plan.run(KEY, registry=registry, mode="resume").status == "paused"


def test_a_quorum_takes_distinct_people(driver, world):
    plan = gated(world, quorum=2)
    (ask,) = driver.run(plan).pending
    assert not ask.approve(by="treasury")
    with pytest.raises(DecisionError, match="has approved already"):
        ask.approve(by=" Treasury ")
    with pytest.raises(DecisionError, match="needs the name"):
        ask.approve(by="")
    assert driver.run(plan).status == "paused"
    assert ask.approve(by="ops")
    assert driver.run(plan).status == "done"
    assert [decision.by for decision in ask.decisions] == ["treasury", "ops"]


class Limit(BaseModel):
    amount: int

    @field_validator("amount")
    @classmethod
    def is_even(cls, amount):
        assert amount % 2 == 0, "it must be even"
        return amount


def test_the_answer_to_a_form_flows_on(driver, world):
    def spend(ok: Limit) -> int:
        return ok.amount

    plan = Plan("p", world.source("a"), Approval("ok", form=Limit, quorum=2), spend)
    (ask,) = driver.run(plan).pending
    with pytest.raises(DecisionError, match=r"\$\.amount: 'lots' is not of type"):
        ask.approve(by="treasury", answer={"amount": "lots"})
    ask.approve(by="treasury", answer=Limit(amount=4))
    with pytest.raises(DecisionError, match="gave another answer"):
        ask.approve(by="ops", answer={"amount": 6})
    ask.approve(by="ops")
    assert driver.run(plan)["spend"] == 4


def test_an_answer_that_the_model_refuses_is_asked_for_again(driver, world):
    plan = Plan("p", world.source("a"), Approval("ok", form=Limit))
    driver.run(plan).pending[0].approve(by="treasury", answer={"amount": 3})
    (again,) = driver.run(plan).pending
    assert "it must be even" in again.reason
