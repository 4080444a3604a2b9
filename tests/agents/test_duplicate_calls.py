"""A tool's effect is compared with those of other agents and launches, as a step's is."""

import pytest

from lazy_dagster import AtMostOnce, Plan, Step, Tool
from lazy_dagster.testing.agents import MockAgent, Reply, call
from tests.agents.support import Log, cause


@pytest.fixture
def sent():
    return Log()


def paying(sent, bank="north"):
    def pay(to: str) -> int:
        return sent(f"{bank} {to}")

    return Tool.wrap(pay, effect=AtMostOnce())


def clerk(tool, payees, name="clerk", ending="Paid."):
    return MockAgent([*(call("pay", to=to) for to in payees), ending], name=name, tools=[tool])


def test_another_agents_call_is_a_duplicate_only_with_the_same_function(reg, sent):
    clerk(paying(sent), "a").run("Go.", key="k", registry=reg)
    assert clerk(paying(sent, "south"), "a", "second").run("Go.", key="k", registry=reg).value
    (waiting,) = clerk(paying(sent), "a", "third").run("Go.", key="k", registry=reg).pending
    assert (waiting.kind, sent.entries) == ("duplicate", ["north a", "south a"])


def test_calls_of_a_failed_launch_are_adopted_in_any_order_and_later_ones_are_sent(reg, sent):
    cause(clerk(paying(sent), "ab", ending=Reply(stop_reason="refusal")).run, "Go.", registry=reg)
    agent = clerk(paying(sent), "ba")
    result = agent.run("Go.", registry=reg)
    for _ in range(2):
        result.pending[0].settle("same", by="treasury")
        result = agent.run("Go.", key=result.key, registry=reg)
    assert (result.value, sent.entries) == ("Paid.", ["north a", "north b"])
    clerk(paying(sent), "a").run("Go.", registry=reg)
    assert len(sent.entries) == 3


def test_a_business_id_is_refused_on_a_tool_and_holds_in_a_plan(reg, sent):
    def pay(to: str) -> int:
        return sent(to)

    effect = AtMostOnce(id="pay", once_per=lambda to: to)
    with pytest.raises(ValueError, match="make the tool from a Plan"):
        Tool.wrap(pay, effect=effect)
    for key in ("k1", "k2"):
        tool = Plan("payment", Step(pay, effect=effect))
        agent = MockAgent([call("payment", input="a"), "Paid."], tools=[tool])
        assert agent.run("Go.", key=key, registry=reg).value == "Paid."
    assert sent.entries == ["a"]
