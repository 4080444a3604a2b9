"""The patterns as steps of a plan, and branches as artifacts."""

import math
from dataclasses import replace

import pytest

from lazy_dagster import Plan, Step
from lazy_dagster.patterns.local import (
    Branch,
    Grammar,
    Panel,
    SavedBranch,
    Synthesis,
    TreeSearch,
    Verified,
)
from lazy_dagster.plan.fingerprint import fingerprint
from tests.patterns.local.scripted import recalling, wanting


def below(limit):
    return lambda proposal: proposal.text.isdigit() and int(proposal.text) < limit


def test_a_branch_comes_back_from_the_registry_and_carries_on(registry):
    model = wanting("abc", "axe")
    branch = Branch(model, seed=3).ask("q").commit(ord("a")).steer({ord("b"): -math.inf})
    saved = registry.get(registry.put(branch.save()), as_=SavedBranch)
    assert saved == branch.save()
    assert Branch.restore(model, saved).propose().text == "ax"
    assert model.engine.batches == [1, 1]


def test_a_verified_step_continues_the_state_that_an_earlier_step_saved(registry):
    model = wanting("999", "99")

    def briefing() -> SavedBranch:
        return Branch(model).read("pay?").save()

    plan = Plan("pay", Step(briefing), Step(Verified(model, below(500))))
    assert plan.run("k", registry=registry)["verified"] == "99"


def test_a_pure_search_is_reused_until_the_model_changes(registry):
    def prompt() -> str:
        return "which?"

    def run(model):
        plan = Plan("ideas", Step(prompt), Step(TreeSearch(model, width=2), name="top", pure=True))
        return plan.run("k", registry=registry)["top"]

    assert run(wanting("a", "b")) == ["a", "b"]
    assert run(same := wanting("a", "b")) == ["a", "b"]
    assert same.engine.batches == []
    assert run(wanting("c", "d", name="retrained")) == ["c", "d"]


def test_a_synthesis_step_weighs_experts_given_as_text_or_state(registry):
    model = recalling()

    def panel() -> Panel:
        return Panel("?", {"ops": "4", "treasury": Branch(model).read("5").save()})

    plan = Plan("ask", Step(panel), Step(Synthesis(model, {"treasury": 2, "ops": 1})))
    assert plan.run("k", registry=registry)["synthesis"] == "5"
    with pytest.raises(ValueError, match="Give each expert a weight"):
        Synthesis(model, {"ops": 1})(panel())


def test_all_that_shapes_an_answer_is_in_the_fingerprint():
    target = Verified(wanting("1"), below(500))
    changes = {"accepts": below(400), "model": wanting("1", name="other"), "seed": 1}
    changes |= {"grammar": Grammar.choice("1"), "temperature": 1.0, "max_tokens": 9}
    prints = {fingerprint(replace(target, **{name: new})) for name, new in changes.items()}
    assert len(prints | {fingerprint(target)}) == len(changes) + 1
    assert fingerprint(target) == fingerprint(Verified(wanting("1"), below(500)))


def test_a_model_that_a_users_own_step_captures_is_in_its_fingerprint():
    def step(model):
        return lambda: Branch(model).ask("q").save()

    assert fingerprint(step(wanting("1"))) == fingerprint(step(wanting("1")))
    assert fingerprint(step(wanting("1"))) != fingerprint(step(wanting("1", name="other")))
