"""DuckDB relations. One is stored as the Arrow table that its query gives, a batch at a time."""

import functools
import os
import threading
from collections.abc import Iterator

import duckdb
import pyarrow as pa

from lazy_dagster.codecs.base import CodecError
from lazy_dagster.codecs.manifest import Leaf, Node, Writer
from lazy_dagster.codecs.tables import arrow
from lazy_dagster.codecs.tables.scan import Rows
from lazy_dagster.codecs.tables.sql_types import anywhere, identifier, parts, read_parquet, scanned
from lazy_dagster.codecs.tables.write import pack_table

_BATCH_ROWS = 1 << 15
# Arrow would get these without their offset, as DuckDB's private bytes, or not at all.
_LOST = ("time with time zone", "bit", "bignum", "variant")
# The values that would wrap around on their way to Arrow, and the SQL that finds one.
_TOO_LARGE = {
    "hugeint": ("HUGEINT of over 38 digits", "TRY_CAST({0} AS DECIMAL(38)) ISNULL AND {0} NOTNULL"),
    "uhugeint": ("UHUGEINT of over 38 digits", f"{{0}} > {'9' * 38}::UHUGEINT"),
    "interval": ("INTERVAL with over 2,562,046 hours", "abs(hour({0})) > 2562046"),
}


def _pack(relation: duckdb.DuckDBPyRelation, writer: Writer) -> Node:
    guards = {}
    for at, (name, kind) in enumerate(zip(relation.columns, relation.types, strict=True), 1):
        for path, leaf in parts(kind):
            if leaf.id in _LOST:
                raise _refusal(name, str(leaf))
            if leaf.id in _TOO_LARGE:
                what, test = _TOO_LARGE[leaf.id]
                guards[anywhere(f"#{at}", kind, path, test)] = name, what
    schema = relation.limit(0).to_arrow_table().schema
    guarded = relation.project(", ".join(["*", *guards])) if guards else relation

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in guarded.to_arrow_reader(_BATCH_ROWS):
            for found, fault in zip(batch.columns[len(schema) :], guards.values(), strict=True):
                if found.true_count:
                    raise _refusal(*fault)
            yield pa.record_batch(batch.columns[: len(schema)], schema=schema)

    return pack_table("arrow", schema, batches, writer)


def _refusal(column: str, what: str) -> CodecError:
    return CodecError(f"parquet holds no {what}; cast it, as to VARCHAR", f" column {column!r}")


@functools.lru_cache(maxsize=64)
def _connection(pid: int, thread: int) -> duckdb.DuckDBPyConnection:
    """Relations can be joined only on one connection, which serves only one thread at a time."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("set TimeZone = 'UTC'")
    return connection


def read_relation(rows: Rows) -> duckdb.DuckDBPyRelation:
    """A relation straight on the file where that gives the same values, else on rows in memory."""
    connection = _connection(os.getpid(), threading.get_ident())
    file, kinds = rows.whole_file(), rows.schema.types
    if not kinds:
        raise CodecError("a relation needs at least one column, and this table has none")
    if file is None or any("duration" in str(t) or "interval" in str(t) for t in kinds):
        return connection.from_arrow(rows.table())
    path, names = file
    relation = connection.sql(f"FROM {read_parquet([path])}")
    types = dict(zip(relation.columns, relation.types, strict=True))
    cells = (f"{scanned(identifier(name), types[name])} AS {identifier(name)}" for name in names)
    return relation.project(", ".join(cells))


LEAVES = (Leaf("arrow", (duckdb.DuckDBPyRelation,), _pack, arrow.LEAVES[0].unpack),)
