from contextlib import suppress

import pytest

from lazy_dagster.agents import Budget, Model, Price, batches
from lazy_dagster.registry import faults
from lazy_dagster.runtime import Plan, PlanFailed
from lazy_dagster.testing.fake_api import Fault
from lazy_dagster.testing.replies import call
from tests.agents.support import SONNET, claude, rate

KEYS = ["2015-01-14", "2015-01-15", "2015-01-16"]


def echo(request):
    return request["messages"][0]["content"][0]["text"]


def backfill(reg, *script, **settings):
    """Starts the backfill. Gives a function that resumes it, and the API."""
    agent, api = claude(*script, input=None, batch=True, **settings)
    plan = Plan("p", agent)
    assert statuses(plan.run_many(KEYS, registry=reg)) == {"paused"}
    return lambda: plan.run_many(KEYS, registry=reg, mode="resume"), api


def statuses(results):
    return {result.status for result in results}


def sizes(api):
    return [len(batch["requests"]) for batch in api.batches.values()]


def test_dates_share_one_batch_at_half_price(reg):
    resume, api = backfill(reg, echo)
    assert statuses(resume() + resume()) == {"paused"}
    api.end_batches()
    results = resume()
    assert [result.value for result in results] == [f"The key is {key}." for key in KEYS]
    cost = results[0].cost
    full = Model(SONNET).cost({"input_tokens": cost.input_tokens, "output_tokens": 20})
    assert cost.usd == pytest.approx(full.usd / 2)
    assert sizes(api) == [3] and reg.catalog.rows("SELECT * FROM batch_requests") == []


def test_each_round_of_tool_calls_is_one_batch(reg):
    def model(request):
        return "Done." if request["messages"][1:] else call("rate", currency="CHF")

    resume, api = backfill(reg, model, tools=[rate])
    while statuses(resume()) != {"done"}:
        api.end_batches()
    assert sizes(api) == [3, 3]


def test_single_key_is_answered_at_once(reg):
    agent, api = claude("Now.", batch=True)
    assert agent.run("Hi", key="k", registry=reg).value == "Now."
    assert api.batches == {}


def test_batch_whose_reply_was_lost_is_found_and_not_sent_again(reg, monkeypatch):
    monkeypatch.setattr(batches, "LOST_AFTER", 0)
    resume, api = backfill(reg, echo)
    hello = {
        "model": SONNET,
        "max_tokens": 1,
        "messages": [{"role": "user", "content": [{"type": "text", "text": "x"}]}],
    }
    others = [{"custom_id": f"other-{n}", "params": hello} for n in range(3)]
    api.batch_faults.append(Fault(None))
    resume()
    api.client().messages.batches.create(requests=others)
    assert statuses(resume()) == {"paused"}
    api.end_batches()
    assert [result.value for result in resume()] == [f"The key is {key}." for key in KEYS]
    assert sizes(api) == [3, 3]


def test_batch_that_may_not_exist_is_sent_only_once_that_is_sure(reg, monkeypatch):
    resume, api = backfill(reg, echo)
    api.batch_faults.append(Fault(500))
    resume()
    resume()
    assert sizes(api) == []
    monkeypatch.setattr(batches, "LOST_AFTER", 0)
    resume()
    assert sizes(api) == [3]


class Crash(BaseException):
    pass


@pytest.mark.parametrize("nth", range(1, 40, 3))
def test_crash_at_any_commit_sends_and_bills_each_request_once(reg, monkeypatch, nth):
    monkeypatch.setattr(batches, "LOST_AFTER", 0)
    resume, api = backfill(reg, echo)
    commits = []

    def crash(point):
        if "commit" in point:
            commits.append(point)
            if len(commits) == nth:
                raise Crash

    monkeypatch.setattr(faults, "hook", crash)
    for _ in range(4):
        with suppress(Crash):
            resume()
        api.end_batches()
    assert len(commits) > nth
    assert [result.cost.output_tokens for result in resume()] == [20] * 3
    assert sizes(api) == [3]


def test_expired_and_overloaded_requests_are_queued_again_and_a_bad_one_fails_alone(reg):
    resume, api = backfill(reg, Fault(None), Fault(529), Fault(400), echo)
    resume()
    api.end_batches()
    with pytest.raises(PlanFailed, match="invalid_request_error") as failure:
        resume()
    assert sorted(result.status for result in failure.value.results) == [
        "failed",
        "paused",
        "paused",
    ]
    while statuses(resume()) != {"done"}:
        api.end_batches()
    assert sum(sizes(api)) == 6


def test_budget_counts_requests_that_wait_in_a_batch(reg):
    model = Model(SONNET, price=Price(0, 100_000))  # $1 a reply, in a batch
    resume, api = backfill(reg, echo, model=model, max_tokens=20, budget=Budget(per_backfill=2))
    for _ in range(3):
        results = resume()
        api.end_batches()
    assert sizes(api) == [2]
    assert [result.status for result in results] == ["done", "done", "paused"]


def test_large_queue_is_split(reg, monkeypatch):
    monkeypatch.setattr(batches, "MAX_REQUESTS", 2)
    resume, api = backfill(reg, echo)
    resume()
    assert sizes(api) == [2, 1]


@pytest.mark.parametrize(("sent", "tokens"), [(False, 20), (True, 40)])
def test_requests_of_an_edited_prompt_are_withdrawn_or_else_billed(reg, sent, tokens):
    agent, api = claude(echo, input=None, batch=True)
    for _ in range(1 + sent):
        Plan("p", agent).run_many(KEYS, registry=reg)
    edited = Plan("p", agent.replace(instructions="Edited."))
    while statuses(results := edited.run_many(KEYS, registry=reg)) != {"done"}:
        api.end_batches()
    assert [result.cost.output_tokens for result in results] == [tokens] * 3
    assert sizes(api) == [3] * (1 + sent)
    assert reg.catalog.rows("SELECT * FROM batch_requests") == []
