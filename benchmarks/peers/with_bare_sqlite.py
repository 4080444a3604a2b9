"""The floor under every engine: one synced row for each step, and nothing else."""

import sqlite3
from contextlib import closing, contextmanager

from benchmarks.peers.durable import in_wal_mode


@contextmanager
def engine(folder, module, steps, pure):
    def run_one(value):
        for step in steps:
            value = step(value)
            log.execute("INSERT INTO log VALUES (?)", (value,))
        return value

    with closing(sqlite3.connect(in_wal_mode(folder / "log.sqlite"), isolation_level=None)) as log:
        log.execute("CREATE TABLE log (value)")
        yield lambda starts, resume=False: list(map(run_one, starts))
