"""A scripted model tries to break each pattern's invariant."""

import math

import pytest

from lazy_dagster.patterns.local import Branch, NoAnswer, WrongModel, search, synthesise, verify
from tests.patterns.local.scripted import recalling, wanting


def only(answer):
    return lambda p: p.text == answer if p.is_stop else answer.startswith(p.text)


def test_the_model_can_neither_overrule_the_verifier_nor_stop_early():
    model = wanting("999", "1", "1209")
    branch = Branch(model).ask("pay?")
    assert verify(branch, only("120")) == "120"
    assert bytes(branch.tokens) == b"<pay?>120"
    assert len(model.engine.batches) == 4


def test_a_verifier_that_accepts_nothing_gets_no_answer():
    branch = Branch(wanting("999")).ask()
    with pytest.raises(NoAnswer, match="rejected every token"):
        verify(branch, lambda _: False)
    assert branch.answer == ""


def test_a_truthy_refusal_is_not_consent():
    with pytest.raises(TypeError, match="bool, not str"):
        verify(Branch(wanting("999")).ask(), lambda _: "too much")


@pytest.mark.parametrize(
    "pattern",
    [
        lambda branch: verify(branch.ask(), lambda _: True, max_tokens=3),
        lambda branch: search(branch.ask(), width=1, fanout=1, max_tokens=3),
        lambda branch: synthesise(branch, {branch: 1}, "", max_tokens=3),
    ],
)
def test_a_cut_off_answer_is_never_returned(pattern):
    with pytest.raises(NoAnswer, match="within 3 tokens"):
        pattern(Branch(wanting("1000000")))


def test_one_answer_in_many_spellings_takes_one_place():
    root = Branch(wanting("yes", "Yes", "YES", " yes", "no", "maybe")).ask()
    found = search(root, width=3, fanout=3)
    assert sorted(branch.answer for branch in found) == ["maybe", "no", "yes"]
    assert all(branch.finished and not branch.pruned for branch in found)
    assert root.answer == ""


def test_the_score_outranks_the_model_and_a_ruled_out_path_gets_no_more_work():
    seen = []

    def score(branch):
        seen.append(branch.answer)
        return len(branch.answer) if "hold".startswith(branch.answer) else -math.inf

    found = search(Branch(wanting("sell all", "hold")).ask(), score, width=2, stride=2)
    assert found[0].answer == "hold"
    assert [answer for answer in seen if answer.startswith("s")] == ["se"]


def test_a_search_that_fails_prunes_all_it_forked():
    seen = []

    def score(branch):
        seen.append(branch)
        return math.nan

    root = Branch(wanting("a")).ask()
    with pytest.raises(ValueError, match="NaN"):
        search(root, score)
    assert {branch.pruned for branch in seen} == {True}
    with pytest.raises(NoAnswer, match="ruled out"):
        search(root, lambda _: -math.inf)


def test_those_who_lack_a_fact_cannot_veto_the_expert_who_holds_it():
    model = recalling()
    destination, holder = Branch(model), Branch(model).read("desk 7")
    before = holder.save()
    experts = {destination: 1, Branch(model).read("nothing"): 1, holder: 1}
    assert synthesise(destination, experts, "which?") == "7"
    assert bytes(destination.tokens) == b"<which?>7"
    assert holder.save() == before


@pytest.mark.parametrize(("weights", "answer"), [((2, 1), "4"), ((1, 2), "5"), ((0, 1), "5")])
def test_weights_settle_a_disagreement(weights, answer):
    model = recalling()
    experts = dict(zip((Branch(model).read(fact) for fact in "45"), weights, strict=True))
    assert synthesise(Branch(model), experts, "?") == answer


@pytest.mark.parametrize("weight", [0, -1, math.nan, math.inf])
def test_a_meaningless_weight_is_refused(weight):
    branch = Branch(recalling())
    with pytest.raises(ValueError, match="Weights"):
        synthesise(branch, {branch: weight}, "?")


def test_an_expert_on_another_model_is_refused():
    with pytest.raises(WrongModel):
        synthesise(Branch(recalling()), {Branch(wanting("a")): 1}, "?")
