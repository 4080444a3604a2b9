"""Minority-lineage preservation: a majority does not erase evidence that only a dissenter has."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from lazy_dagster.agents import Agent
from lazy_dagster.patterns.evidence import Evidence, InvariantUnmet, weight
from lazy_dagster.patterns.governed import governed
from lazy_dagster.patterns.lineage import Lineage, investigate
from lazy_dagster.patterns.rules import OneOf
from lazy_dagster.plan import Map, Parallel, Step, from_start
from lazy_dagster.runtime import Context, Plan

CORROBORATE = "Others concluded differently. Seek independent evidence for your finding."


class PreserveMinority(Plan):
    """A panel answers with one of the `conclusions`. The value is the lineage that prevails.

    A dissenter is pruned unless it cites evidence that the majority does not, and that is
    `material` or has the authority of the majority's best. Otherwise it seeks corroboration, and
    then evidence decides in place of votes: the side of greatest `weight` wins, and a draw fails.
    """

    def __init__(
        self,
        name: str,
        *,
        panel: Mapping[str, Agent[Any]],
        conclusions: Sequence[str],
        material: Callable[[Evidence], bool] | None = None,
    ) -> None:
        members = {f"{name}_{n}": governed(a, OneOf(conclusions)) for n, a in panel.items()}

        def dissenters(votes: Mapping[str, Lineage]) -> list[str]:
            """The members whose evidence the majority must answer."""
            leading = _leading(votes.values())
            cited = [
                e for vote in votes.values() if [vote.conclusion] == leading for e in vote.basis
            ]

            def counts(piece: Evidence) -> bool:
                is_material = material is not None and material(piece)
                unique = all(piece.id != other.id for other in cited)
                return unique and (is_material or piece.authority >= weight(cited)[0])

            return [member for member, vote in votes.items() if any(map(counts, vote.basis))]

        def corroborate(member: str, votes: Mapping[str, Lineage], ctx: Context) -> Lineage:
            vote = votes[member]
            after = vote.extend(members[member], ctx, CORROBORATE, may_fail=True)
            # A dissenter that changes its answer has not refuted its own evidence.
            return after if after.conclusion == vote.conclusion else vote

        def verdict(votes: Mapping[str, Lineage], preserved: list[Lineage]) -> Lineage:
            """The majority's lineage or, after a material dissent, the best-founded one."""
            leading = _leading(votes.values())
            contenders = {*leading, *(lineage.conclusion for lineage in preserved)}
            lineages = [
                each for each in (*preserved, *votes.values()) if each.conclusion in contenders
            ]
            weights = {side: weight(_only_for(side, lineages)) for side in contenders}
            best = [side for side in conclusions if weights.get(side) == max(weights.values())]
            if len(best) > 1:
                raise InvariantUnmet(f"the evidence for {best} is level, so neither is accepted.")
            winners = [lineage for lineage in lineages if lineage.conclusion == best[0]]
            return max(winners, key=lambda lineage: weight(lineage.basis))

        vars(corroborate)["gates"] = any(agent.gates for agent in members.values())
        votes, preserved = {"votes": f"{name}_panel"}, f"{name}_preserved"
        asked = (investigate(agent, member, task=from_start) for member, agent in members.items())
        super().__init__(
            name,
            Parallel(*asked, name=f"{name}_panel"),
            Step(dissenters, f"{name}_dissenters", inputs=votes),
            Map(Step(corroborate, f"{name}_corroborate", inputs=votes), key=str, name=preserved),
            Step(verdict, f"{name}_verdict", inputs={**votes, "preserved": preserved}),
        )


def _leading(votes: Collection[Lineage]) -> list[str | None]:
    tally = Counter(vote.conclusion for vote in votes)
    return [side for side, count in tally.items() if count == max(tally.values())]


def _only_for(side: str | None, lineages: Sequence[Lineage]) -> list[Evidence]:
    """Evidence that two sides both cite supports neither."""
    others = {e.id for lineage in lineages if lineage.conclusion != side for e in lineage.basis}
    own = (e for lineage in lineages if lineage.conclusion == side for e in lineage.basis)
    return [piece for piece in own if piece.id not in others]
