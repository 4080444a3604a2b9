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
# The worst mark of a head, and what the last run of its key found not to be current.
_NOTES = {
    "mark": """(SELECT max(stale || ' ' || why) FROM sources s
        WHERE stale IS NOT NULL AND s.name = r.name AND s.partition = r.partition)""",
    "not_current": """CASE WHEN r.partition = '' THEN (SELECT not_current FROM passes p
        WHERE p.plan = r.plan AND p.partition = '' ORDER BY launched_at DESC, p.pass DESC LIMIT 1)
        ELSE (SELECT not_current FROM passes p
        WHERE p.plan = r.plan AND p.key = r.key ORDER BY p.pass DESC LIMIT 1) END""",
}
_HEADS = """SELECT * EXCLUDE (mark, not_current, why),
    CASE WHEN {known} THEN why IS NULL END AS is_current, split_part(mark, ' ', 1) AS stale, why
    FROM (SELECT *, coalesce(substr(mark, strpos(mark, ' ') + 1), outdated,
        (not_current::JSON::MAP(VARCHAR, VARCHAR))[step]) AS why FROM ({}))"""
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
    cells = [f"r.{name}" for name in kinds]
    if table == "heads":
        notes = _NOTES if as_of is None else dict.fromkeys(_NOTES, "NULL")
        cells, kinds = [*cells, *notes.values()], kinds | dict.fromkeys(notes, "TEXT")
    query = f"SELECT {', '.join(cells)} FROM {source} WHERE {condition}"

    schema = pa.schema({name: _TYPES[kind] for name, kind in kinds.items()})
    rows = view.stream(query, values)
    batches = []
    while batch := list(islice(rows, _BATCH)):
        columns = [list(column) for column in zip(*batch, strict=True)]
        for name, column in zip(kinds, columns, strict=True):
            if cipher.encrypts and name not in _INDEXED:
                column[:] = (cipher.unseal(c) if str(c).startswith(SEALED) else c for c in column)
        batches.append(pa.record_batch(columns, schema=schema))
    connection.register(rows_of(table), pa.Table.from_batches(batches, schema))
    select = f"SELECT {', '.join(map(_shown, kinds))} FROM {identifier(rows_of(table))}"
    if table == "heads":
        return _HEADS.format(select, known="TRUE" if as_of is None else "NULL")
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
