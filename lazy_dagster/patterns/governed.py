"""The policy under which an agent sees only admitted evidence, and may cite nothing else."""

import dataclasses
import inspect
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel

from lazy_dagster.agents import Agent, Policy, Progress, Tool, ToolCall
from lazy_dagster.patterns.evidence import Evidence, Finding
from lazy_dagster.runtime import Context


@dataclass(frozen=True)
class Case:
    """What an agent has been shown: by each of its own `searches`, and in all, by id."""

    progress: Progress
    searches: Sequence[Sequence[Evidence]]
    seen: Mapping[str, Evidence]


class Rule:
    """One demand on a governed agent. Like a `Policy`, it keeps no state and allows by default."""

    def admit(self, evidence: Evidence, ctx: Context) -> Evidence | None:
        """The evidence as the model may see it, or None to withhold it without a trace."""
        return evidence

    def review(self, finding: Any, basis: Sequence[Evidence], case: Case) -> str | None:
        """None to accept a finding, which cites `basis`, or a nudge that sends the model back."""
        return None

    def phase(self, case: Case) -> str | None:
        """What tools see as `progress.phase`."""
        return None

    def stop(self, case: Case) -> str | None:
        """A reason to end the run without a finding."""
        return None


def governed(agent: Agent[Any], *rules: Rule, entitlements: Collection[str] = ()) -> Agent[Any]:
    """A copy of `agent` that answers with a `Finding` under these rules, and any it already has.

    Evidence is what its tools annotated `-> list[Evidence]` return. Of that, what needs an
    entitlement that it lacks, or what a rule withholds, is dropped before anything is stored.
    """
    if isinstance(entitlements, str):
        raise TypeError(f"entitlements is a list. Did you mean [{entitlements!r}]?")
    output = Finding if agent.output is str else agent.output
    if not (isinstance(output, type) and issubclass(output, Finding)):
        raise TypeError(f"Agent {agent.name!r} must answer with a Finding or a subclass of it.")
    if entitlements and agent.memory:
        raise ValueError(f"Agent {agent.name!r} has entitlements, so it cannot share a memory.")
    for tool in agent.toolset:
        if (tool.source or tool.effect) and _reaches_evidence(tool):
            raise ValueError(
                f"Agent {agent.name!r}: tool {tool.name!r} would handle evidence out of the rules' "
                "reach. Evidence must come from a plain function of this agent, with no effect."
            )
    old = agent.policy if isinstance(agent.policy, Governed) else Governed(agent.policy)
    policy = replace(
        old,
        rules=(*old.rules, *rules),
        entitlements=tuple(sorted({*old.entitlements, *entitlements})),
        searches=tuple(tool.name for tool in agent.toolset if _gives_evidence(tool)),
    )
    return agent.replace(output=output, policy=policy)


@dataclass(frozen=True)
class Governed(Policy):
    """The rules, and then the agent's `own` policy. `inherited` came before this run."""

    own: Policy
    rules: tuple[Rule, ...] = ()
    entitlements: tuple[str, ...] = ()
    searches: tuple[str, ...] = ()
    inherited: tuple[Evidence, ...] = ()

    def admitted(self, evidence: Iterable[Evidence], ctx: Context) -> list[Evidence]:
        """The part of `evidence` that this agent may see."""
        kept = [piece for piece in evidence if piece.entitlement in (None, *self.entitlements)]
        for rule in self.rules:
            kept = [shown for piece in kept if (shown := rule.admit(piece, ctx))]
        return kept

    def found(self, log: Iterable[ToolCall], ctx: Context) -> list[list[Evidence]]:
        """Each search's evidence. No other tool's result counts: the model may have made it."""
        calls = (call for call in log if call.ok and call.name in self.searches)
        return [call.read(ctx.registry, list[Evidence]) for call in calls]

    def admit(self, call: ToolCall, value: Any, progress: Progress) -> Any:
        if call.name in self.searches:
            if not (isinstance(value, list) and all(type(hit) is Evidence for hit in value)):
                raise TypeError(f"tool {call.name!r} must return a list of Evidence.")
            value = self.admitted(value, progress.ctx)
        elif _holds_evidence(value):
            raise TypeError(f"tool {call.name!r} returned evidence. Declare it -> list[Evidence].")
        return self.own.admit(call, value, progress)

    def review(self, answer: Finding, progress: Progress) -> str | None:
        case = self._case(progress)
        if unknown := [id for id in answer.cites if id not in case.seen]:
            return f"Cite only evidence that you were shown and that applies, not {unknown}."
        basis = [case.seen[id] for id in dict.fromkeys(answer.cites)]
        nudge = _first(rule.review(answer, basis, case) for rule in self.rules)
        return nudge or self.own.review(answer, progress)

    def phase(self, progress: Progress) -> str | None:
        case = self._case(progress)
        return _first(rule.phase(case) for rule in self.rules) or self.own.phase(progress)

    def stop(self, progress: Progress) -> str | None:
        case = self._case(progress)
        return _first(rule.stop(case) for rule in self.rules) or self.own.stop(progress)

    def _case(self, progress: Progress) -> Case:
        searches = self.found(progress.tool_log, progress.ctx)
        every = (piece for group in (self.inherited, *searches) for piece in group)
        return Case(progress, searches, {piece.id: piece for piece in every})


def _first(answers: Iterable[str | None]) -> str | None:
    return next(filter(None, answers), None)


def _gives_evidence(tool: Tool) -> bool:
    return bool(inspect.signature(tool.fn, eval_str=True).return_annotation == list[Evidence])


def _reaches_evidence(tool: Tool) -> bool:
    """Whether it gives evidence, or runs an agent that is given some."""
    nodes = tool.source.walk() if hasattr(tool.source, "walk") else ()
    inside = [tool.source, *(getattr(node, "target", None) for node in nodes)]
    tools = [inner for agent in inside if isinstance(agent, Agent) for inner in agent.toolset]
    return _gives_evidence(tool) or any(map(_reaches_evidence, tools))


def _holds_evidence(value: Any) -> bool:
    if isinstance(value, Evidence):
        return True
    if isinstance(value, BaseModel):
        value = dict(value)
    elif dataclasses.is_dataclass(value):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    parts = list(value.values()) if isinstance(value, Mapping) else value
    return isinstance(parts, list | tuple | set | frozenset) and any(map(_holds_evidence, parts))
