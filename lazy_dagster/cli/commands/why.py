"""`why` and `graph`: what a run would do, without doing it."""

from typing import Annotated

from typer import Option

from lazy_dagster.cli import staleness, steps
from lazy_dagster.cli.commands.pending import print_answers, print_release
from lazy_dagster.cli.options import Home, Json, Key, PlanName
from lazy_dagster.cli.output import note, print_json, say, text
from lazy_dagster.cli.targets import find
from lazy_dagster.journal import effects, holds, passes
from lazy_dagster.journal.opening import Mode
from lazy_dagster.journal.states import EffectState
from lazy_dagster.plan.mermaid import mermaid
from lazy_dagster.registry.errors import address
from lazy_dagster.runtime import inspect_key, pending

_UNFINISHED = {"failed": "it failed", "blocked": "it was blocked", "paused": "it paused"}


def why(
    plan: PlanName,
    key: Key = None,
    mode: Annotated[Mode, Option(help="The `--mode` of the run to describe.")] = "auto",
    json: Json = False,
    home: Home = None,
) -> None:
    """Say which steps `run` would run again, and for what reason. Nothing runs."""
    target = find(plan)
    registry = target.registry(home)
    target = target.on_record(registry)
    name = target.plan.name
    target.check_keys(registry, [key] if key else [])
    with target.options(registry, resources=()) as options:
        result = inspect_key(target.plan, key=key, mode=mode, **options)
    current = passes.latest(registry, name, result.key)
    joins = current is not None and current.number == result.pass_
    tree = steps.of_result(result)
    sent = effects.of_key(registry, name, result.key)
    happened = {each.node for each in sent if each.state is EffectState.DONE and not each.scope}
    for line in steps.walk(tree):
        if line.state in _UNFINISHED:
            line.reason = line.reason and f"{_UNFINISHED[line.state]}: {line.reason}"
            line.state = "due"
        elif line.state == "due" and not line.steps:
            line.reason = line.reason or "if it is reached"
            if line.name in happened:
                line.reason += "; its effect has happened, and is not repeated without a decision"
    marks = staleness.marks_by_step(registry, name, result.partition or "")
    steps.mark_stale(tree, marks)
    held = holds.reason(registry, name) if target.plan.wiring.has_effects else None
    number = max(result.pass_, 1)
    if json:
        about = {"plan": name, "key": key, "pass": number, "joins": joins, "held": held}
        print_json({**about, "steps": tree})
        return
    would = f"would {'join' if joins else 'open'} pass {number}"
    if all(line.state != "due" for line in steps.walk(tree)):
        would += ", and run nothing"
    say(text(address(name, result.key), "bold"), would)
    steps.print_tree(tree, times=False)
    waits = pending(registry, name, result.key) if current else []
    print_answers(waits)
    if marks and not waits:
        staleness.print_restate_hint(registry, plan)
    if held and all(wait.kind != "held" for wait in waits):
        note(f"A new effect would be held, since {held}.")
        print_release(registry)


def graph(plan: PlanName) -> None:
    """Print a plan as a Mermaid flowchart."""
    print(mermaid(find(plan).plan.wiring))
