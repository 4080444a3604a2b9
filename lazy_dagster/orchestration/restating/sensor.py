"""The one sensor of a code location that warns of stale values, and may have them restated."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import dagster as dg

from lazy_dagster.journal import passes
from lazy_dagster.journal.pauses import identity
from lazy_dagster.orchestration import _dagster
from lazy_dagster.orchestration.assets.specs import PlanSpecs
from lazy_dagster.orchestration.assets.stale_check import stale_checks_in
from lazy_dagster.orchestration.config import launch_id, plans_in
from lazy_dagster.orchestration.reporting.stale import JOB_NAME
from lazy_dagster.orchestration.resource import REGISTRY_KEY
from lazy_dagster.orchestration.restating.job import OP_NAME, restate_job
from lazy_dagster.orchestration.restating.notes import Notes, location_of, stamps
from lazy_dagster.orchestration.restating.run import AUTO_TAG
from lazy_dagster.orchestration.restating.warning import update_warnings
from lazy_dagster.orchestration.safety import was_terminated
from lazy_dagster.orchestration.sensor import ACTIVE
from lazy_dagster.registry import Registry
from lazy_dagster.registry.provenance.sources import At
from lazy_dagster.runtime.staleness import Stale, Survey

MAX_TRIES = 3
_RECENT_RUNS = 25


def _tick(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
    registry, instance, repository = (
        context.resources.registry,
        context.instance,
        context.repository_def,
    )
    assert repository, "this sensor needs its definitions"
    graph, notes = (
        repository.asset_graph,
        Notes(instance, location_of(context.code_location_origin)),
    )
    plans = plans_in(graph)
    stale = Survey({specs.plan.name: specs.wiring for specs in plans}, registry, code=False).stale
    active = instance.get_runs(dg.RunsFilter(statuses=ACTIVE)) if stale else []
    under_way = _under_way(registry, plans, stale, active)
    update_warnings(notes, registry, graph, stale, under_way)

    auto, assets = [s.plan.name for s in plans if s.restates_itself], stale_checks_in(graph)
    # Of the values that no plan makes, only dbt's models have the check.
    ours = {s.at for s in stale if s.plan in auto or (auto and not s.plan and s.name in assets)}
    now = set(stamps(registry, ours).values()) if ours else set()
    counted = f"Stale values: {len(stale)}."
    if not now.difference(notes.read("left", [])):
        return dg.SkipReason(f"{counted} Nothing to launch.")
    if run_id := _terminated(notes):
        return dg.SkipReason(f"{counted} Run {run_id} was terminated: launch {JOB_NAME} by hand.")
    if any(run.job_name == JOB_NAME for run in active) or ours & under_way:
        return dg.SkipReason(f"{counted} A run is working on them.")
    read = dg.AssetSelection.assets(
        *{assets[name] for name, _ in ours if name in assets}
    ).upstream()
    if not read.resolve(graph).isdisjoint(_backfilled(instance, repository, active)):
        return dg.SkipReason(f"{counted} A backfill of them, or of what they read, is under way.")
    # A run that dies notes nothing, so the same work is tried a few times.
    work = identity(sorted(now))
    tries = instance.get_runs(dg.RunsFilter(job_name=JOB_NAME, tags={AUTO_TAG: work}))
    if len(tries) >= MAX_TRIES:
        return dg.SkipReason(f"{counted} Run {tries[0].run_id} died: launch {JOB_NAME} by hand.")
    config = {"ops": {OP_NAME: {"config": {"plans": auto}}}}
    return dg.RunRequest(f"{work}-{len(tries)}", config, {AUTO_TAG: work})


def _under_way(
    registry: Registry,
    plans: Collection[PlanSpecs],
    stale: Sequence[Stale],
    active: Sequence[dg.DagsterRun],
) -> set[At]:
    """The stale heads of the keys that a run has started on."""
    launches = {launch_id(run) for run in active}
    busy = {
        (specs.plan.name, key if specs.partitions else None)
        for specs in plans
        for key in passes.keys_of_launches(registry, specs.plan.name, launches)
    }
    return {item.at for item in stale if (item.plan, item.key) in busy}


def _terminated(notes: Notes) -> str | None:
    """The job's last run, or the last that got to work, if a person terminated it."""
    recent = notes.instance.get_runs(dg.RunsFilter(job_name=JOB_NAME), limit=_RECENT_RUNS)
    own = [run.run_id for run in recent if location_of(run.remote_job_origin) == notes.location]
    last = filter(None, [*own[:1], notes.read("run", None)])
    return next((run_id for run_id in last if was_terminated(notes.instance, run_id)), None)


def _backfilled(
    instance: dg.DagsterInstance,
    repository: dg.RepositoryDefinition,
    active: Sequence[dg.DagsterRun],
) -> Iterator[dg.AssetKey]:
    """The assets of the backfills and the runs of a range that have not ended."""
    marks = {_dagster.BACKFILL_ID_TAG, _dagster.ASSET_PARTITION_RANGE_START_TAG}
    runs = (run for run in active if marks & run.tags.keys())
    for each in (*runs, *_dagster.active_backfills(instance)):
        if each.asset_selection:
            yield from each.asset_selection
        elif each.job_name and repository.has_job(each.job_name):
            yield from repository.get_job(each.job_name).asset_layer.selected_asset_keys


class _StaleSensor(dg.SensorDefinition):
    """Dagster keeps one of the sensors that are the same object, so this one is never copied."""

    def with_attributes(self, **_: Any) -> dg.SensorDefinition:
        return self


stale_sensor = _StaleSensor(
    "registry_stale",
    evaluation_fn=_tick,
    job=restate_job,
    description=f'Warns of stale values, and launches {JOB_NAME} for plans with restate="auto".',
    minimum_interval_seconds=15,
    default_status=dg.DefaultSensorStatus.RUNNING,
    required_resource_keys={REGISTRY_KEY},
)
