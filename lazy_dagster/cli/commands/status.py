"""`status`: the state of a key and of its steps."""

from typing import Annotated, Any

from rich.text import Text
from typer import Argument, Option

from lazy_dagster.cli import formats, staleness, steps
from lazy_dagster.cli.commands.pending import describe, print_answers
from lazy_dagster.cli.errors import CliError
from lazy_dagster.cli.options import Home, Json, existing_registry
from lazy_dagster.cli.output import hint, lines, print_json, print_table, say, state, text
from lazy_dagster.cli.targets import find, is_import_path, require_runs, runnable
from lazy_dagster.journal.reasons import Cause
from lazy_dagster.registry import Registry
from lazy_dagster.registry.errors import address
from lazy_dagster.registry.heads.store import moment
from lazy_dagster.runtime import Cost, Result, inspect_key
from lazy_dagster.runtime.status import KeyStatus, status_of, statuses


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
    registry = target.registry(home) if target else existing_registry(home)
    target = target and target.on_record(registry)
    name = target.plan.name if target else plan
    found = status_of(registry, name, key)
    current, outcome = found.pass_, found.state.value
    if not current.number:
        _list_keys(registry, name, key, limit, json)
        return
    if target:
        with target.options(registry, resources=()) as options:
            result = inspect_key(target.plan, key=current.key, **options)
        tree, outcome = steps.of_result(result), result.status
    else:
        tree = steps.of_status(found)
    for line in steps.walk(tree):
        line.state = "done" if line.state == "kept" else line.state
    marks = staleness.marks_by_step(registry, name, current.partition)
    steps.mark_stale(tree, marks)
    if json:
        print_json({**as_data(current.id, outcome, found, tree), "stale": bool(marks)})
        return
    details = (f"pass {current.number}", f"started {formats.when(current.opened_at)}")
    print_heading(address(name, current.key), _state(outcome, bool(marks)), found.cost, *details)
    steps.print_tree(tree)
    print_answers(found.pending)
    if outcome == "failed" or any(line.cause is Cause.ANSWERED for line in steps.walk(tree)):
        resume = ("run", runnable(plan), "--key", current.key, "--mode", "resume")
        hint("Resume", *resume, registry=registry)
    elif marks and not found.pending:
        staleness.print_restate_hint(registry, plan)
    elif outcome == "open":
        hint("What is left", "why", runnable(plan), current.key, registry=registry)


def print_heading(title: str, outcome: Text, cost: Cost, *details: str) -> None:
    """The details end with the cost, if anything was spent."""
    if cost.tokens or cost.usd != 0:
        dollars = "price unknown" if cost.usd is None else f"${cost.usd:,.4f}"
        details += (dollars, formats.count(cost.tokens, "token"))
    say(text(title, "bold"), outcome, details and text(" " + ", ".join(details), "dim"))


def as_data(
    pass_id: tuple[str, str, int], outcome: str, found: KeyStatus | Result, tree: list[steps.Line]
) -> dict[str, Any]:
    """A key as the JSON of `status` and `run`."""
    plan, key, number = pass_id
    about = {"plan": plan, "key": key, "pass": number, "status": outcome, "reason": found.reason}
    return {**about, "cost": found.cost, "steps": tree, "pending": [*map(describe, found.pending)]}


def _state(outcome: str, is_stale: bool) -> Text:
    """A key that has a stale value is not simply done."""
    if not is_stale:
        return state(outcome)
    return state("stale") if outcome == "done" else state(outcome) + " " + state("stale")


def _list_keys(registry: Registry, plan: str, missing: str | None, limit: int, json: bool) -> None:
    require_runs(registry, plan)
    found = statuses(registry, plan, last=limit)
    marked = staleness.marks_by_key(registry, plan, [s.pass_.key for s in found])
    keys = [
        (s.pass_.key, s.pass_.number, s.state, s.reason, moment(s.pass_.opened_at)) for s in found
    ]
    if missing:
        last = keys[-1][0] if keys else status_of(registry, plan, None).pass_.key
        raise CliError(f"{plan} has not run the key {missing!r}. Its last is {last!r}.")
    if json:
        fields = ("key", "pass", "status", "reason", "opened_at")
        print_json([dict(zip(fields, row, strict=True), stale=row[0] in marked) for row in keys])
        return
    listing = [
        (k, n, _state(v, k in marked), formats.when(at), lines(why or marked.get(k, "")))
        for k, n, v, why, at in keys
    ]
    print_table(["key", "pass", "status", "started", "reason"], listing, "lrllw")
