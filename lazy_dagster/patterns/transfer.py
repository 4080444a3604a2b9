"""Cross-source invariant transfer: constraints accepted in one stage bind all later work."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lazy_dagster.agents import Agent
from lazy_dagster.patterns.evidence import Evidence, InvariantUnmet
from lazy_dagster.patterns.governed import Case, Rule, governed
from lazy_dagster.patterns.lineage import Lineage, investigate
from lazy_dagster.plan import Parallel, Step, from_start
from lazy_dagster.recipes.roles import Task, step_of
from lazy_dagster.runtime import Context, Plan

Holds = Callable[[Evidence, Any], bool]


@dataclass(frozen=True)
class _Bound(Rule):
    constraints: Sequence[Evidence]
    holds: Holds

    def review(self, finding: Any, basis: Sequence[Evidence], case: Case) -> str | None:
        broken = [f"{e.id} ({e.claim})" for e in self.constraints if not self.holds(e, finding)]
        return f"That breaks {', '.join(broken)}." if broken else None


class TransferConstraints(Plan):
    """One agent establishes the constraints; then each of the `workers` answers within them.

    The constraints are the evidence that `establisher` cites and `accept` passes. Workers inherit
    those and nothing else of its conversation, and `holds(constraint, finding)` must be true of
    each one's finding. The value maps `<name>_<worker>` to its `Lineage`.
    """

    def __init__(
        self,
        name: str,
        *,
        establisher: Agent[Any],
        workers: Mapping[str, Agent[Any]],
        accept: Callable[[Evidence], bool],
        holds: Holds,
    ) -> None:
        def constraints(established: Lineage) -> Lineage:
            """The accepted constraints, from which every worker starts."""
            if not (accepted := [piece for piece in established.basis if accept(piece)]):
                raise InvariantUnmet("no constraint was established, so nothing would bind.")
            return established.extract(accepted, "These constraints bind your finding.")

        def worker(label: str, agent: Agent[Any]) -> Step:
            def work(task: Task, spine: Lineage, ctx: Context) -> Lineage:
                """A finding within the constraints."""
                return spine.extend(governed(agent, _Bound(spine.shown, holds)), ctx, task)

            return step_of(agent, work, f"{name}_{label}", spine=f"{name}_constraints")

        first = investigate(establisher, f"{name}_established", task=from_start)
        steps = [worker(label, governed(agent)) for label, agent in workers.items()]
        super().__init__(
            name,
            first,
            Step(constraints, f"{name}_constraints", inputs={"established": first.name}),
            Parallel(*steps, name=f"{name}_findings"),
        )
