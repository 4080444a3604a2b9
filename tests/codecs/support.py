"""Stores values the way a registry does, and compares them strictly."""

import io
from dataclasses import dataclass
from typing import Any

from lazy_dagster.codecs import Stored, decode, encode, part_hash
from lazy_dagster.testing.codecs import assert_identical


@dataclass
class Blob:
    data: bytes
    path: str | None = None

    def open(self):
        return io.BytesIO(self.data)


def store(value, as_=Any, folder=None):
    encoded = encode(value, as_)
    blobs = []
    for part in encoded.parts:
        sink = io.BytesIO()
        part.write(sink)
        blob = Blob(sink.getvalue())
        if folder:
            blob.path = str(folder / part.hash)
            (folder / part.hash).write_bytes(blob.data)
        assert part_hash(part.kind, blob) == part.hash
        blobs.append(blob)
    encoded.summary().markdown()
    return Stored(encoded.manifest, blobs)


def hash_of(value, as_=Any):
    encoded = encode(value, as_)
    for part in encoded.parts:
        if part.hash is None:
            part.write(io.BytesIO())
    return encoded.hash


def round_trip(value, as_=Any):
    back = decode(store(value, as_), as_)
    assert_identical(back, value)
    assert hash_of(back, as_) == hash_of(value, as_)
    return back
