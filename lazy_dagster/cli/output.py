"""All that is printed passes through here, so users' text is never markup or a control code."""

import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from lazy_dagster.registry import Registry, default_location

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)

_UNBOUNDED = 100_000
_LOOKS = {
    "✓ green": ("done", "ran", "kept", "passed"),
    "✗ red": ("failed", "blocked", "rejected"),
    "‖ yellow": ("paused",),
    "! yellow": ("warning",),
    "○ cyan": ("due", "open"),
}
_LOOK = {state: look.split() for look, states in _LOOKS.items() for state in states}


def text(value: object, style: str = "") -> Text:
    """One line. Whatever a terminal would obey or hide is shown as an escape."""
    if isinstance(value, Text):
        return value
    shown = "" if value is None else str(value)
    if not shown.isprintable():
        shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in shown)
    return Text.assemble((shown, style))


def lines(value: str, style: str = "") -> Text:
    """As `text`, but line breaks and tabs stay."""
    return Text("\n").join(text(line, style) for line in value.expandtabs().split("\n"))


def state(name: str) -> Text:
    """A state with its mark, in its colour."""
    mark, colour = _LOOK.get(name, ("-", "dim"))
    return text(f"{mark} {name}", colour)


def say(*parts: object, to: Console = out) -> None:
    """Print a line that only the terminal wraps, so that it can be copied."""
    to.print(Text(" ").join(text(part) for part in parts if part), soft_wrap=True)


def draw(picture: RenderableType, to: Console = out) -> None:
    """Print a table. In a pipe nothing is wrapped or cut, and no line ends in blanks."""
    options = to.options if to.is_terminal else to.options.update_width(_UNBOUNDED)
    for line in to.render_lines(picture, options, pad=False):
        row = Text.assemble(*((part.text, part.style or "") for part in line))
        row.rstrip()
        to.print(row, soft_wrap=True)


def table(
    headings: Sequence[str] | None, rows: Iterable[Sequence[object]], align: str = ""
) -> Table:
    """`align` has a letter for each column: `r` right, `w` wraps if need be, `l` left."""
    grid = Table(
        box=box.SIMPLE_HEAD if headings else None,
        show_header=bool(headings),
        show_edge=False,
        pad_edge=False,
        padding=(0, 0 if headings else 1, 0, 1),
        border_style="dim",
    )
    for position, heading in enumerate(headings or [""] * len(align)):
        letter = align[position : position + 1]
        grid.add_column(
            text(heading),
            justify="right" if letter == "r" else "left",
            no_wrap=letter != "w",
            overflow="fold" if letter == "w" else "ellipsis",
        )
    for row in rows:
        grid.add_row(*map(text, row))
    return grid


def facts(pairs: Iterable[tuple[str, object]]) -> Table:
    """Labelled lines. Those with no value are left out."""
    return table(None, ((text(label, "dim"), value) for label, value in pairs if value), "lw")


def hint(purpose: str, *words: object, registry: Registry) -> None:
    """Print a command to type next, with `--registry` if it would not find this one."""
    default = default_location()
    is_default = registry.arguments["location"] in (
        default,
        str(Path(default).expanduser().resolve()),
    )
    command = [
        "lazy-dagster",
        *map(str, words),
        *["--registry", registry.location] * (not is_default),
    ]
    say(text(f"{purpose}:", "dim"), text(shlex.join(command), "bold"), to=err)


def as_json(value: Any, indent: int | None = None) -> str:
    """ASCII JSON in which decimals are strings, times are ISO 8601 and bytes are base64."""
    from pydantic_core import to_json

    options: dict[str, Any] = {"bytes_mode": "base64", "inf_nan_mode": "strings", "fallback": str}
    return to_json(value, indent=indent, ensure_ascii=True, **options).decode()


def print_json(value: Any) -> None:
    print(as_json(value, indent=2))


class Exact:
    """A file for data: it reaches a pipe as it is, and a terminal without its control codes."""

    def write(self, data: str) -> None:
        sys.stdout.write(lines(data).plain if sys.stdout.isatty() else data)
