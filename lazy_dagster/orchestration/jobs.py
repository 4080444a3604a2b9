"""A plan's job, and a schedule for it."""

from collections.abc import Sequence
from itertools import product
from typing import Any, Literal

import dagster as dg

from lazy_dagster.orchestration.assets.options import AssetOptions
from lazy_dagster.orchestration.assets.specs import PlanSpecs
from lazy_dagster.runtime import Plan
from lazy_dagster.runtime.partitions.calendars import Partitions, has_time


def build_job(plan: Plan, *, options: AssetOptions | None = None) -> Any:
    """The asset job that runs a whole plan, named after it."""
    specs = PlanSpecs(plan, None, options or AssetOptions())
    keys = [specs.keys[name] for name in plan.wiring.selectable]
    return dg.define_asset_job(
        specs.name, dg.AssetSelection.assets(*keys), description=f"Runs the plan {plan.name}."
    )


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
    clock = partitions_def
    if isinstance(clock, dg.MultiPartitionsDefinition):
        clock = clock.primary_dimension.partitions_def

    @dg.schedule(
        when,
        name=name,
        job=job,
        execution_timezone=getattr(clock, "timezone", None),
        default_status=running,
    )
    def schedule(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest]:
        if partitions_def is None:
            return [dg.RunRequest()]
        keys = _newest(partitions_def, context)
        return [dg.RunRequest(run_key=key, partition_key=key) for key in keys]

    return schedule


def _newest(partitions: Partitions, context: dg.ScheduleEvaluationContext) -> Sequence[str]:
    """The last key along a time dimension, and every key along any other."""
    if isinstance(partitions, dg.MultiPartitionsDefinition):
        axes = {d.name: _newest(d.partitions_def, context) for d in partitions.partitions_defs}
        return [
            dg.MultiPartitionKey(dict(zip(axes, at, strict=True))) for at in product(*axes.values())
        ]
    store = context.instance if isinstance(partitions, dg.DynamicPartitionsDefinition) else None
    keys = partitions.get_partition_keys(context.scheduled_execution_time, store)
    return keys[-1:] if has_time(partitions) else keys
