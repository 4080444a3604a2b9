"""From a PLAN argument to the plan, and to the registry, keys and resources that it runs with."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from lazy_dagster.cli import importing, workspace
from lazy_dagster.cli.errors import CliError
from lazy_dagster.cli.options import existing_registry, suggestion
from lazy_dagster.cli.output import note
from lazy_dagster.journal import passes
from lazy_dagster.plan.replace import changed
from lazy_dagster.registry import Registry, RegistryError
from lazy_dagster.runtime import Plan

if TYPE_CHECKING:
    from dagster import Definitions

    from lazy_dagster.orchestration.deployment import Deployment
    from lazy_dagster.orchestration.registry_guard import RegistryGuard


@dataclass
class Target:
    """A plan. If Dagster definitions hold it, it runs here just as it does there."""

    plan: Plan
    deployment: Deployment | None = None

    def registry(self, home: str | None, create: bool = False) -> Registry:
        if home or not (deployment := self.deployment or self._workspace_deployment()):
            return Registry(home, create=create)
        from lazy_dagster.cli.locations import registry_of

        return registry_of(deployment.definitions, create)

    def on_record(self, registry: Registry) -> Target:
        """For a command that runs nothing: a renamed plan has its old name until it next runs."""
        name, was = self.plan.name, self.plan.was
        if not was or passes.has_run(registry, name) or not passes.has_run(registry, was):
            return self
        note(f"{name} is on record as {was}, until its next run takes that record over.")
        return Target(changed(self.plan, name=was, was=None), self.deployment)

    def options(
        self, registry: Registry, resources: Collection[str] | None = None
    ) -> AbstractContextManager[dict[str, Any]]:
        """A `Request`'s registry and options. `resources` are those to start, by default all."""
        if self.deployment is None:
            return nullcontext({"registry": registry})
        return self.deployment.options(self._instance, registry=registry, resources=resources)

    def guard(self, registry: Registry) -> RegistryGuard | None:
        """What holds the plan's effects if the registry lacks one that Dagster has seen."""
        if not (self.plan.wiring.root.effect_ids and os.environ.get("DAGSTER_HOME")):
            return None
        if not (deployment := self.deployment or self._workspace_deployment()):
            return None
        from lazy_dagster.cli.locations import guard_for

        return guard_for(deployment, registry)

    @cached_property
    def partitions(self) -> dict[str, int] | None:
        """The plan's keys in order, each with its position, if Dagster has them."""
        if self.deployment is None or self.deployment.partitions_def is None:
            return None
        keys = self.deployment.partitions_def.get_partition_keys
        return {str(key): n for n, key in enumerate(keys(dynamic_partitions_store=self._instance))}

    def has_key(self, key: str) -> bool:
        return self.partitions is None or key in self.partitions

    def are_former_keys(self, registry: Registry, keys: Sequence[str]) -> bool:
        """Whether all of these have run, and none is a partition any more."""
        name = self.plan.name
        return bool(keys) and all(
            not self.has_key(key) and passes.latest(registry, name, key) for key in keys
        )

    def last_key(self, registry: Registry) -> str | None:
        """The greatest partition key that has run."""
        return next((p.key for p in passes.of_last_partitions(registry, self.plan.name, 1)), None)

    def is_partitioned(self, registry: Registry, default: bool) -> bool:
        """By its definitions, else by how it has been run, else `default`."""
        if self.deployment:
            return self.partitions is not None
        if self.last_key(registry):
            return True
        return default and not passes.latest(registry, self.plan.name, None)

    def check_keys(self, registry: Registry, keys: Sequence[str]) -> None:
        """A mistyped or forgotten key is another key, whose effects would all happen anew."""
        name = self.plan.name
        if not self.is_partitioned(registry, default=bool(keys)):
            if new := [key for key in keys if not passes.latest(registry, name, key)]:
                raise CliError(
                    f"{name} is unpartitioned and has no launch {new[0]!r}. Give no key."
                )
        elif not keys:
            example = self.last_key(registry) or next(iter(self.partitions or ()), None)
            raise CliError(f"{name} needs a key{f', such as {example}' if example else ''}.")
        elif unknown := [key for key in keys if not self.has_key(key)]:
            known = list(self.partitions or ())
            span = f"Its keys run from {known[0]} to {known[-1]}." if known else "It has none yet."
            raise CliError(f"{name} has no partition {unknown[0]!r}. {span}")

    def _workspace_deployment(self) -> Deployment | None:
        """In a second registry a plan's effects would happen again, so look for the first."""
        if not self.plan.wiring.shapes or not workspace.find_workspace():
            return None
        with suppress(RegistryError):
            default, names = Registry(create=False), (self.plan.name, self.plan.was)
            if any(passes.has_run(default, name) for name in names if name):
                return None
        return next((t.deployment for t in in_workspace() if t.plan.name == self.plan.name), None)

    @cached_property
    def _instance(self) -> Any:
        from lazy_dagster.cli.locations import instance_for

        return self.deployment and instance_for(self.deployment)


