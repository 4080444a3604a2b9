"""The catalog as DuckDB tables, copied on demand because DuckDB cannot attach it."""

from functools import cache
from itertools import islice

import pyarrow as pa
from duckdb import DuckDBPyConnection

from lazy_dagster.codecs.tables.sql_types import identifier
from lazy_dagster.registry.catalog import View
from lazy_dagster.registry.heads.store import AsOf, current, until
from lazy_dagster.registry.query.references import Uses, restriction
from lazy_dagster.registry.schema import table_columns
from lazy_dagster.registry.values.cipher import SEALED, Cipher

SCHEMA = "catalog"
_RUN_TABLES = ("passes", "costs", "pauses", "approvals", "effects", "decisions", "pins")
_PLAIN = {"steps": "checkpoints", "artifacts": "artifacts", **{t: t for t in _RUN_TABLES}}
TABLES = ("heads", "history", "lineage", *_PLAIN)

_TYPES = {"TEXT": pa.string(), "BIGINT": pa.int64(), "DOUBLE PRECISION": pa.float64()}
_INDEXED = ("name", "partition", "plan", "key")
_BATCH = 50_000
_LINEAGE = """SELECT name, partition, revision, hash, plan, step, key, label,
    (inputs::JSON::MAP(VARCHAR, VARCHAR))[label] AS input_hash
    FROM (SELECT *, unnest(json_keys(inputs)) AS label FROM ({}))"""
_columns = cache(table_columns)


def load(
    connection: DuckDBPyConnection, view: View, cipher: Cipher, table: str, uses: Uses, as_of: AsOf
) -> str:
    """Hand DuckDB the rows of one of `TABLES` that `uses` can want, and return their SELECT."""
    stored = _PLAIN.get(table, "revisions")
    kinds = {name: kind for name, kind in _columns()[stored].items() if kind in _TYPES}
    if stored == "revisions":
        del kinds["token"]
    source = current(as_of) if table == "heads" else f"{stored} r"
    condition, values = restriction(uses, {c: f"r.{c}" for c in _INDEXED if c in kinds})
    if table in ("history", "lineage"):
        condition += f" AND {until(as_of)}"
    query = f"SELECT {', '.join(f'r.{name}' for name in kinds)} FROM {source} WHERE {condition}"

    schema = pa.schema({name: _TYPES[kind] for name, kind in kinds.items()})
    rows = view.stream(query, values)
    batches = []
    while batch := list(islice(rows, _BATCH)):
        columns = [list(cells) for cells in zip(*batch, strict=True)]
        for name, cells in zip(kinds, columns, strict=True):
            if cipher.encrypts and name not in _INDEXED:
                cells[:] = (cipher.unseal(c) if str(c).startswith(SEALED) else c for c in cells)
        batches.append(pa.record_batch(columns, schema=schema))
    connection.register(rows_of(table), pa.Table.from_batches(batches, schema))
    select = f"SELECT {', '.join(map(_shown, kinds))} FROM {identifier(rows_of(table))}"
    return _LINEAGE.format(select) if table == "lineage" else select


def rows_of(table: str) -> str:
    """The name under which `load` registers a table's rows."""
    return f"rows of {SCHEMA}.{table}"


def _shown(column: str) -> str:
    name = identifier(column)
    if column.endswith("_at") or column in ("since", "deadline"):
        return f"to_timestamp({name}) AS {name}"
    if column == "partition":
        return f"nullif({name}, '') AS {name}"
    return f"{name}::BOOLEAN AS {name}" if column in ("is_table", "redo") else name
