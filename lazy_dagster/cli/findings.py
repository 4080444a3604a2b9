"""Check a plan's heads: each value that is expected exists, and passes its checks."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from lazy_dagster.cli.formats import count
from lazy_dagster.cli.output import as_json
from lazy_dagster.journal.states import CheckpointState, PassState
from lazy_dagster.runtime import CheckReport, Request, run_checks
from lazy_dagster.runtime.status import KeyStatus, status_of

Outcome = Literal["passed", "failed", "warning", "skipped"]
EXISTS = "has a value"


@dataclass(frozen=True)
class Finding:
    """One check of one asset for one key. A `warning` is a failed check that does not block."""

    suite: str
    asset: str
    key: str
    check: str
    outcome: Outcome
    message: str = ""
    details: str = ""
    seconds: float = 0.0


def of_key(request: Request, key: str | None, allow_paused: bool) -> list[Finding]:
    """Check every asset of the request's plan. No step runs, and nothing is written."""
    plan = request.wiring.name
    status = status_of(request.registry, plan, key)
    found = list(_of_assets(request, key, status, allow_paused))
    unfinished = [PassState.FAILED] if allow_paused else [PassState.FAILED, PassState.PAUSED]
    if status.state in unfinished and all(finding.outcome != "failed" for finding in found):
        # No value is missing when, say, the key waits on an effect that has left the plan.
        why = f"the key is {status.state}: {status.reason}"
        found.append(Finding(plan, plan, key or "", "has finished", "failed", why))
    return found


def _of_assets(
    request: Request, key: str | None, status: KeyStatus, allow_paused: bool
) -> Iterator[Finding]:
    excused = ("never", "later") if allow_paused else ("never",)
    for asset in request.wiring.assets.values():
        about = (request.wiring.name, asset.artifact, key or "")
        row = status.checkpoints.get((asset.name, ""))
        if row and row.state is CheckpointState.BLOCKED:
            # The value that was refused never became the head.
            yield from (_finding(about, report) for report in row.checks)
        elif missing := status.why_no_value(asset):
            outcome: Outcome = "skipped" if missing.owes in excused else "failed"
            yield Finding(*about, EXISTS, outcome, missing.reason)
        else:
            yield Finding(*about, EXISTS, "passed")
            for check in asset.checks:
                started = time.perf_counter()
                for report in run_checks(request, key, asset.name, [check.name]):
                    yield _finding(about, report, time.perf_counter() - started)


def _finding(about: tuple[str, str, str], report: CheckReport, seconds: float = 0.0) -> Finding:
    if report.passed:
        return Finding(*about, report.name, "passed", seconds=seconds)
    counted = "" if report.count is None else count(report.count, "row")
    message = report.message or counted or "it did not pass"
    details = "\n".join([counted, *map(as_json, report.sample)]).strip()
    outcome: Outcome = "failed" if report.blocking else "warning"
    return Finding(*about, report.name, outcome, message, details, seconds)
