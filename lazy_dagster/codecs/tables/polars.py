"""Polars frames, eager and lazy, and series."""

from collections.abc import Iterator
from typing import cast

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from polars.io.plugins import register_io_source

from lazy_dagster.codecs.base import CodecError
from lazy_dagster.codecs.manifest import Leaf, Node, Writer
from lazy_dagster.codecs.tables.physical import as_duration
from lazy_dagster.codecs.tables.scan import Rows, Scan
from lazy_dagster.codecs.tables.write import in_column, pack_table

_PLAIN = (pa.bool_(), pa.large_string(), pa.date32())
_SURE = {pl.Boolean, pl.Int32, pl.Int64, pl.Float32, pl.Float64, pl.String, pl.Date, pl.Datetime}


def _to_arrow(frame: pl.DataFrame) -> pa.Table:
    return frame.to_arrow(compat_level=pl.CompatLevel.oldest())


def _from_arrow(table: pa.Table) -> pl.DataFrame:
    for at, field in enumerate(table.schema):
        if field.type in _PLAIN or pa.types.is_integer(field.type):
            continue
        column, where = as_duration(table.column(at)), f"column {field.name!r}"
        if "decimal256" in str(column.type):  # polars would panic
            raise CodecError("polars holds no decimal of over 38 digits", where)
        if "month_day_nano_interval" in str(column.type):
            raise CodecError("polars holds no INTERVAL that is nested or has months", where)
        if pa.types.is_time(column.type) and _reaches_midnight(column):  # It would become null.
            raise CodecError("polars holds no TIME of 24:00:00", where)
        if column.type != field.type:
            table = table.set_column(at, field.name, column)
    frame = cast(pl.DataFrame, pl.from_arrow(table, rechunk=False))
    if "" in table.column_names:  # polars would make up a name.
        frame.columns = table.column_names
    return frame


def _reaches_midnight(times: pa.ChunkedArray) -> bool:
    latest = pc.max(times).cast(pa.time64("ns"))
    return bool(latest.is_valid and latest.value >= 86_400 * 10**9)


def _check_types(schema: pl.Schema) -> None:
    for kind, name in {k: n for n, k in schema.items() if type(k) not in _SURE}.items():
        with in_column(name):
            empty = None if "Object" in str(kind) else pl.DataFrame(schema={"_": kind})
            if empty is None or _from_arrow(_to_arrow(empty)).schema != empty.schema:
                raise CodecError(f"parquet cannot hold {kind}; cast the column")


def _pack(value: pl.DataFrame | pl.LazyFrame, writer: Writer, tag: str = "polars") -> Node:
    _check_types(value.collect_schema())
    # The dictionary of a Categorical depends on what else the process has seen.
    if isinstance(value, pl.DataFrame):
        table = _to_arrow(value)
        return pack_table(tag, table.schema, table, writer, unordered_dictionaries=False)
    empty = _to_arrow(pl.DataFrame(schema=value.collect_schema()))

    def batches() -> Iterator[pa.RecordBatch]:
        for frame in value.collect_batches():
            yield from _to_arrow(frame).to_batches()

    return pack_table(tag, empty.schema, batches, writer, unordered_dictionaries=False)


def _is_plain(kind: pa.DataType) -> bool:
    """Whether polars reads this type from parquet as it does from Arrow. Nulls it does not."""
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    return bool(is_number or pa.types.is_timestamp(kind) or kind in _PLAIN)


def read_frame(rows: Rows) -> pl.DataFrame:
    """All the rows in memory."""
    # Its own reader is faster, but checks no page: use it for a whole file, which the store checks.
    is_whole = isinstance(rows, Scan) and rows.columns is None and rows.is_physical
    if is_whole and (file := rows.whole_file()) and all(map(_is_plain, set(rows.schema.types))):
        return pl.read_parquet(file[0], glob=False, hive_partitioning=False)
    return _from_arrow(rows.table())


def read_series(rows: Rows) -> pl.Series:
    """The one column of a table."""
    frame = read_frame(rows)
    if frame.width != 1:
        raise CodecError(f"a Series has one column and this table has {frame.width}; choose one")
    return frame.to_series()


def read_lazy(rows: Rows) -> pl.LazyFrame:
    """A query that reads nothing until it is collected."""
    schema = _from_arrow(rows.schema.empty_table()).schema
    if (file := rows.whole_file()) and not any(map(pa.types.is_time, rows.schema.types)):
        path, names = file
        direct = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        direct = direct.select(pl.nth(list(map(direct.collect_schema().names().index, names))))
        if direct.collect_schema() == schema:
            return direct

    def source(
        columns: list[str] | None, test: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        for batch in rows.batches():
            frame = _from_arrow(pa.table(batch))
            if limit is not None:
                frame = frame.head(limit)
                limit -= frame.height
            frame = frame if test is None else frame.filter(test)
            yield frame if columns is None else frame[columns]
            if limit == 0:
                return

    return register_io_source(source, schema=schema)


LEAVES = (
    Leaf("polars", (pl.DataFrame, pl.LazyFrame), _pack, lambda n, r: read_frame(Scan(n, r))),
    Leaf(
        "polars.series",
        (pl.Series,),
        lambda series, writer: _pack(series.to_frame(), writer, "polars.series"),
        lambda node, reader: read_series(Scan(node, reader)),
    ),
)
