"""What a shared registry costs beside a folder: the figures from which capacity is worked out.

    python -m benchmarks.cluster [--quick] [--at URL]

It starts PostgreSQL and SeaweedFS on loopback, as the tests do. To measure your own servers, give
`--at` the URL of a new registry, with a schema and a prefix that you will delete afterwards.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from multiprocessing.synchronize import Barrier

import pyarrow as pa

from lazy_dagster import AtMostOnce, Plan, Registry, Step
from lazy_dagster.registry import faults

STEPS, WRITERS, MEGABYTES = 20, 8, 16


def add(x: int) -> int:
    return x + 1


def median_ms(work: Callable[[int], object], times: int) -> float:
    found = []
    for number in range(times):
        started = time.perf_counter()
        work(number)
        found.append(time.perf_counter() - started)
    return statistics.median(found) * 1000


def noise(size: int) -> pa.Table:
    data = pa.py_buffer(os.urandom(size))
    return pa.table({"x": pa.Array.from_buffers(pa.int64(), size // 8, [None, data])})


def write(location: str, number: int, seconds: float, start: Barrier) -> None:
    registry = Registry(location)
    start.wait()
    end, count = time.monotonic() + seconds, 0
    while time.monotonic() < end:
        registry.publish("busy", count := count + 1, partition=f"{number} {count}")


def commits_a_second(registry: Registry, seconds: float) -> float:
    context = multiprocessing.get_context("fork")
    start = context.Barrier(WRITERS)
    writers = [
        context.Process(target=write, args=(registry.location, number, seconds, start))
        for number in range(WRITERS)
    ]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    return registry.ls("busy")[0].partitions / seconds


def commits_in(work: Callable[[], object]) -> int:
    points: list[str] = []
    faults.hook = points.append
    work()
    faults.hook = None
    return points.count("catalog.after_commit")


def measure(registry: Registry, times: int) -> Iterator[tuple[str, float]]:
    yield "Publish a small value, ms", median_ms(lambda n: registry.publish("n", n), times * 10)
    yield "Load it, ms", median_ms(lambda _: registry.load("n"), times * 10)
    for name, effect in (("step", None), ("effect", AtMostOnce())):
        plan = Plan(name, *(Step(add, f"s{n}", effect=effect) for n in range(STEPS)))

        def run(key: int, plan: Plan = plan) -> None:
            plan.run(str(key), registry=registry, input=key * STEPS)

        yield f"One {name} in a chain of {STEPS}, ms", median_ms(run, times) / STEPS
        yield f"Commits per {name}", commits_in(partial(run, -1)) / STEPS
    for label, size in (("8 kB", 8000), (f"{MEGABYTES} MB", MEGABYTES * 10**6)):
        tables = [noise(size) for _ in range(times)]
        yield (
            f"Publish a table of {label}, ms",
            median_ms(lambda n, tables=tables: registry.publish("t", tables[n]), times),
        )
        yield f"Load the table of {label}, ms", median_ms(lambda _: registry.load("t"), times)
    yield f"Commits a second, {WRITERS} processes", commits_a_second(registry, times / 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--at", metavar="URL")
    options = parser.parse_args()
    with ExitStack() as stack:
        if not (url := options.at):
            from tests.cluster.servers import started

            url = stack.enter_context(started()).new_location()
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        registries = [stack.enter_context(Registry(place)) for place in (folder, url)]
        if registries[1].names():
            parser.error("that registry is in use. Name a new schema and prefix.")
        print("| Work | Folder | PostgreSQL and S3 |\n|---|---|---|")
        # The two take turns, so that a busy machine slows both.
        sides = [measure(registry, 3 if options.quick else 9) for registry in registries]
        for (work, local), (_, shared) in zip(*sides, strict=True):
            print(f"| {work} | {local:,.2f} | {shared:,.2f} |", flush=True)


if __name__ == "__main__":
    main()
