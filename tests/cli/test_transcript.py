SOURCE = """
from lazy_dagster import Plan, Step
from lazy_dagster.agents import Price
from lazy_dagster.testing.agents import MockAgent
from lazy_dagster.testing.replies import call

def question() -> str:
    return "Why did the franc move?"

def rate(currency: str) -> float:
    '''The price of one euro.'''
    return 1.028

replies = [call("rate", currency="CHF"), "The cap went.\\x1b[2J"]
agent = MockAgent(replies, tools=[rate], price=Price(1000, 1000))
plan = Plan("ask", question, Step(agent, name="answer"))
"""


def test_a_transcript_shows_the_turns_and_their_cost(cli, project):
    (project / "ask.py").write_text(SOURCE)
    assert "$0.2200, 220 tokens" in cli("run ask.py -k A").out
    shown = cli("transcript ask/answer A").out
    assert all(part in shown for part in ("franc move?", '"CHF"', "1.028", "The cap went", "$0.22"))
    assert "\x1b" not in shown
    (record,) = cli("transcript ask/answer A --json").json.values()
    assert record["tool_log"][0]["name"] == "rate"
    assert "Its last key is 'A'" in cli("transcript ask/answer B").err
    assert "Did you mean 'ask/answer'?" in cli("transcript answer A").err
