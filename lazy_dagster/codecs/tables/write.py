"""An Arrow table or stream as a node and a parquet part. Every kind of table goes through here.

The part holds physical types. The node holds the rest: the fields that differ from their
physical form, the schema's metadata, and the dictionaries.
"""

import base64
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from lazy_dagster.codecs.base import CodecError, PartKind
from lazy_dagster.codecs.dynamic import CLOSED
from lazy_dagster.codecs.manifest import Node, Writer
from lazy_dagster.codecs.summary import MAX_PREVIEW_COLUMNS, MAX_ROWS
from lazy_dagster.codecs.tables import parquet
from lazy_dagster.codecs.tables.hashing import TableHasher
from lazy_dagster.codecs.tables.physical import (
    convert,
    describe,
    physical_type,
    plain_type,
    sql_names,
)

Batches = Callable[[], Iterable[pa.RecordBatch]]


@contextmanager
def in_column(name: object) -> Iterator[None]:
    """Name the column in any error, Arrow's included."""
    try:
        yield
    except CodecError as error:
        raise error.inside(f" column {name!r}") from error.__cause__
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        raise CodecError(f"cannot be stored exactly: {error}", f" column {name!r}") from error


def schema_to_text(schema: pa.Schema) -> str:
    """A schema in Arrow's own format."""
    return base64.b64encode(schema.serialize()).decode()


def schema_from_text(text: str) -> pa.Schema:
    """The schema that `schema_to_text` wrote."""
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))


class TablePart:
    """The parquet file of a table in memory, or of a stream that has yet to be read."""

    kind: PartKind = "parquet"

    def __init__(self, node: Node, schema: pa.Schema, kept: Sequence[int]) -> None:
        self.node, self.schema = node, schema
        self.hash: str | None = None
        self.head: list[pa.ChunkedArray] = []
        """The first rows of the first columns, for the summary."""
        self.type_names: Sequence[object] = schema.types
        fields = []
        for name, field in zip(node["columns"], schema, strict=True):
            with in_column(field.name):
                fields.append(pa.field(name, physical_type(field.type)))
        # SQL cannot read a file with no columns.
        self.physical = pa.schema(fields or [("_", pa.null())])
        self._dictionaries = {at: pa.nulls(0, physical_type(schema[at].type)) for at in kept}
        self._rows: list[pa.Table] | Batches | None = None

    def fill(self, rows: pa.Table | Batches) -> None:
        """Take the rows: hash a table now, a stream when it is written."""
        self._rows = rows if callable(rows) else list(self._hashed([rows]))

    def write(self, sink: IO[bytes]) -> None:
        if (rows := self._rows) is None:
            raise CodecError("a stream can be written only once")
        self._rows = None if callable(rows) else rows
        tables = self._hashed(self._grouped(rows())) if callable(rows) else rows
        parquet.write_file(sink, self.physical, tables)

    def _grouped(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
        held, size, rows = [], 0, 0
        for batch in batches:
            if not batch.schema.equals(self.schema):
                raise CodecError(f"a batch's columns differ from its stream's:\n{batch.schema}")
            held.append(pa.concat_batches([batch]))  # a copy: its source may refill the buffers
            size, rows = size + batch.nbytes, rows + batch.num_rows
            if size >= parquet.GROUP_BYTES or rows >= parquet.GROUP_ROWS or len(held) >= 4096:
                yield pa.Table.from_batches(held)
                held, size, rows = [], 0, 0
        if held:
            yield pa.Table.from_batches(held)

    def _hashed(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        hasher = TableHasher(self.physical)
        for table in tables:
            physical = self._to_physical(table)
            hasher.update(physical)
            if not self.node["rows"]:
                self.head = table.slice(0, MAX_ROWS).columns[:MAX_PREVIEW_COLUMNS]
            self.node["rows"] += table.num_rows
            yield physical
        if self._dictionaries:
            self.node["dictionaries"] = {
                str(at): CLOSED.pack(values.cast(plain_type(values.type)).to_pylist(), Writer())
                for at, values in self._dictionaries.items()
            }
        self.hash = hasher.hexdigest()

    def _to_physical(self, table: pa.Table) -> pa.Table:
        columns = table.columns or [pa.chunked_array([pa.nulls(table.num_rows)])]
        for at, (column, kind) in enumerate(zip(columns, self.physical.types, strict=True)):
            if column.type != kind:
                with in_column(self.schema[at].name):
                    columns[at] = convert(column, kind)
                    if at in self._dictionaries:
                        self._note_dictionary(at, column)
        return pa.Table.from_arrays(columns, schema=self.physical)

    def _note_dictionary(self, at: int, column: pa.ChunkedArray) -> None:
        known = self._dictionaries[at]
        found = pa.chunked_array([c.dictionary for c in column.chunks], column.type.value_type)
        both = pa.chunked_array([known, *convert(found, known.type).chunks])
        self._dictionaries[at] = known = pc.unique(both).drop_null()
        pa.scalar(max(0, len(known) - 1), column.type.index_type)  # raises if they outgrow it


def _nests_an_order(kind: pa.DataType) -> bool:
    inner = (kind.field(at).type for at in range(kind.num_fields))
    return any(getattr(child, "ordered", False) or _nests_an_order(child) for child in inner)


def pack_table(
    tag: str,
    schema: pa.Schema,
    rows: pa.Table | Batches,
    writer: Writer,
    *,
    unordered_dictionaries: bool = True,
) -> Node:
    """Add a table's part to the writer and return its node, which a stream completes later."""
    node: Node = {"$": tag, "columns": sql_names(schema.names), "rows": 0}
    kept = [
        at
        for at, kind in enumerate(schema.types)
        if pa.types.is_dictionary(kind) and (kind.ordered or unordered_dictionaries)
    ]
    for field in schema if unordered_dictionaries else ():
        if _nests_an_order(field.type):
            raise CodecError(
                "the order of a nested dictionary cannot be kept; cast it",
                f" column {field.name!r}",
            )
    part = TablePart(node, schema, kept)
    own = {
        at: field
        for at, (field, physical) in enumerate(zip(schema, part.physical, strict=False))
        if not field.equals(physical, check_metadata=True)
    }
    # Always present, so that a table has the same node with or without a hint.
    node["hint"] = writer.add_hint(
        [list(own), schema_to_text(pa.schema(own.values(), schema.metadata))]
        if own or schema.metadata
        else None
    )
    described = {at: describe(field) for at, field in own.items()}
    node["fields"] = [[at, d] for at, d in described.items() if d != describe(part.physical[at])]
    node["metadata"] = describe(pa.field("", pa.null(), metadata=schema.metadata))[3]
    node["part"] = writer.add_part(part)
    part.fill(rows)
    return node
