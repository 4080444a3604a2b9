"""The casts that let DuckDB unite columns of different types without changing a value.

Left alone, it unites DECIMAL(38,1) with DECIMAL(38,3) by dropping two digits, a float with any
exact number by rounding it, and numbers with a blank column of text as text.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from duckdb import DuckDBPyRelation
from duckdb.sqltypes import DuckDBPyType

from lazy_dagster.codecs.tables.sql_types import (
    Columns,
    Path,
    anywhere,
    identifier,
    literal,
    parts,
    rewritten,
)

Place = tuple[str, Path]
"""A column's name, and the path to a part of it, which is empty for the whole."""

_FIRST_ROWS = 2048
_INTEGERS = {sign + size for sign in ("", "u") for size in ("tinyint", "smallint", "integer")}
NUMBERS = {*_INTEGERS, "bigint", "ubigint", "float", "double", "decimal"}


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


def stars(
    shapes: Mapping[str, Columns], blank: Callable[[str, list[Place]], list[Place]]
) -> dict[str, str]:
    """For each shape, a `*` whose columns unite with the others' by name.

    `blank` tells which of some places have no values in a shape, and so do not affect the type.
    """
    found: dict[Place, dict[str, DuckDBPyType]] = defaultdict(dict)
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

    def united(shape: str, name: str, cell: str, own: DuckDBPyType, path: Path) -> str | None:
        if not (kinds := said.get((name.lower(), path))):
            return None
        return _widened(name, list(kinds.values()), cell, own) if shape in kinds else "NULL"

    return {
        shape: replacing(
            f"{rewritten(identifier(c), kind, partial(united, shape, c))} AS {identifier(c)}"
            for c, kind in columns.items()
        )
        for shape, columns in disputed.items()
    }


def replacing(columns: Iterator[str]) -> str:
    """A `*` in which these columns, each an expression AS a name, replace those so named."""
    return f"* REPLACE ({text})" if (text := ", ".join(columns)) else "*"


def _widened(column: str, beside: list[DuckDBPyType], cell: str, own: DuckDBPyType) -> str | None:
    """A number as the type that it shares with `beside`. One that does not fit fails the query."""
    ids = {leaf.id for leaf in beside}
    if own.id not in NUMBERS or all(leaf == own for leaf in beside):
        return None
    if "varchar" in ids:
        return f"({cell})::VARCHAR"
    if ids & {"float", "double"}:
        if own.id in ("float", "double", *_INTEGERS):
            return f"({cell})::DOUBLE"
        # A decimal is kept if the float prints as the same number.
        way = "::VARCHAR" if own.id == "decimal" else ""
        double = f"({cell}){way}::DOUBLE"
        refusal = literal(
            f"Column {column!r} is a float in one table and {own} in another, which has a number "
            "that a float would round. Store the column with one type."
        )
        kept = f"TRY_CAST({double}{way} AS {own}) IS NOT DISTINCT FROM {cell}"
        return f"CASE WHEN {kept} THEN {double} ELSE error({refusal}) END"
    scales = [int(str(dict(leaf.children)["scale"])) for leaf in beside if leaf.id == "decimal"]
    return f"({cell})::DECIMAL(38, {max(scales)})" if scales else None
