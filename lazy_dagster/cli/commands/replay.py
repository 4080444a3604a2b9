"""`replay`: past passes again, with a step, prompt, model or parameter changed."""

import inspect
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from lazy_dagster.cli import keys as key_options
from lazy_dagster.cli.errors import CliError, print_traceback
from lazy_dagster.cli.importing import load
from lazy_dagster.cli.options import First, Home, Json, Keys, Last, PlanName, suggestion
from lazy_dagster.cli.output import lines, note, print_json, print_table, say, text
from lazy_dagster.cli.targets import find
from lazy_dagster.cli.values import parse_input
from lazy_dagster.journal import passes
from lazy_dagster.plan import Node, Step
from lazy_dagster.plan.replace import changed
from lazy_dagster.registry import Registry
from lazy_dagster.runtime import Plan
from lazy_dagster.runtime.replay.report import Change, Replayed

_COLOURS = {"status": "red", "route": "magenta", "check": "red", "held": "yellow"}


def replay(
    plan: PlanName,
    key: Keys = None,
    first: First = None,
    last: Last = None,
    replace: Annotated[
        list[str] | None,
        Option(metavar="NODE=MODULE:NAME", help="A function, agent or node to run in its place."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="STEP.NAME=VALUE",
            help="A function's parameter or an agent's setting, as text, JSON or `@file`.",
        ),
    ] = None,
    pass_: Annotated[
        int | None, Option("--pass", min=1, metavar="N", help="By default each key's latest.")
    ] = None,
    json: Json = False,
    home: Home = None,
) -> None:
    """See how past passes would have ended with a change. No real value changes.

    Exits 1 if a key fails that had not failed before, else 0.
    """
    if not replace and not settings:
        raise CliError("Say what to change, with --replace NODE=MODULE:NAME or --set STEP.NAME=V.")
    target = find(plan)
    registry = target.registry(home)
    target = target.on_record(registry)
    keys = key_options.chosen(key, first, last, target.partitions)
    if first:
        asked, ran = keys, passes.of_keys(registry, target.plan.name, keys)
        keys = [each for each in asked if each in ran]
        if not keys:
            raise CliError(f"{target.plan.name} has run no key from {first} to {last}.")
        if missing := len(asked) - len(keys):
            note(f"{missing} of the {len(asked)} keys never ran, and are left out.")
    target.check_keys(registry, keys)
    changes = dict(map(_replacement, replace or ()))
    for setting in settings or ():
        changes |= _setting(setting, target.plan, changes, registry)
    with target.options(registry) as options, redirect_stdout(sys.stderr if json else sys.stdout):
        report = target.plan.replay_many(
            keys or [None],
            replace=changes,
            pass_=pass_,
            on_result=None if json else _print,
            **{
                name: options[name]
                for name in options.keys() - {"load_asset", "beside", "asset_partitions"}
            },
        )
    if json:
        print_json([_as_data(each) for each in report])
    else:
        say(text(report.summary(), "bold"))
    raise Exit(any(each.newly_failed for each in report))


def _replacement(given: str) -> tuple[str, Any]:
    name, _, path = given.partition("=")
    source, _, attribute = path.rpartition(":")
    if not (name and source and attribute):
        raise CliError(f"--replace takes NODE=MODULE:NAME or NODE=FILE.py:NAME, not {given!r}.")
    found = vars(load(source, Path.cwd()))
    usable = [n for n, value in found.items() if callable(value) or isinstance(value, Node)]
    if attribute not in usable:
        problem = f"{source} has no function, agent or node {attribute!r}."
        raise CliError(problem + suggestion(attribute, usable))
    return name, found[attribute]


def _setting(given: str, plan: Plan, made: dict[str, Any], registry: Registry) -> dict[str, Any]:
    """The step's name, and its target with one more thing changed."""
    path, has_value, value = given.partition("=")
    name, _, setting = path.partition(".")
    if not (setting and has_value):
        raise CliError(f"--set takes STEP.NAME=VALUE, not {given!r}.")
    steps = {node.name: node for node in plan.walk() if isinstance(node, Step)}
    if name not in steps:
        raise CliError(f"{plan.name} has no step {name!r}.{suggestion(name, list(steps))}")
    current = made.get(name, steps[name].target)
    if isinstance(current, Node) and not isinstance(current, Step):
        raise CliError(f"--set {path}: what replaces {name!r} is no single step.")
    target: Any = current.target if isinstance(current, Step) else current
    if is_agent := hasattr(target, "as_tool"):
        known = {"model": str, "instructions": str, "max_turns": int, "max_tokens": int}
    else:
        # A parameter that is wired would get its input all the same.
        wired = {read.param for read in plan.wiring.nodes[name].reads}
        params = inspect.signature(target, eval_str=True).parameters.values()
        known = {p.name: p.annotation for p in params if p.default is not p.empty}
        known = {param: kind for param, kind in known.items() if param not in wired}
    if setting not in known:
        problem = f"{name} has no {setting!r} to set."
        raise CliError(problem + (suggestion(setting, list(known)) or " Use --replace."))
    change = {setting: parse_input(f"--set {path}", value, known[setting], registry)}
    other = target.replace(**change) if is_agent else partial(target, **change)
    return {name: changed(current, target=other) if isinstance(current, Step) else other}


def _print(replayed: Replayed) -> None:
    if not replayed.changed:
        return
    if error := replayed.result.error:
        print_traceback(error.__cause__)
    say(text(f"{replayed.plan} [{replayed.key}]", "bold"), text(f"pass {replayed.pass_}", "dim"))
    rows = [
        (text(f"  {kind}", _COLOURS.get(kind, "dim")), node, lines(outcome))
        for kind, node, outcome in replayed.findings()
    ]
    print_table(None, rows, "llw")
    say()


def _as_data(value: Any) -> Any:
    if isinstance(value, Replayed):
        fields = {name.rstrip("_"): each for name, each in vars(value).items() if name != "result"}
        value = fields | {"changed": value.changed}
    if isinstance(value, dict):
        return {name: _as_data(each) for name, each in value.items()}
    return value._asdict() if isinstance(value, Change) else value
