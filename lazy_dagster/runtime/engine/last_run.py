"""Find the value that a `from_last_run` reads."""

from typing import Any

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.journal import checkpoints
from lazy_dagster.journal.checkpoints import UNAVAILABLE, Checkpoints
from lazy_dagster.journal.passes import Pass
from lazy_dagster.plan.sources import MAX_WINDOW, FromLastRun
from lazy_dagster.registry import Registry
from lazy_dagster.registry.provenance import producers
from lazy_dagster.runtime.engine.settings import Settings

NO_RUN = "none"
"""Recorded in place of a hash, so that a pass which began with the default keeps it."""


def find(
    settings: Settings, registry: Registry, pass_: Pass, rows: Checkpoints, source: FromLastRun
) -> ArtifactRef[Any] | None:
    """What the pass's `rows` have read already, or else the last run's value, stale or not."""
    for row in sorted(rows.values(), key=lambda row: row.redo):
        hash = row.inputs.get(str(source), UNAVAILABLE)
        if hash != UNAVAILABLE and (pass_.restating or not row.redo):
            return None if hash == NO_RUN else registry.ref(hash)
    if pass_.partition:
        return _of_earlier_partition(settings, registry, source.name, pass_.partition)
    found = checkpoints.value_in_last_launch(registry, pass_, source.node)
    return registry.ref(found) if found else None


def _of_earlier_partition(
    settings: Settings, registry: Registry, name: str, key: str
) -> ArtifactRef[Any] | None:
    """A partition that stopped or failed is passed over, or a watermark would start anew."""
    for count in (1, 100, MAX_WINDOW):
        keys = settings.preceding(key, count)
        heads = registry.heads(name, keys)
        if found := next((heads[each] for each in reversed(keys) if each in heads), None):
            return found.ref
        if len(keys) < count or producers.last_keys(registry.catalog, name, 2) in ([], [key]):
            break
    return None
