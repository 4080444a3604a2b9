"""Bytes and files."""

import base64
import functools
import io
import os
import tempfile
from pathlib import Path
from typing import IO, Any

from blake3 import blake3

from lazy_dagster.codecs.base import CodecError, PartKind, open_source
from lazy_dagster.codecs.manifest import Leaf, Node, Reader, Writer

MAX_INLINE_BYTES = 2048
_CHUNK = 1 << 20


class BytesPart:
    """Bytes in memory."""

    kind: PartKind = "raw"

    def __init__(self, data: Any) -> None:
        self._data = memoryview(data)
        self.hash = blake3(self._data).hexdigest()

    def write(self, sink: IO[bytes]) -> None:
        for start in range(0, len(self._data), _CHUNK):
            sink.write(self._data[start : start + _CHUNK])


class FilePart:
    """A file on disk, which is never held in memory."""

    kind: PartKind = "raw"

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        with path.open("rb") as file:
            self.hash = copy_and_hash(file)
            self.size = file.tell()

    def write(self, sink: IO[bytes]) -> None:
        with self._path.open("rb") as file:
            if copy_and_hash(file, sink) != self.hash:
                raise CodecError(f"{self._path} changed while it was being stored; finish it first")


def copy_and_hash(file: IO[bytes], sink: IO[bytes] | None = None) -> str:
    """The hash of the rest of `file`, which is copied to `sink` on the way."""
    hasher = blake3()
    while chunk := file.read(_CHUNK):
        hasher.update(chunk)
        if sink is not None:
            sink.write(chunk)
    return hasher.hexdigest()


def pack_buffer(data: Any, writer: Writer) -> Node:
    """The fields that locate some bytes: few go in the manifest, many in a part."""
    if len(data) <= MAX_INLINE_BYTES:
        return {"size": len(data), "base64": base64.b64encode(data).decode()}
    part = BytesPart(data)
    return {"size": len(data), "part": writer.add_part(part), "hash": part.hash}


def unpack_buffer(node: Node, reader: Reader) -> io.BytesIO:
    """The bytes that `pack_buffer` located, in a buffer of their own."""
    if "base64" in node:
        return io.BytesIO(base64.b64decode(node["base64"]))
    buffer = io.BytesIO()
    _copy_checked(node, reader, buffer)
    return buffer


def _copy_checked(node: Node, reader: Reader, sink: IO[bytes]) -> None:
    with open_source(reader.parts[node["part"]]) as file:
        if copy_and_hash(file, sink) != node["hash"]:
            raise OSError("the stored bytes do not match their hash")


def _pack_file(path: Path, writer: Writer) -> Node:
    if not path.is_file():
        raise CodecError(
            f"a Path is stored by its content, and {path} is not a file; "
            "to keep only a location use str or PurePosixPath, and zip a folder"
        )
    try:
        part = FilePart(path)
    except OSError as error:
        raise CodecError(f"cannot read {path}: {error.strerror}") from error
    located = {"size": part.size, "part": writer.add_part(part), "hash": part.hash}
    return {"$": "file", "name": path.name, **located}


@functools.cache
def _copies(pid: int) -> tempfile.TemporaryDirectory[str]:
    """A folder for each process, removed when it exits."""
    return tempfile.TemporaryDirectory(prefix="lazy-dagster-")


def _unpack_file(node: Node, reader: Reader) -> Path:
    copy = Path(tempfile.mkdtemp(dir=_copies(os.getpid()).name), Path(node["name"]).name)
    with copy.open("wb") as sink:
        _copy_checked(node, reader, sink)
    return copy


def _bytes_leaf(cls: type) -> Leaf:
    return Leaf(
        cls.__name__,
        (cls,),
        lambda data, writer: {"$": cls.__name__, **pack_buffer(data, writer)},
        lambda node, reader: cls(unpack_buffer(node, reader).getvalue()),
    )


LEAVES = (
    _bytes_leaf(bytes),
    _bytes_leaf(bytearray),
    Leaf("file", (type(Path()),), _pack_file, _unpack_file),
)
