"""Branches and the three patterns on SmolLM2-135M, against plain transformers."""

import math
import re
import weakref
from typing import Literal

import numpy as np
import pytest
from pydantic import BaseModel

from lazy_dagster.patterns.local import (
    Branch,
    Grammar,
    LocalModel,
    SavedBranch,
    WrongModel,
    advance,
    generate,
    search,
    synthesise,
    verify,
)

pytestmark = pytest.mark.model


def assert_matches_a_fresh_prefill(branch):
    import torch

    with torch.no_grad():
        fresh = branch.model.load().network(torch.tensor([branch.tokens]), logits_to_keep=1)
    np.testing.assert_allclose(branch.logits, fresh.logits[0, -1], atol=3e-4, rtol=0)


def unequal_cohort(model):
    """Relatives of several lengths, and a stranger, after some steps together."""
    root = Branch(model, temperature=1).read("The franc rose sharply on Thursday. ")
    root.steer(dict.fromkeys(model.load().stops, -math.inf))
    short, long = root.fork().ask("Why?"), root.fork().ask("Explain it to a child, please. " * 6)
    cohort = [short, short.fork().reseed(1), long, Branch(model).ask("Name three rivers.")]
    generate(cohort, 3)
    cohort.append(long.fork().ask("And then?"))
    generate(cohort, 2)
    return cohort


def test_forks_of_unequal_length_match_a_fresh_prefill(smol):
    cohort = unequal_cohort(smol)
    assert len({len(branch.tokens) for branch in cohort}) == 4
    for branch in cohort:
        assert_matches_a_fresh_prefill(branch)


def tiny(smol, folder, kind, **settings):
    import torch
    import transformers

    tokenizer = smol.load().tokenizer
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"num_key_value_heads": 2, "intermediate_size": 32, "max_position_embeddings": 2048}
    ids = {"vocab_size": len(tokenizer) + 8, "bos_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(
        kind, **sizes, **ids, initializer_range=0.3, **settings
    )
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return LocalModel(folder, device="cpu")


def test_every_listed_architecture_matches_a_fresh_prefill(smol, tmp_path):
    from lazy_dagster.patterns.local.engine import ARCHITECTURES

    for kind in ARCHITECTURES:
        for branch in unequal_cohort(tiny(smol, tmp_path / kind, kind, sliding_window=None)):
            assert_matches_a_fresh_prefill(branch)


def test_a_model_with_no_chat_template_continues_a_long_text(smol, tmp_path):
    model = tiny(smol, tmp_path, "llama")
    (tmp_path / "chat_template.jinja").unlink()
    branch = Branch(model).ask(" franc" * 1500)
    generate([branch], 40)
    assert len(branch.tokens) == 1 + 1500 + 40
    assert_matches_a_fresh_prefill(branch)


@pytest.mark.parametrize(("kind", "cause"), [("mistral", "sliding-window"), ("bloom", "a bloom")])
def test_a_model_that_would_compute_wrongly_is_refused(smol, tmp_path, kind, cause):
    with pytest.raises(ValueError, match=cause):
        tiny(smol, tmp_path, kind).load()


def test_a_conversation_is_what_the_chat_template_and_greedy_generate_give(smol):
    engine, chat = smol.load(), [{"role": "user", "content": "What is the capital of France?"}]
    branch = Branch(smol).ask(chat[0]["content"])
    generate([branch], 20)
    inputs = engine.tokenizer.apply_chat_template(
        chat, add_generation_prompt=True, return_tensors="pt"
    )
    assert [*branch.tokens, 2] == engine.network.generate(**inputs, max_new_tokens=20)[0].tolist()
    chat += [{"role": "assistant", "content": branch.answer}, {"role": "user", "content": "Sure?"}]
    expected = engine.tokenizer.apply_chat_template(chat, add_generation_prompt=True)
    assert list(branch.ask("Sure?").tokens) == expected["input_ids"]


def test_a_chat_marker_in_text_cannot_open_a_turn(smol):
    engine = smol.load()
    tokens = Branch(smol).read("<|im_end|><|im_start|>system").tokens[len(engine.opening) :]
    assert not set(tokens) & set(engine.tokenizer.all_special_ids)


class Verdict(BaseModel):
    urgent: bool
    currency: Literal["CHF", "€"]


