"""`check`: the data as a CI job sees it."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from lazy_dagster.cli import findings, keys as key_options, reports, targets
from lazy_dagster.cli.errors import CliError
from lazy_dagster.cli.findings import Finding
from lazy_dagster.cli.options import First, Home, Json, Keys, Last
from lazy_dagster.cli.output import draw, err, lines, print_json, say, state, table, text
from lazy_dagster.cli.targets import Target
from lazy_dagster.plan.wired import WiredStep
from lazy_dagster.registry.errors import address
from lazy_dagster.runtime import Request

_ROWS_SHOWN = 30
Report = Annotated[Path | None, Option(dir_okay=False, metavar="FILE", help="Write this report.")]


def check(
    plans: Annotated[
        list[str] | None, Argument(help="By default every plan in the workspace.")
    ] = None,
    key: Keys = None,
    first: First = None,
    last: Last = None,
    dbt: Annotated[
        bool | None,
        Option("--dbt/--no-dbt", help="Run dbt's tests. By default, unless plans are named."),
    ] = None,
    allow_paused: Annotated[
        bool, Option("--allow-paused", help="A paused key owes no values yet.")
    ] = False,
    allow_warnings: Annotated[
        bool, Option("--allow-warnings", help="A check that does not block may fail.")
    ] = False,
    junit: Report = None,
    markdown: Report = None,
    json: Json = False,
    home: Home = None,
) -> None:
    """Run the checks of plans and dbt on the current values. Exits 1 if one fails.

    A value that is missing is a failure, unless its branch was not taken or the pass ended before
    it. Without keys, each plan's last key is checked.
    """
    chosen = [targets.find(plan) for plan in plans] if plans else targets.in_workspace()
    found: list[Finding] = []
    with redirect_stdout(sys.stderr):
        for target in chosen:
            keys = _keys(target, key, first, last, home)
            found += _of_plan(target, keys, allow_paused, home)
        checked = sorted({finding.key for finding in found} - {""})
        if chosen:
            _require_checked(checked, key, first, last)
        if dbt or (dbt is None and not plans):
            found += _of_dbt((checked or key) if key or first else None, home)
    if not found:
        raise CliError("Nothing was checked: the workspace has no plan and no dbt test.")
    failing = ("failed",) if allow_warnings else ("failed", "warning")
    if junit:
        _write(junit, reports.junit(found, failing))
    if markdown:
        _write(markdown, reports.markdown(found, failing).encode())
    if json:
        print_json(found)
    else:
        _print(found)
    raise Exit(1 if any(finding.outcome in failing for finding in found) else 0)


def _keys(
    target: Target, keys: list[str] | None, first: str | None, last: str | None, home: str | None
) -> list[str | None]:
    """Of the keys asked for, those that this plan has. An unpartitioned plan is checked once."""
    registry, partitions = target.registry(home), target.partitions
    if not target.is_partitioned(registry, default=bool(keys or first)):
        return [None]
    if not (keys or first or last):
        if latest := target.last_key(registry):
            return [latest]
        raise CliError(f"{target.plan.name} has not run. Run it, or name the plans to check.")
    asked = key_options.chosen(keys, first, last, partitions)
    own: list[str | None] = [key for key in asked if target.has_key(key)]
    if not own:
        say(text(f"{target.plan.name} has none of those keys.", "yellow"), to=err)
    return own


def _require_checked(
    checked: list[str], keys: list[str] | None, first: str | None, last: str | None
) -> None:
    """Other keys, or an unpartitioned plan, must not cover for a mistyped key by passing."""
    if strays := [key for key in keys or () if key not in checked]:
        raise CliError(f"No plan has the key {strays[0]!r}.")
    if first and not checked:
        raise CliError(f"No plan has a key from {first} to {last}.")


def _of_plan(
    target: Target, keys: list[str | None], allow_paused: bool, home: str | None
) -> Iterator[Finding]:
    registry, nodes = target.registry(home), target.plan.wiring.published.values()
    checks = [call for node in nodes if isinstance(node, WiredStep) for _, call in node.checks]
    with (
        target.options(
            registry, {r for call in checks for r in call.resources.values()}
        ) as options,
        Request(target.plan, registry, mode="resume", only=(), **options) as request,
    ):
        for key in keys:
            yield from findings.of_key(request, key, allow_paused)


def _of_dbt(keys: list[str] | None, home: str | None) -> Iterator[Finding]:
    from lazy_dagster.orchestration.dbt import DbtError, dbt_projects, run_dbt_tests

    for location in targets.locations():
        for project in dbt_projects(location.definitions):
            suite = f"{project.name}/"
            try:
                results = run_dbt_tests(project, location.registry(home), keys)
            except DbtError as error:
                yield Finding(suite, project.name, "", "dbt runs", "failed", str(error))
                continue
            for r in results:
                outcome: findings.Outcome = "failed" if r.blocking else "warning"
                outcome, message = ("passed", "") if r.passed else (outcome, r.message or r.status)
                yield Finding(suite, r.asset, "", r.name, outcome, message, seconds=r.seconds)


def _write(file: Path, content: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)


def _print(found: list[Finding]) -> None:
    troubles = [f for outcome in ("failed", "warning") for f in found if f.outcome == outcome]
    listing = [
        (state(f.outcome), address(f.asset, f.key), text(f.check, "bold"), lines(f.message))
        for f in troubles[:_ROWS_SHOWN]
    ]
    draw(table(None, listing, "lwww"))
    if more := troubles[_ROWS_SHOWN:]:
        say(text(f"and {len(more):,} more; see --json", "dim"))
    summary = []
    for suite in dict.fromkeys(finding.suite for finding in found):
        counts = reports.tally([finding for finding in found if finding.suite == suite])
        tally = text("  ").join(state(k) + text(f" {n:,}") for k, n in counts.items() if n)
        summary.append((text(suite, "bold"), tally))
    draw(table(None, summary, "ll"))
