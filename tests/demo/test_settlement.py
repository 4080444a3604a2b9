import os
import signal
import subprocess
import sys
from decimal import Decimal

import pytest

from definitions import counterparty, ledger, review, settlement
from lazy_dagster import PlanFailed

DAY = "2015-01-15"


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
    assert [entry.receipt.euros for entry in ledger.entries()] == [Decimal("717872.10")]
    (message,) = (demo_home / "outbox").iterdir()
    assert "EUR 717,872.10" in message.read_text()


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
    assert done["book"].euros == Decimal("717872.10") - found.ordered_euros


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


@pytest.mark.parametrize(("point", "booked"), [("effect.claimed", 0), ("effect.performed", 1)])
def test_after_a_kill_the_ledger_is_asked(run, confirm, registry, pytestconfig, point, booked):
    run()
    confirm()
    run().pending[0].approve(by="treasury")
    command = [sys.executable, "-c", CRASH, registry.location, point]
    assert subprocess.run(command, cwd=pytestconfig.rootpath).returncode == -signal.SIGKILL
    assert len(ledger.entries()) == booked

    assert [run()["book"]] == [entry.receipt for entry in ledger.entries()]
