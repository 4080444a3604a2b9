"""Every private name of Dagster's that this package imports.

tests/orchestration/test_private_names.py pins each, so an upgrade that moves one fails there.
"""

# ruff: noqa: F401
from collections.abc import Mapping
from typing import Any
from warnings import catch_warnings

from dagster import (
    AssetCheckSpec,
    AssetKey,
    AssetsDefinition,
    BetaWarning,
    DagsterEvent,
    DagsterType,
    GraphDefinition,
    InputContext,
    JobDefinition,
    Nothing,
    Out,
    OutputContext,
    RepositoryDefinition,
    ResourceDefinition,
    _config,
)
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData as CheckTarget,
)
from dagster._core.definitions.assets.job.asset_job import IMPLICIT_ASSET_JOB_NAME as ASSET_JOB_NAME
from dagster._core.definitions.data_version import (
    CODE_VERSION_TAG,
    DATA_VERSION_IS_USER_PROVIDED_TAG,
    DATA_VERSION_TAG,
    DEFAULT_DATA_VERSION,
    NULL_EVENT_POINTER,
    get_input_data_version_tag,
    get_input_event_pointer_tag,
)
from dagster._core.definitions.partitions.utils.multi import get_tags_from_multi_partition_key
from dagster._core.definitions.repository_definition.repository_data_builder import (
    _env_vars_from_resource_defaults as env_vars_of_resource,
)
from dagster._core.definitions.source_asset import SYSTEM_METADATA_KEY_SOURCE_ASSET_OBSERVATION
from dagster._core.definitions.unresolved_asset_job_definition import (
    UnresolvedAssetJobDefinition,
)
from dagster._core.events import (
    ASSET_CHECK_EVENTS,
    ASSET_EVENTS,
    EVENT_TYPE_TO_PIPELINE_RUN_STATUS,
    AssetMaterializationPlannedData,
    DagsterEventBatchMetadata,
)
from dagster._core.execution.backfill import BulkActionsFilter, BulkActionStatus
from dagster._core.execution.context.system import StepExecutionContext
from dagster._core.instance import RUNLESS_RUN_ID
from dagster._core.storage import tags as _tags
from dagster._core.storage.event_log.schema import AssetKeyTable, SqlEventLogStorageTable
from dagster._core.storage.event_log.sqlite.sqlite_event_log import SqliteEventLogStorage
from dagster._core.storage.sqlite import SQLITE_BUSY_TIMEOUT_SECONDS
from dagster._core.storage.tags import (
    ASSET_PARTITION_RANGE_END_TAG,
    ASSET_PARTITION_RANGE_START_TAG,
    AUTO_RETRY_RUN_ID_TAG,
    BACKFILL_ID_TAG,
)
from dagster.components.resolved import core_models

USERS_SYSTEM_TAGS = {*_tags.USER_EDITABLE_SYSTEM_TAGS, _tags.GLOBAL_CONCURRENCY_TAG}
MAX_RUNTIME_MESSAGE = "exceeding maximum runtime"


def accepts_config(job: JobDefinition, config: Mapping[str, Any]) -> bool:
    """Unlike `validate_run_config`, this needs none of the environment variables that it names."""
    return bool(_config.validate_config(job.run_config_schema.config_type, config).success)


def config_of_run(step: StepExecutionContext) -> Mapping[str, Any]:
    """A run's config with that of its job, and with environment variables still as names."""
    return step.resolved_run_config.original_config_dict or {}


def whole_asset_graph(job: JobDefinition) -> Any:
    """The assets of all the definitions that a job is from, also when it is run in process."""
    graph = job.asset_layer.asset_graph
    return getattr(graph, "source_asset_graph", graph)


def fixed_config(resource: ResourceDefinition) -> Any:
    """The values that `configured` has given a resource. A user's function is not called."""
    give = getattr(resource.config_schema, "_config_fn", None)
    return give({}) if give and getattr(give, "__module__", "").startswith("dagster.") else {}


def rename(graph: GraphDefinition, name: str) -> None:
    """Name a subset of a graph, which Dagster names after the whole."""
    graph._name = name


def with_checks(assets: AssetsDefinition, checks: Mapping[str, AssetCheckSpec]) -> AssetsDefinition:
    """Give the op of some assets more checks, by the names of their new outputs."""
    outs = {name: Out.from_definition(out) for name, out in assets.op.output_dict.items()}
    outs |= {name: Out(Nothing, is_required=False) for name in checks}
    changes = {
        "node_def": assets.op.with_replaced_properties(assets.op.name, outs=outs),
        "check_specs_by_output_name": {**assets.check_specs_by_output_name, **checks},
        "selected_asset_keys": None,
        "selected_asset_check_keys": None,
    }
    with catch_warnings(action="ignore", category=BetaWarning):
        return AssetsDefinition(**{**assets.get_attributes_dict(), **changes})


def plan_materialization(
    step: StepExecutionContext, asset: AssetKey, partition: Any, run_id: str
) -> None:
    """Dagster shows a partition as failed if the last run to plan it failed without making it."""
    data = AssetMaterializationPlannedData(asset, partition)
    event = DagsterEvent.build_asset_materialization_planned_event(
        step.job_name, step.step.key, data
    )
    step.instance.report_dagster_event(event, run_id)


def allow_missing_outputs(step: StepExecutionContext) -> None:
    """After a Pipes session, Dagster fails an op that leaves out an optional output."""
    step._requires_typed_event_stream = False


def repository_of(step: StepExecutionContext) -> RepositoryDefinition | None:
    """The run's code location, or None where the public property would raise."""
    return step._execution_data.repository_def


def active_backfills(instance: Any) -> list[Any]:
    return list(instance.get_backfills(BulkActionsFilter(statuses=[BulkActionStatus.REQUESTED])))


def running_step(context: InputContext | OutputContext) -> Any:
    """The `StepExecutionContext`, or None outside a run, as in `Definitions.load_asset_value`."""
    return context._step_context


def declared_type(context: InputContext) -> DagsterType | None:
    """An input's type, or None where the public property would raise."""
    return context._dagster_type


def withhold_materialization(context: OutputContext) -> None:
    """Dagster reports an output only if its context names an asset."""
    context._asset_key = None
