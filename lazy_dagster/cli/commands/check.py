"""`check`: run the checks on the current values, as a CI job does."""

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
from lazy_dagster.cli.output import err, print_json, say, text
from lazy_dagster.cli.targets import Target
from lazy_dagster.plan.wired import WiredStep
from lazy_dagster.registry import Registry
from lazy_dagster.runtime import Request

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
        bool, Option("--allow-paused", help="A paused key may have missing values.")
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
            registry = target.registry(home)
            keys = _keys(target, registry, key, first, last)
            found += _of_plan(target, registry, keys, allow_paused)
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
        reports.print_summary(found)
    raise Exit(1 if any(finding.outcome in failing for finding in found) else 0)


def _keys(
    target: Target, registry: Registry, keys: list[str] | None, first: str | None, last: str | None
) -> list[str | None]:
    """Return the requested keys that this plan has. An unpartitioned plan is checked once."""
    if not target.is_partitioned(registry, default=bool(keys or first)):
        return [None]
    if not (keys or first or last):
        if latest := target.last_key(registry):
            return [latest]
        raise CliError(f"{target.plan.name} has not run. Run it, or name the plans to check.")
    asked = key_options.chosen(keys, first, last, target.partitions)
    own: list[str | None] = [key for key in asked if target.has_key(key)]
    if not own:
        say(text(f"{target.plan.name} has none of those keys.", "yellow"), to=err)
    return own


def _require_checked(
    checked: list[str], keys: list[str] | None, first: str | None, last: str | None
) -> None:
    """Other keys, or an unpartitioned plan, must not hide a mistyped key by passing."""
    if unknown := [key for key in keys or () if key not in checked]:
        raise CliError(f"No plan has the key {unknown[0]!r}.")
    if first and not checked:
        raise CliError(f"No plan has a key from {first} to {last}.")


def _of_plan(
    target: Target, registry: Registry, keys: list[str | None], allow_paused: bool
) -> Iterator[Finding]:
    steps = [node for node in target.plan.wiring.published.values() if isinstance(node, WiredStep)]
    needed = {name for step in steps for _, call in step.checks for name in call.resources.values()}
    with (
        target.options(registry, needed) as options,
        Request(target.plan, mode="resume", only=(), **options) as request,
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
