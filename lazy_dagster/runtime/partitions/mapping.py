"""Which partitions of a source belong to a key of its reader, by Dagster's partition mappings.

Some mappings are empty tuples, and so false. Compare them with `None`.
"""

import warnings
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import dagster as dg

from lazy_dagster.runtime.calendar import IsoCalendar
from lazy_dagster.runtime.partitions.calendars import Partitions, calendar_of

_Time, _Multi = dg.TimeWindowPartitionsDefinition, dg.MultiPartitionsDefinition
_WINDOWS_COMPARED = 30
_LONG_AFTER = datetime(2200, 1, 1, tzinfo=UTC)


def default_mapping(source: Partitions, reader: Partitions | None) -> dg.PartitionMapping | None:
    """What Dagster infers. `None` means the key of the same name.

    Dagster matches two dimensions to two by name alone, so a month would read only its first day.
    Here each dimension is mapped.
    """
    if reader is None:
        return dg.AllPartitionMapping()
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        if isinstance(source, _Multi) and isinstance(reader, _Multi):
            ours, theirs = _dimensions(reader), _dimensions(source)
            each = {n: default_mapping(theirs[n], ours[n]) for n in theirs if n in ours}
            if len(each) < len(theirs) or all(one is None for one in each.values()):
                return None
            same = dg.IdentityPartitionMapping()
            return dg.MultiPartitionMapping(
                {
                    n: dg.DimensionPartitionMapping(n, same if one is None else one)
                    for n, one in each.items()
                }
            )
        if isinstance(source, _Multi) or isinstance(reader, _Multi):
            return dg.MultiToSingleDimensionPartitionMapping()
    if isinstance(source, _Time) and isinstance(reader, _Time):
        is_same = (source.cron_schedule, source.fmt) == (reader.cron_schedule, reader.fmt)
        return None if is_same else dg.TimeWindowPartitionMapping()
    return None


def gives_one(mapping: Any, source: Partitions, reader: Partitions | None) -> bool | None:
    """Whether every key maps to at most one partition. `None` for a mapping of the user's own."""
    mapping = default_mapping(source, reader) if mapping is None else mapping
    match mapping:
        case None | dg.IdentityPartitionMapping() | dg.LastPartitionMapping():
            return True
        case dg.AllPartitionMapping():
            return False
        case dg.SpecificPartitionsPartitionMapping():
            return len(mapping.partition_keys) == 1
        case dg.StaticPartitionMapping():
            mapped = mapping.downstream_partition_keys_by_upstream_partition_key.values()
            keys = [key for each in mapped for key in ([each] if isinstance(each, str) else each)]
            return len(keys) == len(set(keys))
        case dg.TimeWindowPartitionMapping():
            return mapping.start_offset == mapping.end_offset and _nests(reader, source)
        case dg.MultiToSingleDimensionPartitionMapping():
            if not isinstance(reader, _Multi):
                return False
            return not reader.has_time_window_dimension or _nests(
                reader.time_window_dimension.partitions_def, source
            )
        case dg.MultiPartitionMapping() if isinstance(source, _Multi) and isinstance(
            reader, _Multi
        ):
            each, ours = mapping.downstream_mappings_by_upstream_dimension, _dimensions(reader)
            return all(
                name in each
                and gives_one(each[name].partition_mapping, theirs, ours[each[name].dimension_name])
                for name, theirs in _dimensions(source).items()
            )
    return None


def too_many(name: str) -> str:
    return (
        f"it reads several partitions of {name!r}, and its parameter holds one. Declare "
        "dict[str, T], list[T] or a table, or choose one with mapping= or partition=."
    )


def is_fixed(mapping: Any) -> bool:
    """Whether it names its partitions, so that a new one is of no interest to the reader."""
    return isinstance(mapping, dg.SpecificPartitionsPartitionMapping)


def mapped_keys(
    mapping: dg.PartitionMapping,
    source: Partitions,
    reader: Partitions | None,
    keys: Sequence[str],
    instance: dg.DagsterInstance | None,
    is_default: bool,
) -> list[str]:
    """The source's partitions for some keys, in order, with those that it should have but lacks.

    By default a period takes all that lies in it, so its future counts as missing.
    """
    has_clock = is_default and isinstance(source, _Time) and isinstance(reader, _Time)
    with (
        dg.partition_loading_context(_LONG_AFTER if has_clock else None, instance),
        warnings.catch_warnings(action="ignore", category=dg.BetaWarning),
    ):
        if reader and (unknown := [key for key in keys if not reader.has_partition_key(key)]):
            raise ValueError(f"key {unknown[0]!r} is not one of the partitions")
        mapping.validate_partition_mapping(source, reader)
        subset = reader.empty_subset().with_partition_keys(keys) if reader else None
        result = mapping.get_upstream_mapped_partitions_result_for_partitions(
            subset, reader, source, dynamic_partitions_store=instance
        )
        found = {*result.partitions_subset.get_partition_keys()}
        found.update(result.required_but_nonexistent_partition_keys)
        return calendar_of(source, instance).in_order(sorted(map(str, found)))


def guess(keys: Iterable[str], other: Partitions | None) -> Partitions | None:
    """The definition of keys that were run without one: `other`, or else plain days or hours."""
    keys = list(keys)
    if not keys or not isinstance(other, _Time | _Multi | None):
        return other
    with dg.partition_loading_context(_LONG_AFTER):
        if isinstance(other, _Time) and all(map(other.has_partition_key, keys)):
            return other
    if isinstance(other, _Multi):
        if not other.has_time_window_dimension or "|" in keys[0]:
            return other
        clock = other.time_window_dimension.partitions_def
        return guess(keys, clock) or other
    zone = other.timezone if other else "UTC"
    match IsoCalendar.period(keys[0]):
        case "daily":
            return dg.DailyPartitionsDefinition("1900-01-01", timezone=zone)
        case "hourly":
            return dg.HourlyPartitionsDefinition("1970-01-01-00:00", timezone=zone)
    return None


def _dimensions(definition: dg.MultiPartitionsDefinition) -> dict[str, Partitions]:
    return {each.name: each.partitions_def for each in definition.partitions_defs}


@lru_cache(maxsize=256)
def _nests(inner: Any, outer: Any) -> bool:
    """Whether each time window of `inner` lies within one of `outer`: days do in a month."""
    if not (isinstance(inner, _Time) and isinstance(outer, _Time)):
        return True
    if inner.cron_schedule == outer.cron_schedule:
        return True
    boundary = max(inner.start, outer.start)
    for _ in range(_WINDOWS_COMPARED):
        window = outer.get_next_partition_window(boundary, respect_bounds=False)
        boundary = window.end if window else boundary
        own = inner.get_next_partition_window(boundary, respect_bounds=False)
        if own and own.start.timestamp() != boundary.timestamp():
            return False
    return True
