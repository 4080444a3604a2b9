"""After an error that leaves a request's fate open, "not performed" needs evidence."""

import time
from types import SimpleNamespace
from urllib.error import HTTPError, URLError

import pytest

from lazy_dagster import AtLeastOnce, AtMostOnce, Context, Fallback, NotPerformed, Plan, Step
from lazy_dagster.plan import PlanError
from lazy_dagster.runtime import due
from tests.runtime.bank import Bank, amount, only_wait, run
from tests.runtime.processes import killed_at
from tests.runtime.world import eventually


def never_came() -> str:
    raise NotPerformed


def wrapped(cause):
    error = RuntimeError("the payment failed")
    error.__context__ = cause
    return error


def with_response(status):
    error = OSError("bad response")
    error.response = SimpleNamespace(status_code=status)
    return error


REFUSED = [ConnectionRefusedError(), URLError(ConnectionRefusedError()), with_response(422)]
OPEN = [
    wrapped(TimeoutError()),
    wrapped(type("DeadlineExceeded", (Exception,), {})()),
    ExceptionGroup("both", [ConnectionRefusedError(), ConnectionResetError()]),
    HTTPError("http://bank.example", 502, "Bad Gateway", None, None),
    with_response(408),
    RuntimeError("the request timed out"),
]
UNKNOWN = [wrapped(with_response(401)), ValueError("odd"), ConnectionError("the bank is down")]


@pytest.mark.parametrize("error", [*REFUSED, *OPEN, *UNKNOWN], ids=repr)
def test_the_receivers_no_is_believed_at_once_only_after_a_refusal(registry, error):
    bank = Bank()
    plan, bank.error = Plan("p", amount, bank.step(AtMostOnce(reconcile=never_came))), error
    run(plan, registry)
    assert run(plan, registry).status == ("done" if error in REFUSED else "paused")
    assert due(registry, "p") == []


def test_it_is_believed_once_the_request_has_had_time_to_settle(registry):
    bank, effect = Bank(), AtMostOnce(reconcile=never_came, settles_after=0.5)
    plan, bank.error = Plan("p", amount, bank.step(effect)), TimeoutError()
    began = time.time()
    run(plan, registry)
    if run(plan, registry).status == "paused":
        eventually(lambda: due(registry, "p"))
    assert time.time() - began >= 0.5
    assert (run(plan, registry).status, len(bank.payments)) == ("done", 2)


def test_the_time_does_not_start_while_the_call_runs_on(registry, world):
    def pay() -> str:
        world.did("pay")
        world.wait_for("ended")
        return "paid"

    plan = Plan(
        "p", Step(pay, effect=AtMostOnce(reconcile=never_came, settles_after=0), timeout=0.2)
    )
    run(plan, registry)
    world.wait_for("pay")
    only_wait(run(plan, registry), "doubt")
    assert world.log == ["pay"]
    world.set("ended")
    eventually(lambda: run(plan, registry).status == "done")


@pytest.mark.parametrize(
    ("settles_after", "status"), [(None, "paused"), (60, "paused"), (0, "done")]
)
def test_after_a_crash_the_time_starts_when_the_runner_is_seen_dead(
    registry, world, settles_after, status
):
    effect = AtMostOnce(reconcile=never_came, settles_after=settles_after)
    plan = Plan("p", Step(world.source("pay"), effect=effect))
    assert killed_at("effect.claimed", lambda: run(plan, registry))
    assert run(plan, registry).status == status


def test_a_time_to_settle_needs_a_receiver_to_ask():
    with pytest.raises(PlanError, match="needs that too"):
        Plan("p", amount, Bank().step(AtMostOnce(settles_after=5)))


@pytest.mark.parametrize("error", [*REFUSED, *OPEN, *UNKNOWN], ids=repr)
def test_no_other_receiver_is_tried_after_a_request_that_may_have_arrived(registry, error):
    card, wire = Bank(honours_keys=True), Bank()
    ways = Fallback(card.step(AtLeastOnce(), name="card"), wire.step(name="wire"))
    plan, card.error = Plan("p", amount, ways), error
    run(plan, registry)
    if error not in REFUSED:  # A later refusal does not call the first request back.
        card.error = ConnectionRefusedError()
        assert run(plan, registry).status == "failed"
    assert run(plan, registry).status == "done"
    assert wire.payments == ([100] if error in REFUSED else [])


def test_no_fallback_follows_a_call_whose_result_cannot_be_stored(registry, world):
    def card(ctx: Context) -> str:
        world.did(ctx.idempotency_key)
        return world.get("receipt", 4711)

    plan = Plan("p", Fallback(Step(card, effect=AtLeastOnce()), world.source("other")))
    assert "expected str" in run(plan, registry).reason
    world.set("receipt", "4711")
    assert run(plan, registry).value == "4711"
    assert list(world.counts.values()) == [2]


def test_a_secret_in_an_error_is_neither_stored_nor_reported(registry, monkeypatch, caplog):
    monkeypatch.setenv("BANK_TOKEN", secret := "tok-0123456789abcdef")

    def first() -> int:
        raise OSError(f"GET /rates?token={secret}")

    bank = Bank()
    bank.error = OSError(f"{'x' * 480} postgresql://app:hunter2hunter2@db/ledger {secret}")
    result = run(Plan("p", Fallback(first, Step(amount, "second")), bank.step()), registry)
    tables = ("steps", "passes", "pauses", "effects")
    stored = [str(registry.sql(f"FROM catalog.{table}").fetchall()) for table in tables]
    told = " ".join([*stored, str(result.error), result.pending[0].reason, caplog.text])
    assert "GET /rates" in told and secret[:8] not in told and "hunter" not in told


@pytest.mark.slow
def test_an_isolated_step_loses_no_news_of_a_timeout(registry):
    def pay() -> str:
        refusal = HTTPError("http://bank.example", 404, "Not Found", None, None)
        refusal.__context__ = TimeoutError()
        raise refusal

    plan = Plan("p", Step(pay, effect=AtMostOnce(reconcile=never_came), isolate=True))
    run(plan, registry)
    only_wait(run(plan, registry), "doubt")
