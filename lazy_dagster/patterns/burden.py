"""Burden-of-proof scaling: the riskier an action, the more it needs before it is executed."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lazy_dagster.agents import Agent
from lazy_dagster.agents.review import objection
from lazy_dagster.patterns.evidence import Evidence, InvariantUnmet
from lazy_dagster.patterns.governed import Case, Rule, governed
from lazy_dagster.patterns.lineage import Lineage, investigate
from lazy_dagster.patterns.rules import Portfolio
from lazy_dagster.plan import Approval, AtMostOnce, Node, Route, Step, from_artifact, from_start
from lazy_dagster.plan.policies import name_of
from lazy_dagster.runtime import Context, Plan


@dataclass(frozen=True, kw_only=True)
class Tier:
    """What a proposal needs: its `evidence`, `checks` that pass, `grants` and people's approvals.

    A check takes the proposal, and returns True, or else False or a reason.
    """

    evidence: Portfolio = field(default_factory=Portfolio)
    checks: Sequence[Callable[[Any], Any]] = ()
    grants: Collection[str] = ()
    approvals: int = 0


@dataclass(frozen=True)
class _Burden(Rule):
    risk: Callable[[Any], str]
    tiers: Mapping[str, Tier]

    def tier(self, proposal: Any) -> str:
        if (label := self.risk(proposal)) not in self.tiers:
            raise LookupError(f"risk gave {label!r}, but the tiers are {list(self.tiers)}.")
        return label

    def review(self, finding: Any, basis: Sequence[Evidence], case: Case) -> str | None:
        return self.tiers[self.tier(finding)].evidence.review(finding, basis, case)


class BurdenOfProof(Plan):
    """Four facts with a head each: `<name>_proposed`, `_accepted`, `_authorised`, `_executed`.

    `risk` puts the proposal, the proposer's `Finding`, in one of the `tiers`. `grants` names the
    head that lists the grants held. `execute` is called with the proposal, at most once.
    """

    def __init__(
        self,
        name: str,
        *,
        proposer: Agent[Any],
        risk: Callable[[Any], str],
        tiers: Mapping[str, Tier],
        execute: Callable[..., Any],
        grants: str = "grants",
        effect: AtMostOnce | None = None,
    ) -> None:
        if proposer.gates:
            raise ValueError(f"{name}: the proposer must not be able to act. Remove such tools.")
        burden = _Burden(risk, tiers)
        agent = governed(proposer, burden)
        output = agent.output

        def accepted(proposed: Lineage, ctx: Context) -> Any:
            """The proposal, which has passed its tier's checks."""
            proposal = ctx.registry.get(proposed.answer or "", as_=output)
            for check in tiers[burden.tier(proposal)].checks:
                if reason := objection(check(proposal) or False):
                    raise InvariantUnmet(f"the proposal failed {name_of(check)}: {reason}")
            return proposed.answer

        def granted(proposal: Any, held: list[str] | None) -> str:
            """The proposal's tier, whose grants are all held."""
            label = burden.tier(proposal)
            if lacking := sorted({*tiers[label].grants} - {*(held or ())}):
                raise InvariantUnmet(f"tier {label!r} needs {lacking}, which {grants!r} lacks.")
            return label

        def unasked(proposal: Any) -> Any:
            """This tier needs no approval."""
            return proposal

        def gate(label: str, tier: Tier) -> Node:
            if not tier.approvals:
                return Step(unasked, f"{name}_{label}")
            reason = f"Execute this proposal of the tier {label!r}?"
            return Approval(f"{name}_{label}", quorum=tier.approvals, reason=reason)

        accepted.__annotations__["return"] = unasked.__annotations__["return"] = output
        held = from_artifact(grants, allow_missing=True)
        tier_inputs: dict[str, Any] = {"proposal": f"{name}_accepted", "held": held}
        super().__init__(
            name,
            investigate(agent, f"{name}_proposed", task=from_start),
            Step(accepted, f"{name}_accepted", inputs={"proposed": f"{name}_proposed"}),
            Route(
                Step(granted, f"{name}_tier", inputs=tier_inputs),
                {label: gate(label, tier) for label, tier in tiers.items()},
                name=f"{name}_authorised",
            ),
            Step(execute, f"{name}_executed", effect=effect or AtMostOnce()),
        )
