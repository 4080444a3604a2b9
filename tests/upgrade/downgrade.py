"""Takes from a registry all that format 2 has added, for cases that the recordings lack."""

import re

from lazy_dagster.registry.schema import MIGRATIONS


def to_format_1(old):
    with old.catalog.write() as tx:
        added = " ".join(map(str, MIGRATIONS[1]))
        for kind, name in re.findall(r"CREATE (?:UNIQUE )?(\w+) (\w+)", added):
            tx.execute(f"DROP {kind} IF EXISTS {name}")
        for table, column in re.findall(r"TABLE (\w+) ADD COLUMN (\w+)", added):
            tx.execute(f"ALTER TABLE {table} DROP COLUMN {column}")
        tx.execute("UPDATE settings SET value = '1' WHERE name = 'format'")
    old.close()
