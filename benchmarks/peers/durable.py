"""What brings a peer up to our durability, or spares it a slower journal than ours."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path


def sync(file: Path) -> None:
    """Flush a new file, and the entry in its folder, to the disk."""
    for path in (file, file.parent):
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def in_wal_mode(database: Path) -> Path:
    """Make a SQLite file whose commits take one sync each. The mode stays with the file."""
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    return database
