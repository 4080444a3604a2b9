"""`run`: a plan, for one key or many."""

import logging
import sys
import time
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext, redirect_stdout
from itertools import chain, takewhile
from typing import Annotated, Any

from typer import Argument, Exit, Option

from lazy_dagster.cli import formats, keys as key_options, steps
from lazy_dagster.cli.commands.pending import print_answers, twin_of
from lazy_dagster.cli.commands.status import as_data, print_heading
from lazy_dagster.cli.errors import CliError, print_error, print_traceback, users_traceback
from lazy_dagster.cli.options import First, Home, Json, Keys, Last, PlanName
from lazy_dagster.cli.output import (
    hint,
    lines,
    note,
    print_json,
    print_table,
    say,
    state,
    state_counts,
    text,
)
from lazy_dagster.cli.progress import progress, step_logs
from lazy_dagster.cli.targets import find
from lazy_dagster.cli.values import parse_input
from lazy_dagster.journal import passes
from lazy_dagster.journal.opening import Mode
from lazy_dagster.plan import MISSING
from lazy_dagster.registry.errors import address
from lazy_dagster.runtime import Cost, Request, Result
from lazy_dagster.runtime.renaming import carry_over

# The worst outcome of any key decides. 75 and 77 are EX_TEMPFAIL and EX_NOPERM.
EXIT_CODES = {"failed": 1, "paused": 75, "rejected": 77, "done": 0}
ORIGIN = "the command"
_KEYS_SHOWN = 10
_KEYS_IN_A_HINT = 3


def run(
    plan: PlanName,
    named: Annotated[
        list[str] | None, Argument(metavar="[KEY]...", help="Keys, as with `--key`.")
    ] = None,
    key: Keys = None,
    first: First = None,
    last: Last = None,
    mode: Annotated[
        Mode,
        Option(
            help="`auto` joins an unfinished pass, else opens one; `resume` only joins, so "
            "finished keys do not run; `fresh` always opens one."
        ),
    ] = "auto",
    select: Annotated[
        list[str] | None, Option("--select", "-s", metavar="STEP", help="Only these. Repeatable.")
    ] = None,
    input: Annotated[
        str | None, Option(metavar="VALUE", help="The plan's input: text, JSON or `@file`.")
    ] = None,
    concurrency: Annotated[
        int, Option("--concurrency", "-j", min=1, metavar="N", help="Keys to run at a time.")
    ] = 1,
    json: Json = False,
    home: Home = None,
) -> None:
    """Run a plan for a key, a range of keys, or once if it is unpartitioned.

    Exits 0 when done, 1 if a key failed, else 75 if one is paused, else 77 if one was rejected.
    """
    target = find(plan)
    keys = key_options.chosen([*(named or ()), *(key or ())], first, last, target.partitions)
    if first and not keys:
        raise CliError(f"{target.plan.name} has no partition from {first} to {last}.")
    wanted = target.plan.wiring.input
    if input is not None and wanted is MISSING:
        raise CliError(f"{target.plan.name} takes no input: leave out --input.")
    registry = target.registry(home, create=True)
    carry_over(target.plan.wiring, registry)
    # The plan's partitions cannot read such keys, so they are finished without them.
    former = mode == "resume" and target.are_former_keys(registry, keys)
    if not former:
        target.check_keys(registry, keys)
    given = MISSING if input is None else parse_input("--input", input, wanted, registry)
    if given is MISSING and wanted is not MISSING:
        # A key that has run has its input on record, and so has the launch that a resume joins.
        new = [key for key in keys if not passes.latest(registry, target.plan.name, key)]
        if new or not (keys or mode == "resume"):
            where = address(target.plan.name, new[0] if new else None)
            raise CliError(f"{where} needs an input. Give it with --input.")

    def resume(purpose: str, keys: list[str], *how: str, as_range: bool = bool(first)) -> None:
        """Print the command that resumes some keys of this one, or runs them as `how` says."""
        options = [("--key", key) for key in keys]
        if as_range and len(keys) > _KEYS_IN_A_HINT:
            options = [("--from", keys[0]), ("--to", keys[-1])]
        options += [("--select", name) for name in select or ()]
        words = [*chain(*options), *(how or ("--mode", "resume"))]
        hint(purpose, "run", plan, *words, registry=registry)

    many, started = len(keys) > 1, time.perf_counter()
    batch = uuid.uuid4().hex if many else None
    guard = target.guard(registry)
    own: dict[str, Any] = {"mode": mode, "select": select or None, "batch": batch}
    own |= {"on_node": guard.on_node} if guard else {}
    own |= {"partitions": None} if former else {}
    with (
        step_logs(logging.WARNING if many else logging.INFO),
        redirect_stdout(sys.stderr if json else sys.stdout),
        target.options(registry) as options,
        Request(target.plan, **options | own) as request,
        progress(target.plan.name, len(keys) or 1) as advance,
    ):
        request.origin = ORIGIN
        opened = request.open(keys or [None], input=given)
        left = dict.fromkeys(opened)

        def on_result(result: Result) -> None:
            del left[result.key]
            advance(result)

        try:
            with guard.watching() if guard else nullcontext():
                results = request.run_all(opened, concurrency, on_result)
        except KeyboardInterrupt:
            note("Interrupted. What had finished is kept.")
            # The keys that it never reached are as they were, so a resume would not run them.
            same = ["--mode", mode, *(() if input is None else ("--input", input))]
            # With `--concurrency`, a range of all that is left would run finished keys again.
            rest = list(takewhile(left.__contains__, reversed(opened)))[::-1]
            if overtaken := list(left)[: len(left) - len(rest)]:
                resume("Finish", overtaken, *same, as_range=False)
            if rest:
                resume("Carry on", rest, *(same if many else ()))
            raise
    if json:
        print_json([result_as_data(result) for result in results])
    else:
        print_traceback(next((r.error.__cause__ for r in results if r.error), None))
        (print_outcomes if many else _print_one)(results, time.perf_counter() - started)
        _print_next(plan, results, resume)
        if not keys:
            _print_launches(results[0], resume)
    raise Exit(exit_code({result.status for result in results}))


