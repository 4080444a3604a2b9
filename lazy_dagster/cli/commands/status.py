"""`status`: how a key stands."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Any

from typer import Argument, Option

from lazy_dagster.cli import spelling, steps
from lazy_dagster.cli.commands.pending import describe, print_answers
from lazy_dagster.cli.errors import CliError
from lazy_dagster.cli.options import Home, Json, existing_registry
from lazy_dagster.cli.output import draw, hint, lines, print_json, say, state, table, text
from lazy_dagster.cli.targets import find, is_import_path, require_runs, runnable
from lazy_dagster.journal.reasons import Cause
from lazy_dagster.registry import Registry
from lazy_dagster.runtime import Cost, Pending, inspect_key
from lazy_dagster.runtime.status import status_of, statuses


def status(
    plan: Annotated[
        str, Argument(help="A plan's name, read from the catalog alone; or `module:plan`.")
    ],
    key: Annotated[
        str | None, Argument(help="Without one: the last keys, or the newest launch.")
    ] = None,
    limit: Annotated[int, Option(min=1, metavar="N", help="How many keys to list.")] = 31,
    json: Json = False,
    home: Home = None,
) -> None:
    """Draw a key's steps, with their state and time and what each waits for.

    A bare name imports none of your code, and shows the steps that have been reached.
    `module:plan` also shows those to come, and those that an edit has put out of date.
    """
    target = find(plan) if is_import_path(plan) else None
    name = target.plan.name if target else plan
    registry = target.registry(home) if target else existing_registry(home)
    found = status_of(registry, name, key)
    current, verdict, reason = found.pass_, found.state.value, found.reason
    if not current.number:
        _list_keys(registry, name, key, limit, json)
        return
    if target:
        with target.options(registry, resources=()) as options:
            result = inspect_key(target.plan, registry, current.key, **options)
        tree, verdict = steps.of_result(result), result.status
    else:
        tree = steps.of_status(found)
    for line in steps.walk(tree):
        line.state = "done" if line.state == "kept" else line.state
    if json:
        print_json(as_data(*current.id, verdict, reason, found.cost, tree, found.pending))
        return
    details = (f"pass {current.number}", f"started {spelling.when(current.opened_at)}")
    print_heading(name, current.key, verdict, *details, spelling.price(found.cost))
    draw(steps.tree(tree))
    print_answers(found.pending)
    if verdict == "failed" or any(line.cause is Cause.ANSWERED for line in steps.walk(tree)):
        resume = ("run", runnable(plan), "--key", current.key, "--mode", "resume")
        hint("Resume", *resume, registry=registry)
    elif verdict == "open":
        hint("What is left", "why", runnable(plan), current.key, registry=registry)


def print_heading(plan: str, key: str, verdict: str, *details: str) -> None:
    title = f"{plan} [{key}]" if key else plan
    say(text(title, "bold"), state(verdict), text(" " + ", ".join(filter(None, details)), "dim"))


def as_data(
    plan: str,
    key: str,
    number: int,
    verdict: str,
    reason: str,
    cost: Cost,
    tree: list[steps.Line],
    waiting: Sequence[Pending],
) -> dict[str, Any]:
    """A key as the JSON of `status` and `run`."""
    about = {"plan": plan, "key": key, "pass": number, "status": verdict, "reason": reason}
    return {**about, "cost": cost, "steps": tree, "pending": [describe(item) for item in waiting]}


def _list_keys(registry: Registry, plan: str, missing: str | None, limit: int, json: bool) -> None:
    require_runs(registry, plan)
    keys = [
        (
            *each.pass_.id[1:],
            each.state,
            each.reason,
            datetime.fromtimestamp(each.pass_.opened_at, UTC),
        )
        for each in statuses(registry, plan, last=limit)
    ]
    if missing:
        last = keys[-1][0] if keys else status_of(registry, plan, None).pass_.key
        raise CliError(f"{plan} has not run the key {missing!r}. Its last is {last!r}.")
    if json:
        fields = ("key", "pass", "status", "reason", "opened_at")
        print_json([dict(zip(fields, row, strict=True)) for row in keys])
        return
    listing = [(k, n, state(v), spelling.when(at), lines(why)) for k, n, v, why, at in keys]
    draw(table(["key", "pass", "status", "started", "reason"], listing, "lrllw"))
