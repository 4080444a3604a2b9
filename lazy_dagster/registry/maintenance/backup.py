"""Copying a registry, as of one commit, while it is in use."""

import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from typing import IO

from blake3 import blake3

from lazy_dagster.registry.backends.base import Backend
from lazy_dagster.registry.backends.location import Location, open_backend
from lazy_dagster.registry.catalog import Row, Transaction, View
from lazy_dagster.registry.core import Core
from lazy_dagster.registry.errors import CorruptArtifact, RegistryError
from lazy_dagster.registry.maintenance.retention import UPKEEP
from lazy_dagster.registry.schema import HOLD, SET, table_columns, upgrade
from lazy_dagster.registry.values.parts import Parts

_FILES_AT_ONCE = 8


def backup(registry: Core, destination: Location) -> str:
    """See `Registry.backup`."""
    target = open_backend(destination, registry.arguments["lease"])
    with closing(target.catalog):
        taken = f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
        copy_into(registry, target, hold=f"this registry is a backup, taken at {taken}")
    return target.location


def copy_into(registry: Core, target: Backend, hold: str | None = None) -> None:
    """The copy's catalog is committed last, once its files and rows have been read back.

    `hold` says why the copy may send no effect until a person releases it.
    """
    if target.has_registry():
        raise occupied(target)
    with registry.catalog.lock(UPKEEP), registry.catalog.read() as view:
        files = [file for (file,) in view.stream("SELECT DISTINCT file FROM parts")]
        copy = partial(_copy_file, registry, Parts(target.blobs, registry.cipher))
        with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
            damage = list(filter(None, pool.map(copy, files)))
        with target.catalog.write() as tx:
            if upgrade(tx, target.catalog.clustered):
                raise occupied(target)
            _copy_rows(view, tx)
            if hold:
                tx.execute(SET, (HOLD, hold))
    if damage:
        raise CorruptArtifact(
            f"The backup at {target.location} is complete but for {len(damage)} damaged values. "
            f"Of the first, {damage[0]}. See verify()."
        )


def occupied(target: Backend) -> RegistryError:
    """The error for a destination that is in use."""
    return RegistryError(f"There is already a registry at {target.location}. Name a new place.")


def _copy_rows(view: View, tx: Transaction) -> None:
    tx.execute("DELETE FROM settings")
    for table, columns in table_columns().items():
        everything = f"SELECT {', '.join(columns)} FROM {table}"
        insert = f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})"
        tx.executemany(insert, view.stream(everything))
        if _checksum(tx.stream(everything)) != _checksum(view.stream(everything)):
            raise RegistryError(f"The table {table} read back differently. No copy was made.")


def _checksum(rows: Iterable[Row]) -> int:
    """The same for these rows in any order."""
    total = 0
    for row in rows:
        # PostgreSQL keeps a NUL in a message as U+FFFD.
        cells = [cell.replace("\0", "\ufffd") if isinstance(cell, str) else cell for cell in row]
        total += int.from_bytes(blake3(repr(cells).encode()).digest(16))
    return total


def _copy_file(registry: Core, copies: Parts, file: str) -> str | None:
    def copy(sink: IO[bytes]) -> str:
        with registry.blobs.open(file) as source:
            shutil.copyfileobj(source, sink, 1 << 20)
        return file

    if copies.damage(file) is None:  # An interrupted backup got this far.
        return None
    if registry.blobs.stat(file):
        copies.blobs.put(copy)
    return copies.damage(file)
