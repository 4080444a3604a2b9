"""DuckDB relations. One is stored as the Arrow table that its query gives, a batch at a time."""

import functools
import os
import threading
from collections.abc import Iterator
from typing import cast

import duckdb
import pyarrow as pa

from lazy_dagster.codecs.base import CodecError
from lazy_dagster.codecs.manifest import Leaf, Node, Writer
from lazy_dagster.codecs.tables import arrow
from lazy_dagster.codecs.tables.column_types import (
    MIXED,
    TOO_WIDE,
    Casts,
    casts_of,
    common_order,
    huge_integers,
    restored,
)
from lazy_dagster.codecs.tables.scan import Rows, Scan
from lazy_dagster.codecs.tables.sql_types import Columns, anywhere, identifier, parts, read_parquet
from lazy_dagster.codecs.tables.unite import Union
from lazy_dagster.codecs.tables.wide_decimals import as_text, wide_in
from lazy_dagster.codecs.tables.write import pack_table

_BATCH_ROWS = 1 << 15
# Arrow would get these without their offset, as DuckDB's private bytes, or not at all.
_LOST = ("time with time zone", "bit", "bignum", "variant")
# As their Arrow types, these would give the next query other answers. The node names the column's
# own type, which changes the hash; a hint would let a step reuse its result for the other type.
_DISGUISED = {"uuid", "geometry", "array", "tuple"}
# The values that would wrap around on their way to Arrow, and the SQL that finds one.
_TOO_LARGE = {
    "hugeint": ("HUGEINT of over 38 digits", "TRY_CAST({0} AS DECIMAL(38)) ISNULL AND {0} NOTNULL"),
    "uhugeint": ("UHUGEINT of over 38 digits", f"{{0}} > {'9' * 38}::UHUGEINT"),
    "interval": ("INTERVAL with over 2,562,046 hours", "abs(hour({0})) > 2562046"),
}


def _pack(relation: duckdb.DuckDBPyRelation, writer: Writer) -> Node:
    guards, named, enums = {}, {}, {}
    for at, (name, kind) in enumerate(zip(relation.columns, relation.types, strict=True), 1):
        for path, leaf in parts(kind):
            if leaf.id in _LOST:
                raise _refusal(name, str(leaf))
            if leaf.id in _DISGUISED or str(leaf) == "JSON" or (leaf.id == "enum" and path):
                named[at - 1] = str(kind)
            elif leaf.id == "enum":
                enums[at - 1] = str(kind)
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
            enums.clear()  # Their labels came with the rows.
        if types := sorted((named | enums).items()):
            node["sql"] = [list(pair) for pair in types]

    node = pack_table("arrow", schema, batches, writer)
    return node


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
    if file is None or any("duration" in str(kind) for kind in kinds):
        table = rows.table()
        for at, field in enumerate(table.schema):
            if "decimal256" in str(field.type):  # DuckDB would refuse the whole table.
                table = table.set_column(at, field.name, as_text(table[at]))
        relation = connection.from_arrow(table)
        names = relation.columns
    else:
        relation, names = connection.sql(f"FROM {read_parquet([file[0]])}"), file[1]
    types = dict(zip(relation.columns, relation.types, strict=True))
    casts = {**_casts(rows, types), **dict.fromkeys(wide_in(names, kinds), TOO_WIDE)}
    cells = (f"{restored(name, types[name], casts)} AS {identifier(name)}" for name in names)
    return relation.project(", ".join(cells))


def _casts(rows: Rows, types: Columns) -> Casts:
    """Of several tables, the casts that they agree on. An order is kept or refused."""
    scans = list(rows.scans.values()) if isinstance(rows, Union) else [cast(Scan, rows)]
    tables = [(scan.node["columns"], casts_of(scan.node, scan.reader)) for scan in scans]
    united = dict(huge_integers(types) if all(s.node["$"] == "arrow" for s in scans) else {})
    for place in {place for _, casts in tables for place in casts}:
        found = dict.fromkeys(casts.get(place, "") for names, casts in tables if place[0] in names)
        orders = [
            each for each in found if each is None or isinstance(each, tuple) or "ENUM(" in each
        ]
        if len(orders or found) == 1:
            (united[place],) = orders or found
        elif orders:
            labels = [each for each in orders if isinstance(each, tuple)]
            united[place] = common_order(labels) if labels == orders else None
        elif all(str(each).startswith(MIXED) for each in found):
            united[place] = MIXED
    return united


LEAVES = (Leaf("arrow", (duckdb.DuckDBPyRelation,), _pack, arrow.LEAVES[0].unpack),)
