"""The data versions that Dagster has on record for an asset in `deps=`."""

from collections.abc import Iterator, Sequence
from typing import Any

import dagster as dg

from lazy_dagster.orchestration import _dagster

_Event = dg.DagsterEventType
_RECORDS_IN_A_QUERY = 500


def data_versions(
    instance: dg.DagsterInstance, key: dg.AssetKey, partitions: Sequence[str | None]
) -> dict[str | None, str]:
    """The newest of each partition. An asset that turns out to have none has one under `None`."""
    found: dict[str | None, str] = {}
    records = sorted(_newest(instance, key, partitions), key=lambda record: record.storage_id)
    wanted = {None, *partitions}
    for record in (record for record in records if record.partition_key in wanted):
        if version := (record.asset_event.tags or {}).get(_dagster.DATA_VERSION_TAG):
            found[record.partition_key] = version
        elif record.asset_materialization:  # Someone has reported new data, without a version.
            found[record.partition_key] = f"event {record.storage_id}"
    return found


def _newest(
    instance: dg.DagsterInstance, key: dg.AssetKey, partitions: Sequence[str | None]
) -> Iterator[Any]:
    keys = {partition for partition in partitions if partition}
    for kind, fetch in (
        (_Event.ASSET_MATERIALIZATION, instance.fetch_materializations),
        (_Event.ASSET_OBSERVATION, instance.fetch_observations),
    ):
        ids = (
            [*instance.get_latest_storage_id_by_partition(key, kind, keys).values()] if keys else []
        )
        if not ids:
            yield from fetch(key, limit=1).records
        for start in range(0, len(ids), _RECORDS_IN_A_QUERY):
            some = ids[start : start + _RECORDS_IN_A_QUERY]
            yield from fetch(dg.AssetRecordsFilter(key, storage_ids=some), len(some)).records
