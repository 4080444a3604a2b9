"""Diverse tree search: keep different continuations alive, and spend only on promising ones."""

import math
import random
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from itertools import islice

from lazy_dagster.patterns.local.branch import Branch, NoAnswer, advance, generate

Score = Callable[[Branch], float]
Gist = Callable[[str], Hashable]


def likelihood(branch: Branch) -> float:
    """The default score: what the model itself finds likely."""
    return branch.likelihood


def wording(text: str) -> Hashable:
    """The default gist: answers that differ only in case or spacing are the same answer."""
    return " ".join(text.casefold().split())


def search(
    root: Branch,
    score: Score = likelihood,
    *,
    gist: Gist = wording,
    width: int = 4,
    fanout: int = 2,
    stride: int = 8,
    seed: int = 0,
    max_tokens: int = 256,
) -> list[Branch]:
    """Up to `width` finished answers, best first, no two with the same gist.

    Each round, every path forks into at least `fanout` that begin with different tokens, and all
    advance `stride` tokens together. The best `width` go on, unless `width` finished answers beat
    them. A score of `-inf` rules a path out. The root is left as it was, and every branch that is
    not returned is pruned, whatever happens.
    """
    if min(width, fanout, stride) < 1:
        raise ValueError(f"width, fanout and stride must be 1 or more: {width}, {fanout}, {stride}")
    seeds = random.Random(seed)
    with ExitStack() as scope:
        frontier = [scope.enter_context(root.fork())]
        done: dict[Branch, float] = {}
        for spent in range(0, max_tokens, stride):
            ways = math.ceil(width * fanout / len(frontier))
            children = {
                scope.enter_context(parent.fork()).reseed(seeds.getrandbits(32)): proposal.token
                for parent in frontier
                for proposal in islice(parent.proposals(), ways)
            }
            advance(children)
            generate(list(children), min(stride, max_tokens - spent) - 1)

            scores = done | {child: score(child) for child in children}
            done = _best({b: s for b, s in scores.items() if b.finished}, gist, width)
            bar = min(done.values()) if len(done) == width else -math.inf
            live = _best({b: s for b, s in scores.items() if not b.finished}, gist, width, bar)
            for dominated in {*frontier, *scores} - {*done, *live}:
                dominated.prune()
            if not (frontier := list(live)):
                break
        if not done:
            raise NoAnswer.within(max_tokens) if frontier else NoAnswer(_RULED_OUT)
        return [branch.fork() for branch in done]


_RULED_OUT = "Every path was ruled out. Widen the search, or loosen the score or the grammar."


def _best(
    scores: dict[Branch, float], gist: Gist, width: int, bar: float = -math.inf
) -> dict[Branch, float]:
    """The best path of each gist that scores above the bar, up to `width`, best first."""
    if any(map(math.isnan, scores.values())):
        raise ValueError("The score returned NaN. Return -inf to rule a path out.")
    kept: dict[Hashable, Branch] = {}
    for branch in sorted(scores, key=scores.__getitem__, reverse=True):
        if scores[branch] > bar:
            kept.setdefault(gist(branch.answer), branch)
    return {branch: scores[branch] for branch in islice(kept.values(), width)}
