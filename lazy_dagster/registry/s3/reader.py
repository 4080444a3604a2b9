"""An object as a seekable file, fetched in ranges as it is read."""

import io
import os
from collections.abc import Callable
from typing import Any

Fetch = Callable[[int, int], tuple[bytes, int]]
"""Given a start and a length: those bytes, or as many as there are, and the object's size."""

_FIRST, _LARGEST = 1 << 20, 16 << 20


class RangeReader(io.RawIOBase):
    """A small object takes one request. Reading on in order fetches ever more at a time."""

    def __init__(self, fetch: Fetch) -> None:
        self._fetch = fetch
        self._window, self._size = fetch(0, _FIRST)
        self._start = self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("That is before the start of the file.")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        offset = self._position - self._start
        if not 0 <= offset < len(self._window):
            ahead = min(2 * offset, _LARGEST) if offset == len(self._window) else _FIRST
            self._window, _ = self._fetch(self._position, max(len(buffer), ahead))
            self._start, offset = self._position, 0
        piece = memoryview(self._window)[offset : offset + len(buffer)]
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)
