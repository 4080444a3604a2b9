"""One contender of benchmarks/io_managers.py: runs each request on stdin as real materialisations.

It imports only what its own IO manager needs, so it runs in either environment.
"""

import ctypes
import functools
import gc
import json
import logging
import os
import shutil
import sys
import tempfile
import time
import warnings
from pathlib import Path

import dagster as dg
import pyarrow as pa
from upath import UPath

YEAR = dg.DailyPartitionsDefinition("2015-01-01", end_date="2016-01-01")
IO = ("handle_output", "load_input")


class Stopwatch:
    """Adds up the time spent in the methods that it wraps."""

    seconds = 0.0

    def wrap(self, cls, *names):
        for name in names:
            setattr(cls, name, self._timed(getattr(cls, name)))

    def _timed(self, method):
        @functools.wraps(method)
        def timed(*args, **kwargs):
            start = time.perf_counter()
            try:
                return method(*args, **kwargs)
            finally:
                self.seconds += time.perf_counter() - start

        return timed


def manager_maker(name, watch):
    """A function from a folder to the IO manager, with its default settings."""
    if name == "registry":
        from lazy_dagster.orchestration.io_manager.manager import Manager, RegistryIOManager
        from lazy_dagster.registry import Registry

        watch.wrap(Manager, *IO)
        watch.wrap(Registry, "__init__", "close")
        return lambda folder: RegistryIOManager(location=folder)
    if name in ("duckdb", "delta"):
        from dagster._core.storage.db_io_manager import DbIOManager

        watch.wrap(DbIOManager, *IO)
    else:
        watch.wrap(dg.UPathIOManager, *IO)
    if name == "duckdb":
        from dagster_duckdb_pandas import DuckDBPandasIOManager

        return lambda folder: DuckDBPandasIOManager(database=f"{folder}/tables.duckdb")
    if name == "delta":
        from dagster_deltalake import LocalConfig
        from dagster_deltalake_pandas import DeltaLakePandasIOManager

        return lambda root: DeltaLakePandasIOManager(root_uri=root, storage_options=LocalConfig())
    if name == "polars":
        from dagster_polars import PolarsParquetIOManager

        return lambda folder: PolarsParquetIOManager(base_dir=folder)
    return lambda folder: dg.FilesystemIOManager(base_dir=folder)


