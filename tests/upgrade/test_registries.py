"""A registry that the released version wrote goes on where it stopped.

`world.news()` lists every step, model turn and effect that has run since the upgrade.
"""

import pandas as pd
import pytest

from lazy_dagster import Cost
from lazy_dagster.agents import transcripts
from lazy_dagster.runtime import due, pending
from tests.upgrade import plans
from tests.upgrade.plans import (
    APPROVED,
    ASKING,
    CHANGED,
    DAYS,
    FINISHED,
    KILLED,
    NO_FILE,
    RAISED,
    REJECTED,
    REOPENED,
    UNREACHED,
    UNSENT,
    Invoice,
)


@pytest.fixture
def resume(world, registry):
    plan = plans.payments(world)
    return lambda key, mode="resume": plan.run(key, registry=registry, mode=mode)


def waits(registry, key, plan="payments"):
    return [wait.kind for wait in pending(registry, plan, key)]


def test_everything_that_waited_still_waits(registry):
    assert {(wait.key, wait.node, wait.kind) for wait in pending(registry, "payments")} == {
        (NO_FILE, "invoice", "file"),
        (ASKING, "sign_off", "approval"),
        (RAISED, "pay", "doubt"),
        (KILLED, "pay", "doubt"),
        (CHANGED, "pay", "changed"),
    }
    assert {wake.key for wake in due(registry, "payments")} - {KILLED} == {APPROVED}


def test_finished_key_reads_back_and_runs_nothing(world, registry, resume):
    rates = pd.DataFrame({"currency": ["CHF", "USD"], "rate": [1.028, 1.17]})
    pd.testing.assert_frame_equal(registry.load("payments/rates", FINISHED), rates)
    invoice = registry.load("payments/invoice", FINISHED, as_=Invoice)
    assert invoice == Invoice(day=FINISHED, amount=20)
    made_from = {edge.source.name for edge in registry.lineage("report/summary", FINISHED)}
    assert "payments/invoice" in made_from

    report = plans.report(world)
    assert report.run(FINISHED, registry=registry, mode="resume").value == f"20 on {FINISHED}"
    result = resume(FINISHED)
    assert (result.status, result.pass_, result["pay"]) == ("done", 1, "paid 20")
    assert result.cost == Cost(input_tokens=7, usd=0.25)
    assert world.news() == []


def test_new_pass_of_a_finished_key_asks_nobody_and_repeats_no_effect(world, registry, resume):
    registry.gc(grace=0)
    assert resume(FINISHED, "fresh")["pay"] == "paid 20"
    assert world.news() == [f"rates {FINISHED}", f"invoice {FINISHED}"]


def test_key_that_waits_for_a_file_wakes_when_it_arrives(world, registry, resume):
    assert (resume(NO_FILE).status, waits(registry, NO_FILE)) == ("paused", ["file"])
    (world.folder / f"{NO_FILE}.txt").write_text("4")
    assert NO_FILE in [wake.key for wake in due(registry, "payments")]
    assert resume(NO_FILE)["invoice"].amount == 8
    assert (world.news(), waits(registry, NO_FILE)) == ([f"invoice {NO_FILE}"], ["approval"])


def test_open_request_can_be_approved(world, registry, resume):
    [request] = pending(registry, "payments", ASKING)
    assert [wait.id for wait in resume(ASKING).pending] == [request.id]
    assert registry.get(request.covers["invoice"], as_=Invoice).amount == 20
    request.approve(by="eve")
    assert resume(ASKING).status == "done"
    assert world.news() == [f"pay {ASKING}", f"notify {ASKING}"]


def test_earlier_yes_stands(world, resume):
    assert resume(APPROVED, "auto")["pay"] == "paid 20"
    assert world.news() == [f"pay {APPROVED}", f"notify {APPROVED}"]


def test_earlier_no_stands(world, resume):
    result = resume(REJECTED)
    assert (result.status, world.news()) == ("rejected", [])
    assert "bob" in result.reason and "too much" in result.reason
    assert resume(REJECTED, "fresh").status == "rejected"
    assert world.news() == [f"rates {REJECTED}", f"invoice {REJECTED}"]


@pytest.mark.parametrize(("key", "verdict"), [(RAISED, "not_happened"), (KILLED, "happened")])
def test_effect_in_doubt_waits_for_a_verdict(world, resume, key, verdict):
    [doubt] = resume(key).pending
    assert (doubt.kind, world.news()) == ("doubt", [])
    doubt.settle(verdict, by="eve", value="paid 20" if verdict == "happened" else None)
    assert resume(key)["pay"] == "paid 20"
    assert world.news() == [f"pay {key}"] * (verdict == "not_happened") + [f"notify {key}"]


