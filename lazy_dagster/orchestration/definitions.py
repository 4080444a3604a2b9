"""Everything that Dagster needs to run some plans, in one call."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, TypeVar

import dagster as dg

from lazy_dagster.orchestration.assets.options import AssetOptions
from lazy_dagster.orchestration.assets.reads import checking, linked
from lazy_dagster.orchestration.assets.specs import identifier
from lazy_dagster.orchestration.config import require_former_name_free
from lazy_dagster.orchestration.decisions import build_decision_job
from lazy_dagster.orchestration.io_manager import registry_io_manager
from lazy_dagster.orchestration.jobs import build_job, build_schedule
from lazy_dagster.orchestration.ops.build import IO_MANAGER_KEY, Ops, Restate, build_assets
from lazy_dagster.orchestration.resource import REGISTRY_KEY, RegistryLike, registry_resource
from lazy_dagster.orchestration.restating.job import restate_job
from lazy_dagster.orchestration.restating.sensor import stale_sensor
from lazy_dagster.orchestration.sensor import build_sensor
from lazy_dagster.runtime import Plan
from lazy_dagster.runtime.partitions.calendars import Partitions

T = TypeVar("T")


def build_definitions(
    *plans: Plan,
    partitions_def: Partitions | Mapping[str, Partitions | None] | None = None,
    registry: RegistryLike = None,
    ops: Ops | Mapping[str, Ops] = "plan",
    options: AssetOptions | None = None,
    schedule: str | bool | Mapping[str, str | bool] = False,
    sensor: bool = True,
    require_name: bool = True,
    backfill_policy: dg.BackfillPolicy | None = None,
    resources: Mapping[str, Any] | None = None,
    restate: Restate | Mapping[str, Restate] = "manual",
) -> dg.Definitions:
    """Each plan's assets, checks, job, resume sensor and decision job, and their resources.

    `partitions_def`, `ops`, `schedule` and `restate` hold for every plan, or map plan names to a
    value each. `ops="step"` gives each step its own op. `schedule` is a cron string, or `True` to
    follow the partitions. `require_name=False` accepts a decision from the UI that names nobody. A
    backfill is one run unless `backfill_policy` says otherwise. `resources` are those that steps
    ask for; they may also come from the definitions that these are merged with. A code location
    gets one job that restates stale values, which `restate="auto"` has a sensor launch.
    """
    if others := [plan for plan in plans if not isinstance(plan, Plan)]:
        raise TypeError(f"build_definitions takes plans, one to an argument, not {others[0]!r}")
    for name, count in Counter(identifier(plan.name) for plan in plans).items():
        if count > 1:
            raise ValueError(f"{count} plans are named {name!r} in Dagster. Rename one.")
    partitions = _by_plan("partitions_def", partitions_def, plans, None)
    op_modes: dict[str, Ops] = _by_plan("ops", ops, plans, "plan")
    times: dict[str, Any] = _by_plan("schedule", schedule, plans, False)
    restates: dict[str, Restate] = _by_plan("restate", restate, plans, "manual")
    if not sensor and "auto" in restates.values():
        raise ValueError('restate="auto" needs the sensor. Leave out sensor=False.')
    assets, jobs, sensors, schedules = [], [], [], []
    for plan in plans:
        require_former_name_free(plan, plans)
        shared: dict[str, Any] = {"partitions_def": partitions[plan.name], "options": options}
        assets += build_assets(
            plan,
            ops=op_modes[plan.name],
            backfill_policy=backfill_policy,
            restate=restates[plan.name],
            **shared,
        )
        job = checking(build_job(plan, options=options), plan)
        jobs += [job, build_decision_job(plan, require_name=require_name)]
        if sensor:
            sensors.append(build_sensor(plan, job, **shared))
        if when := times[plan.name]:
            schedules.append(build_schedule(job, when, partitions_def=partitions[plan.name]))
    return dg.Definitions(
        assets=linked(plans, assets),
        jobs=[*jobs, restate_job],
        sensors=[*sensors, stale_sensor] if sensor else [],
        schedules=schedules,
        resources={**build_resources(registry), **(resources or {})},
    )


def build_resources(registry: RegistryLike = None) -> dict[str, Any]:
    """The registry, and the IO manager through which ordinary assets read a plan's."""
    return {REGISTRY_KEY: registry_resource(registry), IO_MANAGER_KEY: registry_io_manager}


def _by_plan(
    argument: str, value: T | Mapping[str, T], plans: tuple[Plan, ...], default: T
) -> dict[str, T]:
    names = [plan.name for plan in plans]
    if not isinstance(value, Mapping):
        return dict.fromkeys(names, value)
    if unknown := sorted(value.keys() - names):
        raise ValueError(f"{argument} names {unknown[0]!r}, but the plans are {names}.")
    return {name: value.get(name, default) for name in names}
