"""Verified-state continuation: later work forks from the lineage that was accepted."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from pydantic import BaseModel, create_model

from lazy_dagster.agents import Agent
from lazy_dagster.agents.conversation import digest
from lazy_dagster.agents.review import objection
from lazy_dagster.patterns.evidence import InvariantUnmet
from lazy_dagster.patterns.lineage import Lineage, investigate
from lazy_dagster.plan import Approval, Node, Parallel, Step, from_start
from lazy_dagster.registry import HeadConflict, Provenance
from lazy_dagster.runtime import Context, Plan


class Choice(BaseModel, frozen=True):
    """The candidate whose lineage later work is to start from."""

    candidate: str


class VerifiedContinuation(Plan):
    """Fork the lineage at the head `trunk` once for each candidate, and promote one fork.

    The winner is the first candidate, in the order given, that `accept` passes; without `accept`, a
    person chooses. It becomes the head only if no other run has moved that since the fork.
    """

    def __init__(
        self,
        name: str,
        *,
        trunk: str,
        candidates: Mapping[str, Agent[Any]],
        accept: Callable[[Lineage], Any] | None = None,
    ) -> None:
        def revision(ctx: Context) -> int:
            """The revision of the trunk that the candidates fork; 0 if there is none yet."""
            head = ctx.registry.head(trunk)
            return head.revision if head else 0

        def base(forked: int, ctx: Context) -> Lineage:
            """The lineage that the candidates fork."""
            return ctx.registry.load(trunk, as_=Lineage, revision=forked) if forked else Lineage()

        def validate(forks: Mapping[str, Lineage]) -> Choice:
            """The first candidate that is accepted."""
            for candidate in candidates:
                fork = forks[f"{name}_{candidate}"]
                if accept and fork.answer and objection(accept(fork) or False) is None:
                    return Choice(candidate=candidate)
            raise InvariantUnmet('no candidate was accepted. Try anew with mode="fresh".')

        def promote(
            choice: Choice, forks: Mapping[str, Lineage], forked: int, ctx: Context
        ) -> Lineage:
            """The chosen lineage, which is now the trunk."""
            winner = forks[f"{name}_{choice.candidate}"]
            if winner.answer is None:
                raise InvariantUnmet(f"{choice.candidate!r} came to no finding to promote.")
            # With the token, a resume after a crash finds its own promotion and no conflict.
            token = digest(ctx.plan, ctx.key, ctx.pass_, ctx.scope, winner.model_dump(mode="json"))
            origin = Provenance(key=ctx.key, pass_=ctx.pass_, run_id=ctx.run_id)
            try:
                ctx.registry.publish(
                    trunk, winner, as_=Lineage, expected=forked, token=token, provenance=origin
                )
            except HeadConflict as conflict:
                problem = f'{trunk} has moved since the fork. Fork it anew with mode="fresh".'
                raise InvariantUnmet(problem) from conflict
            return winner

        forks = [
            investigate(
                agent, f"{name}_{label}", task=from_start, after=f"{name}_base", may_fail=True
            )
            for label, agent in candidates.items()
        ]
        chooser: Node = Step(validate, f"{name}_choice")
        if accept is None:
            names: Any = Literal[tuple(candidates)]
            form = create_model("Choice", __base__=Choice, candidate=(names, ...))
            chooser = Approval(chooser.name, form=form, reason="Which candidate is to be promoted?")
        reads = {"forks": f"{name}_candidates", "forked": f"{name}_revision"}
        super().__init__(
            name,
            Step(revision, f"{name}_revision"),
            Step(base, f"{name}_base"),
            Parallel(*forks, name=f"{name}_candidates"),
            chooser,
            Step(promote, f"{name}_promoted", inputs={"choice": chooser.name, **reads}),
            input=Any,
        )
