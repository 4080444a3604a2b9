"""What is shown while plans run."""

import logging
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from lazy_dagster.cli.errors import print_traceback
from lazy_dagster.cli.output import err, note, say, text
from lazy_dagster.runtime import PlanFailed, Result

_LEAST_LOGGED = 100


@contextmanager
def progress(plan: str, total: int) -> Iterator[Callable[[Result], None]]:
    """A bar on a terminal, and for a range in a log, a line for each key."""
    bar = _bar(is_wanted=total > 1)
    task, seen = bar.add_task(text(plan).plain, total=total, not_done=""), Counter[str]()

    def advance(result: Result) -> None:
        seen[result.status] += 1
        not_done = ", ".join(f"{n} {name}" for name, n in list(seen.items()) if name != "done")
        bar.update(task, advance=1, not_done=not_done)
        if total > 1 and not err.is_terminal:
            say(f"[{seen.total()}/{total}]", result.key, result.status, to=err)

    with bar:
        yield advance


@contextmanager
def growing_progress(title: str) -> Iterator[Callable[[int, int], None]]:
    """For work whose total may grow: a bar on a terminal, and in a log each tenth of long work."""
    bar, tenths = _bar(), {0}
    task = bar.add_task(title, total=None, not_done="")

    def update(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        tenth = 10 * done // total
        if total >= _LEAST_LOGGED and not err.is_terminal and tenth not in tenths:
            say(f"[{done}/{total}]", title, to=err)
            tenths.add(tenth)

    with bar:
        yield update


def _bar(is_wanted: bool = True) -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        *(BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()),
        TextColumn("{task.fields[not_done]}", style="yellow", markup=False),
        console=err,
        transient=True,
        disable=not (err.is_terminal and is_wanted),
        redirect_stdout=sys.stdout.isatty(),
    )


class _StepLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage(), "yellow" if record.levelno > logging.INFO else "dim")
        error = record.exc_info[1] if record.exc_info else None
        print_traceback(error.__cause__ if isinstance(error, PlanFailed) else error)


@contextmanager
def step_logs(level: int) -> Iterator[None]:
    """Show what steps write to `ctx.log`."""
    logger, handler = logging.getLogger("lazy_dagster"), _StepLog()
    before = logger.level
    logger.setLevel(level)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(before)
