"""An error is one message. Only an exception in the user's own code comes with a traceback."""

import os
import sysconfig
from itertools import dropwhile
from traceback import FrameSummary, StackSummary, TracebackException, format_exception

from lazy_dagster.cli.output import err, lines, note, say, text

_OURS = (os.path.dirname(os.path.dirname(__file__)) + os.sep, "<frozen importlib")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep


class CliError(Exception):
    """What is wrong, then what to do. A `__cause__` is an exception in the user's code."""


def report(error: Exception) -> None:
    """Print an error that ends the command."""
    if os.environ.get("LAZY_DAGSTER_DEBUG"):
        note("".join(format_exception(error)))
    elif isinstance(error, CliError) or hasattr(error, "user_exception"):  # As Dagster wraps it.
        print_traceback(error.__cause__)
    # Python's own terse errors, such as KeyError, mean little without their names.
    terse = type(error).__module__ == "builtins" and not isinstance(error, ValueError | OSError)
    print_error(f"{type(error).__name__}: {error}" if terse else str(error))


def print_error(message: str) -> None:
    say(text("error:", "bold red"), lines(message), to=err)


def print_traceback(error: BaseException | None) -> None:
    if error and (trace := users_traceback(error)):
        note(trace, "dim")


def users_traceback(error: BaseException) -> str:
    """The traceback without this package's frames, or "" if the user's code had no part in it."""
    whole = TracebackException.from_exception(error, capture_locals=False)
    chain = [whole]
    for link in chain:
        frames = (frame for frame in link.stack if not frame.filename.startswith(_OURS))
        link.stack = StackSummary(dropwhile(_is_plumbing, frames))
        chain += filter(None, [link.__cause__, link.__context__, *(link.exceptions or ())])
    theirs = isinstance(error, SyntaxError) or any(link.stack for link in chain)
    return "".join(whole.format()).rstrip() if theirs else ""


def _is_plumbing(frame: FrameSummary) -> bool:
    """The threads, event loop and importer through which we called the user's code."""
    return frame.filename.startswith(_STANDARD_LIBRARY) and "site-packages" not in frame.filename