def resident(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def size_of(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


class Contender:
    def __init__(self, name, library):
        self.name, self.library, self.watch = name, library, Stopwatch()
        self.make_manager = manager_maker(name, self.watch)
        self.instance = dg.DagsterInstance.ephemeral()
        self.frame = self.folder = None

    def load(self, file):
        """Take the table for the next rounds, as this library would hold it."""
        self.frame = None
        table = pa.ipc.open_file(pa.OSFile(file)).read_all()
        if self.library == "polars":
            import polars as pl

            self.frame = pl.from_arrow(table)
        else:
            self.frame = table.to_pandas().copy()

    def round(self, columns):
        """In a store that already exists: write the frame, write it again, and read it twice."""
        self._new_store()
        self._materialize([self._writer(self.frame[columns].head(1), "seed")])
        writer, before = self._writer(self.frame, "frame"), size_of(self.folder)
        results = {"first write": self._materialize([writer])}
        results["first write"]["bytes"] = size_of(self.folder) - before
        results["unchanged rewrite"] = self._materialize([writer])
        results["full read"] = self._read(writer, type(self.frame))
        results["two-column read"] = self._read(writer, type(self.frame), columns=columns)
        self._new_store()
        return results

    def fill_year(self):
        """Store the frame as 365 partitions. This is not measured."""
        self._new_store()
        if self.name in ("polars", "pickle"):  # They take one partition in a run, which is slow.
            (folder := UPath(self.folder, "year")).mkdir()
            kind = dg.PythonObjectDagsterType(type(self.frame))
            context = dg.build_output_context(dagster_type=kind, definition_metadata={})
            with dg.build_resources({"it": self.make_manager(self.folder)}) as built:
                for key, piece in zip(YEAR.get_partition_keys(), self._days(), strict=True):
                    built.it.dump_to_path(context, piece, folder / f"{key}{built.it.extension}")
            return
        tags = {
            "dagster/asset_partition_range_start": YEAR.get_first_partition_key(),
            "dagster/asset_partition_range_end": YEAR.get_last_partition_key(),
        }
        with dg.DagsterInstance.ephemeral() as apart:  # Every contender reads with an equal log.
            self._materialize([self._year()], tags=tags, instance=apart)

    def read_year(self):
        """Read all 365 partitions, in the shape that the manager gives."""
        kind = type(self.frame)
        # Delta's manager returns only the first day of a window, so it reads the whole table.
        source = dg.AssetSpec("year") if self.name == "delta" else self._year()
        shape = dict[str, kind] if self.name in ("polars", "pickle") else kind
        return {"365-partition read": self._read(source, shape)}

    def exactness(self):
        """How many of the test suite's awkward frames come back exactly, changed, or not at all."""
        from lazy_dagster.testing.codecs import assert_identical
        from tests.codecs.frames import COLUMNS, WORK, trades

        worked = (work(trades()) for work in WORK.values())
        frames = [*worked, *(column.to_frame("x") for column in COLUMNS.values())]
        outcomes = dict.fromkeys(("exact", "changed silently", "failed"), 0)
        for frame in (frame for frame in frames if frame.ndim == 2):
            self._new_store()
            writer, seen = self._writer(frame, "frame"), []
            resources = {"io_manager": self.make_manager(self.folder)}
            assets = [writer, self._reader(writer, type(frame), seen.append, {})]
            options = {"instance": self.instance, "raise_on_error": False}
            if not dg.materialize(assets, resources=resources, **options).success:
                outcomes["failed"] += 1
                continue
            try:
                assert_identical(seen[0], frame)
                outcomes["exact"] += 1
            except AssertionError:
                outcomes["changed silently"] += 1
        return outcomes

    def _days(self):
        if self.library == "polars":
            return self.frame.partition_by("day")
        return (piece for _, piece in self.frame.groupby("day"))

    def _year(self):
        metadata = {"partition_expr": "day"}
        return self._writer(self.frame, "year", partitions_def=YEAR, metadata=metadata)

    def _new_store(self):
        if self.folder:
            shutil.rmtree(self.folder)
        self.folder = tempfile.mkdtemp()

    def _writer(self, frame, name, **options):
        @dg.asset(name=name, **options)
        def writer() -> type(frame):
            return frame

        return writer

    def _reader(self, source, shape, take, metadata):
        @dg.asset(ins={"value": dg.AssetIn(source.key, metadata=metadata)})
        def reader(value: shape) -> None:
            take(value)

        return reader

    def _read(self, source, shape, **metadata):
        rows = []

        def count(value):
            rows.extend(map(len, value.values() if isinstance(value, dict) else [value]))

        reader = self._reader(source, shape, count, metadata)
        result = self._materialize([source, reader], selection=[reader])
        assert sum(rows) == len(self.frame), f"{self.name} read {sum(rows)} rows"
        return result

    def _materialize(self, assets, **options):
        resources = {"io_manager": self.make_manager(self.folder)}
        options = {"instance": self.instance, **options}
        # Memory left from earlier runs would hide this one's peak, and their writes would slow it.
        gc.collect()
        pa.default_memory_pool().release_unused()
        ctypes.CDLL(None).malloc_trim(0)
        os.sync()
        Path("/proc/self/clear_refs").write_text("5")
        held, self.watch.seconds = resident("VmRSS"), 0.0
        wall, cpu = time.perf_counter(), time.process_time()
        dg.materialize(assets, resources=resources, **options)
        return {
            "wall": time.perf_counter() - wall,
            "cpu": time.process_time() - cpu,
            "inside": self.watch.seconds,
            "memory": resident("VmHWM") - held,
        }


def main():
    warnings.simplefilter("ignore")
    logging.disable()
    replies, sys.stdout = os.fdopen(os.dup(1), "w", buffering=1), sys.stderr
    os.dup2(2, 1)  # DuckDB draws a progress bar.
    contender = Contender(*sys.argv[1:])
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(contender, method)(*arguments)), file=replies)
        gc.freeze()


if __name__ == "__main__":
    main()
