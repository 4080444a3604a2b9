import dagster as dg
import pandas as pd
import pytest

from lazy_dagster.orchestration.io_manager import RegistryIOManager
from lazy_dagster.orchestration.retention import build_gc_definitions
from tests.orchestration.io_manager.support import DAILY, DAYS, fails


@dg.op(out=dg.DynamicOut(pd.DataFrame))
def frames(context):
    for size in (1, 2, 3):
        yield dg.DynamicOutput(pd.DataFrame({"run": [context.run_id] * size}), str(size))


@dg.op
def runs(frame: pd.DataFrame) -> list[str]:
    return frame.run.tolist()


@dg.op
def join(context, parts: list[list[str]]) -> list[str]:
    if context.run.tags.get("fail"):
        raise RuntimeError("not today")
    return [run for part in parts for run in part]


@dg.job(resource_defs={"io_manager": RegistryIOManager()}, executor_def=dg.in_process_executor)
def fan_out():
    join(frames().map(runs).collect())


@pytest.fixture
def instance():
    with dg.instance_for_test({"telemetry": {"enabled": False}}) as opened:
        yield opened


def collect(instance, **retention):
    job = build_gc_definitions(**retention).resolve_job_def("registry_gc")
    result = job.execute_in_process(instance=instance)
    (output,) = [event for event in result.all_events if event.is_successful_output]
    return {name: value.value for name, value in output.step_output_data.metadata.items()}


def test_outputs_belong_to_their_run_and_a_re_execution_reads_its_parents(instance):
    job = dg.reconstructable(fan_out)
    failed = dg.execute_job(job, instance, tags={"fail": "yes"})
    other = fan_out.execute_in_process()
    assert other.output_for_node("join") == [other.run_id] * 6
    options = dg.ReexecutionOptions.from_failure(failed.run_id, instance)
    with dg.execute_job(job, instance, reexecution_options=options, tags={"fail": ""}) as again:
        assert again.output_for_node("join") == [failed.run_id] * 6

    collect(instance, op_output_days=0)
    with fails("has been collected"):
        dg.execute_job(job, instance, reexecution_options=options, raise_on_error=True)


def test_gc_frees_op_outputs_only_when_no_run_can_need_them(instance):
    from lazy_dagster.registry import Registry

    parent = fan_out.execute_in_process(instance=instance).run_id
    eager = {"op_output_days": 0, "grace_days": 0}
    assert collect(instance)["op_outputs"] == 0
    family = {"dagster/root_run_id": parent, "dagster/parent_run_id": parent}
    child = instance.create_run_for_job(
        fan_out, root_run_id=parent, parent_run_id=parent, tags=family
    )
    assert collect(instance, **eager)["op_outputs"] == 0
    instance.report_run_canceled(child)
    with Registry() as registry:
        assert collect(instance, **eager, dry_run=True)["op_outputs"] == 7
        assert len(registry.names()) == 3
        assert collect(instance, **eager)["files"] == 3
        assert (registry.names(), list(registry.blobs.scan()), registry.verify()) == ([], [], [])


def test_gc_applies_its_rule_to_history_after_a_dry_run(instance, registry):
    for n in range(3):
        registry.publish("rates", pd.DataFrame({"n": [n]}))
    rule = {"registry": registry, "keep": 2, "grace_days": 0}
    assert collect(instance, **rule, dry_run=True)["artifacts"] == 1
    assert collect(instance, **rule)["artifacts"] == 1
    assert [bool(revision.ref) for revision in registry.history("rates")] == [False, True, True]


def test_the_gc_schedule_launches_the_job_with_its_rule(instance):
    defs = build_gc_definitions(keep=3, schedule="0 4 * * 0")
    dg.Definitions.validate_loadable(defs)
    schedule = defs.resolve_schedule_def("registry_gc_schedule")
    assert len(schedule.evaluate_tick(dg.build_schedule_context(instance)).run_requests) == 1
    assert schedule.job.run_config["ops"]["collect_garbage"]["config"]["keep"] == 3
    with pytest.raises(TypeError, match="'kep' is none of keep"):
        build_gc_definitions(kep=3)


def test_an_op_in_a_graph_reads_the_output_that_is_also_an_asset(run, registry):
    @dg.op
    def first() -> int:
        return 1

    @dg.op
    def plus(n: int) -> int:
        return n + 1

    outs = {"two": dg.AssetOut(), "three": dg.AssetOut()}

    @dg.graph_multi_asset(outs=outs, partitions_def=DAILY)
    def both():
        two = plus(first())
        return {"two": two, "three": plus(two)}

    run(both, key=DAYS[0])
    assert registry.load("three", DAYS[0]) == 3