def test_disputed_effect_waits_for_a_verdict(world, resume):
    [dispute] = resume(CHANGED).pending
    assert dispute.kind == "changed"
    dispute.settle("keep", by="eve")
    result = resume(CHANGED)
    assert (result.status, result["invoice"].amount, result["pay"]) == ("done", 22, "paid 20")
    assert world.news() == []


def test_unfinished_effect_is_sent_again_under_its_first_idempotency_key(world, resume):
    first = world.get(f"idempotency {UNSENT}")
    assert resume(UNSENT).status == "done"
    assert world.news() == [f"notify {UNSENT}"]
    assert world.get(f"idempotency {UNSENT}") == first


def test_finished_dates_of_a_killed_backfill_repeat_no_effect(world, registry, resume):
    for key in (REOPENED, UNREACHED):
        assert registry.load("payments/pay", key) == "paid 20"
        assert resume(key, "auto")["pay"] == "paid 20"
        assert set(world.news()) <= {f"rates {key}", f"invoice {key}"}


def test_a_date_that_a_killed_backfill_never_reached_is_readable_again(world, registry):
    assert plans.report(world).run(UNREACHED, registry=registry).value == f"20 on {UNREACHED}"


def test_every_kind_of_node_keeps_its_checkpoints(world, registry):
    plan = plans.shapes(world)
    result = plan.run(DAYS[0], registry=registry)
    assert (result.value, world.news()) == ("large 42 from standby, posted", ["close"])
    assert (result["squares"], result["bookings"][0]) == ([9, 1, 4], "booked 3")
    assert result["total"].to_pylist() == [{"total": 6}]
    assert registry.load("shapes/handle", DAYS[0]) == "behind a handle"

    plan.run(DAYS[0], registry=registry, mode="fresh")
    assert {call.split()[0] for call in world.news()}.isdisjoint({"square", "book", "post"})


def test_pure_steps_are_reused_by_another_key(world, registry):
    result = plans.shapes(world).run(DAYS[1], registry=registry, select=["numbers", "squares"])
    assert (result["squares"], world.news()) == ([9, 1, 4], ["numbers"])


def test_unpartitioned_launch_goes_on(world, registry):
    plan, (finished, waiting) = plans.launch(world), world.get("launches")
    assert registry.load("launch/ship") == "shipped 1"
    pending(registry, "launch", waiting)[0].approve(by="eve")
    assert plan.run(registry=registry, mode="resume").key == waiting
    assert plan.run(finished, registry=registry, mode="resume").value == "shipped 1"
    assert (registry.load("launch/ship"), world.news()) == ("shipped 2", ["ship 2"])


def test_agent_repeats_no_turn_and_no_tool_effect(world, registry):
    plan = plans.refunds(world)
    [request] = plan.run(DAYS[0], registry=registry).pending
    assert (request.kind, world.news()) == ("approval", [])
    request.approve(by="eve")
    assert plan.run(DAYS[0], registry=registry).value == "Done."
    assert world.news() == ["close_account ada", "turn 2"]
    [transcript] = transcripts(registry, "refunds", "agent", DAYS[0]).values()
    assert [call.result for call in transcript.tool_log] == ["refunded 5", "closed"]

    assert plan.run(DAYS[0], registry=registry, mode="fresh").value == "Done."
    assert world.news() == ["turn 0", "turn 1", "turn 2"]


@pytest.mark.parametrize("name", ["queued", "submitted"])
def test_message_batch_is_sent_once(world, registry, name):
    plan, api = plans.batched(world, name)
    assert len(api.batches) == (name == "submitted")
    assert {r.status for r in plan.run_many(DAYS, registry=registry, mode="resume")} == {"paused"}
    api.end_batches()
    results = plan.run_many(DAYS, registry=registry, mode="resume")
    assert [result.value for result in results] == [f"The key is {day}." for day in DAYS]
    assert [len(batch["requests"]) for batch in api.batches.values()] == [2]
    assert len(api.requests) == 2


def test_inbox_knows_its_messages(world, registry):
    inbox = plans.inbox(world)
    assert (inbox.drain(registry), world.news()) == ([], [])
    assert sorted(status.state for status in inbox.statuses(registry)) == ["done", "queued"]
    [request] = pending(registry, "desk")
    request.approve(by="eve")
    assert [result.value for result in inbox.drain(registry)] == ["Re: queued"]
    assert world.news() == ["reply queued"]
