"""`restate`: run what is stale, and nothing else."""

from __future__ import annotations

import logging
import sys
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stdout
from dataclasses import asdict, dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Exit, Option

from lazy_dagster.cli import formats, staleness, targets
from lazy_dagster.cli.commands.pending import print_answers
from lazy_dagster.cli.commands.run import (
    EXIT_CODES,
    ORIGIN,
    exit_code,
    print_outcomes,
    result_as_data,
)
from lazy_dagster.cli.errors import print_traceback
from lazy_dagster.cli.formats import count
from lazy_dagster.cli.obstacles import Obstacle, obstacles
from lazy_dagster.cli.options import Home, Json, existing_registry
from lazy_dagster.cli.output import hint, note, print_json, say, state_counts, text
from lazy_dagster.cli.progress import growing_progress, step_logs
from lazy_dagster.cli.targets import PlanGroup
from lazy_dagster.registry import Registry
from lazy_dagster.runtime import Request, Result, pending
from lazy_dagster.runtime.request import RequestOptions
from lazy_dagster.runtime.restating import Restater
from lazy_dagster.runtime.staleness import Stale, Survey

if TYPE_CHECKING:
    from lazy_dagster.cli.models import Models


@dataclass
class _Report:
    """About one registry. `others` are stale values that the command was not asked about."""

    registry: Registry
    stale: list[Stale]
    approvals: int
    effects: int
    results: list[Result] = field(default_factory=list)
    models: dict[str, str] = field(default_factory=dict)
    left: list[tuple[Stale, Obstacle]] = field(default_factory=list)
    others: int = 0


class _Restater(Restater):
    def execute(self, request: Request, key: str) -> Result:
        request.origin = ORIGIN
        return super().execute(request, key)


def restate(
    plans: Annotated[
        list[str] | None, Argument(help="By default every plan and dbt model in the workspace.")
    ] = None,
    code: Annotated[
        bool, Option("--code", help="Also run edited steps, and what was made from them.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Count the steps, approvals and effects. Nothing runs.")
    ] = False,
    json: Json = False,
    home: Home = None,
) -> None:
    """Run the stale steps in order, and stop wherever a value comes out the same.

    Exits 0 when all is up to date, 1 if something failed, else 75 if something waits, else 77 if
    a key was rejected.
    """
    groups, models = _chosen(plans or [], home)
    started = time.perf_counter()
    with redirect_stdout(sys.stderr if json else sys.stdout), step_logs(logging.WARNING):
        reports = [
            _restate(group, models[location], not plans, code, dry_run)
            for location, group in groups.items()
        ]
    if json:
        print_json(_as_data(reports))
    elif shown := [report for report in reports if report.stale or report.left]:
        for report in shown:
            if dry_run:
                _print_forecast(report)
            else:
                _print_outcome(report, plans or [], code, time.perf_counter() - started)
    else:
        note("Nothing is stale" + (f" in {formats.some(plans)}." if plans else "."))
    for report in reports:
        if report.others and not json:
            purpose = f"Stale elsewhere, {count(report.others, 'value')}"
            hint(purpose, "stale", registry=report.registry)
    raise Exit(0 if dry_run else exit_code({"done"}.union(*map(_outcomes, reports))))


def _chosen(
    plans: list[str], home: str | None
) -> tuple[dict[str, PlanGroup], dict[str, list[Models]]]:
    """The plans and the dbt projects, each under the location of its registry."""
    models: dict[str, list[Models]] = defaultdict(list)
    if plans:
        return targets.by_registry([*map(targets.find, plans)], home), models
    places = targets.locations()
    from lazy_dagster.cli.locations import registry_of
    from lazy_dagster.cli.models import Models
    from lazy_dagster.orchestration.dbt.definitions import projects_in

    groups = targets.by_registry(targets.deployed_in(places), home)
    for place in places:
        for project in projects_in(place):
            registry = existing_registry(home) if home else registry_of(place)
            group = groups.setdefault(registry.location, PlanGroup(registry, {}))
            models[registry.location].append(Models(project, group.registry))
    return groups, models


