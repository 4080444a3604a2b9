"""Reads across partitionings, checked as soon as both sides' definitions are known."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg

from lazy_dagster.orchestration.assets.specs import HEAD_METADATA
from lazy_dagster.plan import Wiring
from lazy_dagster.plan.annotations import holds_many
from lazy_dagster.plan.sources import reads_heads
from lazy_dagster.runtime import Plan
from lazy_dagster.runtime.partitions.calendars import Partitions
from lazy_dagster.runtime.partitions.mapping import default_mapping, gives_one, too_many


def partitions_by_name(graph: Any) -> dict[str, Partitions | None]:
    """How the assets of some definitions are partitioned. A bare dependency says nothing."""
    by_name: dict[str, Partitions | None] = {}
    for node in graph.asset_nodes:
        head = node.metadata.get(HEAD_METADATA)
        if head or node.is_executable or node.partitions_def:
            by_name.setdefault("/".join(node.key.path), node.partitions_def)
        if head:
            by_name[head] = node.partitions_def
    return by_name


def linked(
    plans: Sequence[Plan], assets: Sequence[dg.AssetsDefinition]
) -> list[dg.AssetsDefinition]:
    """Check what these plans read of each other, and show in the lineage what their runs read."""
    specs = [spec for definition in assets for spec in definition.specs]
    by_name = {s.metadata.get(HEAD_METADATA): s.partitions_def for s in specs}
    by_key = {spec.key: spec.partitions_def for spec in specs}
    by_name |= {"/".join(key.path): partitions for key, partitions in by_key.items()}
    for plan in plans:
        _check(plan.wiring, by_name)

    def relinked(spec: dg.AssetSpec) -> dg.AssetSpec:
        own = spec.partitions_def
        deps = [_shown(dep, by_key.get(dep.asset_key), own) for dep in spec.deps]
        return spec.replace_attributes(deps=deps)

    if len(set(by_key.values()) - {None}) < 2:
        return list(assets)
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        return [definition.map_asset_specs(relinked) for definition in assets]


def checking(job: Any, plan: Plan) -> Any:
    """A plan's job, which checks the plan's reads when its code location is loaded."""
    selection = job.selection | _Checker(plan.wiring)
    return dg.define_asset_job(job.name, selection, description=job.description)


class _Checker(dg.AssetSelection):
    """It selects nothing. Only a selection is shown the merged definitions before a run."""

    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring

    def resolve_inner(self, asset_graph: Any, allow_missing: bool) -> set[dg.AssetKey]:
        _check(self._wiring, partitions_by_name(asset_graph))
        return set()


def _check(wiring: Wiring, by_name: Mapping[Any, Partitions | None]) -> None:
    for node in (node for node in wiring.nodes.values() if node.calls):
        own = by_name.get(wiring.published[wiring.holders[node.name]].artifact)
        for read in node.reads if node.calls else ():
            if not reads_heads(source := read.source) or source.partition:
                continue
            if (theirs := by_name.get(source.name)) is None:
                continue
            mapping = default_mapping(theirs, own) if source.mapping is None else source.mapping
            where = f"{wiring.name}/{node.name}: parameter {read.param!r}"
            if why := _rejection(mapping, theirs, own):
                raise dg.DagsterInvalidDefinitionError(
                    f"{where}: Dagster cannot map this plan's partitions to those of "
                    f"{source.name!r}. Give it a mapping= that fits both. {why}"
                )
            if gives_one(mapping, theirs, own) is False and not holds_many(read.type):
                raise dg.DagsterInvalidDefinitionError(f"{where}: {too_many(source.name)}")


def _rejection(mapping: Any, source: Partitions, reader: Partitions | None) -> str | None:
    try:
        if mapping is not None:
            mapping.validate_partition_mapping(source, reader)
    except Exception as error:  # Dagster raises several unrelated kinds here.
        return str(error)
    return None


def _shown(dep: dg.AssetDep, source: Partitions | None, reader: Partitions | None) -> dg.AssetDep:
    """A window that Dagster cannot lay over the source shows as the key's own partitions do."""
    mapping = dep.partition_mapping
    if source is None or reader is None or source == reader:
        return dep
    if mapping is not None and not _rejection(mapping, source, reader):
        return dep
    mapping = default_mapping(source, reader)
    if mapping is None and _rejection(dg.TimeWindowPartitionMapping(), source, reader):
        mapping = dg.IdentityPartitionMapping()
    return dg.AssetDep(dep.asset_key, partition_mapping=mapping)
