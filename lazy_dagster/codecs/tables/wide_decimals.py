"""Decimals of over 38 digits, which DuckDB would round to a DOUBLE as it reads a file.

A user's query is refused them. Checks, diffs and snapshots get their digits from Arrow, as text.
"""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from lazy_dagster.codecs.base import Source
from lazy_dagster.codecs.tables.parquet import open_native, reader_of
from lazy_dagster.codecs.tables.physical import convert, physical_type, sql_names
from lazy_dagster.codecs.tables.sql_types import Path, refusal

Wide = dict[tuple[str, Path], pa.Decimal256Type]
"""The type of each wide decimal, by its column and its path in that column."""


def wide_in(names: Iterable[str], kinds: Iterable[pa.DataType]) -> Wide:
    """The wide decimals in columns with these names and types."""
    columns = ((name, physical_type(kind)) for name, kind in zip(names, kinds, strict=True))
    return {(name, path): leaf for name, kind in columns for path, leaf in _find(kind, ())}


def wide_in_file(source: Source) -> Wide:
    """The wide decimals in a table's file."""
    with open_native(source) as native:
        schema = reader_of(native).schema_arrow
    return wide_in(schema.names, schema.types)


def _find(kind: pa.DataType, path: Path) -> Iterator[tuple[Path, pa.DataType]]:
    if pa.types.is_decimal256(kind):
        yield path, kind
    elif pa.types.is_large_list(kind):
        yield from _find(kind.value_type, (*path, "child"))
    elif pa.types.is_map(kind):
        yield from _find(kind.key_type, (*path, "key"))
        yield from _find(kind.item_type, (*path, "value"))
    elif pa.types.is_struct(kind):
        for name, field in zip(sql_names(kind.names), kind, strict=True):
            yield from _find(field.type, (*path, name.lower()))


def too_wide(column: str, cell: str) -> str:
    """The SQL for a wide decimal, which fails a query that reads a value."""
    problem = (
        f"Column {column!r} is a decimal of over 38 digits, which SQL would round. Before you "
        "store it, quantize it to fewer places (in Arrow, cast it to decimal128), or store floats."
    )
    # As a decimal with no places, it leaves the column exact in the other partitions.
    return refusal(f"{cell} ISNULL", "NULL::DECIMAL(38, 0)", problem)


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column with its wide decimals as text, each with all the places of its type."""
    physical = convert(column, physical_type(column.type))
    return convert(physical, _text_type(physical.type))


def read_as_text(source: Source, names: set[str]) -> pa.Table:
    """These columns of a table's file, with their wide decimals as text."""
    with open_native(source) as native:
        file = reader_of(native)
        chosen = ((at, name) for at, name in enumerate(file.schema_arrow.names) if name in names)
        return pa.table({name: as_text(file.read_column(at)) for at, name in chosen})


def _text_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_large_list(kind):
        return pa.large_list(_text_type(kind.value_type))
    if pa.types.is_map(kind):
        return pa.map_(_text_type(kind.key_type), _text_type(kind.item_type))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _text_type(field.type)) for field in kind])
    return pa.large_string() if pa.types.is_decimal256(kind) else kind
