"""Entitlement-aware admission: an agent sees private evidence and reveals only a conclusion."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from lazy_dagster.agents import Agent
from lazy_dagster.agents.conversation import digest
from lazy_dagster.patterns.evidence import InvariantUnmet
from lazy_dagster.patterns.governed import governed
from lazy_dagster.patterns.lineage import investigate
from lazy_dagster.patterns.rules import OneOf
from lazy_dagster.plan import Step
from lazy_dagster.recipes.roles import Task
from lazy_dagster.registry import Registry
from lazy_dagster.runtime import Context, Plan, PlanPaused, Request


def confidential(
    agent: Agent[Any],
    *,
    entitlements: Collection[str],
    conclusions: Sequence[str],
    vault: Registry,
    name: str = "",
) -> Step:
    """A step in which `agent` sees private evidence. Its value is one of the `conclusions`.

    The agent's lineage, transcript, checkpoints and errors are kept in `vault`, another registry,
    and its log lines are dropped. Only the conclusion and the cost reach the plan's own registry.
    """
    if agent.gates:
        raise ValueError(f"Agent {agent.name!r} is confidential, so no tool of it may act or ask.")
    entitled = governed(agent, OneOf(conclusions), entitlements=entitlements)
    return Step(_InVault(entitled, vault), name or agent.name)


@dataclass(frozen=True)
class _InVault:
    """A conclusion that may rest on private evidence."""

    agent: Agent[Any]
    vault: Registry

    def __fingerprint__(self) -> object:
        return self.agent

    def __call__(self, agent_input: Task, ctx: Context) -> str:
        if self.vault.identity == ctx.registry.identity:
            raise ValueError("the vault must be another registry than the plan's own.")
        # A plan of its own for each pass, so that the key, and with it the date, stays the same.
        run = (ctx.registry.identity, ctx.plan, ctx.step, ctx.scope, ctx.pass_, agent_input.hash)
        plan = Plan(f"vault_{digest(run)}", investigate(self.agent, "lineage"))
        silent = logging.Logger("vault", logging.CRITICAL + 1)
        task = ctx.registry.get(agent_input)
        options: dict[str, Any] = {"mode": "resume", "log": silent, "partitions": ctx.calendar}
        with Request(plan, self.vault, **options) as request:
            (key,) = request.open([ctx.key], input=task)
            result = request.run(key)
        if result.status == "done":
            return str(result["lineage"].conclusion)
        # The reason may quote the evidence, so it stays in the vault.
        where = (
            f"`lazy-dagster status {plan.name} {key} --registry {self.vault.location}` says why."
        )
        if result.status == "paused":
            raise PlanPaused(f"it is paused in the vault. {where}")
        raise InvariantUnmet(f"it came to no conclusion. {where}")
