"""A key's status hides none of its parts, and `why` agrees with it."""

import pytest

from lazy_dagster import (
    Approval,
    AtLeastOnce,
    Fallback,
    Map,
    Parallel,
    Plan,
    PlanFailed,
    Step,
)
from lazy_dagster.runtime import Request, inspect_key, pending, remaining, reopen
from lazy_dagster.runtime.status import status_of
from tests.drivers import KEY, RunFailed


@pytest.fixture
def invoices(world):
    def pay(invoice: str) -> str:
        world.did(invoice)
        return invoice

    one = Plan("one", Approval("ok"), Step(pay, effect=AtLeastOnce()))
    return Plan("p", Map(one, over=["A", "B", "C"], key=str, name="paid"))


def test_a_rejected_item_hides_neither_a_failure_nor_a_request(driver, registry, world, invoices):
    a, b, c = driver.run(invoices).pending
    a.reject(by="treasury")
    c.approve(by="treasury")
    world.breaks("C")
    with pytest.raises(RunFailed, match="C is broken"):
        driver.run(invoices)
    assert pending(registry) == [b]
    world.mends("C")
    assert driver.run(invoices).status == inspect_key(invoices, registry, KEY).status == "paused"
    b.approve(by="treasury")
    assert driver.run(invoices).status == status_of(registry, "p", KEY).state == "rejected"
    assert world.counts == {"C": 2, "B": 1}


def test_an_item_is_reopened_while_another_still_waits(registry, invoices):
    a, b, c = invoices.run(KEY, registry=registry).pending
    a.reject(by="treasury")
    assert invoices.run(KEY, registry=registry).pending == [b, c]
    reopen(registry, "p", KEY, by="treasury")
    assert len(invoices.run(KEY, registry=registry).pending) == 3


def test_a_rejected_sibling_hides_no_request(driver, registry, world):
    plan = Plan("p", world.source("a"), Parallel(Approval("left"), Approval("right")))
    left, right = driver.run(plan).pending
    left.reject(by="treasury")
    driver.run(plan)
    assert (status_of(registry, "p", KEY).state, pending(registry)) == ("paused", [right])


def test_a_failure_beside_a_rejection_does_not_fall_back(registry, world):
    both = Parallel(Approval("ok"), world.step("b"))
    plan = Plan("p", world.source("a"), Fallback(both, world.step("other")))
    world.breaks("b")
    with Request(plan, registry) as request:
        request.run(*request.open([KEY]))
    assert world.counts["other"] == 1  # An open request is no reason not to.
    world.mends("b")
    plan.run(KEY, registry=registry, mode="fresh").pending[0].reject(by="treasury")
    world.breaks("b")
    with pytest.raises(PlanFailed, match="b is broken"):
        plan.run(KEY, registry=registry, mode="fresh")
    assert world.counts["other"] == 1


def test_an_answered_request_is_not_shown_as_waiting(registry, world):
    plan = Plan("p", world.source("a"), Approval("ok"))
    plan.run(KEY, registry=registry).pending[0].approve(by="treasury")
    (stored,) = status_of(registry, "p", KEY).nodes()["ok"]
    for report in (stored, inspect_key(plan, registry, KEY).nodes["ok"]):
        assert (report.state, report.cause) == ("due", "answered")
    assert status_of(registry, "p", KEY).reason == stored.reason


def test_steps_after_a_rejected_item_are_still_due_while_another_waits(registry, world):
    plan = Plan("p", Map(Approval("ok"), over=["A", "B"], name="asked"), world.source("later"))
    plan.run(KEY, registry=registry).pending[0].reject(by="treasury")
    for result in (plan.run(KEY, registry=registry), inspect_key(plan, registry, KEY)):
        assert (result.status, result.nodes["later"].state) == ("paused", "due")


def test_a_value_that_would_be_reused_is_foreseen_but_still_selected(registry, world):
    plan = Plan("p", Step(world.source("a"), pure=True), world.step("b"))
    plan.run("2015-01-01", registry=registry)
    forecast = inspect_key(plan, registry, KEY)
    assert [node.state for node in forecast.nodes.values()] == ["kept", "due"]
    with Request(plan, registry, only=()) as request:
        assert remaining(request, KEY) == ["a", "b"]
