"""`from_asset`: bring an ordinary asset's value into the registry, through its own IO manager."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, get_args

import dagster as dg

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.journal.freshness import Refs
from lazy_dagster.orchestration.assets.reads import partitions_by_name
from lazy_dagster.orchestration.assets.specs import HEAD_METADATA
from lazy_dagster.orchestration.io_manager import stores_in
from lazy_dagster.orchestration.ops.data_versions import data_versions
from lazy_dagster.plan import FromArtifact
from lazy_dagster.plan.sources import DataVersion
from lazy_dagster.registry import Registry
from lazy_dagster.registry.provenance import producers
from lazy_dagster.runtime.errors import UnknownVersion
from lazy_dagster.runtime.request import AssetPartitions


class AssetLoader:
    """The runtime's `load_asset`. It loads each partition once, with `load_value`."""

    def __init__(
        self,
        registry: Registry,
        graph: Any,
        resources: Mapping[str, dg.ResourceDefinition],
        load_value: Callable[..., Any],
        instance: dg.DagsterInstance | None,
    ) -> None:
        self._registry, self._graph = registry, graph
        self._stores_here = cache(lambda key: stores_in(resources.get(key), registry))
        self._load_value, self._instance = load_value, instance
        self._load_once, self._lock = cache(self._load), threading.Lock()
        self._put_once = cache(registry.put)

    def __call__(
        self, source: FromArtifact, partitions: Sequence[str | None], as_: Any
    ) -> Refs | str | None:
        key = dg.AssetKey(source.name.split("/"))
        if not self._graph.has(key):  # It is a head's name, which the lineage has resolved.
            return None
        node = self._graph.get(key)
        head = node.metadata.get(HEAD_METADATA)
        is_dep = DataVersion in (as_, *get_args(as_))
        is_known = partial(producers.partitioning_of, self._registry.catalog, source.name)
        if head == source.name:
            return None
        # An asset that returns nothing has no head, whatever its IO manager.
        if head is None and self._stores_here(node.io_manager_key) and (not is_dep or is_known()):
            return None
        if head:  # A plan's asset under a key prefix.
            return str(head)
        is_bare = node.metadata.get("dagster/auto_created_stub_asset")
        if is_bare and is_known():
            return None  # Another code location keeps it in this registry.
        if is_dep:
            return self._versions(key, partitions)
        is_partitioned = node.is_partitioned
        with self._lock:
            refs = {p: self._load_once(key, p if is_partitioned else None, as_) for p in partitions}
        for at in (p if is_partitioned else None for p, ref in refs.items() if not ref):
            if not source.allow_missing and self._was_written(key, [at] if at else None):
                raise LookupError(
                    f"{source.name!r} has been materialised, but its IO manager has no value of "
                    "it. If it returns nothing, name it in deps= instead."
                )
        return {partition: ref for partition, ref in refs.items() if ref}

    def _versions(self, key: dg.AssetKey, partitions: Sequence[str | None]) -> Refs:
        """Each version is stored as text, so that a request for approval can show it."""
        if self._instance is None:
            raise UnknownVersion(key.to_user_string())
        found = data_versions(self._instance, key, partitions)
        versions = {at: found.get(at) or found.get(None) for at in partitions}
        return {at: self._put_once(text) for at, text in versions.items() if text}

    def _load(self, key: dg.AssetKey, partition: str | None, as_: Any) -> ArtifactRef[Any] | None:
        # A database's IO manager gives an empty table for a partition that was never written.
        if partition and self._was_written(key, None) and not self._was_written(key, [partition]):
            return None
        python_type = None if as_ is Any else as_
        with suppress(FileNotFoundError):
            value = self._load_value(key, python_type=python_type, partition_key=partition)
            return self._registry.put(value, as_=as_)
        return None

    def _was_written(self, key: dg.AssetKey, partitions: list[str] | None) -> bool:
        wanted = dg.AssetRecordsFilter(key, asset_partitions=partitions)
        return bool(
            self._instance and self._instance.fetch_materializations(wanted, limit=1).records
        )


def partitions_in(graph: Any, instance: dg.DagsterInstance | None) -> AssetPartitions:
    return AssetPartitions(partitions_by_name(graph), instance)
