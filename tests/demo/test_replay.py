import os
from decimal import Decimal
from functools import partial

from definitions import counterparty, ledger, review, settlement
from tests.runtime.test_replay import contents

JANUARY = [f"2015-01-{day:02}" for day in range(1, 32)]


def test_a_lower_threshold_turns_two_days_of_january_urgent(registry, demo_home):
    review.plan.run_many(JANUARY, registry=registry)
    settlement.plan.run("2015-01-15", registry=registry)
    os.utime(counterparty.confirm("2015-01-15", registry, Decimal(0)), (0, 0))
    settlement.plan.run("2015-01-15", registry=registry).pending[0].approve(by="treasury")
    settlement.plan.run("2015-01-15", registry=registry)
    before = contents(registry), ledger.entries(), sorted(demo_home.rglob("*"))

    lower = {"anomalies": partial(review.anomalies, threshold=4)}
    report = review.plan.replay_many(JANUARY, replace=lower, registry=registry)

    def only_the_first(orders: list[settlement.Trade]) -> list[settlement.Trade]:
        return orders[:1]

    fewer = {"confirmations": only_the_first}
    booking = settlement.plan.replay("2015-01-15", replace=fewer, registry=registry)

    rerouted = {day.key: day.routes["commentary"] for day in report if day.routes}
    assert rerouted == dict.fromkeys(["2015-01-09", "2015-01-12"], ("normal", "urgent"))
    assert {step for day in report for step in day.ran}.isdisjoint({"rates", "history", "moves"})
    assert booking.checks == {"reconciliation.no_breaks": ("passed", "failed")}
    assert list(booking.held) == ["sign_off"]
    assert (contents(registry), ledger.entries(), sorted(demo_home.rglob("*"))) == before
    assert len(ledger.entries()) == 3
