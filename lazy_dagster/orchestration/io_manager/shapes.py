"""Whether an input is one partition or many, from what is declared and not from today's count."""

from typing import Any

import dagster as dg

from lazy_dagster.orchestration._dagster import running_step
from lazy_dagster.orchestration.io_manager.step import own_keys, takes_ranges

_NESTS_IN_ANY_LONGER = ("HOURLY", "DAILY")


def reads_one(context: dg.InputContext, count: int) -> bool:
    """Whether a partitioned input of `count` partitions maps to at most one in every run."""
    step = running_step(context)
    if count > 1:
        return False
    if step is None:
        return True
    assets = step.assets_def
    mapping = assets and assets.get_partition_mapping_for_dep(context.asset_key)
    if isinstance(mapping, dg.LastPartitionMapping | dg.SpecificPartitionsPartitionMapping):
        return True
    if takes_ranges(step) or len(own_keys(step)) != 1:
        return False
    return _is_one_to_one(mapping, context.asset_partitions_def, step.entity_partitions_def)


def _is_one_to_one(mapping: Any, upstream: Any, downstream: Any) -> bool:
    if isinstance(upstream, dg.MultiPartitionsDefinition):
        return upstream == downstream and isinstance(mapping, dg.IdentityPartitionMapping | None)
    if isinstance(downstream, dg.MultiPartitionsDefinition):
        return isinstance(mapping, dg.MultiToSingleDimensionPartitionMapping | None)
    if isinstance(mapping, dg.StaticPartitionMapping):
        mapped = mapping.downstream_partition_keys_by_upstream_partition_key.values()
        targets = [key for keys in mapped for key in ([keys] if isinstance(keys, str) else keys)]
        return len(targets) == len(set(targets))
    if isinstance(mapping, dg.TimeWindowPartitionMapping):
        return mapping.start_offset == mapping.end_offset and _nests(downstream, upstream)
    if mapping is None and isinstance(upstream, dg.TimeWindowPartitionsDefinition):
        return _nests(downstream, upstream)
    return isinstance(mapping, dg.IdentityPartitionMapping | None)


def _nests(inner: Any, outer: Any) -> bool:
    """Whether each time window of `inner` lies within one of `outer`: days do in a month."""
    if not isinstance(inner, dg.TimeWindowPartitionsDefinition):
        return True  # Its keys are matched by name.
    if inner.cron_schedule == outer.cron_schedule:
        return True
    short, long = inner.schedule_type, outer.schedule_type
    return bool(short and long and short.value in _NESTS_IN_ANY_LONGER and short < long)