class PlanGroup(NamedTuple):
    """A registry, and some of the plans that run in it, by name."""

    registry: Registry
    targets: dict[str, Target]


def is_import_path(plan: str) -> bool:
    return ":" in plan or plan.endswith(".py")


def runnable(plan: str) -> str:
    """How a hint names a plan to `run`: a bare name needs a workspace."""
    return plan if is_import_path(plan) or workspace.find_workspace() else "MODULE:PLAN"


def find(plan: str) -> Target:
    """`module:plan`, `file.py:plan`, or the name of a plan in the workspace."""
    if is_import_path(plan):
        return _imported(*plan.rsplit(":", 1))
    found = in_workspace()
    named = [target for target in found if target.plan.name == plan]
    named = named or [target for target in found if target.plan.was == plan]
    if len(named) > 1:
        raise CliError(f"{len(named)} code locations have a plan {plan!r}. Name it as module:plan.")
    if not named:
        names = [target.plan.name for target in found]
        raise CliError(f"The workspace has no plan {plan!r}.{suggestion(plan, names)}")
    return named[0]


def locate(plan: str, home: str | None) -> tuple[str, Registry]:
    """A plan that has run, and its registry. A bare name imports nothing."""
    target = find(plan) if is_import_path(plan) else None
    registry = target.registry(home) if target else existing_registry(home)
    name = target.on_record(registry).plan.name if target else plan
    require_runs(registry, name)
    return name, registry


def require_runs(registry: Registry, plan: str) -> None:
    if not passes.has_run(registry, plan):
        plans = passes.plans(registry)
        raise CliError(f"No plan {plan!r} has run in {registry.location}.{suggestion(plan, plans)}")


def locations() -> list[Definitions]:
    """The definitions that the nearest `workspace.yaml` or `dg` project loads."""
    if (file := workspace.find_workspace()) is None:
        raise CliError(
            "There is no workspace.yaml or dg project here or above to find plans in. "
            "Name one as module:plan or file.py:plan."
        )
    from lazy_dagster.cli.locations import in_workspace_file

    return in_workspace_file(file)


def in_workspace() -> list[Target]:
    return deployed_in(locations())


def by_registry(found: Sequence[Target], home: str | None) -> dict[str, PlanGroup]:
    """The plans under the location of their registry. Only there can they read each other."""
    groups: dict[str, PlanGroup] = {}
    for target in found:
        registry, name = target.registry(home), target.plan.name
        group = groups.setdefault(registry.location, PlanGroup(registry, {}))
        if group.targets.setdefault(name, target).plan is not target.plan:
            raise CliError(f"Two plans are called {name!r}. Name one of them as module:plan.")
    return groups


def deployed_in(places: list[Definitions]) -> list[Target]:
    from lazy_dagster.orchestration.deployment import deployments

    return [Target(each.plan, each) for place in places for each in deployments(place)]


def _imported(source: str, attribute: str = "") -> Target:
    module = importing.load(source, Path.cwd())
    plans = {name: value for name, value in vars(module).items() if isinstance(value, Plan)}
    deployed = []
    if "dagster" in sys.modules:  # Or else the module has no definitions.
        from lazy_dagster.cli.locations import in_module

        deployed = deployed_in(in_module(module, None))
    plans = {target.plan.name: target.plan for target in deployed} | plans
    if not attribute and len(set(plans.values())) == 1:
        attribute = next(iter(plans))
    if attribute not in plans:
        problem = f"has no plan called {attribute!r}" if attribute else "needs :NAME after it"
        advice = suggestion(attribute, list(plans)) or " It has none."
        raise CliError(f"{source} {problem}.{advice}")
    plan = plans[attribute]
    return next((target for target in deployed if target.plan is plan), Target(plan))
