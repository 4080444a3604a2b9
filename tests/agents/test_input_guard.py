"""Nothing that an input guard would refuse reaches the model, by any way."""

import json

import pandas as pd
import pytest

from lazy_dagster import Context, Plan
from lazy_dagster.agents import Conversation, Guarded, Memory, ToolError
from lazy_dagster.testing.agents import MockAgent, call
from tests.agents.support import cause, rate

CARD = "card 4111"
LONG = "word " * 200 + CARD


def no_cards(text):
    return CARD not in text


def ledger(last_note=CARD):
    """Its last row is in no summary, and its last note is longer than a query's cell."""
    notes = [None] + ["fine"] * 12_000 + ["x" * 600 + last_note]
    return pd.DataFrame({"n": range(len(notes)), "note": notes})


def short() -> str:
    return CARD


def long() -> str:
    return LONG


def table() -> pd.DataFrame:
    return ledger()


def failing() -> str:
    raise ToolError(f"{CARD} is blocked")


def assert_guarded(agent, run, requests):
    assert isinstance(cause(run), Guarded)
    assert len(agent.requests) == requests and CARD not in json.dumps(agent.requests)


@pytest.mark.parametrize(
    "task",
    [LONG, {"notes": [LONG]}, ledger(), pd.DataFrame({"tags": [["a"]] * 50 + [[CARD]]})],
    ids=["text", "record", "table", "nested cell"],
)
def test_the_unshown_part_of_an_input_is_guarded(reg, task):
    agent = MockAgent(["ok"], input_guard=no_cards, max_chars=900)
    assert_guarded(agent, lambda: agent.run(task, registry=reg), requests=0)


@pytest.mark.parametrize("tool", [short, long, table, failing])
def test_what_a_tool_gives_is_guarded(reg, tool):
    agent = MockAgent(
        [call(tool.__name__), "ok"], tools=[tool], input_guard=no_cards, max_chars=900
    )
    assert_guarded(agent, lambda: agent.run("Go.", registry=reg), requests=1)


def test_a_verifiers_objection_is_guarded(reg):
    agent = MockAgent(["no", "ok"], verify=lambda _: f"Mention {CARD}.", input_guard=no_cards)
    assert_guarded(agent, lambda: agent.run("Go.", registry=reg), requests=1)


def test_a_memory_that_another_agent_wrote_is_guarded(reg):
    MockAgent([CARD], name="other", memory=Memory("desk")).run("Go.", registry=reg)
    agent = MockAgent(["ok"], memory=Memory("desk"), input_guard=no_cards)
    assert_guarded(agent, lambda: agent.run("Go.", registry=reg), requests=0)


@pytest.mark.parametrize("place", ["message", "handle"])
def test_a_conversation_that_is_carried_on_is_guarded(reg, place):
    agent = MockAgent(["ok"], input_guard=no_cards)
    earlier = Conversation(handles={"notes": reg.put(LONG)} if place == "handle" else {})
    earlier = earlier.append("user", "Hi").append("assistant", CARD if place == "message" else "Hi")

    def carry_on(ctx: Context) -> str:
        return agent.converse(ctx, "Go on.", after=earlier).output

    assert_guarded(agent, lambda: Plan("p", carry_on).run(registry=reg), requests=0)


def test_rows_that_the_model_cannot_read_do_not_count(reg):
    agent = MockAgent(["ok"], input_guard=no_cards, explore=False)
    assert agent.run(ledger(), registry=reg).value == "ok"


def test_a_guard_that_looks_for_something_in_the_task_still_passes(reg):
    script = [call("rate", currency="CHF"), "ok"]
    agent = MockAgent(script, tools=[rate], input_guard=lambda text: "treasury" in text)
    assert agent.run({"desk": "treasury", "rows": ledger("")}, registry=reg).value == "ok"
