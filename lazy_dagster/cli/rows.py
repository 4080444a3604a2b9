"""Print the rows of a DuckDB relation as a table, CSV or JSON."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lazy_dagster.cli import formats
from lazy_dagster.cli.output import as_json, out, print_raw, print_table, say, text
from lazy_dagster.codecs.csv_text import csv_line

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

_BATCH = 10_000
# A column of one of these DuckDB, Arrow or pandas types is aligned to the right.
_NUMBER = re.compile(r"(?i)\w*(int(eger)?|float|double|decimal)\d*(\(.*\))?")
_WIDEST_CELL = 60


def print_csv(relation: DuckDBPyRelation) -> None:
    """As PostgreSQL and DuckDB write it: NULL is nothing, and empty text is a pair of quotes."""
    print_raw(csv_line(relation.columns))
    for batch in _as_text(relation).to_arrow_reader(_BATCH):
        rows = zip(*(column.to_pylist() for column in batch.columns), strict=True)
        print_raw("".join(map(csv_line, rows)))


def print_json_rows(relation: DuckDBPyRelation) -> None:
    """An array with an object on each line, written as the rows arrive."""
    separator = "[\n"
    # Selecting again gives columns that share a name different ones, so that none is lost.
    for batch in relation.select("*").to_arrow_reader(_BATCH):
        for row in _records(batch):
            print(separator + as_json(row), end="")
            separator = ",\n"
    print("[]" if separator == "[\n" else "\n]")


def first_rows(relation: DuckDBPyRelation, limit: int) -> list[dict[str, Any]]:
    return _records(relation.limit(limit).to_arrow_table())


def _records(table: Any) -> list[dict[str, Any]]:
    from lazy_dagster.codecs.tables.physical import python_values

    columns = map(python_values, table.column_names, table.columns)
    return [dict(zip(table.column_names, row, strict=True)) for row in zip(*columns, strict=True)]


def print_rows(relation: DuckDBPyRelation, limit: int) -> bool:
    """Print at most `limit` rows. True if there are more."""
    rows = _as_text(relation.limit(limit + 1)).fetchall()
    print_grid(relation.columns, rows[:limit], [str(kind) for kind in relation.types])
    return len(rows) > limit


def print_grid(columns: Sequence[str], rows: Sequence[Sequence[Any]], types: list[str]) -> None:
    """On a terminal, whole columns are left out if need be: a number is never cut short."""
    cells = [[text("NULL", "dim") if cell is None else text(cell) for cell in row] for row in rows]
    shown = len(columns)
    if out.is_terminal:
        room = out.width + 2
        for position, name in enumerate(columns):
            column = [text(name), *(row[position] for row in cells)]
            for cell in column:
                cell.truncate(_WIDEST_CELL, overflow="ellipsis")
            room -= max(cell.cell_len for cell in column) + 2
            if room < 0:
                shown = max(position, 1)
                break
    align = "".join("r" if _NUMBER.fullmatch(kind) else "l" for kind in types[:shown])
    print_table(columns[:shown], (row[:shown] for row in cells), align)
    if hidden := columns[shown:]:
        say(text(f"{formats.count(len(hidden), 'more column')}: {formats.some(hidden)}", "dim"))


def _as_text(relation: DuckDBPyRelation) -> DuckDBPyRelation:
    """DuckDB writes every one of its types exactly, which Python's types do not."""
    return relation.select(", ".join(f"#{n + 1}::VARCHAR" for n in range(len(relation.columns))))
