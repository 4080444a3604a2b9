"""A lineage: an immutable, stored conversation, with the evidence that it has been shown."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import Any, cast

from pydantic import BaseModel
from pydantic_core import to_json

from lazy_dagster.agents import Agent, Conversation, DeadEnd
from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.patterns.evidence import Evidence, InvariantUnmet
from lazy_dagster.patterns.governed import Governed, governed
from lazy_dagster.plan import Step
from lazy_dagster.plan.sources import Source
from lazy_dagster.recipes.roles import Task
from lazy_dagster.registry import Registry
from lazy_dagster.runtime import Context


class Lineage(BaseModel, frozen=True):
    """A line of inquiry. `Lineage()` is an empty one; extending one twice forks it.

    `conclusion` and `basis` are its latest finding and the evidence cited; `answer` is that finding
    in full. Only what it `added` and was `shown` beyond its `parent` is stored with it. `day` and
    `entitlements` bound what it may know, and so who may carry it on.
    """

    conclusion: str | None = None
    basis: tuple[Evidence, ...] = ()
    answer: ArtifactRef[Any] | None = None
    day: date | None = None
    entitlements: tuple[str, ...] = ()
    parent: ArtifactRef[Any] | None = None
    shown: tuple[Evidence, ...] = ()
    added: Conversation = Conversation()

    def conversation(self, registry: Registry) -> Conversation:
        """Every message from the start."""
        messages = tuple(m for link in self._chain(registry) for m in link.added.messages)
        return self.added.model_copy(update={"messages": messages})

    def evidence(self, registry: Registry) -> list[Evidence]:
        """All the evidence that it has been shown."""
        return list({e.id: e for link in self._chain(registry) for e in link.shown}.values())

    def extract(self, evidence: Sequence[Evidence], title: str) -> "Lineage":
        """A new lineage that is told this evidence, and nothing else that was said here."""
        told = Conversation().append("user", f"{title}\n{to_json(evidence).decode()}")
        needs = _entitlements((), evidence)
        return Lineage(shown=tuple(evidence), added=told, day=self.day, entitlements=needs)

    def extend(
        self,
        agent: Agent[Any],
        ctx: Context,
        task: Any,
        *,
        hearing: Sequence["Lineage"] = (),
        handed: Mapping[str, Any] | None = None,
        label: str | None = None,
        may_fail: bool = False,
    ) -> "Lineage":
        """This lineage after `agent`, governed, has carried it on to a finding on `task`.

        The agent is also told the findings and evidence of the lineages in `hearing`. With
        `may_fail`, a `DeadEnd` gives a lineage without a conclusion. Raises `InvariantUnmet` rather
        than show the agent a lineage of a later day, or one that it is not entitled to.
        """
        agent, registry, today = governed(agent), ctx.registry, _day(ctx)
        policy, sources = cast(Governed, agent.policy), (self, *hearing)
        for source in sources:
            source._require_open_to(agent.name, policy, today)
        own = policy.admitted(self.evidence(registry), ctx)
        theirs = {e.id: e for other in hearing for e in other.evidence(registry) if e not in own}
        heard = policy.admitted(theirs.values(), ctx)
        if hearing:
            reports = [(other.conclusion, [e.id for e in other.basis]) for other in hearing]
            handed = {**(handed or {}), "findings": reports, "evidence": heard}
        agent = agent.replace(policy=replace(policy, inherited=(*own, *heard)))
        before = self.conversation(registry)
        run = agent.attempt if may_fail else agent.converse
        outcome = run(ctx, task, handed=handed, after=before, label=label)
        finding = None if isinstance(outcome, DeadEnd) else outcome.output
        after = outcome.transcript.conversation
        searches = policy.found(outcome.transcript.tool_log, ctx)
        shown = {e.id: e for group in (heard, *searches) for e in group}
        known = {e.id: e for e in own} | shown
        return Lineage(
            conclusion=finding and finding.conclusion,
            basis=tuple(known[id] for id in dict.fromkeys(finding.cites if finding else ())),
            answer=finding and registry.put(finding, as_=agent.output),
            day=today or max(filter(None, (source.day for source in sources)), default=None),
            entitlements=_entitlements(sources, shown.values()),
            parent=registry.put(self, as_=Lineage) if before.messages else None,
            shown=tuple(shown.values()),
            added=after.model_copy(update={"messages": after.messages[len(before.messages) :]}),
        )

    def _require_open_to(self, agent: str, policy: Governed, today: date | None) -> None:
        if lacking := sorted({*self.entitlements} - {*policy.entitlements}):
            raise InvariantUnmet(f"{agent} lacks {lacking}, which this lineage's evidence needs.")
        if today and self.day and self.day > today:
            raise InvariantUnmet(f"this lineage knows of {self.day}, so {today} cannot draw on it.")

    def _chain(self, registry: Registry) -> list["Lineage"]:
        chain = [self]
        while chain[-1].parent:
            chain.append(registry.get(chain[-1].parent, as_=Lineage))
        return chain[::-1]


def investigate(
    agent: Agent[Any],
    name: str = "",
    *,
    task: Source | str | None = None,
    after: Source | str | None = None,
    may_fail: bool = False,
) -> Step:
    """A step whose value is the `Lineage` in which `agent` came to a finding.

    `task` is by default the previous value. `after` is where to find a lineage to fork.
    """
    agent = governed(agent)

    def start(agent_input: Task, ctx: Context) -> Lineage:
        """A finding, with its evidence and its conversation."""
        return Lineage().extend(agent, ctx, agent_input, may_fail=may_fail)

    def fork(agent_input: Task, trunk: Lineage, ctx: Context) -> Lineage:
        """A finding, on a fork of an earlier conversation."""
        return trunk.extend(agent, ctx, agent_input, may_fail=may_fail)

    work = start if after is None else fork
    vars(work)["gates"] = agent.gates
    wired = {"agent_input": task, "trunk": after}
    inputs = {param: source for param, source in wired.items() if source is not None}
    return Step(work, name or agent.name, inputs=inputs)


def _entitlements(lineages: Iterable[Lineage], evidence: Iterable[Evidence]) -> tuple[str, ...]:
    held = {name for lineage in lineages for name in lineage.entitlements}
    return tuple(sorted(held | {e.entitlement for e in evidence if e.entitlement is not None}))


def _day(ctx: Context) -> date | None:
    try:
        return ctx.date
    except ValueError:
        return None
