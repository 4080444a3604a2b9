"""A plan's job, and a schedule for it."""

from typing import Any, Literal

import dagster as dg

from lazy_dagster.orchestration.options import AssetOptions
from lazy_dagster.orchestration.partitions import Partitions, has_time
from lazy_dagster.orchestration.specs import PlanSpecs
from lazy_dagster.runtime import Plan


def build_job(plan: Plan, *, options: AssetOptions | None = None) -> Any:
    """The asset job that runs a whole plan, named after it."""
    specs = PlanSpecs(plan, None, options or AssetOptions())
    keys = [specs.keys[name] for name in plan.wiring.selectable]
    return dg.define_asset_job(specs.name, dg.AssetSelection.assets(*keys))


def build_schedule(
    job: Any, when: str | Literal[True], *, partitions_def: Partitions | None = None
) -> Any:
    """A running schedule for a plan's job.

    `True` runs each time partition as it ends. A cron string runs, at those times, the newest time
    partition, every partition if they have no time, or an unpartitioned plan.
    """
    name, running = f"{job.name}_schedule", dg.DefaultScheduleStatus.RUNNING
    if when is True:
        if not has_time(partitions_def):
            raise ValueError(f"{job.name} has no time partitions to follow. Give a cron string.")
        return dg.build_schedule_from_partitioned_job(job, name=name, default_status=running)
    multi = partitions_def if isinstance(partitions_def, dg.MultiPartitionsDefinition) else None
    clock = multi.primary_dimension.partitions_def if multi else partitions_def

    def due(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest]:
        if partitions_def is None or clock is None:
            return [dg.RunRequest()]
        now = context.scheduled_execution_time
        if not has_time(clock):
            keys = partitions_def.get_partition_keys(now, context.instance)
        else:
            keys = clock.get_partition_keys(now)[-1:]
            if multi and keys:
                axis = multi.primary_dimension.name
                other = multi.secondary_dimension
                keys = [
                    dg.MultiPartitionKey({axis: keys[0], other.name: each})
                    for each in other.partitions_def.get_partition_keys(now, context.instance)
                ]
        return [dg.RunRequest(run_key=key, partition_key=key) for key in keys]

    return dg.ScheduleDefinition(
        name,
        cron_schedule=when,
        job=job,
        execution_fn=due,
        execution_timezone=getattr(clock, "timezone", None),
        default_status=running,
    )
