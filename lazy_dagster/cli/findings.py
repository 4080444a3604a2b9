"""What `check` finds: whether each expected value exists and passes its checks and dbt's tests."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from lazy_dagster.cli.formats import count
from lazy_dagster.cli.output import as_json
from lazy_dagster.cli.staleness import marks_by_step
from lazy_dagster.cli.targets import Target, locations
from lazy_dagster.journal.states import CheckpointState, PassState
from lazy_dagster.plan.wired import WiredStep
from lazy_dagster.registry import Registry
from lazy_dagster.registry.provenance.sources import StaleCause
from lazy_dagster.registry.secrets import mask_secrets
from lazy_dagster.runtime import CheckReport, Request, run_checks
from lazy_dagster.runtime.status import KeyStatus, status_of

Outcome = Literal["passed", "failed", "warning", "skipped"]
EXISTS, FRESH = "has a value", "is up to date"


@dataclass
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

    def __post_init__(self) -> None:
        # A report cuts and escapes these, after which a secret could not be recognised.
        self.message, self.details = mask_secrets(self.message), mask_secrets(self.details)


def of_plan(
    target: Target, registry: Registry, keys: list[str | None], allow_paused: bool
) -> Iterator[Finding]:
    """Check every asset of the plan. No step runs, and nothing is written."""
    plan = target.plan.name
    steps = [node for node in target.plan.wiring.published.values() if isinstance(node, WiredStep)]
    needed = {name for step in steps for _, call in step.checks for name in call.resources.values()}
    unfinished = [PassState.FAILED] if allow_paused else [PassState.FAILED, PassState.PAUSED]
    with (
        target.options(registry, needed) as options,
        Request(target.plan, mode="resume", only=(), **options) as request,
    ):
        for key in keys:
            status = status_of(registry, plan, key)
            yield from (found := list(_of_assets(request, key, status, allow_paused)))
            if status.state in unfinished and all(each.outcome != "failed" for each in found):
                # No value is missing when, say, the key waits on an effect that has left the plan.
                why = f"the key is {status.state}: {status.reason}"
                yield Finding(plan, plan, key or "", "has finished", "failed", why)


def of_dbt(keys: list[str] | None, home: str | None) -> Iterator[Finding]:
    from lazy_dagster.cli.locations import registry_of
    from lazy_dagster.orchestration.dbt import DbtError, run_dbt_tests
    from lazy_dagster.orchestration.dbt.definitions import projects_in

    for definitions in locations():
        for project in projects_in(definitions):
            folder, target = project.folder, project.target
            suite = f"{folder.name}/"
            registry = Registry(home, create=False) if home else registry_of(definitions)
            try:
                results = run_dbt_tests(folder, registry, keys, target=target, vars=project.vars)
            except DbtError as error:
                yield Finding(suite, folder.name, "", "dbt runs", "failed", str(error))
                continue
            for r in results:
                outcome: Outcome = "failed" if r.blocking else "warning"
                outcome, message = ("passed", "") if r.passed else (outcome, r.message or r.status)
                details = "\n".join(map(as_json, r.sample))
                yield Finding(suite, r.asset, "", r.name, outcome, message, details, r.seconds)


def _of_assets(
    request: Request, key: str | None, status: KeyStatus, allow_paused: bool
) -> Iterator[Finding]:
    excused = ("never", "later") if allow_paused else ("never",)
    marks = marks_by_step(request.registry, request.wiring.name, status.pass_.partition)
    for asset in request.wiring.assets.values():
        about = (request.wiring.name, asset.artifact, key or "")
        row = status.checkpoints.get((asset.name, ""))
        if row and row.state is CheckpointState.BLOCKED:
            # The value that was refused never became the head.
            yield from (_finding(about, report) for report in row.checks)
        elif missing := status.why_no_value(asset):
            outcome: Outcome = "skipped" if missing.owes in excused else "failed"
            mark = marks.get(asset.name)
            if row and row.is_done and mark and mark.cause is StaleCause.CORRECTED:
                advice = "Run `lazy-dagster restate`."
                if status.pending:
                    advice = f"The key is paused: {status.reason}"
                yield Finding(*about, FRESH, outcome, f"it is stale, since {mark.why}. {advice}")
            else:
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
