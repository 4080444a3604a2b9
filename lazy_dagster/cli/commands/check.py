"""`check`: run the checks on the current values, as a CI job does."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from lazy_dagster.cli import findings, keys as key_options, reports, targets
from lazy_dagster.cli.errors import CliError
from lazy_dagster.cli.findings import Finding
from lazy_dagster.cli.options import First, Home, Json, Keys, Last
from lazy_dagster.cli.output import note, print_json
from lazy_dagster.cli.targets import Target
from lazy_dagster.registry import Registry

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
            recorded = target.on_record(registry)
            keys = _keys(recorded, registry, key, first, last)
            found += findings.of_plan(recorded, registry, keys, allow_paused)
        checked = sorted({finding.key for finding in found} - {""})
        # Other keys, or an unpartitioned plan, must not hide a mistyped key by passing.
        if chosen and (unknown := [each for each in key or () if each not in checked]):
            raise CliError(f"No plan has the key {unknown[0]!r}.")
        if chosen and first and not checked:
            raise CliError(f"No plan has a key from {first} to {last}.")
        if dbt or (dbt is None and not plans):
            found += findings.of_dbt((checked or key) if key or first else None, home)
    if not found:
        raise CliError("Nothing was checked: the workspace has no plan and no dbt test.")
    failing = ("failed",) if allow_warnings else ("failed", "warning")
    for file, render in ((junit, reports.junit), (markdown, reports.markdown)):
        if file:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(render(found, failing).encode())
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
        note(f"{target.plan.name} has none of those keys.", "yellow")
    return own
