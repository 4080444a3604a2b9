"""The real SDK against the strict fake API."""

import json
import time

import anthropic
import pytest
from pydantic import BaseModel

from lazy_dagster import agents
from lazy_dagster.agents import Agent, Model, transcripts
from lazy_dagster.testing.fake_api import FakeAPI, Fault
from lazy_dagster.testing.replies import Reply, call
from tests.agents.support import SONNET, Triage, cause, claude, last_result, rate

GOOD = '{"category": "urgent", "score": 9}'


def test_tool_call_then_typed_answer(reg):
    agent, api = claude(call("rate", currency="CHF"), GOOD, tools=[rate], output=Triage)
    assert agent.run("How is the franc?", registry=reg).value == Triage(category="urgent", score=9)
    first, second = api.requests
    assert first["output_config"]["format"]["type"] == "json_schema"
    assert second["messages"][1]["content"][0]["type"] == "thinking"
    assert last_result(second)["content"] == "1.028"


def test_called_alone_it_returns_the_answer(tmp_path, monkeypatch):
    monkeypatch.setenv("LAZY_DAGSTER_HOME", str(tmp_path))
    agent, _ = claude("one", "two")
    assert [agent("Count."), agent("Count.")] == ["one", "two"]


@pytest.mark.parametrize(
    "fault",
    [Fault(s) for s in (408, 409, 429, 500, 529, None)]
    + [Fault(529, mid_stream=True), Fault(None, mid_stream=True)],
    ids=str,
)
def test_transient_failure_is_retried(reg, fault, monkeypatch):
    monkeypatch.setattr("lazy_dagster.agents.turn.MAX_WAIT", 0)
    agent, api = claude(fault, "Whole.")
    assert agent.run("Hi", registry=reg).value == "Whole."
    assert len(api.requests) == 2


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (Fault(400), agents.RequestRejected),
        (Fault(401), agents.RequestRejected),
        (Fault(402), agents.ModelUnavailable),
        (Fault(429, code="enforced_spend_limit_reached"), agents.ModelUnavailable),
        (Fault(429, headers={"retry-after": "86400"}), agents.ModelUnavailable),
        (Fault(500, headers={"x-should-retry": "false"}), agents.ModelUnavailable),
    ],
)
def test_lasting_failure_is_not_retried(reg, fault, error):
    agent, api = claude(fault, "unused")
    assert type(cause(agent.run, "Hi", registry=reg)) is error
    assert len(api.requests) == 1


def test_retry_after_is_obeyed(reg):
    agent, _ = claude(Fault(429, headers={"retry-after": "0.3"}), "ok")
    started = time.monotonic()
    agent.run("Hi", registry=reg)
    assert time.monotonic() - started >= 0.3


def test_fallback_answers_after_the_retries(reg):
    script = [Fault(529), Fault(529), "From the other."]
    agent, api = claude(*script, model=Model(SONNET, retries=1), fallback="claude-haiku-5-5")
    assert agent.run("Hi", registry=reg).value == "From the other."
    assert [r["model"] for r in api.requests] == [SONNET, SONNET, "claude-haiku-5-5"]


@pytest.mark.parametrize(
    ("stop_reason", "error"),
    [
        ("max_tokens", agents.Truncated),
        ("model_context_window_exceeded", agents.Truncated),
        ("something_new", agents.Truncated),
        ("refusal", agents.Refused),
    ],
)
def test_broken_reply_is_paid_for_but_runs_no_tool_and_is_no_result(reg, stop_reason, error):
    reply = Reply(GOOD, (("rate", {"currency": "unknown"}),), stop_reason)
    agent, _ = claude(reply, GOOD, tools=[rate], output=Triage)
    assert type(cause(agent.run, "Hi", key="k", registry=reg)) is error
    assert reg.head("agent/agent", partition="k") is None
    again = agent.run("Hi", key="k", registry=reg)
    assert again.value.score == 9
    assert again.cost.output_tokens == 40


def test_reply_that_failed_its_schema_is_discarded(reg):
    bad = Reply(calls=(("rate", {"currency": "unknown"}),), stop_reason="schema_enforcement_failed")
    agent, api = claude(bad, GOOD, tools=[rate], output=Triage)
    assert agent.run("Hi", registry=reg).value.score == 9
    assert api.requests[0] == api.requests[1]


def test_paused_turn_is_sent_back_as_it_came(reg):
    agent, api = claude(Reply("Working", stop_reason="pause_turn"), "Done.")
    assert agent.run("Hi", registry=reg).value == "Done."
    assert api.requests[1]["messages"][-1]["role"] == "assistant"


def test_stop_sequence_ends_an_answer_and_params_are_merged(reg):
    model = Model(SONNET, params={"stop_sequences": ["END"], "output_config": {"effort": "low"}})
    agent, api = claude(Reply(GOOD, stop_reason="stop_sequence"), model=model, output=Triage)
    assert agent.run("Hi", registry=reg).value.score == 9
    assert api.requests[0]["output_config"].keys() == {"effort", "format"}


