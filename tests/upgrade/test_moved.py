"""A registry that the released version retired for a move opens, and still takes no commit."""

import sqlite3
from contextlib import closing

import pytest

from lazy_dagster import Registry, RegistryError
from tests.upgrade import record, recording
from tests.upgrade.plans import FINISHED


def test_a_retired_registry_is_migrated_and_stays_retired(tmp_path, world):
    folder = tmp_path / "registry"
    recording.to_folder(record.load("plain", None), folder, world.folder)
    with closing(sqlite3.connect(folder / "catalog.sqlite", isolation_level=None)) as catalog:
        tables = catalog.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall()
        for (table,) in tables:
            for change in ("insert", "update", "delete"):
                catalog.execute(
                    f"CREATE TRIGGER moved_{table}_{change} BEFORE {change} ON {table} "
                    "BEGIN SELECT RAISE(ABORT, 'the registry has moved'); END"
                )
    with Registry(folder, create=False) as registry:
        assert registry.load("payments/pay", FINISHED) == "paid 20"
        with pytest.raises(RegistryError, match="has moved"):
            registry.put("anything")
