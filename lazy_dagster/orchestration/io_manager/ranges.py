"""Divides what an asset returns among the partitions of its run. No row is lost or repeated."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args, get_origin

import dagster as dg

from lazy_dagster.codecs import is_table_type
from lazy_dagster.orchestration._dagster import running_step
from lazy_dagster.orchestration.io_manager.errors import PartitionError, listed
from lazy_dagster.orchestration.io_manager.step import takes_ranges


def divide(context: dg.OutputContext, value: Any) -> Iterator[tuple[str | None, Any, Any]]:
    """Each partition of an output, its value and the type that it is stored as.

    An op's output has its identifier as its partition.
    """
    declared = context.dagster_type.typing_type if running_step(context) else Any
    if not (context.has_asset_key and context.has_asset_partitions):
        yield None if context.has_asset_key else "/".join(context.get_identifier()), value, declared
        return
    keys = context.asset_partition_keys
    columns = (context.definition_metadata or {}).get("partition_expr")
    ranged = len(keys) > 1 or takes_ranges(running_step(context))
    if ranged and isinstance(value, Mapping):
        item = get_args(declared)[1] if get_origin(declared) in (dict, Mapping) else Any
        _require_keys(value, keys)
        yield from ((key, value[key], item) for key in keys)
    elif is_table_type(type(value)) and (ranged or columns):
        from lazy_dagster.orchestration.io_manager.rows import split

        pieces = split(value, context.asset_partitions_def, keys, columns, ranged)
        yield from ((key, piece, Any) for key, piece in pieces)
    elif len(keys) == 1 or value is None:
        yield from ((key, value, declared) for key in keys)
    else:
        raise PartitionError(
            f"this run has {len(keys)} partitions, and one {type(value).__name__} does not say "
            "what belongs to each. Return a dict by partition key."
        )


def _require_keys(values: Mapping[Any, Any], keys: Sequence[str]) -> None:
    wanted = set(keys)
    if unknown := [repr(key) for key in values if key not in wanted]:
        raise PartitionError(
            f"an asset that runs over ranges returns its dict by partition key, and this run has "
            f"no partition {listed(unknown)}. Its keys are {listed(keys)}."
        )
    if absent := [key for key in keys if key not in values]:
        raise PartitionError(f"the dict has no value for {listed(absent)}. Give one for every key.")
