"""What we assume of Dagster's private names. A failure here means that Dagster has moved one."""

import inspect
import re
from pathlib import Path

import dagster as dg
import pytest
from dagster._daemon.monitoring import run_monitoring

import lazy_dagster
from lazy_dagster.orchestration import _dagster

Event = dg.DagsterEventType
WHOLE = dg.PythonObjectDagsterType(int)

STEP_MEMBERS = """assets_def entity_partitions_def get_asset_metadata has_data_version
    has_partitions instance job_def maybe_fetch_and_get_input_asset_version_info partition_key_range
    set_data_version step wipe_input_asset_version_info"""


def in_a_run(call):
    """What `call` gives for an IO manager's output context, and the run's materialisations."""
    seen = []

    class Manager(dg.InMemoryIOManager):
        def handle_output(self, context, obj):
            seen.append(call(context))

    result = dg.materialize([dg.asset(name="a")(lambda: 1)], resources={"io_manager": Manager()})
    return seen[0], len(result.get_asset_materialization_events())


def planned_by(plan, step):
    plan(step, dg.AssetKey("a"), "x", step.run_id)
    entries = step.instance.all_logs(step.run_id, Event.ASSET_MATERIALIZATION_PLANNED)
    return [entry.dagster_event.event_specific_data.partition for entry in entries]


def is_strict_after(allow, step):
    step.set_requires_typed_event_stream()
    allow(step)
    return step.requires_typed_event_stream


def outputs_after(add):
    assets = add(dg.asset(name="a")(lambda: 1), {"c": dg.AssetCheckSpec("c", asset="a")})
    return len(assets.check_keys), list(assets.op.output_dict)


