"""The sensor that resumes a plan's keys when what they wait for has come."""

import time
from collections.abc import Iterator, Mapping
from itertools import groupby, islice
from typing import Any

import dagster as dg

from lazy_dagster.journal import passes, pauses
from lazy_dagster.journal.states import PauseKind
from lazy_dagster.orchestration.assets.options import AssetOptions
from lazy_dagster.orchestration.assets.specs import PlanSpecs
from lazy_dagster.orchestration.config import keys_in_runs, launch_id, names_of, plans_beside
from lazy_dagster.orchestration.launches import Launches, Resume
from lazy_dagster.orchestration.reporting.outcomes import waiting_sentence
from lazy_dagster.orchestration.resource import REGISTRY_KEY
from lazy_dagster.registry import Registry
from lazy_dagster.runtime import Plan, Request, Wake, due, mark_woken, pending, remaining
from lazy_dagster.runtime.partitions.calendars import Partitions, calendar_of
from lazy_dagster.runtime.renaming import carry_over

RESUME_TAG = "lazy_dagster/resumes"
MAX_RUNS_PER_TICK = 25
MAX_KEYS_PER_TICK = 1000
_FINISHED = {dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED}
ACTIVE = [status for status in dg.DagsterRunStatus if status not in _FINISHED]


def build_sensor(
    plan: Plan,
    job: Any,
    *,
    partitions_def: Partitions | None = None,
    options: AssetOptions | None = None,
    interval: int = 10,
    attempts: int = 5,
    backoff: float = 60.0,
) -> dg.SensorDefinition:
    """A running sensor that resumes the remaining steps of each key whose condition holds.

    A resume has the config and tags of the key's launch, and none follows a terminated run.
    If a resume leaves the key where it was, it is tried `attempts` times in all, after `backoff`
    seconds and then twice as long each time. The count is in the registry: there is no cursor.
    """
    specs = PlanSpecs(plan, partitions_def, options or AssetOptions())

    @dg.sensor(
        name=f"{specs.name}_resume",
        job=job,
        description=f"Resumes {plan.name} when a file, an artifact, a time or a decision comes.",
        minimum_interval_seconds=interval,
        default_status=dg.DefaultSensorStatus.RUNNING,
        required_resource_keys={REGISTRY_KEY},
    )
    def resume(context: dg.SensorEvaluationContext) -> dg.SensorResult | dg.SkipReason:
        registry, now = context.resources.registry, time.time()
        follow_renames(context, plan)
        wakes = due(registry, plan.name)
        ready = [
            wake
            for wake in wakes
            if wake.attempts < attempts
            and (not wake.woken_at or now >= wake.woken_at + backoff * 2 ** (wake.attempts - 1))
        ]
        ready = _not_running(context.instance, registry, plan, ready) if ready else []
        launches = Launches(context.instance, registry, context.repository_def, plan, job.name)
        resumes = launches.resumes(wake.key for wake in ready)
        ready = [wake for wake in ready if wake.key in resumes]
        positions = _positions(context.instance, specs, ready)
        problems = launches.refusals()
        if keys := [wake.key for wake in ready if wake.key not in positions]:
            problems.append(
                f"Not resumed, as they are not partitions: {', '.join(keys[:20])}. Restore those "
                f"partitions, or finish each with `lazy-dagster run {plan.name} --key KEY --mode "
                "resume`."
            )
            context.log.warning(problems[-1])
        batches = list(
            islice(_batches(context, specs, ready, resumes, positions), MAX_RUNS_PER_TICK)
        )
        if keys := [wake.key for wake in wakes if wake.attempts >= attempts]:
            problems.append(
                f"Gave up on {len(keys)} keys; materialise them by hand: {', '.join(keys[:20])}"
            )
        if not batches:
            waiting = waiting_sentence(pending(registry, plan.name))
            return dg.SkipReason(f"{' '.join(problems) or 'Nothing to resume.'} {waiting}".strip())
        # Counted first: if this tick is lost now, the next attempt comes after the backoff.
        mark_woken(registry, [wake for *_, batch in batches for wake in batch])
        return dg.SensorResult([_run_request(specs, *batch) for batch in batches])

    return resume


def follow_renames(context: dg.SensorEvaluationContext, plan: Plan) -> None:
    """Until a run or a sensor does this, the keys of a renamed plan wait under its former name."""
    if repository := context.repository_def:
        plans_beside(plan, repository.asset_graph)
    carry_over(plan.wiring, context.resources.registry)


def _not_running(
    instance: dg.DagsterInstance, registry: Registry, plan: Plan, wakes: list[Wake]
) -> list[Wake]:
    """Leave out the keys that a run is already working on."""
    active = instance.get_runs(dg.RunsFilter(statuses=ACTIVE))
    resumes = (run for run in active if run.tags.get(RESUME_TAG) in names_of(plan))
    resuming = keys_in_runs(plan, resumes)
    # Between two ops of one run, a key looks just like one whose run has left steps undone.
    under_way = passes.keys_of_launches(registry, plan.name, map(launch_id, active))
    return [
        wake
        for wake in wakes
        if wake.key not in resuming
        and not (wake.key in under_way and all(p.kind is PauseKind.RESUME for p in wake.pauses))
    ]


def _positions(instance: dg.DagsterInstance, specs: PlanSpecs, wakes: list[Wake]) -> dict[str, int]:
    """The keys that a run can be given, numbered so that neighbours can share a range."""
    if not (wakes and specs.partitions):
        return {wake.key: n for n, wake in enumerate(wakes)}
    known = specs.partitions.get_partition_keys(dynamic_partitions_store=instance)
    # A range of multi-dimensional keys is a rectangle, so none of them are neighbours.
    gap = 2 if isinstance(specs.partitions, dg.MultiPartitionsDefinition) else 1
    return {key: n * gap for n, key in enumerate(known)}


def _batches(
    context: dg.SensorEvaluationContext,
    specs: PlanSpecs,
    wakes: list[Wake],
    resumes: Mapping[str, Resume],
    positions: Mapping[str, int],
) -> Iterator[tuple[list[str], Resume, list[Wake]]]:
    """Neighbouring keys with the same steps left, config and tags. A range holds no other key."""
    if not wakes:
        return
    calendar = specs.partitions and calendar_of(specs.partitions, context.instance)
    wakes = sorted((w for w in wakes if w.key in positions), key=lambda wake: positions[wake.key])
    with Request(specs.plan, context.resources.registry, only=(), partitions=calendar) as request:

        def batch_of(numbered: tuple[int, Wake]) -> tuple[int, list[str], Resume]:
            number, wake = numbered
            resume = resumes[wake.key]
            steps = resume.covered(specs.plan, remaining(request, wake.key))
            return positions[wake.key] - number, steps, resume

        for (_, steps, resume), batch in groupby(enumerate(wakes[:MAX_KEYS_PER_TICK]), batch_of):
            yield steps, resume, [wake for _, wake in batch]


def _run_request(
    specs: PlanSpecs, steps: list[str], resume: Resume, wakes: list[Wake]
) -> dg.RunRequest:
    return resume._replace(tags={**resume.tags, RESUME_TAG: specs.plan.name}).request(
        specs.plan,
        [wake.key for wake in wakes],
        partitioned=specs.partitions is not None,
        run_key=pauses.identity([(w.identity, w.pauses[0].since, w.attempts) for w in wakes]),
        asset_selection=[specs.keys[step] for step in steps],
    )
