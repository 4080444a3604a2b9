"""A cache with one entry for each live code object."""

import weakref
from collections.abc import Callable
from types import CodeType
from typing import TypeVar

T = TypeVar("T")


def per_code(analyse: Callable[[CodeType], T]) -> Callable[[CodeType], T]:
    """Cache `analyse` by identity: hashing a code object costs as much as a whole fingerprint."""
    results: dict[int, T] = {}

    def cached(code: CodeType) -> T:
        if id(code) not in results:
            results[id(code)] = analyse(code)
            weakref.finalize(code, results.pop, id(code), None)
        return results[id(code)]

    return cached
