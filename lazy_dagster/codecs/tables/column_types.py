"""The SQL types of a table's columns that its file does not show, as its manifest tells them.

Tables that differ only in these share a file, in which an enum is text and an interval a struct.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from duckdb.sqltypes import DuckDBPyType

from lazy_dagster.codecs.dynamic import CLOSED
from lazy_dagster.codecs.manifest import Node, Reader
from lazy_dagster.codecs.tables.mixed_numbers import as_number, as_numbers, exact_type, numbers_in
from lazy_dagster.codecs.tables.sql_types import (
    Columns,
    Path,
    identifier,
    literal,
    parts,
    refusal,
    rewritten,
)
from lazy_dagster.codecs.tables.wide_decimals import too_wide

Labels = tuple[str, ...]
Place = tuple[str, Path]
"""A column's name, and the path to a part of it, which is empty for the whole."""
Casts = Mapping[Place, str | Labels | None]
"""For each place its type, or the labels of its enum, or None if SQL cannot keep its order."""
TOO_WIDE = "too wide"
"""The cast of a decimal that SQL would round."""
MIXED = "numbers as "
"""Starts the cast of numbers that are stored as text. Their type follows, if they have one."""

_POLARS_LABELS = b"_PL_ENUM_VALUES2".hex()
MAY_NEED_CASTS = re.compile(rb'"(sql|json|dictionary|category|month_day_nano_interval)"')
"""Finds every manifest for which `casts_of` gives any, without parsing it."""


def casts_of(node: Node, reader: Reader) -> Casts:
    """What makes the columns of a table's file into those that were stored."""
    names = node["columns"]
    casts: dict[Place, str | Labels | None] = {}
    for at, (_, kind, _, metadata) in node["fields"]:
        casts |= {(names[at], path): cast for path, cast in _in_field(kind, metadata, ())}
        if stored := node.get("dictionaries", {}).get(str(at)):
            _, values, index, is_ordered = kind
            labels = CLOSED.read(stored, reader)
            # DuckDB does not mark an enum as ordered, but only it picks such an index for text.
            width = next(bits for bits in (8, 16, 32) if len(labels) < 2**bits)
            if is_ordered or (values == "string" and index == f"uint{width}" and not metadata):
                are_texts = values == "string" or re.fullmatch(r"u?int\d+", str(values))
                casts |= _ordered(names[at], labels, bool(are_texts))
    for at, (name, notes) in enumerate(zip(names, node.get("notes", ()), strict=False)):
        if numbers := numbers_in(node, reader, at):
            casts[name, ()] = MIXED + (exact_type(numbers) or "")
        match notes.get("level", notes).get("dtype") if isinstance(notes, dict) else notes:
            case ["category", {"range": bounds}, True]:
                casts |= _ordered(name, list(range(*bounds)), True)
            case ["category", {"v": stored} as index, is_ordered]:
                are_objects = index.get("dtype") == "|O"
                labels = list(CLOSED.read(stored, reader)) if is_ordered or are_objects else []
                if are_objects and (numbers := as_numbers(labels)):
                    casts[name, ()] = MIXED + (exact_type(numbers) or "")
                if is_ordered:
                    casts |= _ordered(name, labels, all(map(_is_spelt_alike, labels)))
    return casts | {(names[at], ()): kind for at, kind in node.get("sql", ())}


def huge_integers(types: Columns) -> Casts:
    """The casts of an Arrow table's HUGEINTs, such as sums, which DuckDB gives it as decimals."""
    found = ((name, path, part) for name, kind in types.items() for path, part in parts(kind))
    return {(name, path): "HUGEINT" for name, path, part in found if str(part) == "DECIMAL(38,0)"}


def _is_spelt_alike(label: Any) -> bool:
    """Whether `str` gives the text that SQL sees: text, a whole number, or a bin of pandas."""
    is_whole = hasattr(label, "__index__") and not isinstance(label, bool)
    return isinstance(label, str) or is_whole or hasattr(label, "closed")


def _ordered(column: str, labels: list[Any], are_texts: bool) -> Casts:
    """Numbers and times that are in their own order stay what they are."""
    try:
        is_text = any(isinstance(label, str) or hasattr(label, "closed") for label in labels)
        if not is_text and labels == sorted(labels):
            return {}
    except TypeError:
        pass
    return {(column, ()): tuple(dict.fromkeys(map(str, labels))) if are_texts else None}


