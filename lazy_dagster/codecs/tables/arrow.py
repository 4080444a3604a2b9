"""Arrow tables, record batches and streams of them."""

from typing import Any

import pyarrow as pa
import pyarrow.csv  # for its streaming reader, one of the stream classes

from lazy_dagster.codecs.manifest import Leaf, Node, Writer
from lazy_dagster.codecs.tables.scan import Rows, Scan
from lazy_dagster.codecs.tables.write import pack_table


def _pack(value: Any, writer: Writer) -> Node:
    if isinstance(value, pa.RecordBatchReader):
        return pack_table("arrow", value.schema, lambda: value, writer)
    table = value if isinstance(value, pa.Table) else pa.Table.from_batches([value])
    return pack_table("arrow", value.schema, table, writer)


def read_table(rows: Rows) -> pa.Table:
    """All the rows in memory."""
    return rows.table()


def read_batch(rows: Rows) -> pa.RecordBatch:
    """All the rows in one batch."""
    table = rows.table()
    return pa.record_batch([c.combine_chunks() for c in table.columns], schema=table.schema)


def read_stream(rows: Rows) -> pa.RecordBatchReader:
    """A stream that holds one row group at a time."""
    return pa.RecordBatchReader.from_batches(rows.schema, rows.batches())


def _stream_classes(cls: type = pa.RecordBatchReader) -> list[type]:
    return [cls, *(found for sub in cls.__subclasses__() for found in _stream_classes(sub))]


LEAVES = (
    Leaf(
        "arrow",
        (pa.Table, pa.RecordBatch, *_stream_classes()),
        _pack,
        lambda node, reader: Scan(node, reader).table(),
    ),
)
