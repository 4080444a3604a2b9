"""A Dagster deployment in this process, and its runs as plain data."""

from dataclasses import dataclass

import dagster as dg
import pytest
from dagster._core.definitions.data_version import CachingStaleStatusResolver
from dagster._core.definitions.job_base import InMemoryJob
from dagster._core.execution.api import create_execution_plan, execute_run_iterator
from dagster._core.loader import LoadingContextForTest

from lazy_dagster.orchestration import build_definitions, run_config
from lazy_dagster.runtime import pending
from tests.runtime.world import World

JANUARY = dg.DailyPartitionsDefinition("2015-01-01", end_date="2015-02-01")
DAYS = JANUARY.get_partition_keys()
D1, D2, D3, D4, D5 = DAYS[:5]
START, END = "dagster/asset_partition_range_start", "dagster/asset_partition_range_end"
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@dataclass
class Ran:
    """Events are by asset and partition, and checks by asset, name and partition."""

    id: str
    success: bool
    events: list

    def _data(self, kind):
        return [e.event_specific_data for e in self.events if e.event_type_value == kind]

    @property
    def made(self):
        events = [data.materialization for data in self._data("ASSET_MATERIALIZATION")]
        made = {(e.asset_key.to_user_string(), e.partition): e for e in events}
        assert len(made) == len(events), "a partition was materialised twice"
        return made

    @property
    def observed(self):
        events = (data.asset_observation for data in self._data("ASSET_OBSERVATION"))
        return {(e.asset_key.to_user_string(), e.partition): e for e in events}

    @property
    def checks(self):
        events = self._data("ASSET_CHECK_EVALUATION")
        return {(e.asset_key.to_user_string(), e.check_name, e.partition): e for e in events}

    @property
    def error(self):
        return "\n".join(data.error.to_string() for data in self._data("STEP_FAILURE"))

    def days(self, asset):
        return sorted(day for name, day in self.made if name == asset)


class Site:
    def __init__(self, registry, instance, ops):
        self.registry, self.instance, self.ops = registry, instance, ops

    def load(self, *plans, days=JANUARY, beside=None, **options):
        ours = build_definitions(
            *plans, partitions_def=days, registry=self.registry, ops=self.ops, **options
        )
        self.plan = plans[0]
        self.defs = dg.Definitions.merge(ours, beside or dg.Definitions())
        return self

    @property
    def graph(self):
        return self.defs.resolve_asset_graph()

    def parents(self, asset):
        return {key.to_user_string() for key in self.graph.get(asset_key(asset)).parent_keys}

    def run(self, first=None, last=None, *, select=None, checks=None, tags=None, **config):
        """Materialise everything, or `select`, or run only `checks`."""
        job = self.defs.resolve_implicit_global_asset_job_def()
        if select is not None or checks:
            job = job.get_subset(
                asset_selection=set(map(asset_key, select or ())),
                asset_check_selection=checks
                and {dg.AssetCheckKey(asset_key(a), c) for a, c in checks},
            )
        span = {START: first, END: last} if last else {"dagster/partition": first} if first else {}
        ours = run_config(self.plan, **config) if config else {}
        return self.execute(job, ours, {**span, **(tags or {})})

    def execute(self, job, config, tags=None, **lineage):
        """As the daemon would, but in this process. `lineage` makes it a re-execution."""
        self.last = job, config, tags
        job, config = job.with_executor_def(dg.in_process_executor), {**config, **QUIET}
        steps = lineage.pop("steps", None)
        plan = create_execution_plan(
            job, config, steps, tags=tags, known_state=lineage.pop("known", None)
        )
        run = self.instance.create_run_for_job(job, plan, run_config=config, tags=tags, **lineage)
        events = list(execute_run_iterator(InMemoryJob(job), run, self.instance))
        return Ran(run.run_id, self.instance.get_run_by_id(run.run_id).is_success, events)

    def reexecute(self, ran, *, from_failure=False):
        from dagster._core.execution.plan.state import KnownExecutionState

        parent = self.instance.get_run_by_id(ran.id)
        lineage = {"parent_run_id": ran.id, "root_run_id": parent.root_run_id or ran.id}
        if from_failure:
            steps, known = KnownExecutionState.build_resume_retry_reexecution(self.instance, parent)
            lineage |= {"steps": steps, "known": known}
        return self.execute(*self.last, **lineage)

    def tick(self, sensor=None):
        """One evaluation of the resume sensor, with no cursor."""
        sensor = sensor or self.defs.resolve_sensor_def(f"{self.plan.name}_resume")
        with dg.build_sensor_context(
            instance=self.instance, definitions=self.defs, resources={"registry": self.registry}
        ) as context:
            return sensor.evaluate_tick(context)

    def launch(self, request):
        job = self.defs.resolve_job_def(self.plan.name)
        job = job.get_subset(asset_selection=set(request.asset_selection))
        return self.execute(job, request.run_config, request.tags)

    def resume(self):
        return [self.launch(request) for request in self.tick().run_requests]

    def pending(self):
        return pending(self.registry, self.plan.name)

    def unsynced(self, days):
        """What the UI would mark as unsynced, and why."""
        context = LoadingContextForTest(self.instance)
        resolver = CachingStaleStatusResolver(self.instance, self.graph, context)
        return {
            (node.key.to_user_string(), day): causes[0].reason
            for node in self.graph.asset_nodes
            for day in (days if node.is_partitioned else [None])
            if (causes := resolver.get_stale_causes(node.key, day))
        }


def asset_key(name):
    return dg.AssetKey.from_user_string(name)


@pytest.fixture(params=["plan", pytest.param("step", marks=pytest.mark.slow)])
def site(request, registry):
    with dg.DagsterInstance.ephemeral() as instance:
        yield Site(registry, instance, request.param)


@pytest.fixture
def one_site(registry):
    """For behaviour that does not depend on how steps are put into ops."""
    with dg.DagsterInstance.ephemeral() as instance:
        yield Site(registry, instance, "plan")


@pytest.fixture
def world(tmp_path):
    return World(tmp_path / "world")
