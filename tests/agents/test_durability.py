import signal
import subprocess
import sys
import textwrap

import pytest

from lazy_dagster.agents import Agent, Budget, Memory, Model, Tool, transcripts
from lazy_dagster.plan import Map, PlanError, Step
from lazy_dagster.plan.fingerprint import fingerprint
from lazy_dagster.runtime import Plan, PlanFailed
from lazy_dagster.testing.agents import MockAgent, call
from lazy_dagster.testing.fake_api import FakeAPI, Fault
from tests.agents.support import SONNET, Triage, claude, rate

CRASHING = """
    import os, signal, sys
    from lazy_dagster import Agent, Registry
    from lazy_dagster.testing.fake_api import FakeAPI
    from lazy_dagster.testing.replies import call

    def model(request):
        turn = len(request["messages"]) // 2 + 1
        if turn == 5 and sys.argv[2] == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        print("turn", turn, flush=True)
        return call("look", n=turn) if turn < 6 else "Done."

    def look(n: int) -> int:
        print("tool", n, flush=True)
        return n

    agent = Agent("claude-sonnet-5-6", tools=[look], client=FakeAPI(model).client())
    result = agent.run("Go.", key="k", registry=Registry(sys.argv[1]))
    print(result.value, result.cost.output_tokens)
"""


@pytest.mark.slow
def test_kill_on_the_fifth_turn_pays_for_no_earlier_turn_again(tmp_path):
    script = tmp_path / "crashing.py"
    script.write_text(textwrap.dedent(CRASHING))
    first, second = (
        subprocess.run(
            [sys.executable, script, tmp_path / "r", mode], capture_output=True, text=True
        )
        for mode in ("crash", "go on")
    )
    assert first.returncode == -signal.SIGKILL and first.stdout.endswith("turn 4\ntool 4\n")
    assert second.stdout.splitlines() == ["turn 5", "tool 5", "turn 6", "Done. 120"], second.stderr


def test_outage_keeps_the_turns_before_it(reg):
    script = [call("rate", currency="CHF"), Fault(529), "Done."]
    agent, api = claude(*script, model=Model(SONNET, retries=0), tools=[rate])
    with pytest.raises(PlanFailed, match=r"agent/agent \[k\].*529 overloaded_error"):
        agent.run("Go.", key="k", registry=reg)
    assert agent.run("Go.", key="k", registry=reg).value == "Done."
    assert len(api.requests) == 3


def other_rate(currency: str) -> float:
    """The price of one euro."""
    return 2.0


@pytest.mark.parametrize(
    ("change", "same"),
    [
        ({"instructions": "Other."}, False),
        ({"model": "claude-haiku-5-5"}, False),
        ({"model": Model(SONNET, params={"output_config": {"effort": "low"}})}, False),
        ({"output": Triage}, False),
        ({"tools": [Tool.wrap(other_rate, name="rate")]}, False),
        ({"tools": [Tool.wrap(rate, description="Other.")]}, False),
        ({"verify": Agent(SONNET, "Judge.")}, False),
        ({"client": FakeAPI().client}, True),
        ({"budget": Budget(per_key=1), "max_turns": 99, "timeout": 5, "tool_timeout": 5}, True),
    ],
)
def test_fingerprint_covers_what_shapes_the_answer(change, same):
    agent = Agent(SONNET, "Work.", tools=[rate])
    assert (fingerprint(agent) == fingerprint(agent.replace(**change))) is same


def test_fingerprint_reaches_into_sub_agents_and_plans():
    def prints(fn):
        inner = [
            Agent(SONNET, name="sub", tools=[Tool.wrap(fn, name="f")]),
            Plan("sub", Step(fn, "f")),
        ]
        return {fingerprint(Agent(SONNET, tools=[tool])) for tool in inner}

    assert prints(rate) == prints(rate)
    assert prints(rate).isdisjoint(prints(other_rate))


def test_types_are_checked_when_the_plan_is_built():
    with pytest.raises(PlanError, match="wants str, but 'agent' gives Triage"):
        Plan("p", Agent(SONNET, output=Triage), rate)
    with pytest.raises(PlanError, match="wants Triage, but 'rate' gives float"):
        Plan("p", rate, Agent(SONNET, input=Triage))


def test_agent_with_no_input_is_told_the_key(reg):
    agent = MockAgent(lambda said: said, input=None)
    assert Plan("p", agent).run("2015-01-15", registry=reg).value == "The key is 2015-01-15."


def test_transcript_is_a_head_whose_markdown_holds_no_markup_of_the_model(reg):
    hostile = "```\n![x](file:///x) \x1b[2J"
    agent, _ = claude(call("rate", currency="CHF"), hostile, tools=[rate])
    agent.run("Go.", key="k", registry=reg)
    text = transcripts(reg, "agent", "agent", "k")["agent/agent/transcript"].markdown()
    assert 'rate {"currency": "CHF"}' in text and "$0.00" in text
    assert text.endswith("````\n```\n![x](file:///x) \ufffd[2J\n````")


def test_each_item_of_a_map_has_its_transcript_and_a_new_pass_hides_the_old(reg):
    plan = Plan("p", Map(MockAgent(str.upper)), input=list[str])
    assert plan.run("k", registry=reg, input=["a", "b"]).value == ["A", "B"]
    assert len(transcripts(reg, "p", "agent", "k")) == 2
    plan.run("k", registry=reg, input=["a"])
    assert len(transcripts(reg, "p", "agent", "k")) == 1


def test_memory_shows_earlier_dates_only(reg):
    memory = Memory("notes", keep=3)
    agent = MockAgent(lambda said: "noted", memory=memory)
    for day in (1, 2, 3, 2):
        agent.run(f"day {day}", key=f"2015-01-0{day}", registry=reg)
    rerun = agent.requests[-1]["messages"][0]["content"][0]["text"]
    assert rerun == '<memory>\n{"task": "day 1", "answer": "noted"}\n</memory>\n\nday 2'
    agent.run("day 4", key="2015-01-04", registry=reg)
    assert [old.task for old in memory.exchanges(reg)] == ["day 2", "day 3", "day 4"]