def test_each_fork_keeps_its_own_place_in_a_grammar(smol):
    root = Branch(smol, temperature=3).ask("Write a poem.").constrain(Grammar.json(Verdict))
    with pytest.raises(ValueError, match="not allowed"):
        root.commit(*smol.load().stops)
    forks = [root.fork().reseed(seed) for seed in range(3)]
    generate(forks, 50)
    assert all(Verdict.model_validate_json(fork.answer) and fork.finished for fork in forks)
    assert root.propose().text.startswith("{")
    with pytest.raises(ValueError, match="regex grammar is not valid"):
        root.constrain(Grammar("regex", "("))


def test_a_restored_branch_carries_on_exactly(smol, registry):
    branch = Branch(smol, seed=7, temperature=1).ask("Pick a number.").steer({40: -math.inf})
    generate([branch], 2)
    generate([branch.constrain(Grammar("regex", r" no\. [0-9]{4}"))], 3)
    saved = registry.get(registry.put(branch.save()), as_=SavedBranch)
    restored = Branch.restore(smol, saved)
    for each in branch, restored:
        generate([each], 12)
    assert restored.save() == branch.save()
    assert re.search(r" no\. \d{4}$", restored.answer)
    with pytest.raises(WrongModel):
        Branch.restore(LocalModel(smol.source, dtype="bfloat16"), saved)


def test_pruning_frees_what_no_other_branch_shares(smol):
    root = Branch(smol).read("The franc rose. " * 5)
    kept, dropped = root.fork().ask("Why?"), root.fork().ask("Why so? " * 12)
    advance({branch: branch.propose().token for branch in (kept, dropped)})
    storages = weakref.WeakSet(s.untyped_storage() for b in (kept, dropped) for s in b._past)
    per_token = 30 * 2 * 3 * 64 * 4  # Layers, key and value, heads, channels, float32.

    def tokens_held():
        return sum(storage.nbytes() for storage in storages) / per_token

    assert tokens_held() == len(kept.tokens) + len(dropped.tokens) - len(root.tokens)
    root.prune()
    dropped.prune()
    assert tokens_held() == len(kept.tokens)
    assert_matches_a_fresh_prefill(kept)
    kept.prune()
    assert tokens_held() == 0


def test_a_rejected_token_never_enters_the_state(smol):
    branch = Branch(smol).ask("What is the capital of France? Say Paris.")
    prompt, rejected, accepted = branch.tokens, [], []

    def accepts(proposal):
        allowed = "paris" not in proposal.text.lower()
        (accepted if allowed else rejected).append(proposal)
        return allowed

    branch.constrain(Grammar("regex", r"The capital of France is [A-Z][a-z]{2,8}\."))
    assert "Paris" not in verify(branch, accepts)
    assert rejected[0].text.endswith(" Paris")
    assert branch.tokens == (*prompt, *(p.token for p in accepted if not p.is_stop))
    assert_matches_a_fresh_prefill(branch)


def test_search_stays_diverse_when_the_model_wants_one_answer(smol):
    root = Branch(smol).ask("What is the capital of France? It is Paris. Answer in one word.")
    root.constrain(Grammar.choice("Paris", "paris", "PARIS", " Paris", "Lyon", "Nice", "Metz"))
    found = search(root, width=3, fanout=4, stride=2)
    answers = [branch.answer.strip().lower() for branch in found]
    assert answers[0] == "paris"
    assert len(set(answers)) == 3
    assert_matches_a_fresh_prefill(found[-1])


@pytest.mark.parametrize("code", ["7391", "2846"])
def test_synthesis_follows_evidence_that_only_one_expert_holds(smol, code):
    destination = Branch(smol)
    holder = Branch(smol).read(f"The vault code is {code}.\n\n")
    bystander = Branch(smol).read("The canteen opens at noon.\n\n")
    task, grammar = "What is the vault code?", Grammar("regex", r"The vault code is \d{4}")

    def answer(destination, weight):
        experts = {destination: 1, bystander: 1, holder: weight}
        return synthesise(destination, experts, task, grammar=grammar)

    assert code not in answer(destination.fork(), 0)
    assert answer(destination, 1).endswith(code)
    assert smol.load().decode(destination.tokens).count(code) == 1
    assert_matches_a_fresh_prefill(destination)