def _in_field(kind: Any, metadata: Any, path: Path) -> Iterator[tuple[Path, str | Labels]]:
    """The intervals and polars enums in a field, as `describe` gives it."""
    match kind:
        case "month_day_nano_interval":
            yield path, "INTERVAL"
        case ["dictionary", *_] if packed := dict(metadata).get(_POLARS_LABELS):
            yield path, tuple(_polars_labels(bytes.fromhex(packed)))
        case ["dictionary", inner, *_] | [_, str(), inner] if kind[0] not in ("map", "list"):
            yield from _in_field(inner, (), path)  # The second form is an extension type.
        case ["list", [item, _, metadata], _]:
            yield from _in_field(item, metadata, (*path, "child"))
        case ["map", key, [item, _, metadata], _]:
            yield from _in_field(key, (), (*path, "key"))
            yield from _in_field(item, metadata, (*path, "value"))
        case ["struct", fields]:
            for name, child, _, metadata in fields:
                yield from _in_field(child, metadata, (*path, name.lower()))


def _polars_labels(packed: bytes) -> Iterator[str]:
    """Each is its length in bytes, a semicolon, and its text."""
    end = 0
    while end < len(packed):
        start = packed.index(b";", end) + 1
        end = start + int(packed[end : start - 1])
        yield packed[start:end].decode()


def common_order(orders: Iterable[Sequence[str]]) -> Labels | None:
    """All the labels in an order that agrees with each of `orders`; None if they conflict."""
    sorter: TopologicalSorter[str] = TopologicalSorter()
    for labels in orders:
        for at, label in enumerate(labels):
            sorter.add(label, *labels[max(0, at - 1) : at])
    try:
        return tuple(sorter.static_order())
    except CycleError:
        return None


def enum(labels: Labels) -> str:
    """The SQL type with these labels."""
    return f"ENUM({', '.join(map(literal, labels))})"


def unordered(column: str, cell: str) -> str:
    """The SQL for a column whose order cannot be kept, which fails a query that reads a value."""
    problem = (
        f"SQL cannot keep the order of the categories of column {column!r}. Store them as text, "
        "in the same order in every table, or store the column unordered."
    )
    return refusal(f"{cell} ISNULL", cell, problem)


def restored(column: str, kind: DuckDBPyType, casts: Casts, plain: bool = False) -> str:
    """The SQL for a column, which was read as `kind`, in the type that it was stored with.

    With `plain`, only text becomes an enum.
    """
    cell = identifier(column)
    # With `can_have_nan`, DuckDB would answer max() of a bare column with NaN, from statistics.
    if any(part.id in ("float", "double") for _, part in parts(kind)):
        cell = f"CASE WHEN {cell} IS NOT NULL THEN {cell} END"

    def cast(cell: str, own: DuckDBPyType, path: Path) -> str:
        target = casts.get((column, path), "")
        if plain and own.id != "varchar" and not isinstance(target, str):
            return cell
        if target is None:
            return unordered(column, cell)
        if target == TOO_WIDE:
            return too_wide(column, cell)
        if isinstance(target, tuple):
            return f"({cell})::VARCHAR::{enum(target)}" if target else cell
        if target.startswith(MIXED):
            is_text = own.id == "varchar"  # A categorical's labels may share a type after all.
            return as_number(column, cell, target.removeprefix(MIXED)) if is_text else cell
        if target == "INTERVAL" and own.id == "struct":
            return _interval(cell)
        return f"({cell})::{target}" if target else cell

    def nested(cell: str, own: DuckDBPyType, path: Path) -> str | None:
        return cast(cell, own, path) if path and (column, path) in casts else None

    return cast(rewritten(cell, kind, nested), kind, ())


def _interval(cell: str) -> str:
    """Parquet has no exact type for an interval, so it holds a struct. See `physical_type`."""
    months, days, rest = (f"({cell}).{name}" for name in ("months", "days", "nanoseconds"))
    span = f"to_months({months}) + to_days({days}) + to_microseconds({rest} // 1000)"
    return refusal(f"coalesce({rest} % 1000, 0) = 0", span, "An INTERVAL holds no nanoseconds.")
