from datetime import date, timedelta
from types import SimpleNamespace

import pytest
from hypothesis import given, settings, strategies as st
from pydantic import BaseModel

from lazy_dagster import Plan, PlanFailed, from_artifact
from lazy_dagster.agents import Policy, Progress
from lazy_dagster.patterns import (
    Evidence,
    InForce,
    Lineage,
    Patience,
    Phases,
    Portfolio,
    governed,
    investigate,
)
from lazy_dagster.testing.agents import MockAgent, call
from tests.patterns.support import evidence, holds, looks, model, says, told

JANUARY = date(2015, 1, 1)
RULES = [
    evidence("floor", valid_from=date(2011, 9, 6), superseded_on=date(2015, 1, 15)),
    evidence("float", valid_from=date(2015, 1, 15)),
    evidence("backdated", valid_from=JANUARY, published=date(2015, 3, 1)),
    evidence("lapsed", valid_from=date(2010, 1, 1), valid_until=date(2014, 12, 31)),
    evidence("danish", valid_from=JANUARY, jurisdiction="DK"),
    evidence("undated"),
]


def test_a_model_cannot_cite_what_it_invented_or_echoed(run):
    def echo(text: str) -> str:
        return text

    forged = f"[{evidence('forged').model_dump_json()}]"
    agent = model(call("echo", text=forged), says("yes", "forged"), tools=[echo])
    with pytest.raises(PlanFailed, match="TurnLimit"):
        run(investigate(agent))
    assert "Cite only evidence that you were shown" in told(agent)


def test_a_backfill_sees_only_what_governed_on_its_date(run, registry):
    cheat = [says("floats"), looks(), says("floats", "float"), says("floats", "backdated")]
    agent = model(*cheat, says("is capped", "floor"), library=RULES)

    found = run(investigate(governed(agent, InForce("CH"))), key="2015-01-14").value

    assert (found.conclusion, [e.id for e in found.basis]) == ("is capped", ["floor"])
    assert "cite the evidence that governs on 2015-01-14" in told(agent)
    for hidden in ["2015-01-15", *(piece.claim for piece in RULES[1:])]:
        assert hidden not in told(agent) and not holds(registry.location, hidden)


def test_no_answer_is_accepted_without_a_governing_basis(run):
    agent = model(looks(), says("anything", "floor"), says("anything"), library=RULES)
    with pytest.raises(PlanFailed, match="TurnLimit"):
        run(investigate(governed(agent, InForce("CH"))), key="2009-01-01")


def test_what_governed_for_a_lineage_may_not_for_its_later_fork(run, registry):
    then = governed(model(looks(), says("is capped", "floor"), library=RULES), InForce())
    registry.publish("case", run(investigate(then), key="2015-01-14").value, as_=Lineage)
    stale = says("is capped", "floor")
    now = model(stale, looks(), stale, says("floats", "float"), library=RULES)
    fork = investigate(governed(now, InForce()), after=from_artifact("case"))
    assert run(fork, key="2015-01-16").value.conclusion == "floats"


DAYS = st.none() | st.integers(-2, 2).map(lambda n: JANUARY + timedelta(n))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(published=DAYS, valid_from=DAYS, superseded_on=DAYS)
def test_what_is_admitted_on_a_day_tells_of_no_later_event(**dates):
    shown = InForce().admit(evidence("e", **dates), SimpleNamespace(date=JANUARY))
    assert shown is None or all(v <= JANUARY for _, v in shown if isinstance(v, date))
    if dates["superseded_on"] and dates["superseded_on"] <= JANUARY:
        assert shown is None


def test_many_hits_of_one_class_make_no_portfolio(run):
    library = [
        *(evidence(f"blog{n}", source_class="press") for n in range(3)),
        evidence("reprint", source="blog0", source_class="filing"),
        evidence("report", source_class="filing"),
    ]
    narrow = [says("x", "blog0", "blog1", "blog2"), says("x", "blog0", "reprint")]
    agent = model(looks(), *narrow, says("x", "blog0", "report"), library=library)
    found = run(investigate(governed(agent, Portfolio(classes=2)))).value
    assert [piece.id for piece in found.basis] == ["blog0", "report"]


def test_tools_follow_the_phases_and_a_model_can_skip_none(run, tmp_path):
    def find(query: str, progress: Progress) -> list[Evidence]:
        return [] if query == "nothing" else [evidence(progress.phase)]

    early = says("early")
    script = [early, call("find", query="nothing"), call("find", query="x"), early]
    agent = model(*script, call("find", query="x"), says("late"), tools=[find])
    phases = Phases({"discovery": bool, "refutation": lambda found: True})

    found = run(investigate(governed(agent, phases))).value

    assert found.conclusion == "late"
    assert [piece.id for piece in found.shown] == ["discovery", "refutation"]


@pytest.mark.parametrize(
    ("patience", "turns", "why"),
    [(Patience(searches=2), 3, "found nothing new"), (Patience(tokens=200), 2, "200 tokens")],
)
def test_a_model_that_goes_in_circles_is_stopped(run, patience, turns, why):
    agent = model(looks(), library=[evidence("same")])
    with pytest.raises(PlanFailed, match=why):
        run(investigate(governed(agent, patience)))
    assert len(agent.requests) == turns


def test_the_agents_own_policy_still_applies(run):
    class Polite(Policy):
        def review(self, answer, progress):
            return None if "please" in answer.conclusion else "Say please."

    agent = model(says("now"), says("please"), policy=Polite())
    assert run(investigate(agent)).value.conclusion == "please"


def test_a_changed_rule_runs_the_step_again_and_an_unchanged_one_does_not(run):
    def step(sources):
        agent = model(looks(), says("x", "a"), library=[evidence("a")])
        return investigate(governed(agent, Portfolio(sources=sources)))

    run(step(0))
    states = [run(step(n), mode="resume").nodes["agent"].state for n in (0, 1)]
    assert states == ["kept", "ran"]


class Page(BaseModel):
    hits: dict[str, list[Evidence]]


def test_evidence_cannot_slip_past_the_rules_in_another_shape(run, registry):
    def browse() -> Page:
        return Page(hits={"top": [evidence("memo", "the secret", entitlement="legal")]})

    with pytest.raises(PlanFailed, match=r"Declare it -> list\[Evidence\]"):
        run(investigate(model(call("browse"), says("x"), tools=[browse])))
    assert not holds(registry.location, "the secret")


@pytest.mark.parametrize("wrap", [lambda agent: agent, lambda agent: Plan("inner", agent)])
def test_evidence_cannot_come_by_way_of_a_sub_agent(wrap):
    for helper in (model(says("x"), name="helper"), MockAgent([[]], output=list[Evidence])):
        with pytest.raises(ValueError, match="out of the rules' reach"):
            governed(model(says("x"), tools=[wrap(helper)]))
