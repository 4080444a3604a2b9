"""What a stale value shows: its cause, its reason and a link to the job that restates it."""

from collections.abc import Iterable, Sequence

import dagster as dg

from lazy_dagster.orchestration.assets.stale_check import head_of
from lazy_dagster.orchestration.reporting.events import EventWriter
from lazy_dagster.orchestration.reporting.metadata import Metadata, escaped
from lazy_dagster.registry import Registry
from lazy_dagster.registry.provenance import sources
from lazy_dagster.registry.provenance.sources import StaleCause

JOB_NAME = "registry_restate"
LINK = f"[Restate](/guess/{JOB_NAME}/playground)"
NOT_STALE: tuple[str, Metadata] = "Not stale.", {}


def warning(cause: StaleCause, reason: str, advice: str = LINK) -> tuple[str, Metadata]:
    """A description and metadata."""
    metadata = {"cause": str(cause), "reason": reason, "restate": dg.MetadataValue.md(advice)}
    return f"Stale ({cause}): {escaped(reason)} · {advice}", metadata


def evaluate_stale_checks(
    registry: Registry,
    writer: EventWriter,
    checks: Iterable[dg.AssetCheckSpec],
    partitions: Sequence[str],
    if_current_too: bool,
) -> None:
    """Dagster shows a check that a run leaves out as skipped, or as failed if the run fails."""
    for check in checks:
        marks = sources.marks(registry.catalog, head_of(check) or "", partitions)
        for partition in partitions if if_current_too else marks:
            mark = marks.get(partition)
            shown = warning(mark.cause, mark.why) if mark else NOT_STALE
            writer.check(check, partition, not mark, *shown)
    writer.flush(now=True)
