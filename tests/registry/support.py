"""Small helpers that work on every back end."""

import multiprocessing
import os
import time

import pyarrow as pa

from lazy_dagster.registry.schema import table_columns

# Children fork from a clean server that has done the imports once.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(
    ["lazy_dagster.registry", "pyarrow.parquet", "pandas", "pytest", "psycopg", "boto3"]
)


def table(*values, **columns):
    return pa.table(columns or {"x": pa.array(values, pa.int64())})


def files(registry):
    return sorted(blob.name for blob in registry.blobs.scan())


def overwrite(registry, name, change):
    """Replace a blob's bytes without a trace in its size or time, as a failing disk does."""
    with registry.blobs.open(name) as file:
        data = change(file.read())

    def write(sink):
        sink.write(data)
        return name

    registry.blobs.put(write)


def flip(data, at=None):
    at = len(data) // 2 if at is None else at
    return data[:at] + bytes([data[at] ^ 1]) + data[at:][1:]


def start(target, *args):
    process = processes.Process(target=_run, args=(dict(os.environ), target, args), daemon=True)
    process.start()
    return process


def _run(environment, target, args):
    os.environ.clear()  # The server has the environment of whichever test started it.
    os.environ.update(environment)
    target(*args)


def together(count, target, *args):
    """Run `target(number, *args)` in processes released at one moment, and return the results."""
    barrier, results = processes.Barrier(count), processes.Queue()
    workers = [start(_report, barrier, results, target, n, *args) for n in range(count)]
    found = dict(results.get(timeout=240) for _ in workers)
    for worker in workers:
        worker.join()
    for result in found.values():
        if isinstance(result, Exception):
            raise result
    return [found[number] for number in range(count)]


def _report(barrier, results, target, number, *args):
    barrier.wait()
    try:
        results.put((number, target(number, *args)))
    except Exception as error:
        results.put((number, error))


def later(monkeypatch, seconds):
    """Move this process's wall clock on."""
    now, now_ns = time.time, time.time_ns
    monkeypatch.setattr(time, "time", lambda: now() + seconds)
    monkeypatch.setattr(time, "time_ns", lambda: now_ns() + int(seconds * 1e9))


def insert(registry, into, **given):
    """Add a row to a run table, filling the columns that the test does not care about."""
    blank = {"plan": "p", "key": "k", "pass": 1, "inputs": "{}"}
    kinds = table_columns()[into]
    row = [given.get(c, blank.get(c, "" if kind == "TEXT" else 0)) for c, kind in kinds.items()]
    with registry.catalog.write() as tx:
        tx.execute(f"INSERT INTO {into} VALUES ({', '.join('?' * len(row))})", row)
