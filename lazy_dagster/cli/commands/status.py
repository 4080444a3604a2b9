"""`status`: how a key stands."""

from typing import Annotated, Any

from typer import Argument, Option

from lazy_dagster.cli import spelling, steps
from lazy_dagster.cli.commands.pending import describe, print_answers
from lazy_dagster.cli.errors import CliError
from lazy_dagster.cli.options import Home, Json, existing_registry
from lazy_dagster.cli.output import draw, hint, lines, print_json, say, state, table, text
from lazy_dagster.cli.targets import find, is_import_path, require_runs, runnable
from lazy_dagster.registry import Registry
from lazy_dagster.runtime import Cost, Pending, inspect_key, passes, pending
from lazy_dagster.runtime.cost import spent
from lazy_dagster.runtime.decisions import moment

_LATEST = """
    SELECT key, pass, status, reason, opened_at FROM passes p WHERE plan = ?
    AND pass = (SELECT max(pass) FROM passes WHERE plan = p.plan AND key = p.key)
    ORDER BY key DESC LIMIT ?"""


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
    catalog = registry.catalog
    current = passes.latest_of(catalog, name, key)
    if current is None:
        _list_keys(registry, name, key, limit, json)
        return
    waiting = pending(registry, name, current.key)
    verdict = current.status
    reason = registry.unseal(current.reason) if current.reason else ""
    if target:
        with target.options(registry, resources=()) as options:
            result = inspect_key(target.plan, registry, current.key, **options)
        tree, verdict = steps.of_result(result), result.status
    else:
        tree = steps.of_catalog(registry, current, waiting)
    if waiting and verdict == "open":
        verdict = "paused"
    answered = _restate(tree, waiting)
    cost = spent(catalog, *current.id)
    if json:
        print_json(as_data(name, current.key, current.number, verdict, reason, cost, tree, waiting))
        return
    started = f"started {spelling.when(moment(current.opened_at))}"
    print_heading(
        name, current.key, verdict, f"pass {current.number}", started, spelling.price(cost)
    )
    draw(steps.tree(tree))
    print_answers(waiting)
    if answered or verdict == "failed":
        hint(
            "Resume",
            "run",
            runnable(plan),
            "--key",
            current.key,
            "--mode",
            "resume",
            registry=registry,
        )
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
    waiting: list[Pending],
) -> dict[str, Any]:
    """A key as the JSON of `status` and `run`."""
    about = {"plan": plan, "key": key, "pass": number, "status": verdict, "reason": reason}
    return {**about, "cost": cost, "steps": tree, "pending": [describe(item) for item in waiting]}


def _restate(tree: list[steps.Line], waiting: list[Pending]) -> bool:
    """Say what each step waits for now. True if one has had its answer and only needs a resume."""
    reasons = {(item.node, item.scope): item.reason for item in waiting}
    answered = False
    for line in steps.walk(tree):
        if line.state in ("ran", "kept"):
            line.state = "done"
        if (line.name, line.scope) in reasons:
            line.state, line.reason = "paused", reasons[line.name, line.scope]
        elif line.state == "paused" and not line.steps:
            line.reason, answered = "answered; waiting to be resumed", True
    return answered


def _list_keys(registry: Registry, plan: str, missing: str | None, limit: int, json: bool) -> None:
    require_runs(registry, plan)
    rows = registry.catalog.rows(_LATEST, (plan, limit))
    if missing:
        raise CliError(f"{plan} has not run the key {missing!r}. Its last is {rows[0][0]!r}.")
    keys = [
        (key, number, verdict, registry.unseal(reason) if reason else "", moment(opened_at))
        for key, number, verdict, reason, opened_at in reversed(rows)
    ]
    if json:
        fields = ("key", "pass", "status", "reason", "opened_at")
        print_json([dict(zip(fields, row, strict=True)) for row in keys])
        return
    listing = [(k, n, state(v), spelling.when(at), lines(why)) for k, n, v, why, at in keys]
    draw(table(["key", "pass", "status", "started", "reason"], listing, "lrllw"))
