"""What a stale value shows: its cause, its reason and a link to the job that restates it."""

from collections.abc import Iterable, Sequence

import dagster as dg

from lazy_dagster.journal import freshness
from lazy_dagster.orchestration.assets.stale_check import head_of
from lazy_dagster.orchestration.reporting.events import EventWriter
from lazy_dagster.orchestration.reporting.metadata import Metadata, escaped
from lazy_dagster.registry import Registry
from lazy_dagster.registry.provenance import sources
from lazy_dagster.registry.provenance.sources import StaleCause

JOB_NAME = "registry_restate"
LINK = f"[Restate](/guess/{JOB_NAME}/playground)"
NOT_STALE: tuple[str, Metadata] = "Not stale.", {}
NO_VALUE = "No current value"
_LEFT = "its last run ended without one"


def warning(cause: StaleCause, reason: str, advice: str = LINK) -> tuple[str, Metadata]:
    """A description and metadata."""
    metadata = {"cause": str(cause), "reason": reason, "restate": dg.MetadataValue.md(advice)}
    return f"Stale ({cause}): {escaped(reason)} · {advice}", metadata


def without_value(
    registry: Registry, head: str, partitions: Sequence[str]
) -> dict[str, tuple[str, Metadata]]:
    """A warning for each partition with no current value. Dagster keeps an old one green."""
    found, refused = freshness.current(registry, head, [p or None for p in partitions])
    reasons = {
        p: str(refused.get(p or None, _LEFT)) for p in partitions if (p or None) not in found
    }
    return {p: (f"{NO_VALUE}: {escaped(why)}", {"reason": why}) for p, why in reasons.items()}


def evaluate_stale_checks(
    registry: Registry,
    writer: EventWriter,
    checks: Iterable[dg.AssetCheckSpec],
    partitions: Sequence[str],
    if_current_too: bool,
) -> None:
    """Dagster shows a check that a run leaves out as skipped, or as failed if the run fails."""
    for check in checks:
        head = head_of(check) or ""
        marks = sources.marks(registry.catalog, head, partitions)
        shown = {partition: warning(mark.cause, mark.why) for partition, mark in marks.items()}
        lost = without_value(registry, head, [p for p in partitions if p not in marks])
        shown |= {p: lost[p] for p in writer.materialized(check.asset_key, lost)}
        for partition in partitions if if_current_too else shown:
            writer.check(check, partition, partition not in shown, *shown.get(partition, NOT_STALE))
    writer.flush(now=True)
