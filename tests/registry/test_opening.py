import subprocess
import sys

import pytest

from lazy_dagster.registry import FormatError, Registry, RegistryError, schema
from tests.registry.support import together

NEXT_FORMAT = (
    "CREATE TABLE migrated (times BIGINT)",
    "INSERT INTO migrated VALUES (1)",
)


def open_and_publish(number, location, migration):
    from lazy_dagster.registry import faults

    faults.hook = (points := []).append
    schema.MIGRATIONS.extend(migration)
    Registry(location).publish("n", number, partition=str(number))
    return points.count("schema.migrated")


def test_ten_processes_create_a_registry_once(location, key):
    assert sum(together(10, open_and_publish, location, [])) == len(schema.MIGRATIONS)
    assert Registry(location).load_many("n", as_=list[int]) == list(range(10))


def test_ten_processes_migrate_once_and_the_old_version_then_refuses(location, monkeypatch):
    Registry(location).publish("kept", "value")
    assert sum(together(10, open_and_publish, location, [NEXT_FORMAT])) == 1
    with pytest.raises(FormatError, match="Upgrade lazy_dagster"):
        Registry(location)

    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, NEXT_FORMAT])
    registry = Registry(location)
    assert registry.catalog.rows("SELECT times FROM migrated") == [(1,)]
    assert (registry.load("kept"), len(registry.heads("n"))) == ("value", 10)


def test_a_failed_migration_changes_nothing(location, monkeypatch):
    Registry(location).publish("kept", "value")
    with monkeypatch.context() as patch, pytest.raises(RegistryError, match="nowhere"):
        patch.setattr(
            schema, "MIGRATIONS", [*schema.MIGRATIONS, (*NEXT_FORMAT, "DELETE FROM nowhere")]
        )
        Registry(location)
    registry = Registry(location)
    assert "migrated" not in registry.catalog.tables()
    assert registry.load("kept") == "value"


def test_only_an_existing_registry_opens_without_create(location):
    for _ in range(2):
        with pytest.raises(RegistryError, match="There is no registry at"):
            Registry(location, create=False)
    Registry(location).publish("n", 1)
    assert Registry(location, create=False).load("n") == 1


def test_a_closed_registry_reopens_when_used(registry):
    registry.publish("n", 1)
    registry.close()
    assert registry.load("n") == 1


def test_small_values_need_no_heavy_import(location):
    script = """
import sys
from lazy_dagster.registry import Registry
registry = Registry(sys.argv[1])
registry.publish("n", {"a": 1})
registry.load("n"), registry.ls(), registry.gc()
print(*{"duckdb", "pandas", "pyarrow", "dagster", "cryptography"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script, location]).strip() == b""
