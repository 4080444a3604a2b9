"""A plan's reads as partition mappings, for the lineage."""

from collections.abc import Sequence
from typing import Any

import dagster as dg

from lazy_dagster.plan import FromArtifact
from lazy_dagster.runtime.partitions.calendars import Partitions, has_time


def is_past(read: FromArtifact) -> bool:
    """Whether it takes only earlier keys."""
    if isinstance(read.mapping, dg.TimeWindowPartitionMapping):
        return read.mapping.end_offset < 0
    return bool(read.window) and read.partition is None


def mapping_of(
    reads: Sequence[FromArtifact], partitions: Partitions | None
) -> dg.PartitionMapping | None:
    """The partitions that these reads of one asset take. `None` is Dagster's default: the same."""
    if any(read.mapping is not None for read in reads):
        return _covering(
            [mapping_of([r], partitions) if r.mapping is None else r.mapping for r in reads]
        )
    fixed = [read.partition for read in reads if isinstance(read.partition, str)]
    if len(fixed) == len(reads) and not any(read.window for read in reads):
        return dg.SpecificPartitionsPartitionMapping(fixed)
    relative = [read for read in reads if read.partition is None]
    window = max((read.window or 0 for read in relative), default=0)
    same_key = any(read.window is None for read in relative)
    return _window(partitions, window, same_key) if window else None


def _covering(mappings: Sequence[Any]) -> dg.PartitionMapping | None:
    """One mapping that takes all that these do, since an asset has one for each parent."""
    first: dg.PartitionMapping | None = mappings[0]
    if all(type(each) is type(first) and each == first for each in mappings):
        return first
    spans = [dg.TimeWindowPartitionMapping() if each is None else each for each in mappings]
    if not all(isinstance(each, dg.TimeWindowPartitionMapping) for each in spans):
        return dg.AllPartitionMapping()
    return dg.TimeWindowPartitionMapping(
        start_offset=min(each.start_offset for each in spans),
        end_offset=max(each.end_offset for each in spans),
        allow_nonexistent_upstream_partitions=True,
    )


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
