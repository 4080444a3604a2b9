"""The catalog's tables, and the migrations that bring an older catalog up to them."""

import sqlite3
from collections.abc import Callable, Mapping
from contextlib import closing

from lazy_dagster.registry.catalog import Catalog, Reader, Transaction
from lazy_dagster.registry.errors import FormatError
from lazy_dagster.registry.faults import crash_point
from lazy_dagster.registry.provenance.format_1 import link_heads
from lazy_dagster.registry.run_tables import FORMAT_2, RUN_TABLES

_SETTINGS = "CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)"
SET = "INSERT INTO settings VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
HOLD = "hold"
"""The setting that says why a registry sends no effect. See journal/holds.py."""

_VALUE_TABLES = (
    # manifest is NULL when it is too large for a row; it is then the last part.
    """CREATE TABLE artifacts (
        hash TEXT PRIMARY KEY, codec TEXT NOT NULL, size BIGINT NOT NULL,
        is_table BIGINT NOT NULL, part_count BIGINT NOT NULL, put_at DOUBLE PRECISION NOT NULL,
        manifest BYTEA, summary BYTEA NOT NULL)""",
    # Parquet files with one shape have the same columns and types.
    """CREATE TABLE parts (
        artifact TEXT NOT NULL, ordinal BIGINT NOT NULL, hash TEXT NOT NULL,
        file TEXT NOT NULL, size BIGINT NOT NULL, shape TEXT,
        PRIMARY KEY (artifact, ordinal))""",
    "CREATE INDEX parts_by_hash ON parts (hash)",
    # The references nested in a value.
    """CREATE TABLE links (
        artifact TEXT NOT NULL, target TEXT NOT NULL, PRIMARY KEY (artifact, target))""",
    # Only `Heads.erase` deletes. hash is NULL where the head was removed. partition is '' for none.
    """CREATE TABLE revisions (
        name TEXT NOT NULL, partition TEXT NOT NULL, revision BIGINT NOT NULL,
        hash TEXT, created_at DOUBLE PRECISION NOT NULL, token TEXT,
        plan TEXT, step TEXT, key TEXT, pass BIGINT, run_id TEXT, code TEXT, inputs TEXT,
        key_order DOUBLE PRECISION,
        PRIMARY KEY (name, partition, revision))""",
    # Narrow, so that listing a million of them is quick.
    """CREATE TABLE heads (
        name TEXT NOT NULL, partition TEXT NOT NULL, revision BIGINT NOT NULL,
        created_at DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (name, partition))""",
    # The files that gc has decided to delete from shared storage. No commit may name one.
    "CREATE TABLE collected (file TEXT PRIMARY KEY)",
    """CREATE TABLE pins (
        hash TEXT NOT NULL, label TEXT NOT NULL, pinned_at DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (hash, label))""",
)

_FRESHNESS_TABLES = (
    # See provenance/sources.py. stale is NULL, behind or corrected.
    """CREATE TABLE sources (
        name TEXT NOT NULL, partition TEXT NOT NULL,
        source TEXT NOT NULL, source_partition TEXT NOT NULL,
        hash TEXT, stale TEXT, why TEXT, since DOUBLE PRECISION,
        PRIMARY KEY (name, partition, source, source_partition))""",
    "CREATE INDEX sources_by_source ON sources (source, source_partition)",
    "CREATE INDEX sources_stale ON sources (name, partition, stale) WHERE stale IS NOT NULL",
    # See provenance/producers.py. partitioning is unpartitioned, keyed or a definition's id.
    """CREATE TABLE producers (
        name TEXT NOT NULL, plan TEXT NOT NULL, step TEXT NOT NULL, partitioning TEXT NOT NULL,
        PRIMARY KEY (plan, name))""",
    "CREATE INDEX producers_by_name ON producers (name)",
    "CREATE TABLE partitionings (id TEXT PRIMARY KEY, definition TEXT NOT NULL)",
    """INSERT INTO producers SELECT name, plan, max(step),
        CASE WHEN max(partition) = '' OR max(r.created_at) =
            max(CASE WHEN partition = '' AND run_id IS NOT NULL THEN r.created_at END)
        THEN 'unpartitioned' ELSE 'keyed' END
        FROM heads h JOIN revisions r USING (name, partition, revision)
        WHERE plan IS NOT NULL AND step IS NOT NULL AND code IS NOT NULL GROUP BY name, plan""",
)

# Entry n takes format n to n + 1. A released entry is never edited.
MIGRATIONS: list[tuple[str | Callable[[Transaction], None], ...]] = [
    (*_VALUE_TABLES, *RUN_TABLES),
    (*FORMAT_2, *_FRESHNESS_TABLES, link_heads),
]

# Every step's commit writes to these, and a separate index would cost each another page.
_CLUSTERED = tuple(
    f"CREATE TABLE {table} "
    for table in (
        "parts",
        "links",
        "revisions",
        "heads",
        "checkpoints",
        "passes",
        "sources",
        "producers",
    )
)


def migrate(catalog: Catalog, initial: Mapping[str, str]) -> dict[str, str]:
    """Bring the catalog to this version's format, all or nothing, and return its settings.

    `initial` settings are stored only if the catalog is new. A current catalog is only read.
    """
    if "settings" in catalog.tables():
        found = settings(catalog)
        if _format(found) == len(MIGRATIONS):
            return found
    with catalog.write() as tx:
        triggers = catalog.triggers(tx)  # Those of a registry that has moved refuse every change.
        for name in triggers:
            tx.execute(f"DROP TRIGGER {name}")
        start = upgrade(tx, catalog.clustered)  # Another process may have got here first.
        for statement in triggers.values():
            tx.execute(statement)
        if start == 0:
            tx.executemany(SET, initial.items())
        return settings(tx)


def upgrade(tx: Transaction, clustered: str) -> int:
    """Apply the migrations that are due, and return the format that the catalog had."""
    tx.execute(_SETTINGS)
    start = _format(settings(tx))
    for migration in MIGRATIONS[start:]:
        for statement in migration:
            if callable(statement):
                statement(tx)
            else:
                is_clustered = statement.startswith(_CLUSTERED)
                tx.execute(f"{statement} {clustered}" if is_clustered else statement)
        crash_point("schema.migrated")
    tx.execute(SET, ("format", str(len(MIGRATIONS))))
    return start


def settings(db: Reader) -> dict[str, str]:
    """The format version and, in an encrypted registry, the wrapped keys."""
    return dict(db.rows("SELECT name, value FROM settings"))


def table_columns() -> dict[str, dict[str, str]]:
    """Each table's columns and their SQL types, as the migrations leave them."""
    with closing(sqlite3.connect(":memory:")) as scratch:
        for migration in [(_SETTINGS,), *MIGRATIONS]:
            for statement in migration:
                if isinstance(statement, str):
                    scratch.execute(statement)
        tables: dict[str, dict[str, str]] = {}
        for table, column, kind in scratch.execute(
            "SELECT t.name, c.name, c.type FROM sqlite_master t, pragma_table_info(t.name) c "
            "WHERE t.type = 'table' ORDER BY t.name, c.cid"
        ):
            tables.setdefault(table, {})[column] = kind
        return tables


def _format(found: Mapping[str, str]) -> int:
    version = int(found.get("format", 0))
    if version > len(MIGRATIONS):
        raise FormatError(
            f"This registry has format {version}, and this version of lazy_dagster knows formats "
            f"up to {len(MIGRATIONS)}. Nothing was changed. Upgrade lazy_dagster to open it."
        )
    return version
