"""What the IO manager needs from the running step and Dagster's IO contexts do not offer.

The step is private to Dagster: tests/orchestration/test_private_names.py pins what is used of it.
"""

from collections.abc import Mapping
from typing import Any

import dagster as dg

from lazy_dagster.orchestration import _dagster
from lazy_dagster.orchestration._dagster import running_step
from lazy_dagster.runtime.partitions.mapping import is_fixed


def takes_ranges(step: Any) -> bool:
    """Whether the step's assets are declared to handle several partitions in one run."""
    policy = step and step.assets_def and step.assets_def.backfill_policy
    return bool(policy and policy.max_partitions_per_run != 1)


def own_keys(step: Any) -> list[str]:
    """The partitions that the step is computing."""
    partitions = step and step.entity_partitions_def
    if not partitions or not step.has_partitions:
        return []
    with dg.partition_loading_context(dynamic_partitions_store=step.instance):
        return list(partitions.get_partition_keys_in_range(step.partition_key_range))


def declared_mapping(context: dg.InputContext) -> dg.PartitionMapping | None:
    """The partition mapping that an asset has given its input."""
    step = running_step(context)
    assets: dg.AssetsDefinition | None = step and step.assets_def
    return assets.get_partition_mapping_for_dep(context.asset_key) if assets else None


def reads_itself(context: dg.InputContext) -> bool:
    """Whether the input is the past of an asset that the step is computing."""
    step = running_step(context)
    assets = step and context.has_asset_key and step.assets_def
    if not (assets and context.asset_key in assets.keys):
        return False
    return context.asset_key in assets.asset_deps[context.asset_key]


def takes_new_partitions(context: dg.InputContext) -> bool:
    """Whether an unpartitioned asset would read a partition that this input gains."""
    step = running_step(context)
    if not (step and context.has_asset_partitions) or step.entity_partitions_def:
        return False
    return not is_fixed(declared_mapping(context))


def input_type(context: dg.InputContext) -> Any:
    """The type of the value to load, which for a fan-in is that of one item."""
    step, declared = running_step(context), _dagster.declared_type(context)
    if declared is None:
        return Any
    if step and declared.supports_fan_in:
        # Dagster unwraps the type for a list of outputs, but not for those of `collect()`.
        own = context.op_def.input_dict.get(context.name)
        if (
            own
            and own.dagster_type is declared
            and hasattr(step.step.step_input_named(context.name).source, "sources")
        ):
            declared = declared.get_inner_type_for_fan_in()
    return declared.typing_type


def code_version(context: dg.OutputContext) -> str | None:
    """The code version of the asset or op output."""
    if running_step(context) is None:
        return None
    if context.has_asset_key:
        return context.asset_spec.code_version
    return context.op_def.output_dict[context.name].code_version


def set_data_version(context: dg.OutputContext, version: str) -> None:
    """Give Dagster's own materialisation this version, unless the asset gave it one."""
    step = running_step(context)
    if step and not step.has_data_version(context.asset_key):
        step.set_data_version(context.asset_key, dg.DataVersion(version))


def report_range(
    context: dg.OutputContext,
    versions: Mapping[str, str],
    metadata: Mapping[str, Mapping[str, Any]],
) -> None:
    """Materialise each partition with its own data version, in place of Dagster's events.

    Those would carry one version for the whole range, so a change to one day would mark all.
    """
    step, asset = running_step(context), context.asset_key
    if step is None:
        return
    set_data_version(context, [*versions.values()][-1])
    shared = {
        _dagster.CODE_VERSION_TAG: code_version(context) or context.run_id,
        _dagster.DATA_VERSION_IS_USER_PROVIDED_TAG: "true",
    }
    for parent in step.job_def.asset_layer.get(asset).parent_keys:
        seen = step.maybe_fetch_and_get_input_asset_version_info(parent)
        read = (seen and seen.data_version) or _dagster.DEFAULT_DATA_VERSION
        pointer = str(seen.storage_id) if seen else _dagster.NULL_EVENT_POINTER
        shared[_dagster.get_input_data_version_tag(parent)] = read.value
        shared[_dagster.get_input_event_pointer_tag(parent)] = pointer
    step.wipe_input_asset_version_info(asset)
    for key, version in versions.items():
        tags = {**shared, _dagster.DATA_VERSION_TAG: version}
        if isinstance(key, dg.MultiPartitionKey):
            tags |= _dagster.get_tags_from_multi_partition_key(key)
        described = {
            **context.output_metadata,
            **metadata[key],
            **(step.get_asset_metadata(asset) or {}),
            **(step.get_asset_metadata(asset, key) or {}),
        }
        context.log_event(dg.AssetMaterialization(asset, None, described, key, tags))
    _dagster.withhold_materialization(context)
