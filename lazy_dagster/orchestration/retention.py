"""The job that collects a registry's garbage, and its schedule."""

import time
from datetime import timedelta
from typing import TypedDict, Unpack

import dagster as dg
from pydantic import Field

from lazy_dagster.orchestration.io_manager import OP_OUTPUTS
from lazy_dagster.orchestration.resource import REGISTRY_KEY, RegistryLike, registry_resource
from lazy_dagster.registry import Registry


class Retention(dg.Config):
    """What the job keeps. With neither `keep` nor `keep_days`, every head keeps all its history."""

    keep: int | None = Field(None, ge=1, description="Keep each head's last N revisions.")
    keep_days: float | None = Field(None, ge=0, description="Keep what was current this recently.")
    grace_days: float = Field(1, ge=0, description="Keep whatever was put this recently.")
    op_output_days: float = Field(
        30, ge=0, description="Keep a run's op outputs this long after its last re-execution ends."
    )
    dry_run: bool = Field(False, description="Report what would go, and delete nothing.")


class _Rules(TypedDict, total=False):
    keep: int | None
    keep_days: float | None
    grace_days: float
    op_output_days: float
    dry_run: bool


def build_gc_definitions(
    *,
    registry: RegistryLike = None,
    schedule: str | None = "0 3 * * *",
    **retention: Unpack[_Rules],
) -> dg.Definitions:
    """The job `registry_gc` and, given a cron string, a schedule that starts switched off.

    The other arguments are the fields of `Retention`. The launchpad can change them for one run.
    """
    if unknown := sorted(retention.keys() - Retention.model_fields.keys()):
        raise TypeError(f"{unknown[0]!r} is none of {', '.join(Retention.model_fields)}.")

    @dg.job(config=dg.RunConfig(ops={"collect_garbage": Retention(**retention)}))
    def registry_gc() -> None:
        """Deletes the values that no head, pin, run or retention rule needs."""
        collect_garbage()

    schedules = [dg.ScheduleDefinition(job=registry_gc, cron_schedule=schedule)] if schedule else []
    resources = {REGISTRY_KEY: registry_resource(registry)}
    return dg.Definitions(jobs=[registry_gc], schedules=schedules, resources=resources)


@dg.op(out=dg.Out(dg.Nothing))
def collect_garbage(
    context: dg.OpExecutionContext, config: Retention, registry: dg.ResourceParam[Registry]
) -> None:
    """Forget the outputs of old runs' ops, then delete what nothing needs."""
    cutoff = time.time() - timedelta(config.op_output_days).total_seconds()
    outputs = _expired_outputs(registry, context.instance, cutoff)
    if not config.dry_run:
        with registry.catalog.write() as tx:  # `rm` would leave history to keep the values alive.
            registry.revisions.erase(tx, outputs)
    collected = registry.gc(
        keep=config.keep,
        keep_for=None if config.keep_days is None else timedelta(config.keep_days),
        grace=timedelta(config.grace_days),
        dry_run=config.dry_run,
    )
    context.log.info(
        f"{'Would delete' if config.dry_run else 'Deleted'} {len(outputs):,} op outputs, "
        f"{collected.artifacts:,} values and {collected.files:,} files ({collected.bytes:,} bytes)."
    )
    context.add_output_metadata(
        {"dry_run": config.dry_run, "op_outputs": len(outputs), **collected._asdict()}
    )


def _expired_outputs(
    registry: Registry, instance: dg.DagsterInstance, cutoff: float
) -> list[tuple[str, str]]:
    by_run: dict[str, list[tuple[str, str]]] = {}
    for name in registry.names(OP_OUTPUTS):
        for key, head in registry.heads(name).items():
            if head.created_at.timestamp() < cutoff:
                by_run.setdefault(key.partition("/")[0], []).append((name, key))
    done = (run_id for run_id in by_run if not _is_needed(instance, run_id, cutoff))
    return [output for run_id in done for output in by_run[run_id]]


def _is_needed(instance: dg.DagsterInstance, run_id: str, cutoff: float) -> bool:
    """Whether the run, or a re-execution that may read its outputs, is going on or is recent."""
    group = instance.get_run_group(run_id) if instance.has_run(run_id) else None
    if group is None:
        return False
    records = instance.get_run_records(dg.RunsFilter(run_ids=[run.run_id for run in group[1]]))
    return any(not r.dagster_run.is_finished or (r.end_time or 0) >= cutoff for r in records)
