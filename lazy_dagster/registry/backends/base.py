"""The interface to the storage that holds a registry's files, and an opened back end."""

import io
import os
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple, Protocol

from lazy_dagster.registry.catalog import Catalog


class Blob(NamedTuple):
    """A file in the store."""

    name: str
    size: int
    written_at: float


class Seekable(io.RawIOBase):
    """A file of `size` bytes, whose subclass reads from `position` and advances it."""

    size: int
    position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self.position, self.size)[whence]
        if position < 0:
            raise OSError("That is before the start of the file.")
        self.position = position
        return position


class BlobStore(Protocol):
    """A flat set of immutable files. A name is hex digits, dots and an extension.

    One name always identifies the same bytes, so writing it again can only repair it.
    """

    shared: bool
    """Whether it is across a network, where a delete can take effect long after it was sent.

    No name is then written twice, and gc records a name in the catalog before it deletes it.
    """

    def put(self, write: Callable[[IO[bytes]], str]) -> str:
        """Call `write` with a sink, and keep what it wrote under the name that it returns.

        The file appears whole and durable, or not at all.
        """

    def open(self, name: str) -> IO[bytes]:
        """Open a file, seekable, or raise `FileNotFoundError`."""

    def path(self, name: str) -> str | None:
        """Where the file is on this machine, if it is."""

    def stat(self, name: str) -> Blob | None:
        """The file as `scan` would list it now, if it is there."""

    def untouched(self, name: str) -> bool:
        """Whether, judging without reading it, the file is there and is as it was written."""

    def scan(self) -> Iterator[Blob]:
        """Every file, in any order."""

    def delete(self, name: str) -> None:
        """Remove a file, if it is there."""

    def discard_uploads(self, before: float) -> None:
        """Remove what unfinished `put` calls have left and not added to since `before`."""


class Backend(NamedTuple):
    """An opened location."""

    catalog: Catalog
    blobs: BlobStore
    location: str
    """Opens the same registry from any working directory. It holds no secret."""
    identity: str
    """The same for every location that opens this registry."""

    def has_registry(self) -> bool:
        """Whether a registry has been made there yet."""
        return "settings" in self.catalog.tables()
