"""Blobs as read-only files in a folder."""

import errno
import fcntl
import os
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from lazy_dagster.registry.backends.base import Blob
from lazy_dagster.registry.faults import crash_point

_SECOND = 10**9


class LocalBlobs:
    """A `BlobStore` in `folder`: `blobs/<first two digits>/<name>`, written by way of `tmp/`."""

    shared = False

    def __init__(self, folder: Path) -> None:
        self._blobs, self._uploads = folder / "blobs", folder / "tmp"
        for needed in (self._blobs, self._uploads):
            make_folder(needed)

    def put(self, write: Callable[[IO[bytes]], str]) -> str:
        upload = self._uploads / os.urandom(16).hex()
        try:
            crash_point("blob.before_write")
            with open(upload, "xb", opener=lambda at, flags: os.open(at, flags, 0o444)) as sink:
                name = write(sink)
                sink.flush()
                crash_point("blob.after_write")
                stamp = (time.time_ns() // _SECOND - 1) * _SECOND + _signature(name)
                os.utime(upload, ns=(stamp, stamp))
                flush(sink.fileno())
            crash_point("blob.after_sync")
            target = Path(self.path(name))
            make_folder(target.parent)
            upload.replace(target)
            crash_point("blob.after_rename")
            sync(target.parent)
            crash_point("blob.after_folder_sync")
        finally:
            upload.unlink(missing_ok=True)
        return name

    def open(self, name: str) -> IO[bytes]:
        return open(self.path(name), "rb")

    def path(self, name: str) -> str:
        return f"{self._blobs}/{name[:2]}/{name}"

    def stat(self, name: str) -> Blob | None:
        try:
            status = os.stat(self.path(name))
        except FileNotFoundError:
            return None
        return Blob(name, status.st_size, status.st_mtime)

    def untouched(self, name: str) -> bool:
        try:
            return os.stat(self.path(name)).st_mtime_ns % _SECOND == _signature(name)
        except FileNotFoundError:
            return False

    def scan(self) -> Iterator[Blob]:
        return filter(None, (self.stat(path.name) for path in self._blobs.glob("??/*")))

    def delete(self, name: str) -> None:
        crash_point("blob.before_delete")
        Path(self.path(name)).unlink(missing_ok=True)
        crash_point("blob.after_delete")

    def discard_uploads(self, before: float) -> None:
        for path in self._uploads.iterdir():
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < before:
                    path.unlink()


def make_folder(folder: Path) -> None:
    """Create a folder and its parents so that they survive a power cut."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync(folder.parent)


def sync(path: Path) -> None:
    """Flush a file or a folder to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        flush(descriptor)
    finally:
        os.close(descriptor)


def flush(descriptor: int, data_only: bool = False) -> None:
    """Make what was written survive a power cut. With `data_only`, the file's times may not."""
    if full := getattr(fcntl, "F_FULLFSYNC", None):  # macOS's fsync stops at the drive's cache.
        try:
            fcntl.fcntl(descriptor, full)
            return
        except OSError as error:
            # Only a file system that lacks it gets less. A failed write must not pass for synced.
            if error.errno not in (errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY, errno.EINVAL):
                raise
    (getattr(os, "fdatasync", os.fsync) if data_only else os.fsync)(descriptor)


def _signature(name: str) -> int:
    """The nanoseconds given to a file's modification time. Any later write replaces them."""
    return zlib.crc32(name.encode()) % _SECOND
