"""Verifier before commit: no token becomes state until the application has accepted it."""

from collections.abc import Callable

import numpy as np

from lazy_dagster.patterns.local.branch import Branch, NoAnswer, Proposal


def verify(branch: Branch, accepts: Callable[[Proposal], bool], *, max_tokens: int = 256) -> str:
    """Finish the branch's answer, with the best proposal that `accepts` passes at each position.

    The stop token must be accepted too, so the model cannot escape by ending early. On `NoAnswer`
    the branch holds only accepted tokens.
    """

    def passes(proposal: Proposal) -> bool:
        # A coroutine or a reason for refusing is truthy, and must not count as a yes.
        if not isinstance(verdict := accepts(proposal), bool | np.bool_):
            raise TypeError(f"A verifier must return a bool, not {type(verdict).__name__}.")
        return bool(verdict)

    for _ in range(max_tokens):
        proposal = next(filter(passes, branch.proposals()), None)
        if proposal is None:
            raise NoAnswer(
                "The verifier rejected every token. It must accept each prefix of a valid answer, "
                "and no prefix that cannot be finished."
            )
        if branch.commit(proposal.token).finished:
            return branch.answer
    raise NoAnswer.within(max_tokens)
