"""The casts that let DuckDB unite columns of different types without rounding a value.

Left alone, it unites DECIMAL(38,1) with DECIMAL(38,3) by dropping two digits, a FLOAT with any
exact number as a FLOAT, and numbers with the text column of an empty table as text.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import duckdb
from duckdb.sqltypes import DOUBLE, DuckDBPyType

from lazy_dagster.registry.query.text import identifier
from lazy_dagster.registry.values.parts import NO_ROWS

Columns = Mapping[str, DuckDBPyType]


def types_of(relation: duckdb.DuckDBPyRelation) -> Columns:
    """A relation's columns and their types."""
    return dict(zip(relation.columns, relation.types, strict=True))


def stars(shapes: Mapping[str, Columns]) -> dict[str, str]:
    """For each shape, a `*` whose columns unite with the others' by name."""
    if len(shapes) < 2:
        return dict.fromkeys(shapes, "*")
    kinds = defaultdict(list)
    for shape, columns in shapes.items():
        for name, kind in () if shape.endswith(NO_ROWS) else columns.items():
            kinds[name.lower()].append(kind)
    scales = {
        name: max((scale for kind in found for scale in _scales(kind)), default=0)
        for name, found in kinds.items()
        if any(kind != found[0] for kind in found)
    }

    def casts(shape: str) -> Iterator[str]:
        for name, own in shapes[shape].items():
            key, cell, kind = name.lower(), identifier(name), own
            if shape.endswith(NO_ROWS) and key in kinds:
                cell, kind = "NULL", kinds[key][0]
            if key in scales:
                kind = _widened(kind, scales[key])
            if kind != own:
                yield f"{cell}::{kind} AS {identifier(name)}"

    replaced = {shape: ", ".join(casts(shape)) for shape in shapes}
    return {shape: f"* REPLACE ({text})" if text else "*" for shape, text in replaced.items()}


def _children(kind: DuckDBPyType) -> dict[str, DuckDBPyType]:
    children = kind.children if kind.id in ("struct", "list", "map") else []
    return {name: child for name, child in children if isinstance(child, DuckDBPyType)}


def _scales(kind: DuckDBPyType) -> Iterator[int]:
    if kind.id == "decimal":
        yield int(str(dict(kind.children)["scale"]))
    for child in _children(kind).values():
        yield from _scales(child)


def _widened(kind: DuckDBPyType, scale: int) -> DuckDBPyType:
    """A number that does not fit the wider type fails its cast, and so the query."""
    children = {name: _widened(child, scale) for name, child in _children(kind).items()}
    match kind.id:
        case "float":
            return DOUBLE
        case "decimal":
            return duckdb.decimal_type(38, scale)
        case "struct":
            return duckdb.struct_type(children)
        case "list":
            return duckdb.list_type(*children.values())
        case "map":
            return duckdb.map_type(*children.values())
    return kind