def test_empty_and_invalid_answers_are_repaired_a_bounded_number_of_times(reg):
    script = [" ", '{"category": "urgent", "score": 11}', GOOD]
    agent, api = claude(*script, output=Triage)
    assert agent.run("Hi", registry=reg).value.score == 9
    assert "score: Input should be less than" in last_result(api.requests[2])["text"]
    agent, _ = claude(*script, output=Triage, max_repairs=1)
    assert isinstance(cause(agent.run, "Hi", registry=reg), agents.InvalidOutput)


class Tree(BaseModel):
    children: list["Tree"]


@pytest.mark.parametrize(
    ("output", "sent", "value"),
    [
        (dict[str, int], {"a": 1}, {"a": 1}),
        (tuple[int, str], [1, "a"], (1, "a")),
        (Tree, {"children": [{"children": []}]}, Tree(children=[Tree(children=[])])),
    ],
)
def test_type_that_structured_output_would_mangle_goes_through_a_tool(reg, output, sent, value):
    agent, api = claude(call("submit", value=sent), output=output)
    assert agent.run("Hi", registry=reg).value == value
    assert "output_config" not in api.requests[0]


def test_list_of_models_is_wrapped_in_an_object(reg):
    agent, _ = claude(f'{{"value": [{GOOD}]}}', output=list[Triage])
    assert agent.run("Hi", registry=reg).value == [Triage(category="urgent", score=9)]


def test_answer_given_before_its_tool_results_is_not_accepted(reg):
    early = call("rate", currency="CHF") + call("submit", value=1.0)
    script = [early, call("submit", value=1.028)]
    agent, _ = claude(*script, tools=[rate], output=float, output_mode="tool")
    assert agent.run("Hi", registry=reg).value == 1.028


def test_cache_breakpoints_sit_on_the_instructions_and_the_newest_message(reg):
    script = [call("rate", currency="CHF")] * 5 + ["Done."]
    agent, api = claude(*script, tools=[rate])
    agent.run("Hi", registry=reg)
    last = api.requests[-1]
    assert "cache_control" in last["system"][0] and "cache_control" in last_result(last)
    assert json.dumps(last).count("cache_control") == 2
    agent, api = claude("Done.", tools=[rate], cache=False)
    agent.run("Hi", registry=reg)
    assert "cache_control" not in json.dumps(api.requests)


def test_turn_limit(reg):
    agent, api = claude(lambda _: call("rate", currency="CHF"), tools=[rate], max_turns=3)
    error = cause(agent.run, "Hi", registry=reg)
    assert isinstance(error, agents.TurnLimit)
    assert len(api.requests) == len(error.transcript.tool_log) == 3


def test_timeout_cuts_a_slow_reply(reg):
    agent, _ = claude(lambda _: time.sleep(0.3) or "Late.", timeout=0.2)
    assert isinstance(cause(agent.run, "Hi", registry=reg), agents.AgentTimeout)


def test_real_requests_can_be_forbidden(reg):
    assert isinstance(cause(Agent(SONNET).run, "Hi", registry=reg), agents.RequestForbidden)


def test_key_reaches_no_file(reg, tmp_path):
    api = FakeAPI("Hello.")
    agent = Agent(SONNET, client=api.client().with_options(api_key="sk-very-secret"))
    agent.run("Hi", key="k", registry=reg)
    assert transcripts(reg, "agent", "agent", "k")
    assert "sk-very" not in repr(agent)
    assert not [p for p in tmp_path.rglob("*") if p.is_file() and b"sk-very" in p.read_bytes()]


USER = {"role": "user", "content": "Hi"}
USE = {"type": "tool_use", "id": "t", "name": "rate", "input": {}}
FORGED = {"type": "thinking", "thinking": "x", "signature": "forged"}
OPEN_SCHEMA = {"format": {"type": "json_schema", "schema": {"type": "object"}}}


@pytest.mark.parametrize(
    "change",
    [
        {"temperature": 0},
        {"tool_choice": {"type": "any"}},
        {"thinking": {"type": "enabled", "budget_tokens": 1024}},
        {"output_config": OPEN_SCHEMA},
        {"system": [{"type": "text", "text": "x", "cache_control": {"type": "ephemeral"}}] * 5},
        {"messages": [{"role": "user", "content": " "}]},
        {"messages": [USER, {"role": "assistant", "content": "Prefill"}]},
        {"messages": [USER, {"role": "assistant", "content": [USE]}, USER]},
        {"messages": [USER, {"role": "assistant", "content": [FORGED]}, USER]},
    ],
)
def test_fake_api_rejects_what_claude_rejects(change):
    create = FakeAPI(lambda _: "ok").client().messages.create
    assert create(model=SONNET, max_tokens=9, messages=[USER]).content[-1].text == "ok"
    with pytest.raises(anthropic.BadRequestError):
        create(model=SONNET, max_tokens=9, messages=[USER], extra_body=change)
