import os
import signal
import subprocess
import sys
from decimal import Decimal

import pytest

from definitions import counterparty, ledger, review, settlement
from definitions.trades import Receipt, Reconciliation
from lazy_dagster import Approval, AtLeastOnce, AtMostOnce, Context, Plan, PlanFailed, Step

DAY, TOTAL = "2015-01-15", Decimal("717872.10")


def booked():
    return [entry.receipt.euros for entry in ledger.entries()]


@pytest.fixture
def run(registry):
    review.plan.run(DAY, registry=registry)
    return lambda **options: settlement.plan.run(DAY, registry=registry, **options)


@pytest.fixture
def confirm(registry):
    def confirm(fee=0, edit=str):
        statement = counterparty.confirm(DAY, registry, Decimal(fee))
        statement.write_text(edit(statement.read_text()))
        os.utime(statement, (0, 0))  # Long since complete, so that no test waits.

    return confirm


def test_a_day_waits_for_the_file_and_a_yes_and_is_booked_once(run, confirm, demo_home):
    waiting = run()
    assert [item.kind for item in waiting.pending] == ["file"]
    assert [order.currency for order in waiting["orders"]] == ["GBP", "JPY", "USD"]
    assert waiting["orders"][0].euros == Decimal("156412.93")  # 120,000 at 0.7672

    confirm()
    (approval,) = run().pending
    assert ledger.entries() == []
    approval.approve(by="treasury")

    assert [run().status, run().status, run(mode="fresh").status] == ["done"] * 3
    assert booked() == [order.euros for order in waiting["orders"]] and sum(booked()) == TOTAL
    messages = [file.read_text() for file in (demo_home / "outbox").iterdir()]
    assert len(messages) == 3 and "EUR 156,412.93" in "".join(messages)


def test_a_rejection_books_nothing(run, confirm):
    run()
    confirm()
    run().pending[0].reject(by="treasury")

    assert run().status == "rejected"
    assert ledger.entries() == []


def test_one_cent_is_a_break_and_is_left_out(run, confirm):
    run()
    confirm(fee="0.01")
    run().pending[0].approve(by="treasury")
    done = run()

    (found,) = done["reconciliation"].breaks
    assert (found.order_id, found.reason) == ("FX-20150115-USD", "differs in euros")
    assert sum(booked()) == TOTAL - found.ordered_euros


def test_another_days_statement_reaches_no_approver(run, confirm):
    run()
    confirm(edit=lambda text: text.replace("20150115", "20150114"))

    with pytest.raises(PlanFailed, match="0 of 6 trades match"):
        run()


def test_a_corrected_statement_voids_the_yes(run, confirm):
    run()
    confirm()
    run().pending[0].approve(by="treasury")
    confirm(fee=5)

    assert [item.kind for item in run().pending] == ["approval"]
    assert ledger.entries() == []


@pytest.fixture
def settle(run, confirm):
    """Have a statement approved, and give the run that follows."""

    def settle(**statement):
        run()
        confirm(**statement)
        run().pending[0].approve(by="treasury")
        return run()

    return settle


def test_a_corrected_statement_books_only_what_is_missing(settle, demo_home):
    settle(fee=25)
    assert len(booked()) == 2

    assert settle().status == "done"
    assert (len(booked()), sum(booked())) == (3, TOTAL)
    assert len(list((demo_home / "outbox").iterdir())) == 3


@pytest.mark.parametrize(
    "statement",
    [{"fee": 25}, {"edit": lambda text: "".join(text.splitlines(keepends=True)[:-1])}],
    ids=["disputed", "removed"],
)
def test_a_booked_trade_that_no_longer_matches_waits_for_a_person(settle, run, statement):
    settle()
    before, waits = ledger.entries(), settle(**statement).pending

    assert {(wait.node, wait.kind) for wait in waits} == {
        ("book", "abandoned"),
        ("notify", "abandoned"),
    }
    assert all("USD" in wait.scope for wait in waits)
    for wait in waits:
        wait.settle("keep", by="treasury")
    assert (run().status, ledger.entries()) == ("done", before)


def test_repeating_a_trade_with_a_corrected_amount_books_the_difference(settle, run, monkeypatch):
    settle()
    monkeypatch.setitem(settlement.DAILY_NEEDS, "GBP", 120_100)
    (wait,) = settle().pending
    assert (wait.kind, sum(booked())) == ("changed", TOTAL)

    wait.settle("repeat", by="treasury")
    assert booked()[3:] == [] and run()["orders"][0].euros == Decimal("156543.27")
    assert booked()[3:] == [Decimal("130.34")]


def test_a_day_that_was_booked_as_a_whole_is_not_booked_again(run, confirm, registry):
    def book(sign_off: Reconciliation, ctx: Context) -> Receipt:
        return [ledger.post(ctx.idempotency_key, trade) for trade in sign_off.matched][-1]

    by_day = Plan(
        "settlement",
        *settlement.plan.nodes[:3],
        Approval("sign_off"),
        Step(book, effect=AtMostOnce()),
        Step(settlement.notify, effect=AtLeastOnce()),
    )
    run()
    confirm()
    by_day.run(DAY, registry=registry).pending[0].approve(by="treasury")
    by_day.run(DAY, registry=registry)
    before, waits = ledger.entries(), run(mode="resume").pending

    assert ([wait.kind for wait in waits], ledger.entries()) == (["abandoned"] * 2, before)
    for wait in waits:
        wait.settle("keep", by="treasury")
    assert (run(mode="resume").status, sum(booked())) == ("done", TOTAL)


def test_a_closed_day_waits_for_nothing(registry):
    review.plan.run("2015-01-17", registry=registry)
    day = settlement.plan.run("2015-01-17", registry=registry)

    assert (day.status, day.reason, day["orders"]) == ("done", "nothing was ordered", [])


def test_no_orders_are_made_without_the_review(registry):
    with pytest.raises(PlanFailed, match="'fx/rates' has no current value"):
        settlement.plan.run(DAY, registry=registry)


CRASH = """
import os, sys
from definitions import settlement
from lazy_dagster import Registry
from lazy_dagster.registry import faults

faults.hook = lambda point: point == sys.argv[2] and os.kill(os.getpid(), 9)
settlement.plan.run("2015-01-15", registry=Registry(sys.argv[1]))
"""


@pytest.mark.parametrize(("point", "posted"), [("effect.claimed", 0), ("effect.performed", 1)])
def test_after_a_kill_the_ledger_is_asked(run, confirm, registry, pytestconfig, point, posted):
    run()
    confirm()
    run().pending[0].approve(by="treasury")
    command = [sys.executable, "-c", CRASH, registry.location, point]
    assert subprocess.run(command, cwd=pytestconfig.rootpath).returncode == -signal.SIGKILL
    assert len(ledger.entries()) == posted

    assert (run().status, len(booked()), sum(booked())) == ("done", 3, TOTAL)
