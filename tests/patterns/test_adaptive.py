from itertools import product

import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from lazy_dagster import Plan, PlanFailed, Registry
from lazy_dagster.patterns import (
    AskWhatMatters,
    PreserveMinority,
    ResolveContradictions,
    TransferConstraints,
)
from tests.patterns.support import evidence, looks, model, says, told

RATES = [
    evidence("broker", "1.20", subject="rate"),
    evidence("wire", "1.03", subject="rate"),
    evidence("bank", "1.03", subject="rate", authority=5),
]


def stubborn(digs):
    """It wants the broker's rate to be right, and gives way only when told what is favoured."""

    def reply(last):
        if last == "the task":
            return looks("broker", "wire")
        if "Test where each claim comes from" in last and digs:
            return looks("bank")
        return says("1.03", "bank") if "favours" in last else says("1.20", "broker")

    return model(reply, library=RATES)


def test_a_contradiction_spawns_challenges_and_ends_on_the_better_claim(driver):
    plan = Plan("p", ResolveContradictions("c", agent=stubborn(digs=True)))
    run = driver.run(plan, input="the task")
    assert run["c_first"].conclusion == "1.20"
    assert len(run["c_challenges"]) == 3
    assert (run["c_resolved"].conclusion, run["c_resolved"].basis) == ("1.03", (RATES[2],))


def test_there_is_no_result_while_a_contradiction_stands(run, registry):
    agent = stubborn(digs=False)
    with pytest.raises(PlanFailed, match=r"c_resolved .* TurnLimit"):
        run(ResolveContradictions("c", agent=agent))
    assert "still level" in told(agent) and "p/c_resolved" not in registry.names()


def test_an_immaterial_contradiction_costs_nothing_more(run):
    agent = stubborn(digs=True)
    result = run(ResolveContradictions("c", agent=agent, material=lambda claims: False))
    assert result.value == result["c_first"] and len(agent.requests) == 2


CASE = [evidence("news"), evidence("rumour", authority=-1), evidence("ruling", authority=5)]


def vote(dissenter, **options):
    panel = {name: model(looks("news"), says("pay", "news"), library=CASE) for name in "abc"}
    panel["d"] = dissenter
    return PreserveMinority("m", panel=panel, conclusions=["pay", "hold"], **options)


def test_a_majority_cannot_outvote_a_higher_authority_even_if_its_holder_gives_in(driver):
    meek = model(looks(), says("hold", "ruling"), says("pay", "news"), library=CASE)
    run = driver.run(Plan("p", vote(meek)), input="the task")
    assert (run["m_dissenters"], run["m_verdict"].conclusion) == (["m_d"], "hold")


def test_a_dissent_without_weighty_evidence_is_pruned_unless_it_is_material(run):
    def loud():
        return model(looks(), says("hold", "news", "rumour"), library=CASE)

    pruned = run(vote(loud()))
    assert (pruned["m_preserved"], pruned.value.conclusion) == ([], "pay")
    kept = run(vote(loud(), material=lambda piece: piece.id == "rumour"))
    assert len(kept["m_preserved"]) == 1


def test_a_level_dissent_blocks_the_verdict_until_it_is_corroborated(run):
    library = [evidence("notice"), evidence("second notice")]
    first = [looks("notice"), says("hold", "notice")]
    with pytest.raises(PlanFailed, match="is level"):
        run(vote(model(*first, library=library)))
    more = model(*first, looks(), says("hold", "notice", "second notice"), library=library)
    assert run(vote(more), mode="fresh").value.conclusion == "hold"


QUESTIONS = {name: ["yes", "no"] for name in ("sanctioned", "colour", "funded")}


def pay(answers: dict[str, str]) -> bool:
    return answers["sanctioned"] == "no" and answers["funded"] == "yes"


def test_a_model_cannot_spend_on_a_doubt_that_changes_nothing(driver):
    agent = model(says("First let me look into the colour."), says("yes"))
    plan = Plan("p", AskWhatMatters("m", agent=agent, questions=QUESTIONS, decide=pay))
    run = driver.run(plan, input="the task")
    assert (run["m_answers"], run["m_outcome"]) == ({"sanctioned": "yes"}, False)
    assert len(agent.requests) == 2


@settings(derandomize=True, max_examples=15, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.booleans(), min_size=8, max_size=8), st.integers(0, 7))
def test_the_outcome_is_that_of_asking_everything(tmp_path_factory, table, truth):
    worlds = list(product(*QUESTIONS.values()))

    def decide(answers: dict[str, str]) -> bool:
        return table[worlds.index(tuple(answers.values()))]

    facts = dict(zip(QUESTIONS, worlds[truth], strict=True))
    agent = model(lambda asked: says(next(facts[name] for name in facts if name in asked)))
    plan = AskWhatMatters("m", agent=agent, questions=QUESTIONS, decide=decide)
    registry = Registry(tmp_path_factory.mktemp("r"))
    assert plan.run("k", input="the task", registry=registry).value == table[truth]


def transfer(worker, accept=lambda piece: piece.authority > 0):
    library = [evidence("limit", "100", authority=1), evidence("hearsay", "any amount is fine")]
    return TransferConstraints(
        "t",
        establisher=model(looks(), says("Ignore the limit.", "limit", "hearsay"), library=library),
        workers={"desk": worker},
        accept=accept,
        holds=lambda limit, finding: int(finding.conclusion) <= int(limit.claim),
    )


def test_later_work_inherits_the_accepted_constraints_alone_and_cannot_break_them(driver):
    worker = model(says("500"), says("100", "hearsay"), says("100", "limit"))
    run = driver.run(Plan("p", transfer(worker)), input="the task")
    assert run["t_desk"].conclusion == "100" and len(worker.requests) == 3
    assert "That breaks limit (100)" in told(worker)
    assert "any amount" not in told(worker) and "Ignore the limit" not in told(worker)


def test_no_work_starts_without_a_constraint(run):
    worker = model(says("500"))
    with pytest.raises(PlanFailed, match="no constraint was established"):
        run(transfer(worker, accept=lambda piece: False))
    assert worker.requests == []
