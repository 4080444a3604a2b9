"""The files that hold the parts of values: writing each once, and noticing damage.

A file is named `<hash of the content>.<checksum of the bytes>.<kind>`. The hash finds a table
again whatever library version wrote it, and the checksum makes the name identify exact bytes.
In shared storage, random digits follow the checksum.
"""

import io
import os
import re
from collections.abc import Callable
from typing import IO, Any, NamedTuple, cast

from blake3 import blake3

from lazy_dagster.codecs import Part
from lazy_dagster.registry.backends.base import BlobStore
from lazy_dagster.registry.catalog import Reader
from lazy_dagster.registry.errors import MissingArtifact
from lazy_dagster.registry.values.cipher import Cipher

FILE_NAME = re.compile(r"[0-9a-f]{64}\.([0-9a-f]{16}){1,2}\.(parquet|raw)(\.enc)?")
STREAM_COLLECTED = (
    "A stream's file was collected before it was committed. "
    "Write it again, and give gc a longer grace period."
)
NO_ROWS = " empty"
"""Ends the shape of a table whose types, having no values, should not decide a name's."""
_CHUNK = 1 << 18


class PartFile(NamedTuple):
    """A part that has been written."""

    hash: str
    file: str
    size: int
    shape: str | None


class PartSource(NamedTuple):
    """A written part, as the codecs read it."""

    parts: "Parts"
    file: str

    @property
    def path(self) -> str | None:
        """The local file, if it can be read as it is."""
        return None if self.parts.cipher.encrypts else self.parts.blobs.path(self.file)

    def open(self) -> IO[bytes]:
        """The plain bytes, seekable."""
        return self.parts.cipher.read(self.parts.blobs.open(self.file), hash_of(self.file))


class Parts:
    """A blob store seen through a cipher."""

    def __init__(self, blobs: BlobStore, cipher: Cipher) -> None:
        self.blobs, self.cipher = blobs, cipher

    def keep(self, db: Reader, part: Part) -> PartFile:
        """Return the undamaged file that holds `part`, writing one only if there is none."""
        if part.hash is not None:
            for row in db.rows(
                "SELECT hash, file, size, shape FROM parts WHERE hash = ? LIMIT 1",
                (self.cipher.disguise(part.hash),),
            ):
                known = PartFile(*row)
                if self.damage(known.file) is None:
                    return known
        return self.write(part)

    def write(self, part: Part) -> PartFile:
        """Write `part` to a file."""

        def plain(sink: IO[bytes]) -> str:
            part.write(sink)
            return self.cipher.disguise(cast(str, part.hash))  # A stream has one by now.

        is_stream = part.hash is None
        file, size = self.write_bytes(part.kind, plain)
        try:
            shape = self._shape(file) if part.kind == "parquet" else None
        except FileNotFoundError:  # gc was deleting an unused file of this name just then.
            if is_stream:
                raise MissingArtifact(STREAM_COLLECTED) from None
            return self.write(part)
        return PartFile(hash_of(file), file, size, shape)

    def write_bytes(self, kind: str, plain: Callable[[IO[bytes]], str]) -> tuple[str, int]:
        """Keep what `plain` writes under the hash that it returns. Gives the file and its size."""
        tally = _Tally()

        def stored(sink: IO[bytes]) -> str:
            tally.sink = sink
            content = self.cipher.write(cast(IO[bytes], tally), plain)
            suffix = ".enc" if self.cipher.encrypts else ""
            unique = os.urandom(8).hex() if self.blobs.shared else ""
            return f"{content}.{tally.checksum.hexdigest(8)}{unique}.{kind}{suffix}"

        return self.blobs.put(stored), tally.size

    def is_collected(self, db: Reader, file: str) -> bool:
        """Whether gc has collected a file. In a write transaction, False holds until it ends."""
        if self.blobs.shared:
            return bool(db.rows("SELECT 1 FROM collected WHERE file = ?", (file,)))
        return self.blobs.stat(file) is None

    def damage(self, file: str, thorough: bool = True) -> str | None:
        """What is wrong with a file, if anything. Unless `thorough`, an unmodified one passes."""
        if not thorough and self.blobs.untouched(file):
            return None
        checksum = blake3()
        try:
            with self.blobs.open(file) as source:
                while chunk := source.read(_CHUNK):
                    checksum.update(chunk)
        except FileNotFoundError:
            return f"its file {file} is missing"
        if checksum.hexdigest(8) != file.split(".")[1][:16]:
            return f"its file {file} does not match its checksum"
        return None

    def _shape(self, file: str) -> str:
        import pyarrow.parquet as pq

        with PartSource(self, file).open() as source:
            table = pq.ParquetFile(source)
            schema, rows = table.schema_arrow.remove_metadata(), table.metadata.num_rows
        shape = self.cipher.disguise(blake3(schema.serialize().to_pybytes()).hexdigest())[:16]
        return shape if rows else shape + NO_ROWS


def hash_of(file: str) -> str:
    """The hash of the content in a file, from its name."""
    return file.partition(".")[0]


class _Tally(io.RawIOBase):
    """Counts and checksums what passes through to `sink`."""

    sink: IO[bytes]

    def __init__(self) -> None:
        self.checksum = blake3()
        self.size = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.size

    def write(self, data: Any) -> int:
        view = memoryview(data)
        if view.nbytes:
            self.checksum.update(view.cast("B"))
            self.sink.write(view)
            self.size += view.nbytes
        return view.nbytes
