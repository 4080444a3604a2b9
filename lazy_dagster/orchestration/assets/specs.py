"""A plan's outline in Dagster's terms: names, asset specs with their lineage, and check specs."""

import inspect
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import CodeType, FunctionType
from typing import Any

import dagster as dg

from lazy_dagster.orchestration.assets.options import AssetOptions
from lazy_dagster.orchestration.assets.partitions import is_past, mapping_of
from lazy_dagster.orchestration.assets.stale_check import stale_check
from lazy_dagster.orchestration.assets.tags import asset_tags
from lazy_dagster.plan import Approval, FromArtifact, FromAsset, Step, Wiring
from lazy_dagster.plan.compat import type_name
from lazy_dagster.plan.fingerprint.walk import Search
from lazy_dagster.plan.nodes import is_recorded_effect
from lazy_dagster.plan.outline import Asset
from lazy_dagster.runtime import Plan, PlanPaused, Stop
from lazy_dagster.runtime.partitions.calendars import Partitions, has_time

HEAD_METADATA = "lazy_dagster/head"
"""In an asset's definition metadata: the name of its head, which a key prefix does not change."""
_TABLE_NAME = "dagster/table_name"
"""Dagster resolves a dependency whose key no asset has to the asset with the same table name. It is
the only way to link definitions that were built apart, each with its own key prefix."""
WAITING_CHECK = "not_waiting"
_WAYS_TO_WAIT = {"PlanPaused", "wait_for_file", "Approval", "AtMostOnce", "AtLeastOnce"}
CheckId = tuple[str, str | None]
"""The names of a node and of its check, with `None` for the check that shows a wait."""


def identifier(name: str) -> str:
    """A name in the characters that Dagster allows for ops, jobs, groups and checks."""
    return re.sub(r"[^A-Za-z0-9_]", "_", name)


