"""A partitions definition as the calendar of a run."""

from collections.abc import Iterable
from datetime import date
from functools import cached_property
from typing import Any

import dagster as dg

from lazy_dagster.runtime.calendar import Calendar, IsoCalendar, ListedCalendar

Partitions = dg.PartitionsDefinition[Any]
_ISO_PERIODS = {("0 0 * * *", "%Y-%m-%d"): "daily", ("0 * * * *", "%Y-%m-%d-%H:%M"): "hourly"}


def calendar_of(partitions: Partitions, instance: dg.DagsterInstance | None = None) -> Calendar:
    """The order of a definition's keys. Dynamic partitions need the `instance`."""
    if isinstance(partitions, dg.TimeWindowPartitionsDefinition):
        return _TimeCalendar(partitions)
    if isinstance(partitions, dg.MultiPartitionsDefinition):
        return _MultiCalendar(partitions, instance)
    return ListedCalendar(
        partitions.get_partition_keys(dynamic_partitions_store=instance), partitions
    )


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
