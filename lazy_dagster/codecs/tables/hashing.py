"""The hash of a table's content: the same however its rows are chunked, sliced or encoded."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from blake3 import blake3
from pyarrow import types as is_

from lazy_dagster.codecs.tables.physical import as_list
from lazy_dagster.codecs.tables.threads import in_runs

_STREAMS = ("nulls", "lengths", "values")
_EMPTY = blake3().digest()
_ROWS_FOR_THREADS = 20_000  # A shorter column is hashed faster than threads can hand over the GIL.


class _ColumnHasher:
    """Null positions, lengths and values each run on across chunks, in a hash of their own."""

    def __init__(self, kind: pa.DataType) -> None:
        self.rows = 0
        self.label = str(kind)
        if kind.num_fields:  # without the names that writers give to a list's items
            self.label = repr(kind.names) if is_.is_struct(kind) else f"map={is_.is_map(kind)}"
        self.streams: dict[str, blake3] = defaultdict(blake3)  # Most columns need only one.
        self.children = [_ColumnHasher(kind.field(at).type) for at in range(kind.num_fields)]

    def update(self, array: pa.Array) -> None:
        start, self.rows = self.rows, self.rows + len(array)
        if array.null_count:
            positions = pc.indices_nonzero(array.is_null()).to_numpy() + np.uint64(start)
            self.streams["nulls"].update(positions.view("u1"))
            array = array.drop_null()
        if not len(array):
            return
        kind = array.type
        if is_.is_struct(kind):
            for child, values in zip(self.children, array.flatten(), strict=True):
                child.update(values)
        elif self.children:
            lists = as_list(array)
            lengths = lists.value_lengths().to_numpy()
            self.streams["lengths"].update(lengths.astype("u4").view("u1"))
            self.children[0].update(lists.flatten())
        elif is_.is_boolean(kind):
            self.streams["values"].update(array.to_numpy(zero_copy_only=False).view("u1"))
        elif is_.is_large_string(kind) or is_.is_large_binary(kind):
            _, offsets, data = array.buffers()
            ends = np.frombuffer(offsets, "i8", len(array) + 1, array.offset * 8)
            self.streams["lengths"].update(np.diff(ends).astype("u4").view("u1").data)
            self._add_values(data, int(ends[0]), int(ends[-1]))
        else:
            width, first = kind.byte_width, array.offset
            self._add_values(array.buffers()[1], first * width, (first + len(array)) * width)

    def _add_values(self, data: pa.Buffer, start: int, end: int) -> None:
        if end > start:
            self.streams["values"].update(memoryview(data).cast("B")[start:end])

    def digest(self) -> bytes:
        pieces = [self.streams[s].digest() if s in self.streams else _EMPTY for s in _STREAMS]
        pieces += [child.digest() for child in self.children]
        header = f"{self.rows} {len(self.children)} {self.label}".encode()
        return blake3(header + b"".join(pieces)).digest()


def _add(pair: tuple[_ColumnHasher, pa.ChunkedArray]) -> None:
    hasher, column = pair
    for chunk in column.chunks:
        hasher.update(chunk)


class TableHasher:
    """Hashes tables of one physical schema as if they were one."""

    def __init__(self, schema: pa.Schema) -> None:
        self._names = schema.names
        self._columns = [_ColumnHasher(kind) for kind in schema.types]

    def update(self, table: pa.Table) -> None:
        """Add the next rows."""
        pairs = list(zip(self._columns, table.columns, strict=True))
        if table.num_rows >= _ROWS_FOR_THREADS:
            in_runs(_add, pairs)
        else:
            for pair in pairs:
                _add(pair)

    def hexdigest(self) -> str:
        """The hash so far. Its key differs from that for raw bytes, so no file can share it."""
        hasher = blake3(derive_key_context="lazy_dagster table 1")
        for name, column in zip(self._names, self._columns, strict=True):
            hasher.update(blake3(name.encode()).digest() + column.digest())
        return hasher.hexdigest()