def exit_code(outcomes: Collection[str]) -> int:
    return next((code for name, code in EXIT_CODES.items() if name in outcomes), 1)


def result_as_data(result: Result) -> dict[str, Any]:
    pass_id = (result.plan, result.key, result.pass_)
    data = as_data(pass_id, result.status, result, steps.of_result(result))
    cause = result.error and result.error.__cause__
    return {**data, "traceback": users_traceback(cause) if cause else None}


def _print_one(results: Sequence[Result], seconds: float) -> None:
    (result,) = results
    details = (f"pass {result.pass_}", formats.duration(seconds))
    print_heading(address(result.plan, result.key), state(result.status), result.cost, *details)
    tree = steps.of_result(result)
    steps.print_tree(tree)
    if result.error and all(line.reason != result.reason for line in steps.walk(tree)):
        print_error(str(result.error))


def print_outcomes(results: Sequence[Result], seconds: float | None = None) -> None:
    """The first keys of one plan that are not done, then the count of each outcome."""
    counts = Counter[str](result.status for result in results)
    for name in ("failed", "rejected", "paused"):
        listing = [
            (r.key, state(name), lines(f"{r.error.step}: {r.reason}" if r.error else r.reason))
            for r in results
            if r.status == name
        ]
        print_table(None, listing[:_KEYS_SHOWN], "llw")
        if counts[name] > _KEYS_SHOWN:
            say(text(f"and {counts[name] - _KEYS_SHOWN:,} more {name}", "dim"))
    cost = sum((result.cost for result in results), Cost())
    outcomes = state_counts(dict(counts.most_common()))
    took = [] if seconds is None else [formats.duration(seconds)]
    print_heading(f"{results[0].plan} ", outcomes, cost, *took)


def _print_launches(result: Result, resume: Callable[..., None]) -> None:
    """A command with no key is a new launch each time, which one who repeats it may not expect."""
    twins = filter(None, map(twin_of, result.pending))
    if earlier := next((twin.key for twin in twins if twin.plan == result.plan), None):
        note(f"With no key this was a new launch, and {earlier} had come to the same effect.")
        resume("Or go on with that launch instead", [earlier])
    elif result.status == "failed":
        note("With no key, the same command would start a new launch from the first step.")


def _print_next(plan: str, results: Sequence[Result], resume: Callable[..., None]) -> None:
    registry = results[0].registry
    keys = {name: [r.key for r in results if r.status == name] for name in EXIT_CODES}
    if keys["failed"]:
        resume("Run only what failed", keys["failed"])
    if len(results) == 1:
        print_answers(results[0].pending)
    elif any(result.pending for result in results):
        hint("See what they wait for", "pending", results[0].plan, registry=registry)
    if keys["paused"]:
        resume("Then resume", keys["paused"])
    if keys["rejected"]:
        hint("Lift the rejection", "reopen", plan, keys["rejected"][0], registry=registry)
