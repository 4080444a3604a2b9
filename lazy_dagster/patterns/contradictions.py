"""Contradiction-triggered expansion: no result while a material contradiction remains."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from lazy_dagster.agents import Agent
from lazy_dagster.patterns.evidence import Evidence, Finding, weight
from lazy_dagster.patterns.governed import Case, Rule, governed
from lazy_dagster.patterns.lineage import Lineage, investigate
from lazy_dagster.plan import Map, Step, from_start
from lazy_dagster.recipes.roles import Task, step_of
from lazy_dagster.runtime import Context, Plan

CHALLENGES = (
    "Test where each claim comes from.",
    "Test whether each claim applies to this case.",
    "Look for an explanation of why they differ.",
)
RECONCILE = "Give your finding again. On each contradiction, cite only the better-founded claim."
Material = Callable[[Sequence[Evidence]], bool]


def _conflicts(seen: Iterable[Evidence], material: Material | None) -> dict[str, list[Evidence]]:
    """The evidence on each subject that is disputed, where that matters."""
    by_subject = defaultdict(list)
    for piece in seen:
        if piece.subject is not None:
            by_subject[piece.subject].append(piece)
    disputed = {s: group for s, group in by_subject.items() if len({e.claim for e in group}) > 1}
    return {s: group for s, group in disputed.items() if material is None or material(group)}


@dataclass(frozen=True)
class _Resolved(Rule):
    material: Material | None

    def review(self, finding: Finding, basis: Sequence[Evidence], case: Case) -> str | None:
        for subject, group in _conflicts(case.seen.values(), self.material).items():
            sides = {e.claim: weight(o for o in group if o.claim == e.claim) for e in group}
            best = [claim for claim, found in sides.items() if found == max(sides.values())]
            if len(best) > 1:
                return f"The claims on {subject!r} are still level. Find evidence that settles it."
            if {e.claim for e in basis if e.subject == subject} != {*best}:
                return f"On {subject!r} the evidence favours {best[0]!r}. Rest on that claim alone."
        return None


class ResolveContradictions(Plan):
    """Investigate; fork once per challenge of each contradiction met; then reconcile.

    With no contradiction, nothing more is asked. The value is a `Lineage` whose finding cites, on
    each disputed subject that is `material` (by default all), only the claim of greatest `weight`.
    """

    def __init__(
        self,
        name: str,
        *,
        agent: Agent[Any],
        material: Material | None = None,
        challenges: Sequence[str] = CHALLENGES,
        concurrency: int = 3,
    ) -> None:
        reconciler = governed(agent, _Resolved(material))

        def questions(first: Lineage, ctx: Context) -> list[str]:
            """What must be asked about the contradictions that the investigation met."""
            return [
                f"On {subject!r}, {[e.id for e in group]} contradict each other. {challenge}"
                for subject, group in _conflicts(first.evidence(ctx.registry), material).items()
                for challenge in challenges
            ]

        def challenge(question: str, task: Task, first: Lineage, ctx: Context) -> Lineage:
            return first.extend(agent, ctx, question, may_fail=True)

        def resolved(task: Task, first: Lineage, forks: list[Lineage], ctx: Context) -> Lineage:
            """The finding, with no material contradiction left open."""
            if not _conflicts(first.evidence(ctx.registry), material):
                return first
            return first.extend(reconciler, ctx, RECONCILE, hearing=forks)

        first, forks = f"{name}_first", f"{name}_challenges"
        each = step_of(agent, challenge, f"{name}_challenge", first=first)
        super().__init__(
            name,
            investigate(agent, first, task=from_start),
            Step(questions, f"{name}_questions", inputs={"first": first}),
            Map(each, key=str, concurrency=concurrency, name=forks),
            step_of(agent, resolved, f"{name}_resolved", first=first, forks=forks),
        )
