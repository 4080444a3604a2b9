"""Show each stale value in Dagster, once, and take the warning back when it is current again."""

import uuid
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import dagster as dg

from lazy_dagster.journal.pauses import identity
from lazy_dagster.orchestration.assets.specs import HEAD_METADATA
from lazy_dagster.orchestration.assets.stale_check import STALE_CHECK, stale_checks_in
from lazy_dagster.orchestration.reporting.events import check_targets
from lazy_dagster.orchestration.reporting.metadata import Metadata
from lazy_dagster.orchestration.reporting.stale import LINK, NOT_STALE, warning, without_value
from lazy_dagster.orchestration.restating.notes import Notes
from lazy_dagster.registry import Registry
from lazy_dagster.registry.provenance.sources import At
from lazy_dagster.runtime.staleness import Stale

MAX_EVENTS_PER_TICK = 500


def assets_by_name(graph: Any) -> dict[str, dg.AssetKey]:
    """The assets that can show a warning. An ordinary one is named by its key."""
    nodes = (n for n in graph.asset_nodes if n.is_materializable)
    ordinary = {"/".join(n.key.path): n.key for n in nodes if HEAD_METADATA not in n.metadata}
    return ordinary | stale_checks_in(graph)


def update_warnings(
    notes: Notes, registry: Registry, graph: Any, stale: Sequence[Stale], under_way: Collection[At]
) -> None:
    """Report what has changed since the last call.

    Heads that are `under_way` are stale only between two steps of a run, so they get no warning.
    """
    instance, assets, checked = notes.instance, assets_by_name(graph), stale_checks_in(graph)
    shown: dict[str, dict[str, str]] = notes.read("shown", {})
    by_name: dict[str, dict[str, Stale]] = defaultdict(dict)
    for item in stale:
        if item.name in assets and graph.get(assets[item.name]).is_partitioned == bool(item.key):
            by_name[item.name][item.key or ""] = item
    count, tick = 0, str(uuid.uuid4())
    try:
        for name in sorted((shown.keys() | by_name.keys()) & assets.keys()):
            asset, old, now = assets[name], shown.setdefault(name, {}), by_name[name]
            new = _stamps(instance, asset, now)
            changed = [
                partition
                for partition in sorted(old.keys() | new.keys())
                if old.get(partition) != new.get(partition)
                and not (partition in new and (name, partition) in under_way)
            ][: MAX_EVENTS_PER_TICK - count]
            targets = (
                check_targets(instance, asset, {p or None for p in changed}) if changed else {}
            )
            # A value also stops being stale when it is withdrawn.
            lost = without_value(registry, name, [p for p in changed if p not in now])
            for partition in changed:
                key, found = partition or None, now.get(partition)
                says = _warning(found, name in checked) if found else lost.get(partition)
                _report(instance, _event(asset, key, says, targets.get(key), name in checked), tick)
                count += 1
                if found:
                    old[partition] = new[partition]
                else:
                    del old[partition]
    finally:
        if count:
            notes.write("shown", {name: some for name, some in shown.items() if some})


def _stamps(
    instance: dg.DagsterInstance, asset: dg.AssetKey, stale: Mapping[str, Stale]
) -> dict[str, str]:
    """What a warning says and of which materialisation, since a newer one hides it."""
    made: Mapping[str, object] = {}
    if "" in stale:
        made = {"": (event := instance.get_latest_materialization_event(asset)) and event.timestamp}
    elif stale:
        kind = dg.DagsterEventType.ASSET_MATERIALIZATION
        made = instance.get_latest_storage_id_by_partition(asset, kind)
    return {at: identity(str(item), made.get(at)) for at, item in stale.items()}


def _warning(item: Stale, has_check: bool) -> tuple[str, Metadata]:
    """An ordinary asset is its user's, so it has no check of ours, and the job does not run it."""
    advice = LINK if has_check else f"{LINK} what it reads, then materialise it."
    return warning(item.cause, item.reason, advice)


def _event(
    asset: dg.AssetKey,
    partition: str | None,
    warns: tuple[str, Metadata] | None,
    target: Any,
    has_check: bool,
) -> dg.AssetCheckEvaluation | dg.AssetObservation:
    about, metadata = warns or NOT_STALE
    if not has_check:
        return dg.AssetObservation(asset, about, metadata, partition)
    return dg.AssetCheckEvaluation(
        asset,
        check_name=STALE_CHECK,
        partition=partition,
        passed=not warns,
        severity=dg.AssetCheckSeverity.WARN,
        blocking=False,
        description=about,
        metadata=metadata,
        target_materialization_data=target,
    )


def _report(
    instance: dg.DagsterInstance, event: dg.AssetCheckEvaluation | dg.AssetObservation, tick: str
) -> None:
    """Dagster's table takes one runless evaluation of a partition's check, and refuses a second.

    So the id of the `tick` stands in for that of a run.
    """
    if isinstance(event, dg.AssetObservation):
        instance.report_runless_asset_event(event)
    else:
        kind = dg.DagsterEventType.ASSET_CHECK_EVALUATION.value
        instance.report_dagster_event(dg.DagsterEvent(kind, "", event_specific_data=event), tick)
