"""The catalog at a thousand rows and at a million, and under 16 writing processes.

    python -m benchmarks.catalog [--quick]

Each name has 1,000 partitions, and each head its own value and a step's provenance. The two sides
of every comparison take turns, so that a busy machine slows both.
"""

import hashlib
import itertools
import json
import multiprocessing
import os
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from benchmarks.harness import Figure, command_line, duration, print_summary, within
from lazy_dagster.registry import Provenance, Registry

PARTITIONS = [f"day{number:04}" for number in range(1000)]
WRITERS = 16
MADE = Provenance("fx", "step", "key", 1, "r" * 36, "c" * 64, {"previous": "0" * 64})


def filled(folder: Path, rows: int) -> Registry:
    """A registry of `rows` heads. The first name's are tables; the rest are inserted in bulk."""
    registry = Registry(folder)
    tables = [registry.stage(pa.table({"rate": [float(n)]})) for n in range(10)]
    with registry.catalog.write() as tx:
        for key, staged in zip(PARTITIONS, itertools.cycle(tables)):
            registry.commit(tx, staged, "fx/rates", key, MADE)
    names = [f"plan/step{number:03}" for number in range(rows // len(PARTITIONS) - 1)]
    summary = registry.stage({"value": 1}).summary
    made = (MADE.plan, MADE.step, MADE.key, 1, MADE.run_id, MADE.code, json.dumps(MADE.inputs))
    now = time.time()
    for first in range(0, len(names), 200):
        heads = [
            (name, key, hashlib.sha256(f"{name}{key}".encode()).hexdigest())
            for name in names[first : first + 200]
            for key in PARTITIONS
        ]
        with registry.catalog.write() as tx:
            tx.executemany(
                "INSERT INTO artifacts VALUES (?, 'json', 1, 0, 0, ?, ?, ?)",
                ((digest, now, b"1", summary) for digest in sorted(head[2] for head in heads)),
            )
            tx.executemany(
                "INSERT INTO revisions (name, partition, revision, hash, created_at, plan, step, "
                "key, pass, run_id, code, inputs) VALUES (?, ?, 1, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                ((*head, now, *made) for head in heads),
            )
            tx.executemany(
                "INSERT INTO heads VALUES (?, ?, 1, ?)", ((*head[:2], now) for head in heads)
            )
    registry.close()
    return registry


def in_turns(actions: list[Callable[[], object]], rounds: int, calls: int) -> list[float]:
    """Each action's seconds per call, in its median round."""
    seconds: list[list[float]] = [[] for _ in actions]
    for _ in range(rounds):
        for action, taken in zip(actions, seconds, strict=True):
            started = time.perf_counter()
            for _ in range(calls):
                action()
            taken.append((time.perf_counter() - started) / calls)
    return [statistics.median(taken) for taken in seconds]


def growth(folder: Path, rows: int) -> Figure:
    registries = [filled(folder / "small", 1000), filled(folder / "large", rows)]
    numbers = itertools.count()

    def publish(registry: Registry) -> None:
        number = next(numbers)
        registry.publish("plan/step050", {"value": number}, partition=f"z{number}", provenance=MADE)

    one_partition = "select rate from fx.rates where partition = 'day0500'"
    # A round of publishes is long enough to include a checkpoint of the write-ahead log.
    cases: list[tuple[str, Callable[[Registry], object], int, int]] = [
        ("publish", publish, 7, 300),
        ("head", lambda registry: registry.head("fx/rates", "day0500"), 5, 300),
        ("SQL on one partition", lambda registry: registry.sql(one_partition).fetchall(), 7, 1),
        ("names", Registry.names, 5, 1),
        ("ls", Registry.ls, 5, 1),
        ("gc, dry run", lambda registry: registry.gc(keep=1, grace=0, dry_run=True), 1, 1),
    ]
    print(f"| ms | 1,000 heads | {rows:,} heads | ratio |\n|---|---:|---:|---:|")
    ratios = {}
    for label, action, rounds, calls in cases:
        actions = [lambda each=each, action=action: action(each) for each in registries]
        small, large = in_turns(actions, rounds, calls)
        print(f"| {label} | {small * 1e3:.3f} | {large * 1e3:.3f} | {large / small:.2f} |")
        ratios[label] = large / small
    work, ratio = f"A publish at {rows:,} heads, over one at 1,000", ratios["publish"]
    return Figure(work, f"{ratio:.2f}x", target="under 1.5x", met=ratio < 1.5)


def bare_sqlite(folder: Path) -> Callable[[str], object]:
    """One row per commit, as durable as ours, with SQLite's own waiting."""
    connection = sqlite3.connect(folder / "bare.sqlite", timeout=600, isolation_level=None)
    connection.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
        "CREATE TABLE IF NOT EXISTS log (key TEXT PRIMARY KEY, value TEXT)"
    )
    return lambda key: connection.execute("INSERT INTO log VALUES (?, ?)", (key, key))


def ours(folder: Path) -> Callable[[str], object]:
    registry = Registry(folder)
    return lambda key: registry.publish("fx/step", {"value": key}, partition=key, provenance=MADE)


def writer(opener, folder, commits, barrier, results) -> None:
    write, mine, waits = opener(folder), os.urandom(4).hex(), []
    write(mine)
    barrier.wait()
    began = time.monotonic()
    for number in range(commits):
        started = time.perf_counter()
        write(f"{mine}-{number:05}")
        waits.append(time.perf_counter() - started)
    ended = time.monotonic()
    barrier.wait()  # A process that exits early would take the CPU from those still writing.
    results.put((began, ended, waits))


def contention(folder: Path, commits: int, rounds: int) -> list[Figure]:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pyarrow", "lazy_dagster.registry"])
    sides = {"bare SQLite insert": bare_sqlite, "publish": ours}
    costs: dict[str, list[float]] = {label: [] for label in sides}
    waits: dict[str, list[float]] = {label: [] for label in sides}
    for _, (label, opener) in itertools.product(range(rounds), sides.items()):
        opener(folder)
        barrier, results = context.Barrier(WRITERS), context.Queue()
        arguments = (opener, folder, commits, barrier, results)
        workers = [context.Process(target=writer, args=arguments) for _ in range(WRITERS)]
        for worker in workers:
            worker.start()
        began, ended, each = zip(*(results.get(timeout=120) for _ in workers), strict=True)
        for worker in workers:
            worker.join()
        costs[label].append((max(ended) - min(began)) / (WRITERS * commits))
        waits[label] += itertools.chain(*each)
    print(f"| {WRITERS} processes, ms | per commit | p99 wait | worst wait |\n|---|---:|---:|---:|")
    cost = {label: statistics.median(costs[label]) for label in sides}
    p99 = {label: statistics.quantiles(waits[label], n=100)[-1] for label in sides}
    for label in sides:
        figures = (cost[label], p99[label], max(waits[label]))
        print(f"| {label} | {' | '.join(f'{seconds * 1e3:.2f}' for seconds in figures)} |")
    work, (bare, publish) = f"{WRITERS} processes publishing", cost.values()
    times = duration(publish), f"a bare SQLite commit: {duration(bare)}", f"{bare / publish:.2f}x"
    return [
        Figure(f"{work}, per commit", *times, "0.5x", bare / publish >= 0.5),
        within(f"{work}, p99 wait", p99["publish"], 0.05),
    ]


def main() -> None:
    quick = command_line(__doc__, "20,000 heads and fewer commits").parse_args().quick
    with tempfile.TemporaryDirectory() as scratch:
        grown = growth(Path(scratch), 20_000 if quick else 1_000_000)
        print()
        print_summary([grown, *contention(Path(scratch), *((50, 1) if quick else (300, 3)))])


if __name__ == "__main__":
    main()
