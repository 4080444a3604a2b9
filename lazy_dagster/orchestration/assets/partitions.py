"""Dagster's partitions as the runtime's calendar, and a plan's windows as partition mappings."""

from collections.abc import Iterable, Sequence
from datetime import date
from functools import cached_property
from typing import Any

import dagster as dg

from lazy_dagster.plan import FromArtifact
from lazy_dagster.runtime.calendar import Calendar, IsoCalendar, ListedCalendar

Partitions = dg.PartitionsDefinition[Any]
_ISO_PERIODS = {("0 0 * * *", "%Y-%m-%d"): "daily", ("0 * * * *", "%Y-%m-%d-%H:%M"): "hourly"}


def calendar_of(partitions: Partitions, instance: dg.DagsterInstance | None = None) -> Calendar:
    """The order of a definition's keys. Dynamic partitions need the `instance`."""
    if isinstance(partitions, dg.TimeWindowPartitionsDefinition):
        return _TimeCalendar(partitions)
    if isinstance(partitions, dg.MultiPartitionsDefinition):
        return _MultiCalendar(partitions, instance)
    return ListedCalendar(partitions.get_partition_keys(dynamic_partitions_store=instance))


class _TimeCalendar:
    def __init__(self, partitions: dg.TimeWindowPartitionsDefinition) -> None:
        self.definition = partitions
        period = _ISO_PERIODS.get((partitions.cron_schedule, partitions.fmt))
        # Outside UTC an hour may be skipped or repeated, so hours cannot be counted by their names.
        uneven = partitions.exclusions or (period == "hourly" and partitions.timezone != "UTC")
        self.name = period if period and not uneven else f"cron {partitions.cron_schedule}"

    @cached_property
    def _listed(self) -> ListedCalendar:
        return ListedCalendar(self.definition.get_partition_keys())

    def preceding(self, key: str, count: int) -> list[str]:
        return self._listed.preceding(key, count)

    def in_order(self, keys: Iterable[str]) -> list[str]:
        return sorted(keys, key=self.definition.start_time_for_partition_key)

    def date(self, key: str) -> date:
        return self.definition.start_time_for_partition_key(key).date()


class _MultiCalendar:
    """Keys move along the time dimension, and the other dimension stays."""

    name = "multi"

    def __init__(
        self, partitions: dg.MultiPartitionsDefinition, instance: dg.DagsterInstance | None
    ) -> None:
        self.definition, self._axis = partitions, partitions.primary_dimension.name
        self._along = calendar_of(partitions.primary_dimension.partitions_def, instance)

    def preceding(self, key: str, count: int) -> list[str]:
        parts = self._parts(key)
        earlier = self._along.preceding(parts[self._axis], count)
        return [str(dg.MultiPartitionKey({**parts, self._axis: each})) for each in earlier]

    def in_order(self, keys: Iterable[str]) -> list[str]:
        places = {key: self._parts(key)[self._axis] for key in keys}
        rank = {place: n for n, place in enumerate(self._along.in_order(set(places.values())))}
        return sorted(places, key=lambda key: rank[places[key]])

    def date(self, key: str) -> date:
        if not self.definition.has_time_window_dimension:
            return IsoCalendar().date(key)
        return self._along.date(self._parts(key)[self._axis])

    def _parts(self, key: str) -> dict[str, str]:
        return dict(self.definition.get_partition_key_from_str(key).keys_by_dimension)


def has_time(partitions: Partitions | None) -> bool:
    """Whether keys follow a clock, which Dagster requires of an asset that depends on itself."""
    if isinstance(partitions, dg.MultiPartitionsDefinition):
        return partitions.has_time_window_dimension
    return isinstance(partitions, dg.TimeWindowPartitionsDefinition)


def mapping_of(
    reads: Sequence[FromArtifact], partitions: Partitions | None
) -> dg.PartitionMapping | None:
    """The partitions that these reads of one asset take. `None` is Dagster's default: the same."""
    fixed = [read.partition for read in reads if isinstance(read.partition, str)]
    if len(fixed) == len(reads) and not any(read.window for read in reads):
        return dg.SpecificPartitionsPartitionMapping(fixed)
    relative = [read for read in reads if read.partition is None]
    window = max((read.window or 0 for read in relative), default=0)
    same_key = any(read.window is None for read in relative)
    return _window(partitions, window, same_key) if window else None


def _window(partitions: Partitions | None, size: int, same_key: bool) -> dg.PartitionMapping | None:
    if isinstance(partitions, dg.TimeWindowPartitionsDefinition):
        return dg.TimeWindowPartitionMapping(
            start_offset=-size,
            end_offset=0 if same_key else -1,
            allow_nonexistent_upstream_partitions=True,
        )
    if isinstance(partitions, dg.StaticPartitionsDefinition):
        keys = partitions.get_partition_keys()
        return dg.StaticPartitionMapping(
            {key: keys[n + (not same_key) : n + size + 1] for n, key in enumerate(keys)}
        )
    if isinstance(partitions, dg.MultiPartitionsDefinition) and has_time(partitions):
        mappings = {}
        for dimension in partitions.partitions_defs:
            is_time = dimension is partitions.primary_dimension
            window = _window(dimension.partitions_def, size, same_key) if is_time else None
            mapping = window or dg.IdentityPartitionMapping()
            mappings[dimension.name] = dg.DimensionPartitionMapping(dimension.name, mapping)
        return dg.MultiPartitionMapping(mappings)
    return None
