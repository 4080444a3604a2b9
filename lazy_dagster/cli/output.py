"""All that is printed passes through here, so users' text is never markup or a control code."""

import json
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from lazy_dagster.registry import Registry, default_location
from lazy_dagster.registry.secrets import mask_secrets

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)

T = TypeVar("T")
_UNBOUNDED = 100_000
_ERROR_FIELDS = ("reason", "message", "traceback", "why")
_MARKS = {
    **dict.fromkeys(["done", "ran", "kept", "passed"], ("✓", "green")),
    **dict.fromkeys(["failed", "blocked", "rejected"], ("✗", "red")),
    **dict.fromkeys(["due", "open"], ("○", "cyan")),
    "paused": ("‖", "yellow"),
    **dict.fromkeys(["warning", "stale"], ("!", "yellow")),
}


def text(value: object, style: str = "") -> Text:
    """One line. Whatever a terminal would obey or hide is shown as an escape."""
    if isinstance(value, Text):
        return value
    shown = "" if value is None else str(value)
    if not shown.isprintable():
        shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in shown)
    return Text.assemble((shown, style))


def lines(message: str, style: str = "") -> Text:
    """An error, a reason or a log message, with its secrets masked."""
    return data_lines(mask_secrets(message), style)


def data_lines(value: str, style: str = "") -> Text:
    """As `text`, but line breaks and tabs stay."""
    return Text("\n").join(text(line, style) for line in value.expandtabs().split("\n"))


def state(name: str) -> Text:
    """A state with its mark, in its colour."""
    mark, colour = _MARKS.get(name, ("-", "dim"))
    return text(f"{mark} {name}", colour)


def state_counts(counts: Mapping[str, int]) -> Text:
    """Each state that occurs, and how often."""
    return Text("  ").join(state(name) + text(f" {n:,}") for name, n in counts.items() if n)


def say(*parts: object, to: Console = out) -> None:
    """Print a line that only the terminal wraps, so that it can be copied."""
    to.print(Text(" ").join(text(part) for part in parts if part), soft_wrap=True)


def note(message: str, style: str = "") -> None:
    """Print what is no part of the result, on standard error."""
    say(lines(message, style), to=err)


def print_table(
    headings: Sequence[str] | None, rows: Iterable[Sequence[object]], align: str
) -> None:
    """`align` has a letter for each column: `r` right, `w` wraps if need be, `l` left.

    In a pipe nothing is wrapped or cut, and no line ends in blanks.
    """
    grid = Table(
        box=box.SIMPLE_HEAD if headings else None,
        show_header=bool(headings),
        show_edge=False,
        pad_edge=False,
        padding=(0, 0 if headings else 1, 0, 1),
        border_style="dim",
    )
    for heading, letter in zip(headings or [""] * len(align), align, strict=True):
        grid.add_column(
            text(heading),
            justify="right" if letter == "r" else "left",
            no_wrap=letter != "w",
            overflow="fold" if letter == "w" else "ellipsis",
        )
    for row in rows:
        grid.add_row(*map(text, row))
    options = out.options if out.is_terminal else out.options.update_width(_UNBOUNDED)
    for parts in out.render_lines(grid, options, pad=False):
        line = Text.assemble(*((part.text, part.style or "") for part in parts))
        line.rstrip()
        out.print(line, soft_wrap=True)


def print_fields(pairs: Iterable[tuple[str, object]]) -> None:
    """Labelled lines. Those with no value are left out."""
    print_table(None, ((text(label, "dim"), value) for label, value in pairs if value), "lw")


def tree_lines(
    items: Sequence[T], children: Callable[[T], Sequence[T]], indent: str = ""
) -> Iterator[tuple[Text, T]]:
    """Each item of a tree, depth first, after the lines that join it to its parent."""
    for number, item in enumerate(items, 1):
        last = number == len(items)
        yield text(indent + ("└─ " if last else "├─ "), "dim"), item
        yield from tree_lines(children(item), children, indent + ("   " if last else "│  "))


def hint(purpose: str, *words: str, registry: Registry) -> None:
    """Print a command to type next, with `--registry` if it would not find this one."""
    command, default = ["lazy-dagster", *words], default_location()
    if registry.arguments["location"] not in (default, str(Path(default).expanduser().resolve())):
        command += ["--registry", registry.location]
    say(text(f"{purpose}:", "dim"), text(shlex.join(command), "bold"), to=err)


def as_json(value: Any, indent: int | None = None) -> str:
    """ASCII JSON in which decimals are strings, times are ISO 8601 and bytes are base64."""
    from pydantic_core import to_json

    options: dict[str, Any] = {"bytes_mode": "base64", "inf_nan_mode": "strings", "fallback": str}
    return to_json(value, indent=indent, ensure_ascii=True, **options).decode()


def print_json(value: Any) -> None:
    """Print a report, with the secrets in its errors and reasons masked."""

    def masked(fields: dict[str, Any]) -> dict[str, Any]:
        errors = (name for name in _ERROR_FIELDS if isinstance(fields.get(name), str))
        return fields | {name: mask_secrets(fields[name]) for name in errors}

    print_json_data(json.loads(as_json(value), object_hook=masked))


def print_json_data(value: Any) -> None:
    """Print stored values exactly."""
    print(as_json(value, indent=2))


def print_raw(data: str) -> None:
    """Data reaches a pipe as it is, and a terminal without its control codes."""
    sys.stdout.write(data_lines(data).plain if sys.stdout.isatty() else data)
