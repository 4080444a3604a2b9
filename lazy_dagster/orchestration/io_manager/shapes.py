"""Whether an input is one partition or many, from what is declared and not from today's count."""

import dagster as dg

from lazy_dagster.orchestration._dagster import running_step
from lazy_dagster.orchestration.io_manager.step import declared_mapping, own_keys, takes_ranges
from lazy_dagster.runtime.partitions.mapping import gives_one


def reads_one(context: dg.InputContext, count: int) -> bool:
    """Whether a partitioned input of `count` partitions maps to at most one in every run."""
    step = running_step(context)
    if count > 1:
        return False
    if step is None:
        return True
    mapping = declared_mapping(context)
    if isinstance(mapping, dg.LastPartitionMapping | dg.SpecificPartitionsPartitionMapping):
        return True
    if takes_ranges(step) or len(own_keys(step)) != 1:
        return False
    return bool(gives_one(mapping, context.asset_partitions_def, step.entity_partitions_def))
