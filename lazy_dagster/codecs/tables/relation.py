"""DuckDB relations. One is stored as the Arrow table that its query gives, a batch at a time."""

from __future__ import annotations

import functools
import glob
import os
import threading

import duckdb

from lazy_dagster.codecs.base import CodecError
from lazy_dagster.codecs.manifest import Leaf, Node, Writer
from lazy_dagster.codecs.tables import arrow
from lazy_dagster.codecs.tables.scan import Rows
from lazy_dagster.codecs.tables.write import pack_table

_BATCH_ROWS = 1 << 15


def _pack(relation: duckdb.DuckDBPyRelation, writer: Writer) -> Node:
    schema = relation.limit(0).to_arrow_table().schema
    return pack_table("arrow", schema, lambda: relation.to_arrow_reader(_BATCH_ROWS), writer)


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
    settings = "hive_partitioning = false, can_have_nan = true"  # Statistics leave NaN out.
    relation = connection.sql(
        f"FROM read_parquet({duckdb.ConstantExpression(glob.escape(path))}, {settings})"
    )
    types = dict(zip(relation.columns, relation.types, strict=True))
    return relation.project(", ".join(scanned(name, types.get(name)) for name in names))


def scanned(name: str, kind: object) -> str:
    """A column of a file read with `can_have_nan`, for a select list.

    DuckDB answers max() of a bare column from the file's statistics, which then always say NaN.
    """
    column = '"{}"'.format(name.replace('"', '""'))
    has_floats = "FLOAT" in str(kind) or "DOUBLE" in str(kind)
    return f"CASE WHEN {column} IS NOT NULL THEN {column} END AS {column}" if has_floats else column


LEAVES = (Leaf("arrow", (duckdb.DuckDBPyRelation,), _pack, arrow.LEAVES[0].unpack),)