@dataclass(frozen=True, eq=False)
class PlanSpecs:
    """A plan's Dagster specs. Each mapping is by a node's name, in the plan's order."""

    plan: Plan
    partitions: Partitions | None
    options: AssetOptions
    restates_itself: bool = False
    real_keys: Mapping[dg.AssetKey, dg.AssetKey] = field(default_factory=dict)

    def within(self, graph: Any) -> "PlanSpecs":
        """With the keys that the merged definitions have found for the heads that it reads."""
        read = (source for asset in self.wiring.assets.values() for source in asset.external)
        lost = {s.name: key for s in read if not graph.has(key := self._expected_key(s))}
        nodes = graph.asset_nodes if lost else ()
        names = ((node.metadata.get(_TABLE_NAME), node.key) for node in nodes)
        real = {lost[name]: key for name, key in names if isinstance(name, str) and name in lost}
        return replace(self, real_keys=real) if real else self

    @property
    def wiring(self) -> Wiring:
        return self.plan.wiring

    @property
    def name(self) -> str:
        return identifier(self.plan.name)

    @property
    def resources(self) -> set[str]:
        """The names of those that its steps ask for."""
        return {name for asset in self.wiring.assets.values() for name in asset.resources}

    @cached_property
    def keys(self) -> dict[str, dg.AssetKey]:
        return {name: self.options.key(a.artifact) for name, a in self.wiring.assets.items()}

    @cached_property
    def assets(self) -> dict[str, dg.AssetSpec]:
        with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
            return {name: self._spec(asset) for name, asset in self.wiring.assets.items()}

    @cached_property
    def checks(self) -> dict[CheckId, dg.AssetCheckSpec]:
        """An external asset has no op to run checks, so those of a branch go to its route."""
        search = Search(_waits)
        with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
            return dict(c for a in self.wiring.assets.values() for c in self._checks(a, search))

    @cached_property
    def stale_checks(self) -> dict[str, dg.AssetCheckSpec]:
        """For steps that read something, or may stop. A user's check of that name replaces it."""
        taken = {spec.key for spec in self.checks.values()}
        search, readers = Search(lambda thing: thing is Stop), []
        so_far: list[Any] = []
        for asset in self.wiring.assets.values():
            so_far += (c.fn for node in self.wiring.nodes[asset.name].walk() for c in node.calls)
            if self.assets[asset.name].deps or asset.external or any(map(search.finds, so_far)):
                readers.append(asset)
        checks = {a.name: stale_check(self.assets[a.name], a.artifact) for a in readers if a.always}
        return {name: check for name, check in checks.items() if check.key not in taken}

    def checks_of(self, steps: Sequence[str]) -> dict[CheckId, dg.AssetCheckSpec]:
        """The checks that the op of these steps runs."""
        assets = self.wiring.assets
        return {id: spec for id, spec in self.checks.items() if assets[id[0]].owner in steps}

    def _checks(self, asset: Asset, search: Search) -> Iterator[tuple[CheckId, dg.AssetCheckSpec]]:
        def spec(name: str, description: str | None, blocking: bool) -> dg.AssetCheckSpec:
            return dg.AssetCheckSpec(
                identifier(name if asset.always else f"{asset.name}__{name}"),
                asset=self.keys[asset.owner],
                description=description,
                blocking=blocking,
                partitions_def=self.partitions,
            )

        for check in asset.checks:
            about = inspect.getdoc(getattr(check.fn, "func", check.fn))
            yield (asset.name, check.name), spec(check.name, about, check.blocking)
        if asset.always and self._can_wait(asset, search):
            about = "Warns while this step waits, and after a rejection or an expiry."
            yield (asset.name, None), spec(WAITING_CHECK, about, blocking=False)

    def _can_wait(self, asset: Asset, search: Search) -> bool:
        """Only such an asset gets the waiting check, since a check costs an event for every key."""
        inside = [node for node in self.wiring.nodes[asset.name].walk() if node.owner == asset.name]
        code = (call.fn for node in inside for call in node.calls)
        return any(_waits(node.node) for node in inside) or any(map(search.finds, code))

    def _spec(self, asset: Asset) -> dg.AssetSpec:
        options, own = self.options, getattr(self.wiring.nodes[asset.name].node, "asset", {})
        ours = {HEAD_METADATA: asset.artifact, "type": type_name(asset.type)}
        spec = dg.AssetSpec(
            self.keys[asset.name],
            deps=self._deps(asset),
            description=own.get("description", asset.description),
            metadata={_TABLE_NAME: asset.artifact, **own.get("metadata", {}), **ours},
            group_name=own.get("group_name") or asset.group or options.group or self.name,
            owners=list(own.get("owners") or asset.owners or options.owners),
            tags={**options.tags, **asset_tags(asset.tags), **own.get("tags", {})},
            kinds=set(own.get("kinds", ["python" if asset.kind == "step" else asset.kind])),
            freshness_policy=own.get("freshness_policy"),
            partitions_def=self.partitions,
            skippable=asset.always,
            code_version=asset.code_version if asset.always else None,
            automation_condition=self._automation(asset, own),
        )
        return options.customize(spec, asset)

    def _automation(
        self, asset: Asset, own: Mapping[str, Any]
    ) -> dg.AutomationCondition[Any] | None:
        if own.get("automation_condition") and not asset.always:
            raise ValueError(
                f"{self.plan.name}/{asset.name} runs only when {asset.owner!r} takes it, so it can "
                "have no automation condition. Give one to the plan, in AssetOptions."
            )
        shared = self.options.automation_condition if asset.always else None
        condition: dg.AutomationCondition[Any] | None = own.get("automation_condition", shared)
        branches = [self.keys[dep] for dep in asset.deps if not self.wiring.assets[dep].always]
        if branches and condition and hasattr(condition, "ignore"):
            # A branch that is not taken stays missing, and a taken one is written by this very run.
            condition = condition.ignore(dg.AssetSelection.assets(*branches))
        return condition

    def _deps(self, asset: Asset) -> list[dg.AssetDep]:
        inside = (n for n in self.wiring.nodes[asset.name].walk() if n.owner == asset.name)
        branches = [self.wiring.assets[n.name] for n in inside if n.artifact and n.name != n.owner]
        needed = (*asset.deps, *self._needed_by_branches(asset, branches))
        reads = {self.keys[name]: [FromArtifact(name)] for name in needed}
        for reader in (*branches, asset):  # A route has to wait for what its branches read.
            for source in reader.external:
                if key := self._source_key(source, asset):
                    # A backfill also targets every key that reads one of its own, so within a plan
                    # a window shows as the same key.
                    is_earlier = key in self._positions and key != self.keys[asset.name]
                    is_same = is_earlier and not source.partition
                    reads.setdefault(key, []).append(
                        FromArtifact(source.name) if is_same else source
                    )
        return [
            dg.AssetDep(
                key,
                partition_mapping=mapping_of(sources, self.partitions),
                metadata=None if key in self._positions else _by_head(sources[0]),
            )
            for key, sources in reads.items()
        ]

    def _expected_key(self, source: FromArtifact) -> dg.AssetKey:
        is_key = isinstance(source, FromAsset)
        key = dg.AssetKey(source.name.split("/")) if is_key else self.options.key(source.name)
        return self.real_keys.get(key, key)

    def _source_key(self, source: FromArtifact, reader: Asset) -> dg.AssetKey | None:
        key = self._expected_key(source)
        if isinstance(source, FromAsset):
            return key
        if self._positions.get(key, -1) < self._positions[self.keys[reader.name]]:
            return key
        # The history of this step or a later one. Dagster's only cycle is an asset's own past.
        return self.keys[reader.name] if is_past(source) and has_time(self.partitions) else None

    def _needed_by_branches(self, asset: Asset, branches: list[Asset]) -> list[str]:
        """The always-run nodes that only its branches lead to: no op waits for a branch."""
        assets = self.wiring.assets
        needed = [dep for branch in branches for dep in branch.deps if assets[dep].always]
        todo, upstream = list(asset.deps), {asset.name}
        while needed and todo:
            if (name := todo.pop()) not in upstream and assets[name].always:
                upstream.add(name)
                todo.extend(assets[name].deps)
        return [name for name in needed if name not in upstream]

    @cached_property
    def _positions(self) -> dict[dg.AssetKey, int]:
        return {key: position for position, key in enumerate(self.keys.values())}


def _by_head(source: FromArtifact) -> dict[str, str]:
    """An asset key of one part is no plan's head, and may well be some other table's name."""
    is_plain_key = isinstance(source, FromAsset) and "/" not in source.name
    return {} if is_plain_key else {_TABLE_NAME: source.name}


def _waits(thing: Any) -> bool:
    """Whether it is an approval, an effect, an agent or a way to pause."""
    kind = type(thing)  # Unlike `isinstance`, this resolves no lazy proxy.
    if kind is FunctionType:
        return _waits(thing.__code__)
    if kind is CodeType:
        return not _WAYS_TO_WAIT.isdisjoint(thing.co_names) or any(map(_waits, thing.co_consts))
    if issubclass(kind, type):
        return PlanPaused in thing.__mro__
    return (
        kind is Approval or hasattr(kind, "gates") or (kind is Step and is_recorded_effect(thing))
    )
