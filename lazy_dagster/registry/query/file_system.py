"""Encrypted or remote parquet files, served to DuckDB without a plain copy on the disk."""

import io
import os
import threading
from datetime import UTC, datetime
from typing import IO, Any

from fsspec import AbstractFileSystem

from lazy_dagster.registry.values.parts import Parts, PartSource


class _SharedFile(io.IOBase):
    """DuckDB's threads each seek and then read on one handle, so each has its own position."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._mutex = file, threading.Lock()
        self._size = file.seek(0, os.SEEK_END)
        self._positions: dict[int, int] = {}

    def tell(self) -> int:
        return self._positions.get(threading.get_ident(), 0)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._positions[threading.get_ident()] = offset + (0, self.tell(), self._size)[whence]
        return self.tell()

    def read(self, size: int = -1) -> bytes:
        with self._mutex:
            self._file.seek(self.tell())
            data = self._file.read(size)
        self.seek(len(data), os.SEEK_CUR)
        return data

    def close(self) -> None:
        self._file.close()
        super().close()


class PartFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """`registry://<file>`, read-only."""

    protocol = "registry"
    cachable = False

    def __init__(self, parts: Parts) -> None:
        super().__init__()
        self._parts = parts

    def _open(self, path: str, mode: str = "rb", **_: Any) -> io.IOBase:
        return _SharedFile(PartSource(self._parts, self._strip_protocol(path)).open())

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        with self._open(path) as file:
            return {"name": path, "type": "file", "size": file.seek(0, os.SEEK_END)}

    def glob(self, path: str, **_: Any) -> list[str]:
        return [self._strip_protocol(path)]

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)  # A name always identifies the same bytes.
