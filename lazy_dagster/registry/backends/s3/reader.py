"""An object as a seekable file, fetched in ranges as it is read."""

from collections.abc import Callable
from typing import Any

from lazy_dagster.registry.backends.base import Seekable

Fetch = Callable[[int, int], tuple[bytes, int]]
"""Given a start and a length: those bytes, or as many as there are, and the object's size."""

_FIRST, _LARGEST = 1 << 20, 16 << 20


class RangeReader(Seekable):
    """A small object takes one request. Reading on in order fetches ever more at a time."""

    def __init__(self, fetch: Fetch) -> None:
        self._fetch = fetch
        self._window, self.size = fetch(0, _FIRST)
        self._start = 0

    def read(self, size: int | None = -1) -> bytes:
        """All that is asked for, so it needs no buffer around it."""
        left = max(self.size - self.position, 0)
        wanted = left if size is None or size < 0 else min(size, left)
        offset = self.position - self._start
        data = self._window[offset : offset + wanted] if offset >= 0 else b""
        if missing := wanted - len(data):
            in_order = 0 <= offset <= len(self._window) and wanted < _FIRST
            ahead = min(2 * len(self._window), _LARGEST) if in_order else _FIRST
            start = self.position + len(data)
            self._window, _ = self._fetch(start, max(missing, ahead))
            self._start = start
            data += self._window[:missing]
        self.position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        data = self.read(len(target))
        target[: len(data)] = data
        return len(data)