PINS = {
    "StepExecutionContext": lambda cls: set(STEP_MEMBERS.split()) <= set(dir(cls)),
    "running_step": lambda step: (
        step(dg.build_input_context()) is None
        and isinstance(in_a_run(step)[0], _dagster.StepExecutionContext)
    ),
    "declared_type": lambda declared: (
        declared(dg.build_input_context()) is None
        and declared(dg.build_input_context(dagster_type=WHOLE)) is WHOLE
    ),
    "withhold_materialization": lambda hold: (in_a_run(id)[1], in_a_run(hold)[1]) == (1, 0),
    "allow_missing_outputs": lambda allow: (
        in_a_run(lambda c: is_strict_after(allow, c.step_context))[0] is False
    ),
    "repository_of": lambda read: in_a_run(lambda c: read(c.step_context))[0] is None,
    "plan_materialization": lambda plan: (
        in_a_run(lambda c: planned_by(plan, c.step_context))[0] == [None, "x"]
    ),
    "RUNLESS_RUN_ID": lambda id: id == "",
    "AssetMaterializationPlannedData": lambda cls: cls(dg.AssetKey("a"), "x").partition == "x",
    "with_checks": lambda add: outputs_after(add) == (1, ["result", "c"]),
    "UnresolvedAssetJobDefinition": lambda cls: (
        list(inspect.signature(cls.resolve).parameters)[1:]
        == ["asset_graph", "default_executor_def", "resource_defs"]
    ),
    "active_backfills": lambda active: active(dg.DagsterInstance.ephemeral()) == [],
    "BulkActionsFilter": lambda cls: cls(statuses=[]).statuses == [],
    "BulkActionStatus": lambda cls: cls("REQUESTED").name == "REQUESTED",
    "core_models": lambda models: (
        models.resolve_partitions_def(
            None, models.StaticPartitionsDefinitionModel(type="static", partition_keys=["a"])
        )
        == dg.StaticPartitionsDefinition(["a"])
    ),
    "ASSET_PARTITION_RANGE_END_TAG": lambda tag: tag == "dagster/asset_partition_range_end",
    "ASSET_PARTITION_RANGE_START_TAG": lambda tag: tag == "dagster/asset_partition_range_start",
    "ASSET_JOB_NAME": lambda name: (
        dg.Definitions([dg.asset(name="a")(lambda: 1)]).get_repository_def().has_job(name)
    ),
    "AUTO_RETRY_RUN_ID_TAG": lambda tag: tag == "dagster/auto_retry_run_id",
    "USERS_SYSTEM_TAGS": lambda tags: "dagster/priority" in tags and "dagster/backfill" not in tags,
    "MAX_RUNTIME_MESSAGE": lambda text: (
        f"Canceling due to {text}" in inspect.getsource(run_monitoring)
    ),
    "accepts_config": lambda accepts: (
        accepts(job := dg.GraphDefinition("a").to_job(), {}) and not accepts(job, {"other": 1})
    ),
    "config_of_run": lambda read: (
        dg.materialize(
            [dg.asset(name="a")(lambda context: read(context.get_step_execution_context()))],
            run_config={"ops": {"a": {"config": 1}}},
        ).output_for_node("a")["ops"]
        == {"a": {"config": 1}}
    ),
    "whole_asset_graph": lambda whole: whole(
        dg.Definitions(
            [dg.asset(name=name)(lambda: 1) for name in "ab"],
            jobs=[dg.define_asset_job("one", "a")],
        ).resolve_job_def("one")
    ).has(dg.AssetKey("b")),
    "fixed_config": lambda fixed: (
        fixed(plain := dg.ResourceDefinition(id, {"a": str})) == {}
        and fixed(plain.configured({"a": "b"})) == {"a": "b"}
    ),
    "env_vars_of_resource": lambda find: (
        find(dg.FilesystemIOManager(base_dir=dg.EnvVar("A")).get_resource_definition()) == {"A"}
    ),
    "BACKFILL_ID_TAG": lambda tag: tag == "dagster/backfill",
    "CODE_VERSION_TAG": lambda tag: tag == "dagster/code_version",
    "DATA_VERSION_IS_USER_PROVIDED_TAG": lambda tag: tag.endswith("is_user_provided"),
    "DATA_VERSION_TAG": lambda tag: tag == "dagster/data_version",
    "DEFAULT_DATA_VERSION": lambda version: version.value == "INITIAL",
    "rename": lambda rename: (rename(graph := dg.GraphDefinition("a"), "b"), graph.name)[1] == "b",
    "NULL_EVENT_POINTER": lambda pointer: pointer == "NULL",
    "SYSTEM_METADATA_KEY_SOURCE_ASSET_OBSERVATION": lambda key: "observation" in key,
    "CheckTarget": lambda cls: cls(storage_id=1, run_id="run", timestamp=0.0).storage_id == 1,
    "DagsterEventBatchMetadata": lambda cls: cls("batch", is_end=True).is_end,
    "get_input_data_version_tag": lambda tag: tag(dg.AssetKey(["a", "b"])).endswith("version/a/b"),
    "get_input_event_pointer_tag": lambda tag: tag(dg.AssetKey(["a", "b"])).endswith("pointer/a/b"),
    "get_tags_from_multi_partition_key": lambda tags: (
        tags(dg.MultiPartitionKey({"desk": "fx"})) == {"dagster/partition/desk": "fx"}
    ),
    "ASSET_CHECK_EVENTS": lambda kinds: Event.ASSET_CHECK_EVALUATION in kinds,
    "ASSET_EVENTS": lambda kinds: {Event.ASSET_MATERIALIZATION, Event.ASSET_OBSERVATION} <= kinds,
    "EVENT_TYPE_TO_PIPELINE_RUN_STATUS": lambda statuses: (
        statuses[Event.RUN_SUCCESS] is dg.DagsterRunStatus.SUCCESS
    ),
    "SQLITE_BUSY_TIMEOUT_SECONDS": lambda seconds: seconds > 0,
    "AssetKeyTable": lambda table: table.c.asset_key.unique,
    "SqlEventLogStorageTable": lambda table: table.primary_key.columns.keys() == ["id"],
    "SqliteEventLogStorage": lambda cls: "base_dir" in cls.config_type(),
}


PRIVATE = {n for n in vars(_dagster) if n[0].isalpha() and not hasattr(dg, n)}
PRIVATE -= {"Any", "Mapping", "catch_warnings"}


@pytest.mark.parametrize("name", sorted(PRIVATE | PINS.keys()))
def test_each_private_name_is_what_we_take_it_for(name):
    assert PINS[name](getattr(_dagster, name))


@pytest.mark.parametrize(
    ("method", "parameters"),
    {
        "_connect": "shard",
        "_event_to_row": "event",
        "_get_asset_entry_values": "event event_id has_asset_key_index_cols",
        "_has_asset_key_col_on_connection": "conn column_name",
        "_has_asset_key_index_cols_on_connection": "conn",
        "_initdb": "engine for_index_shard",
        "_store_asset_event": "conn event event_id",
        "_store_asset_event_tags": "conn events event_ids",
    }.items(),
)
def test_the_event_log_has_the_private_methods_that_we_use(method, parameters):
    signature = inspect.signature(getattr(_dagster.SqliteEventLogStorage, method))
    assert list(signature.parameters)[1:] == parameters.split()


def test_one_module_imports_private_names():
    private = re.compile(r"^\s*(from|import) dagster\w*(\.\w+)*(\.| import )_", re.M)
    files = Path(lazy_dagster.__file__).parent.rglob("*.py")
    assert [file.name for file in files if private.search(file.read_text())] == ["_dagster.py"]
