"""A description of a value whose size does not depend on the value's."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from lazy_dagster.codecs.json_text import dumps

MAX_ROWS = 5
MAX_COLUMNS = 100
MAX_PREVIEW_COLUMNS = 12
MAX_CELL = 60
MAX_TEXT = 1000

Cell = str | int | float | bool | None

_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")


@dataclass(frozen=True)
class Summary:
    """A value's type and a preview; for a table also its size and leading columns."""

    type: str
    rows: int | None = None
    columns: tuple[tuple[str, str], ...] = ()
    """Name and type of the first 100 columns."""
    preview: str | tuple[tuple[Cell, ...], ...] = ""
    """Text, or for a table the first 5 rows of the first 12 columns."""
    width: int | None = None
    """How many columns the table has in all."""

    def to_json(self) -> str:
        """The summary as JSON text, for `from_json`."""
        return dumps(vars(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> Summary:
        """The summary that `to_json` wrote."""
        fields: dict[str, Any] = json.loads(text)
        for name in ("columns", "preview"):
            if isinstance(fields[name], list):
                fields[name] = tuple(map(tuple, fields[name]))
        return cls(**fields)

    def text(self) -> str:
        """Plain text, for a terminal or a model's prompt."""
        if isinstance(self.preview, str):
            return f"{self.type}: {self.preview}" if self.preview else self.type
        columns = ", ".join(f"{name} ({kind})" for name, kind in self.columns)
        if more := (self.width or 0) - len(self.columns):
            columns += f", and {more:,} more"
        lines = [f"{self.type}: {self.rows:,} rows, {self.width:,} columns", f"columns: {columns}"]
        return "\n".join(lines + [" | ".join(row) for row in self._grid()])

    def markdown(self) -> str:
        """The preview as Markdown in which nothing from the value is markup."""
        if isinstance(self.preview, str):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", self.preview))])
            return f"{fence}\n{self.preview}\n{fence}"
        header, *rows = ([*map(escape_cell, row)] for row in self._grid())
        if not header:
            return ""
        return "\n".join(f"| {' | '.join(r)} |" for r in [header, ["---"] * len(header), *rows])

    def _grid(self) -> list[list[str]]:
        rows: Iterable[Sequence[Cell]] = [
            [name for name, _ in self.columns[:MAX_PREVIEW_COLUMNS]],
            *self.preview,
        ]
        return [["" if c is None else " ".join(str(c).split()) for c in row] for row in rows]


def escape_cell(text: str) -> str:
    """One line of Markdown in which nothing is markup."""
    return _PUNCTUATION.sub(r"\\\g<0>", " ".join(text.split()))


def clip(text: str, limit: int = MAX_CELL) -> str:
    """At most `limit` characters that are safe to print and to encode."""
    short = text if len(text) <= limit else text[: limit - 1] + "…"
    if short.isprintable():
        return short
    return "".join(c if c.isprintable() or c in "\n\t" else "\ufffd" for c in short)
