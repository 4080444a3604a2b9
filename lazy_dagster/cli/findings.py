"""Check a plan's heads: each value that is owed exists, and passes its checks."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from lazy_dagster.cli.output import as_json
from lazy_dagster.cli.spelling import count
from lazy_dagster.cli.steps import checks_of
from lazy_dagster.plan import Asset
from lazy_dagster.runtime import CheckReport, Request, artifacts, checkpoints, passes, run_checks
from lazy_dagster.runtime.checkpoints import Checkpoint
from lazy_dagster.runtime.passes import Pass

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
    registry, plan = request.registry, request.wiring.name
    pass_ = passes.latest_of(registry.catalog, plan, key)
    found = list(_of_assets(request, key, pass_, allow_paused))
    unfinished = ("failed",) if allow_paused else ("failed", "paused")
    if pass_ and pass_.status in unfinished and all(f.outcome != "failed" for f in found):
        # No value is lacking when, say, the key waits on an effect that has left the plan.
        why = f"the key is {pass_.status}: {registry.unseal(pass_.reason) if pass_.reason else ''}"
        found.append(Finding(plan, plan, key or "", "has finished", "failed", why))
    return found


def _of_assets(
    request: Request, key: str | None, pass_: Pass | None, allow_paused: bool
) -> Iterator[Finding]:
    wiring, registry = request.wiring, request.registry
    catalog, plan = registry.catalog, wiring.name
    rows = checkpoints.of_pass(catalog, *pass_.id) if pass_ else {}
    for asset in wiring.assets.values():
        about, row = (plan, asset.artifact, key or ""), rows.get((asset.name, ""))
        if row and row.state == "blocked":
            # The value that was refused never became the head.
            yield from (_finding(about, report) for report in checks_of(registry, row))
        elif row and row.state == "failed":
            yield Finding(*about, EXISTS, "failed", f"it failed: {registry.unseal(row.note or '')}")
        elif registry.head(asset.artifact, key) is None or _is_left_over(pass_, row):
            yield Finding(*about, EXISTS, *_absence(asset, pass_, row, allow_paused))
        elif key not in (read := artifacts.current(registry, asset.artifact, [key]))[0]:
            excused = allow_paused and pass_ and pass_.status == "paused"
            why = str(read[1].get(key, "the last pass did not make it"))
            yield Finding(*about, EXISTS, "skipped" if excused else "failed", why)
        else:
            yield Finding(*about, EXISTS, "passed")
            for check in asset.checks:
                started = time.perf_counter()
                for report in run_checks(request, key, asset.name, [check.name]):
                    yield _finding(about, report, time.perf_counter() - started)


def _is_left_over(pass_: Pass | None, row: Checkpoint | None) -> bool:
    """Whether a head is from an earlier pass, and the present one has yet to replace it."""
    return pass_ is not None and pass_.status != "done" and not (row and row.state == "done")


def _absence(
    asset: Asset, pass_: Pass | None, row: Checkpoint | None, allow_paused: bool
) -> tuple[Outcome, str]:
    """Whether an asset that has no head owes one."""
    if row and row.state == "done":
        return "failed", "its head was removed"
    if not asset.always:  # If the branch was taken and is unfinished, its route has no head.
        return "skipped", "its branch was not taken, or not yet"
    if pass_ is None:
        return "failed", "the plan has not run for it"
    if pass_.ended_early:
        return (
            "skipped",
            f"the pass {'stopped early' if pass_.status == 'done' else 'was rejected'}",
        )
    if pass_.status == "paused":
        return "skipped" if allow_paused else "failed", "the key is paused"
    return "failed", "it has not run"


def _finding(about: tuple[str, str, str], report: CheckReport, seconds: float = 0.0) -> Finding:
    if report.passed:
        return Finding(*about, report.name, "passed", seconds=seconds)
    counted = "" if report.count is None else count(report.count, "row")
    message = report.message or counted or "it did not pass"
    details = "\n".join([counted, *map(as_json, report.sample)]).strip()
    outcome: Outcome = "failed" if report.blocking else "warning"
    return Finding(*about, report.name, outcome, message, details, seconds)
