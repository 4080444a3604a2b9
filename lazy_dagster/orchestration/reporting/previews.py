"""A value as Markdown for a person to read: tables where it has rows, and nothing as markup."""

import json
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import yaml

from lazy_dagster.codecs import ArtifactRef, Summary
from lazy_dagster.codecs.summary import (
    MAX_PREVIEW_COLUMNS,
    MAX_ROWS,
    MAX_TEXT,
    Cell,
    clip,
    escape_cell,
)
from lazy_dagster.codecs.values import plain_data
from lazy_dagster.registry import Registry
from lazy_dagster.registry.secrets import mask_secrets

MAX_READ_BYTES = 1_000_000
MAX_FIELDS = 50
MAX_TABLES = 5
_WIDTH = 120


def preview(
    registry: Registry, ref: ArtifactRef[Any], summary: Summary, rows: int = MAX_ROWS
) -> str:
    """`rows` is how many records of a list to show."""
    if not isinstance(text := summary.preview, str):
        return _grid(summary)
    is_json = summary.type != "str" and text.startswith(("{", "["))
    if is_json and ref.size <= MAX_READ_BYTES:  # Its summary may end in the middle of a record.
        with registry.artifacts.reading({"": ref}, whole=False) as stored:
            return "\n\n".join(_sections(plain_data(stored[""].manifest), rows))
    return _text(text)


def table(records: Sequence[Mapping[str, Any]]) -> str:
    """A row for each record. It says so if it leaves out columns."""
    names = list(dict.fromkeys(name for record in records for name in record))
    shown = names[:MAX_PREVIEW_COLUMNS]
    cells = tuple(tuple(_cell(record.get(name)) for name in shown) for record in records)
    grid = _grid(Summary("", columns=tuple((_label(name), "") for name in shown), preview=cells))
    return grid + _more(len(names) - len(shown), "columns")


def _sections(data: Any, rows: int) -> Iterator[str]:
    if _is_records(data):
        yield table(data[:rows]) + _more(len(data) - rows, "rows")
    elif isinstance(data, dict) and data:
        lists = [name for name, value in data.items() if _is_records(value)][:MAX_TABLES]
        if fields := [{"field": n, "value": value} for n, value in data.items() if n not in lists]:
            yield table(fields[:MAX_FIELDS]) + _more(len(fields) - MAX_FIELDS, "fields")
        for name in lists:
            yield f"**{escape_cell(_label(name))}** ({len(data[name]):,})"
            yield from _sections(data[name], rows)
    else:
        # The round trip leaves only the types that YAML takes.
        short = json.loads(json.dumps(data[:MAX_TEXT] if isinstance(data, list) else data))
        text = yaml.safe_dump(short, default_flow_style=None, allow_unicode=True, width=_WIDTH)
        yield _text(clip(mask_secrets(text), MAX_TEXT))


def _is_records(data: Any) -> bool:
    return isinstance(data, list) and any(data) and all(isinstance(each, dict) for each in data)


def _label(name: str) -> str:
    return clip(mask_secrets(name))


def _cell(value: Any) -> Cell:
    if value is None or isinstance(value, int | float):
        return value
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return clip(mask_secrets(text), MAX_TEXT // 2)


def _more(count: int, things: str) -> str:
    return f"\n\n… and {count:,} more {things}" if count > 0 else ""


def _text(text: str) -> str:
    """Dagster does not wrap a code block."""
    lines = (textwrap.fill(line, _WIDTH) for line in mask_secrets(text).splitlines())
    return Summary("", preview="\n".join(lines)).markdown()


def _grid(summary: Summary) -> str:
    columns = (_readable(column) for column in zip(*summary.preview, strict=True))
    return replace(summary, preview=tuple(zip(*columns, strict=True))).markdown()


def _readable(column: Sequence[Cell]) -> list[Cell]:
    """Without secrets, a midnight that every row has, or the last digits of a long float."""
    midnight = " 00:00:00"
    are_days = all(cell is None or str(cell).endswith(midnight) for cell in column)

    def shown(cell: Cell) -> Cell:
        if isinstance(cell, str):
            return mask_secrets(cell.removesuffix(midnight) if are_days else cell)
        if isinstance(cell, float) and len(repr(cell)) > 12:
            # Six digits, and for an amount of money no fewer than four decimals.
            return round(cell, 4) if abs(cell) >= 100 else f"{cell:.6g}"
        return cell

    return [*map(shown, column)]
