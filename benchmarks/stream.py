"""A table larger than memory: write, hash and read a stream of batches, and watch the peak.

    python -m benchmarks.stream [--quick]

A full run streams 10 GB through a registry in a temporary folder and needs about 6 GB of disk.
Each phase runs in a new process, so that its peak resident memory is its own.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.harness import Figure, command_line, print_summary
from lazy_dagster.codecs import encode
from lazy_dagster.registry import Registry

ROWS = 250_000
DISTINCT_BATCHES = 4
MEMORY_LIMIT = 1e9


def batches(count: int) -> Iterator[pa.RecordBatch]:
    """Ticks. A few sets of columns are reused, so that the equal table fits in memory."""
    rng = np.random.default_rng(0)
    symbols = pa.array([f"SYM{n:05}" for n in range(500)], pa.large_string())
    shared = [
        {
            "symbol": symbols.take(rng.integers(0, 500, ROWS)),
            "size": pa.array(rng.integers(0, 10_000, ROWS), mask=rng.random(ROWS) < 0.01),
            **{f"signal_{n}": pa.array(rng.normal(size=ROWS)) for n in range(4)},
        }
        for _ in range(DISTINCT_BATCHES)
    ]
    numbers = pa.array(np.repeat(np.arange(DISTINCT_BATCHES), ROWS))
    for at in range(count):
        turn = at % DISTINCT_BATCHES
        yield pa.record_batch({"turn": numbers.slice(turn * ROWS, ROWS), **shared[turn]})


def write(home: str, count: int) -> str:
    # Each batch is copied, as a real feed's would be new: holding on to them would show.
    fresh = (batch.copy_to(pa.default_cpu_memory_manager()) for batch in batches(count))
    stream = pa.RecordBatchReader.from_batches(next(batches(1)).schema, fresh)
    return Registry(home).publish("ticks", stream).ref.hash


def hash_table(home: str, count: int) -> str:
    return encode(pa.Table.from_batches(batches(count))).hash


def read(home: str, count: int) -> int:
    stream = Registry(home).load("ticks", as_=pa.RecordBatchReader)
    return sum(pc.sum(batch["size"]).as_py() for batch in stream)


def read_some(home: str, count: int) -> int:
    stream = Registry(home).load(
        "ticks", as_=pa.RecordBatchReader, columns=["size"], where=[("turn", "=", 1)]
    )
    return sum(batch.num_rows for batch in stream)


def measured(phase: Callable[[str, int], Any], home: str, count: int) -> tuple[Any, ...]:
    wall, cpu = time.perf_counter(), time.process_time()
    result = phase(home, count)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    return result, time.perf_counter() - wall, time.process_time() - cpu, peak


def main() -> None:
    quick = command_line(__doc__, "stream 0.3 GB").parse_args().quick
    size = next(batches(1)).nbytes
    count = DISTINCT_BATCHES * -int(-(3e8 if quick else 1e10) // size // DISTINCT_BATCHES)
    print(f"{count * size / 1e9:.1f} GB in {count:,} batches, {count * ROWS:,} rows\n")
    print("| Phase | Wall, s | CPU, s | Peak memory, MB |\n|---|---:|---:|---:|")
    phases: dict[str, Callable[[str, int], Any]] = {
        "Write and hash the stream": write,
        "Hash the equal table": hash_table,
        "Read every batch": read,
        "Read one column of a quarter of the rows": read_some,
    }
    results, peaks = [], []
    with tempfile.TemporaryDirectory() as home:
        for title, phase in phases.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                result, wall, cpu, peak = pool.submit(measured, phase, home, count).result()
            print(f"| {title} | {wall:.1f} | {cpu:.1f} | {peak / 1e6:.0f} |", flush=True)
            results.append(result)
            peaks.append(peak)
    total = sum(pc.sum(batch["size"]).as_py() for batch in batches(count))
    if results[1:] != [results[0], total, count * ROWS // DISTINCT_BATCHES]:
        sys.exit(f"The stream and the table disagree: {results}")
    print("\nThe stream and the table have the same hash.")
    work, peak = f"Peak memory for a stream of {count * size / 1e9:.1f} GB", max(peaks)
    figure = Figure(work, f"{peak / 1e6:.0f} MB", target="under 1 GB", met=peak < MEMORY_LIMIT)
    print_summary([figure])


if __name__ == "__main__":
    main()