def _restate(
    group: PlanGroup, projects: Sequence[Models], is_all: bool, code: bool, dry_run: bool
) -> _Report:
    registry, stack, batch = group.registry, ExitStack(), uuid.uuid4().hex
    plans = [(t.on_record(registry) if dry_run else t).plan for t in group.targets.values()]
    models = {name: "" for project in projects for name in project.names}

    @cache
    def started(plan: str) -> dict[str, Any]:
        """A plan's resources start when its first key runs, and last until the end."""
        target, own = group.targets[plan], {"batch": batch}
        options = stack.enter_context(target.options(registry)) | own
        del options["registry"]
        if guard := target.guard(registry):
            stack.enter_context(guard.watching())
            options["on_node"] = guard.on_node
        return options

    def rebuild(stale: list[Stale]) -> None:
        for project in projects:
            project.rebuild(stale)

    with stack:
        restater = _Restater(
            plans,
            registry,
            lambda plan, _: cast(RequestOptions, started(plan).copy()),
            code=code,
            rebuild=rebuild if projects else None,
            on_progress=(lambda *_: None)
            if dry_run
            else stack.enter_context(growing_progress("restating")),
        )
        try:
            done = restater.forecast() if dry_run else restater.run()
        except KeyboardInterrupt:
            note("Interrupted. What had finished is kept, and the same command carries on.")
            raise

    def is_ours(item: Stale) -> bool:
        return item.plan in restater.wirings if item.plan else item.name in models

    report = _Report(registry, [*filter(is_ours, done.stale)], done.approvals, done.effects)
    found = Survey(restater.wirings, registry, code).stale
    if dry_run:
        report.others = sum(not is_ours(item) for item in found)
        return report
    report.results = done.results
    report.models = {name: why for project in projects for name, why in project.outcomes.items()}
    why = obstacles(registry, found, restater.wirings, models | report.models)
    report.left = [(item, why[item.at]) for item in found if is_all or is_ours(item)]
    report.others = len(found) - len(report.left)
    return report


def _outcomes(report: _Report) -> set[str]:
    """A value that waits for another counts as paused. A key that ran in part is `open`."""
    left = {why.state if why.state in EXIT_CODES else "paused" for _, why in report.left}
    failed = {"failed" for failure in report.models.values() if failure}
    return left | failed | {result.status for result in report.results}


def _as_data(reports: Sequence[_Report]) -> dict[str, Any]:
    return {
        "stale": [item for report in reports for item in report.stale],
        "steps": sum(bool(item.plan) for report in reports for item in report.stale),
        "approvals": sum(report.approvals for report in reports),
        "effects": sum(report.effects for report in reports),
        "results": [result_as_data(result) for report in reports for result in report.results],
        "models": [
            {"name": name, "status": "failed" if failure else "done", "reason": failure}
            for report in reports
            for name, failure in report.models.items()
        ],
        "left": [asdict(item) | why._asdict() for report in reports for item, why in report.left],
    }


def _print_forecast(report: _Report) -> None:
    staleness.print_stale(report.registry, report.stale)
    steps = [item for item in report.stale if item.plan]
    work = f"{count(len(steps), 'step')} in {count(len({(s.plan, s.key) for s in steps}), 'key')}"
    if models := len(report.stale) - len(steps):
        work += f", and {count(models, 'dbt model')}"
    say(f"It would run up to {work}.")
    say(
        f"{count(report.approvals, 'approval')} could be asked again, and",
        f"{count(report.effects, 'effect')} could be disputed.",
    )


def _print_outcome(report: _Report, plans: Sequence[str], code: bool, seconds: float) -> None:
    registry, by_plan = report.registry, defaultdict(list)
    for result in report.results:
        by_plan[result.plan].append(result)
    print_traceback(next((r.error.__cause__ for r in report.results if r.error), None))
    for results in by_plan.values():
        print_outcomes(results)
    if built := Counter("failed" if failure else "done" for failure in report.models.values()):
        say(text("dbt ", "bold"), state_counts(built))
    left = {item.at for item, _ in report.left}
    mended = sum(item.at not in left for item in report.stale)
    took = text(f" {formats.duration(seconds)}", "dim")
    rest = f"{len(left):,} left stale" + (":" if left else ".")
    say(f"{count(mended, 'value')} brought up to date,", rest, took)
    if left:
        staleness.print_grouped(registry, "state", ((item, *why) for item, why in report.left))
    paused = {(item.plan, item.key) for item, why in report.left if why.state == "paused"}
    paused |= {(r.plan, r.partition) for r in report.results if r.status == "paused"}
    if len(paused) == 1:
        print_answers(pending(registry, *paused.pop()))
    elif paused:
        hint("See what they wait for", "pending", registry=registry)
    if left:
        hint("Then", "restate", *plans, *["--code"] * code, registry=registry)
