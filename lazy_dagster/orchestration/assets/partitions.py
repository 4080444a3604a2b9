"""A plan's reads as partition mappings, for the lineage."""

from collections.abc import Sequence

import dagster as dg

from lazy_dagster.plan import FromArtifact
from lazy_dagster.runtime.partitions.calendars import Partitions, has_time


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
