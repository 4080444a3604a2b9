"""The casts that let DuckDB unite columns of different types without changing a value.

Left alone, it unites DECIMAL(38,1) with DECIMAL(38,3) by dropping two digits, a float with any
exact number by rounding it, numbers with a blank column of text as text, and two enums as text.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from duckdb import DuckDBPyRelation
from duckdb.sqltypes import VARCHAR, DuckDBPyType

from lazy_dagster.codecs.tables.column_types import Place, common_order, enum, unordered
from lazy_dagster.codecs.tables.sql_types import (
    Columns,
    Path,
    anywhere,
    identifier,
    parts,
    refusal,
    rewritten,
)

Shape = TypeVar("Shape")

_FIRST_ROWS = 2048
_INTEGERS = {sign + size for sign in ("", "u") for size in ("tinyint", "smallint", "integer")}
NUMBERS = {*_INTEGERS, "bigint", "ubigint", "hugeint", "uhugeint", "float", "double", "decimal"}


def types_of(relation: DuckDBPyRelation) -> Columns:
    """A relation's columns and their types."""
    return dict(zip(relation.columns, relation.types, strict=True))


def blank_in(rows: DuckDBPyRelation, places: Sequence[Place]) -> list[Place]:
    """Those of the places that have no values. For most, the first rows decide it."""
    blank, types = list(places), types_of(rows)
    for some in (rows.limit(_FIRST_ROWS), rows):
        if blank:
            tests = (anywhere(identifier(c), types[c], path, "{0} NOTNULL") for c, path in blank)
            (found,) = some.aggregate(", ".join(f"bool_or({test})" for test in tests)).fetchall()
            blank = [place for place, has_value in zip(blank, found, strict=True) if not has_value]
    return blank


def widenings(
    shapes: Mapping[Shape, Columns],
    blank: Callable[[Shape, list[Place]], list[Place]],
    as_text: Container[str] = (),
) -> dict[Shape, dict[str, str]]:
    """For each shape, the SQL that lets its columns unite with the others' by name.

    `blank` tells which of some places have no values in a shape, and so do not affect the type.
    Numbers of different types become text in the columns that `as_text` has, in lower case.
    """
    found: dict[Place, dict[Shape, DuckDBPyType]] = defaultdict(dict)
    for shape, columns in shapes.items() if len(shapes) > 1 else ():
        for name, kind in columns.items():
            for path, part in parts(kind):
                found[name.lower(), path][shape] = part
    said = {place: kinds for place, kinds in found.items() if len({*map(str, kinds.values())}) > 1}
    disputed = {
        shape: {name: kind for name, kind in columns.items() if (name.lower(), ()) in said}
        for shape, columns in shapes.items()
    }
    for shape, columns in disputed.items():
        places = [(name, path) for name, kind in columns.items() for path, _ in parts(kind)]
        places = [(name, path) for name, path in places if (name.lower(), path) in said]
        for name, path in blank(shape, places) if places else ():
            if len(kinds := said[name.lower(), path]) > 1:  # If all are blank, the last decides.
                del kinds[shape]

    beside = {
        place: list({str(k): k for k in kinds.values()}.values()) for place, kinds in said.items()
    }
    enums = {place: _common_enum(kinds) for place, kinds in beside.items()}

    def united(shape: Shape, name: str, cell: str, own: DuckDBPyType, path: Path) -> str | None:
        place = name.lower(), path
        if place in said and shape not in said[place]:
            return "NULL"
        if len(beside.get(place, ())) < 2:
            return cell
        if (common := enums[place]) != "":
            return _as_enum(name, cell, common)
        text = [VARCHAR] if own.id in NUMBERS and name.lower() in as_text else []
        return _widened(name, beside[place] + text, cell, own)

    return {
        shape: {
            c: rewritten(identifier(c), kind, partial(united, shape, c), loosen=True)
            for c, kind in columns.items()
        }
        for shape, columns in disputed.items()
    }


def _common_enum(kinds: list[DuckDBPyType]) -> str | None:
    """The enum that keeps the order of each among `kinds`: "" for no enums, None for a conflict."""
    orders: list[Any] = [dict(kind.children)["values"] for kind in kinds if kind.id == "enum"]
    labels = common_order(orders)
    return None if labels is None else enum(labels) if labels else ""


def _as_enum(column: str, cell: str, common: str | None) -> str:
    if common is None:
        return unordered(column, cell)
    label = f"TRY_CAST(({cell})::VARCHAR AS {common})"
    problem = (
        f"Column {column!r} has ordered categories in one table, and in another a value that is "
        "not among them. Store the column with one type."
    )
    return f"coalesce({label}, {refusal(f'{cell} ISNULL', 'NULL', problem)})"


def _widened(column: str, beside: list[DuckDBPyType], cell: str, own: DuckDBPyType) -> str | None:
    """A value as the type that it shares with `beside`. One that does not fit fails the query."""
    ids = {leaf.id for leaf in beside}
    if str(own) in ("UUID", "JSON") and "VARCHAR" in map(str, beside):
        return f"({cell})::VARCHAR"
    if own.id == "geometry" and "blob" in ids:
        return f"st_aswkb({cell})"
    if own.id not in NUMBERS:
        return None
    if "varchar" in ids:
        return f"({cell})::VARCHAR"
    if ids & {"float", "double"}:
        if own.id in ("float", "double", *_INTEGERS):
            return f"({cell})::DOUBLE"
        # A decimal is kept if the float prints as the same number.
        way = "::VARCHAR" if own.id == "decimal" else ""
        double = f"({cell}){way}::DOUBLE"
        problem = (
            f"Column {column!r} is a float in one table and {own} in another, which has a number "
            "that a float would round. Store the column with one type."
        )
        kept = f"TRY_CAST({double}{way} AS {own}) IS NOT DISTINCT FROM {cell}"
        return refusal(kept, double, problem)
    scales = [int(str(dict(leaf.children)["scale"])) for leaf in beside if leaf.id == "decimal"]
    if scales:
        wide = f"TRY_CAST({cell} AS DECIMAL(38, {max(scales)}))"
        problem = (
            f"Column {column!r} has {max(scales)} decimal places in one table, and in another a "
            "number that would then need over 38 digits. Quantize it to fewer places."
        )
        return f"coalesce({wide}, {refusal(f'{cell} ISNULL', 'NULL', problem)})"
    return f"({cell})::HUGEINT" if "uhugeint" in ids else None
