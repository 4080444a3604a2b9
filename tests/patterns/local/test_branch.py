import math
from collections import Counter

import pytest
from hypothesis import given, settings, strategies as st

from lazy_dagster.patterns.local import Branch, NoAnswer, WrongModel, advance, generate
from tests.patterns.local.scripted import SILENT, STOP, Scripted, wanting


def test_forking_and_proposing_run_no_forward_pass_and_change_nothing():
    model = wanting("yes")
    root = Branch(model, temperature=1).ask("q")
    before = root.save()
    assert root.fork().propose() == root.propose() == root.propose()
    assert root.save() == before
    assert model.engine.batches == [1]


def test_a_cohort_advances_in_one_pass_and_finished_branches_drop_out():
    model = wanting("ab", "wxyz")
    root = Branch(model).ask("q")
    cohort = [root.fork(), root.fork().steer({ord("w"): 5})]
    generate(cohort, 10)
    assert [branch.answer for branch in cohort] == ["ab", "wxyz"]
    assert model.engine.batches == [1, 2, 2, 1, 1]
    assert root.answer == ""


def test_sampling_follows_the_models_probabilities():
    model = Scripted("coin", script=lambda *_: {"h": math.log(0.8), "t": math.log(0.2)})
    root = Branch(model, temperature=1).ask()
    tosses = Counter(root.reseed(seed).propose().text for seed in range(1000))
    assert tosses["h"] == pytest.approx(800, abs=40)
    assert tosses["t"] == 1000 - tosses["h"]


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.sets(st.integers(0, 127)), st.integers(0, 99), st.floats(0.01, 5))
def test_proposals_are_exactly_the_allowed_tokens(banned, seed, temperature):
    branch = Branch(wanting(SILENT), seed=seed, temperature=temperature).ask()
    proposed = [p.token for p in branch.steer(dict.fromkeys(banned, -math.inf)).proposals()]
    assert sorted(proposed) == sorted(set(range(128)) - banned - {ord(SILENT)})


@pytest.mark.parametrize("token", [ord("x"), ord(SILENT), -1, 128])
def test_one_refused_token_leaves_the_whole_cohort_where_it_was(token):
    root = Branch(wanting("a")).ask().steer({ord("x"): -math.inf})
    first, second = root.fork(), root.fork()
    with pytest.raises(ValueError, match="not allowed"):
        advance({first: ord("a"), second: token})
    assert first.save() == second.save() == root.save()


def test_a_follow_up_closes_the_answer_with_the_template_not_the_stop_token():
    branch = Branch(wanting("a")).read("x").ask("y").commit(ord("a")).commit(ord(STOP)).ask("z")
    assert bytes(branch.tokens) == b"<xy>a|z>"
    assert (branch.answer, branch.finished) == ("", False)


def test_a_full_context_is_refused_and_nothing_is_lost():
    branch = Branch(wanting("a")).read("x" * 298)
    with pytest.raises(ValueError, match="302 tokens exceed the 300"):
        branch.ask("yy")
    with pytest.raises(ValueError, match="301 tokens exceed"):
        branch.ask().commit(ord("a"))
    assert len(branch.tokens) == 300


def test_a_pruned_branch_is_unusable_but_its_forks_live():
    with Branch(wanting("a")).ask() as root:
        fork = root.fork()
    for use in root.fork, root.propose, root.save, root.ask:
        with pytest.raises(ValueError, match="pruned"):
            use()
    assert fork.propose().text == "a"


def test_state_never_crosses_to_another_model():
    one, other = wanting("a", name="one"), wanting("a", name="other")
    with pytest.raises(WrongModel, match="saved by model one"):
        Branch.restore(other, Branch(one).ask().save())
    with pytest.raises(WrongModel, match="cohort"):
        advance({Branch(one).ask(): ord("a"), Branch(other).ask(): ord("a")})


def test_misuse_names_its_cause():
    branch = Branch(wanting("a"))
    with pytest.raises(ValueError, match=r"ask\(\)"):
        branch.propose()
    with pytest.raises(ValueError, match="temperature"):
        branch.reseed(1, math.nan)
    with pytest.raises(ValueError, match="steer token 5 by nan"):
        branch.steer({5: math.nan})
    with pytest.raises(NoAnswer, match="allow no token"):
        branch.ask().steer(dict.fromkeys(range(128), -math.inf)).propose()
