"""Which heads each partition of an output was made from, so that it can become stale."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import dagster as dg

from lazy_dagster.orchestration.io_manager.step import own_keys
from lazy_dagster.registry import Registry, Staged
from lazy_dagster.registry.provenance import producers
from lazy_dagster.registry.provenance.sources import Source, mark_stale
from lazy_dagster.runtime.partitions.stored import to_text

READS_SUFFIX = "+reads"
"""An op's reads are kept as one more op output, which is never stale and is collected alike."""


class Read(NamedTuple):
    """What a step saw of one asset."""

    asset: dg.AssetKey
    sources: tuple[Source, ...]


def declare(registry: Registry, step: Any, name: str, asset: dg.AssetKey) -> None:
    """Tell the registry how an asset is partitioned, for readers that lack its definition."""
    partitions = step.job_def.asset_layer.get(asset).partitions_def
    text = (to_text(partitions) or producers.KEYED) if partitions else producers.UNPARTITIONED
    producers.declare(registry.catalog, "", {name: step.step.key}, text, is_certain=True)


def sources_by_key(
    step: Any, asset: dg.AssetKey, reads: Iterable[Read], hashes: Mapping[str | None, str]
) -> dict[str | None, list[Source]]:
    """The sources of each partition of an output, given the `hashes` of their new values."""
    graph = step.job_def.asset_layer.asset_graph
    found: dict[str | None, list[Source]] = {key: [] for key in hashes}
    parents = _parents(graph, asset, step.assets_def)
    for parent, sources in reads:
        if (child := parents.get(parent)) is None:
            continue
        seen = {source.partition: source for source in sources}
        if parent == asset:  # A range is made from its own new values.
            name = "/".join(asset.path)
            seen |= {key: Source(name, key, hash) for key, hash in hashes.items() if key}
        takes_all = len(hashes) == 1 or not graph.get(parent).is_partitioned
        with dg.partition_loading_context(dynamic_partitions_store=step.instance):
            for key, own in found.items():
                keys = seen if takes_all else _mapped(graph, parent, child, key)
                own += (seen[each] for each in keys if each in seen)
    return found


def mark_unmade(registry: Registry, step: Any, why: str) -> None:
    """A step has met a stale value. Its missing partitions must not pass for gaps in a window."""
    assets, keys = step.assets_def.keys if step.assets_def else (), own_keys(step)
    names = ["/".join(asset.path) for asset in assets]
    with registry.catalog.write() as tx:
        for name in names:
            if producers.partitioning_of(tx, name):  # Others are kept outside the registry.
                for key in set(keys) - registry.revisions.many(tx, name, keys).keys():
                    mark_stale(tx, (name, key), None, why)


def stage_reads(registry: Registry, reads: Iterable[Read]) -> Staged:
    """An op's reads, for the asset that its output may go into in another process."""
    return registry.stage(json.dumps([(read.asset.path, read.sources) for read in reads]))


def reads_behind(registry: Registry, name: str, partition: str | None) -> list[Read]:
    """What the ops that led to an op output have read."""
    if (head := registry.head(name + READS_SUFFIX, partition)) is None:
        return []
    stored = json.loads(registry.get(head.ref, str))
    return [Read(dg.AssetKey(path), tuple(Source(*s) for s in each)) for path, each in stored]


def _parents(graph: Any, asset: dg.AssetKey, assets: Any) -> dict[dg.AssetKey, dg.AssetKey]:
    """Each asset that this one is made from, with the output of the same op that names it."""
    found: dict[dg.AssetKey, dg.AssetKey] = {}
    waiting = [asset]
    while waiting:
        child = waiting.pop(0)
        new = {dep.asset_key for dep in assets.specs_by_key[child].deps} - found.keys()
        found |= dict.fromkeys(new, child)
        waiting += new & assets.specs_by_key.keys()
    return found


def _mapped(graph: Any, parent: dg.AssetKey, child: dg.AssetKey, key: Any) -> Iterable[str]:
    declared = graph.get(child).partition_mappings.get(parent)
    if declared is None and graph.get(parent).partitions_def == graph.get(child).partitions_def:
        return [key]
    mapped = graph.get_parent_partition_keys_for_child(key, parent, child)
    return list(mapped.partitions_subset.get_partition_keys())
