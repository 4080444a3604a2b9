"""The casts that let DuckDB unite columns of different types without changing a value.

Left alone, it unites DECIMAL(38,1) with DECIMAL(38,3) by dropping two digits, a float with any
exact number by rounding it, and numbers with a blank column of text as text.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from duckdb import DuckDBPyRelation
from duckdb.sqltypes import DuckDBPyType

from lazy_dagster.codecs.tables.sql_types import Path, leaves, rewritten, scanned
from lazy_dagster.registry.query.text import identifier, literal

Columns = Mapping[str, DuckDBPyType]

_FIRST_ROWS = 2048
_INTEGERS = {sign + size for sign in ("", "u") for size in ("tinyint", "smallint", "integer")}
NUMBERS = {*_INTEGERS, "bigint", "ubigint", "float", "double", "decimal"}


def types_of(relation: DuckDBPyRelation) -> Columns:
    """A relation's columns and their types."""
    return dict(zip(relation.columns, relation.types, strict=True))


def blank_in(rows: DuckDBPyRelation, columns: Sequence[str]) -> list[str]:
    """Those of the columns that have no values. For most, the first rows tell."""
    blank = list(columns)
    for part in (rows.limit(_FIRST_ROWS), rows):
        if blank:
            (counts,) = part.aggregate(
                ", ".join(f"count({identifier(c)})" for c in blank)
            ).fetchall()
            blank = [column for column, count in zip(blank, counts, strict=True) if not count]
    return blank


def stars(
    shapes: Mapping[str, Columns], blank: Callable[[str, list[str]], list[str]]
) -> dict[str, str]:
    """For each shape, a `*` whose columns unite with the others' by name.

    `blank` tells which of some columns have no values in a shape, and so no say in their type.
    """
    found = defaultdict(set)
    for columns in shapes.values() if len(shapes) > 1 else ():
        for name, kind in columns.items():
            found[name.lower()].add(str(kind))
    disputed = {
        shape: [name for name in columns if len(found[name.lower()]) > 1]
        for shape, columns in shapes.items()
    }
    blanks = {shape: blank(shape, names) if names else [] for shape, names in disputed.items()}
    said: dict[str, list[DuckDBPyType]] = defaultdict(list)
    unsaid: dict[str, list[DuckDBPyType]] = defaultdict(list)
    for shape, names in disputed.items():
        for name in names:
            (unsaid if name in blanks[shape] else said)[name.lower()].append(shapes[shape][name])

    def casts(shape: str) -> Iterator[str]:
        for name in disputed[shape]:
            cell, kind = identifier(name), shapes[shape][name]
            kinds = said[name.lower()] or [max(unsaid[name.lower()], key=str)]
            if name in blanks[shape]:
                cell, kind = scanned(f"NULL::{kinds[0]}", kinds[0]), kinds[0]
            yield f"{rewritten(cell, kind, partial(_widened, name, kinds))} AS {identifier(name)}"

    return {shape: replacing(casts(shape)) for shape in shapes}


def replacing(columns: Iterator[str]) -> str:
    """A `*` in which these columns, each an expression AS a name, replace their namesakes."""
    return f"* REPLACE ({text})" if (text := ", ".join(columns)) else "*"


def _widened(
    column: str, kinds: list[DuckDBPyType], cell: str, own: DuckDBPyType, path: Path
) -> str | None:
    """A number as the type that it shares with `kinds`. One that does not fit fails the query."""
    beside = [leaf for kind in kinds for at, leaf in leaves(kind) if at == path]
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
