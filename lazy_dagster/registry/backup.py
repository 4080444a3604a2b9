"""Copying a registry, as of one commit, while it is in use."""

import shutil
from contextlib import closing
from typing import IO

from lazy_dagster.registry.core import Core
from lazy_dagster.registry.errors import CorruptArtifact, RegistryError
from lazy_dagster.registry.location import Location, open_backend
from lazy_dagster.registry.parts import Parts
from lazy_dagster.registry.retention import UPKEEP
from lazy_dagster.registry.schema import table_columns, upgrade


def backup(registry: Core, destination: Location) -> str:
    """See `Registry.backup`. The copy's catalog is committed last, once its files are there."""
    target = open_backend(destination, registry.arguments["lease"])
    with closing(target.catalog), registry.catalog.lock(UPKEEP), target.catalog.write() as tx:
        if upgrade(tx, target.catalog.clustered):
            raise RegistryError(f"There is already a registry at {target.shown}. Name a new place.")
        tx.execute("DELETE FROM settings")
        with registry.catalog.read() as view:
            for table, columns in table_columns().items():
                insert = f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})"
                tx.executemany(insert, view.stream(f"SELECT * FROM {table}"))
        copies = Parts(target.blobs, registry.cipher)
        files = [file for (file,) in tx.rows("SELECT DISTINCT file FROM parts")]
        damage = [problem for file in files if (problem := _copy(registry, copies, file))]
    if damage:
        raise CorruptArtifact(
            f"The backup at {target.shown} is complete but for {len(damage)} damaged values. "
            f"Of the first, {damage[0]}. See verify()."
        )
    return target.shown


def _copy(registry: Core, copies: Parts, file: str) -> str | None:
    def copy(sink: IO[bytes]) -> str:
        with registry.blobs.open(file) as source:
            shutil.copyfileobj(source, sink, 1 << 20)
        return file

    if copies.damage(file) is None:  # An interrupted backup got this far.
        return None
    if registry.blobs.stat(file):
        copies.blobs.put(copy)
    return copies.damage(file)
