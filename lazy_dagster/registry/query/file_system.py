"""Encrypted or remote parquet files, served to DuckDB without a plain copy on the disk."""

import os
from datetime import UTC, datetime
from typing import IO, Any

from fsspec import AbstractFileSystem

from lazy_dagster.registry.parts import Parts, PartSource


class PartFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """`registry://<file>`, read-only."""

    protocol = "registry"
    cachable = False

    def __init__(self, parts: Parts) -> None:
        super().__init__()
        self._parts = parts

    def _open(self, path: str, mode: str = "rb", **_: Any) -> IO[bytes]:
        return PartSource(self._parts, self._strip_protocol(path)).open()

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        with self._open(path) as file:
            return {"name": path, "type": "file", "size": file.seek(0, os.SEEK_END)}

    def glob(self, path: str, **_: Any) -> list[str]:
        return [self._strip_protocol(path)]

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)  # A name always stands for the same bytes.
