"""Hamilton with its cache, which is also how it resumes. It has no telemetry to turn off."""

import hashlib
import logging
import sys
from contextlib import contextmanager

import pandas as pd
from hamilton import driver
from hamilton.caching import fingerprinting
from hamilton.caching.stores.file import FileResultStore
from hamilton.caching.stores.sqlite import SQLiteMetadataStore

from benchmarks.peers.durable import in_wal_mode, sync

sys.setrecursionlimit(20_000)  # It walks a chain by recursion.
logging.disable(logging.ERROR)


class SyncedResults(FileResultStore):
    """Its own store syncs the commit that names a result, but not the result."""

    def set(self, data_version, result, **options):
        super().set(data_version, result, **options)
        sync(self.path / data_version)


@fingerprinting.hash_value.register(pd.DataFrame)
def hash_frame(frame, *args, **options):
    """Its own function hashes each row's hash again in Python, which takes seconds."""
    return hashlib.sha256(pd.util.hash_pandas_object(frame).to_numpy()).hexdigest()


@contextmanager
def engine(folder, module, steps, pure):
    in_wal_mode(folder / "metadata_store.db")
    stores = {
        "metadata_store": SQLiteMetadataStore(str(folder)),
        "result_store": SyncedResults(str(folder / "results")),
    }
    flow = driver.Builder().with_modules(module).with_cache(folder, **stores).build()
    last = steps[-1].__name__
    yield lambda starts, resume=False: [
        flow.execute([last], inputs={"start": start})[last] for start in starts
    ]
