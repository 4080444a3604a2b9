"""An inbox in Dagster: each message is a partition, and a sensor runs the new ones together."""

from collections.abc import Iterator, Mapping
from itertools import groupby, islice
from typing import Any, TypedDict, Unpack

import dagster as dg

from lazy_dagster.inbox import Inbox, MailboxError, lifecycle
from lazy_dagster.journal import passes
from lazy_dagster.journal.states import PassState
from lazy_dagster.orchestration.assets.options import AssetOptions
from lazy_dagster.orchestration.assets.specs import PlanSpecs, identifier
from lazy_dagster.orchestration.config import keys_in_runs
from lazy_dagster.orchestration.definitions import build_definitions
from lazy_dagster.orchestration.launches import Launches, Resume
from lazy_dagster.orchestration.ops.build import Ops, Restate
from lazy_dagster.orchestration.registry_guard import RegistryGuard
from lazy_dagster.orchestration.resource import REGISTRY_KEY, RegistryLike
from lazy_dagster.orchestration.sensor import ACTIVE, MAX_RUNS_PER_TICK, follow_renames

# Dagster ends a tick after a minute, and the runs have yet to be requested.
COLLECT_SECONDS = 20.0


class _Options(TypedDict, total=False):
    registry: RegistryLike
    ops: Ops | Mapping[str, Ops]
    options: AssetOptions | None
    schedule: str | bool | Mapping[str, str | bool]
    sensor: bool
    require_name: bool
    backfill_policy: dg.BackfillPolicy | None
    resources: Mapping[str, Any] | None
    restate: Restate | Mapping[str, Restate]


def build_inbox_definitions(
    inbox: Inbox,
    *,
    interval: int = 30,
    limit: int = 100,
    concurrency: int = 1,
    **options: Unpack[_Options],
) -> dg.Definitions:
    """`build_definitions(inbox, **options)` over a partition for each message, and a mail sensor.

    Every `interval` seconds the sensor stores up to `limit` new messages and launches one run for
    them, which works on `concurrency` at a time. The plan's ordinary sensor resumes them.
    """
    if min(limit, concurrency) < 1:
        raise ValueError(f"{inbox.name}: limit and concurrency must be at least 1.")
    name = identifier(inbox.name)
    partitions = dg.DynamicPartitionsDefinition(name=f"{name}_messages")
    specs = PlanSpecs(inbox, partitions, options.get("options") or AssetOptions())
    definitions = build_definitions(inbox, partitions_def=partitions, **options)

    @dg.sensor(
        name=f"{name}_mail",
        job=next(job for job in definitions.jobs or () if job.name == name),
        description=f"Stores the new mail of {inbox.name} and runs it.",
        minimum_interval_seconds=interval,
        default_status=dg.DefaultSensorStatus.RUNNING,
        required_resource_keys={REGISTRY_KEY},
    )
    def mail(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        registry, outage = context.resources.registry, None
        follow_renames(context, inbox)
        # Once it has stored a message, a new registry looks like one that has run the plan.
        RegistryGuard(context.instance, registry, specs, context.code_location_origin).check()
        try:
            inbox.collect(registry, limit=limit, within=COLLECT_SECONDS)
        except MailboxError as error:
            outage = error
        # Runs are read first: one that ends between the two reads has then recorded its keys.
        active = context.instance.get_runs(dg.RunsFilter(job_name=name, statuses=ACTIVE))
        busy = keys_in_runs(inbox, active)
        runnable = lifecycle.runnable(registry, inbox.name)
        launches = Launches(context.instance, registry, context.repository_def, inbox, name)
        resumes = launches.resumes(runnable.keys() - busy)
        starts = {key: count for key, count in runnable.items() if key in resumes}
        known = partitions.get_partition_keys(dynamic_partitions_store=context.instance)
        # A message that `drain` took outside Dagster needs a partition to be resumed in.
        wanted = [*starts, *(p.key for p in passes.of_plan(registry, inbox.name, PassState.PAUSED))]
        positions = {key: n for n, key in enumerate(dict.fromkeys([*known, *wanted]))}
        added = list(positions)[len(known) :]
        if outage and not (starts or added):
            raise outage
        if outage:
            context.log.error(str(outage))
        batches = list(islice(_batches(starts, positions, resumes), MAX_RUNS_PER_TICK))
        for key in (key for batch in batches for key in batch):
            lifecycle.count_start(registry, inbox.name, key)
        return dg.SensorResult(
            run_requests=[
                _run_request(specs, batch, resumes[batch[0]], concurrency) for batch in batches
            ],
            skip_reason=None if batches else " ".join(["No new mail.", *launches.refusals()]),
            dynamic_partitions_requests=[partitions.build_add_request(added)] if added else [],
        )

    return dg.Definitions.merge(definitions, dg.Definitions(sensors=[mail]))


def _batches(
    starts: Mapping[str, int], positions: Mapping[str, int], resumes: Mapping[str, Resume]
) -> Iterator[list[str]]:
    """New neighbours share a run. After a run has died, each goes alone: one may be the cause."""
    new = sorted((key for key, count in starts.items() if not count), key=positions.__getitem__)
    for _, alike in groupby(enumerate(new), lambda n: (positions[n[1]] - n[0], resumes[n[1]])):
        yield [key for _, key in alike]
    yield from ([key] for key, count in starts.items() if count)


def _run_request(
    specs: PlanSpecs, keys: list[str], resume: Resume, concurrency: int
) -> dg.RunRequest:
    steps = resume.covered(specs.plan, specs.wiring.selectable)
    selection = [specs.keys[step] for step in steps] if resume.until else None
    return resume._replace(concurrency=concurrency).request(
        specs.plan, keys, partitioned=True, asset_selection=selection
    )
