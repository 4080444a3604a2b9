"""Spreads work that releases the GIL over a few threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 4  # Each may hold a row group of a stream.


def in_threads(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, in order. Only the calling thread advances `items`, and never far ahead."""
    threads = min(pa.cpu_count(), _MOST_THREADS)
    running: deque[Future[R]] = deque()
    # A pool for each call: one that lived on would not survive a fork.
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def in_runs(work: Callable[[T], R], items: list[T]) -> list[R]:
    """`in_threads` for many small items, which go to the threads in a few runs."""
    step = -(-len(items) // (2 * _MOST_THREADS)) or 1
    runs = (items[at : at + step] for at in range(0, len(items), step))
    return [result for run in in_threads(lambda run: [*map(work, run)], runs) for result in run]
