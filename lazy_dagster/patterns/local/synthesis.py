"""Expert-state synthesis: experts keep their own histories and share only in each next token."""

import math
from collections.abc import Mapping
from contextlib import ExitStack

import numpy as np

from lazy_dagster.patterns.local.branch import Branch, NoAnswer, advance, log_softmax
from lazy_dagster.patterns.local.grammar import Grammar
from lazy_dagster.patterns.local.model import WrongModel


def synthesise(
    destination: Branch,
    experts: Mapping[Branch, float],
    task: str,
    *,
    grammar: Grammar | None = None,
    max_tokens: int = 256,
) -> str:
    """Answer the task on `destination`, from the weighted mean of the experts' probabilities.

    The destination's sampler and steering choose each token; list it among the experts to count
    it in the mean. It takes in the task and the answer, never an expert's evidence. Other
    experts are left as they were.
    """
    weights = list(experts.values())
    if not any(weights) or not all(0 <= weight < math.inf for weight in weights):
        raise ValueError(f"Weights must be finite, not negative and not all zero: {weights}")
    if any(expert.model.identity != destination.model.identity for expert in experts):
        raise WrongModel("Every expert must use the destination's model, revision and dtype.")
    with ExitStack() as scope:
        voices = {
            scope.enter_context(expert.fork()).steer({}).ask(task): math.log(weight)
            for expert, weight in experts.items()
            if weight
        }
        destination.ask(task).constrain(grammar)
        for _ in range(max_tokens):
            # A mean, not a sum of logits: experts who lack a fact cannot veto the one who has it.
            votes = [log_softmax(voice.logits) + weight for voice, weight in voices.items()]
            token = destination.propose(np.logaddexp.reduce(votes)).token
            advance(dict.fromkeys([destination, *voices], token))
            if destination.finished:
                return destination.answer
    raise NoAnswer.within(max_tokens)
