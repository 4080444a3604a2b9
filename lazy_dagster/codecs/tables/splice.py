"""Joins parquet files of one row group each into one file, without decoding a page.

pyarrow encodes a file on one thread. Row groups that were encoded apart can be laid end to end,
if the positions in their footers are moved to match. pyarrow has no call for that, so `_Mover`
copies a footer (Thrift's compact protocol) and adds to just those numbers.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

_MAGIC = b"PAR1"
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)

Moves = dict[int, Any]
"""By field id: what to add to a number, or the moves inside a struct or a list of them."""


def splice(sink: IO[bytes], files: Iterable[pa.Buffer]) -> None:
    """Write one file that has the row groups of `files`, which share a schema."""
    sink.write(_MAGIC)
    written, merged = 0, None
    for ordinal, file in enumerate(files):
        data = memoryview(file).cast("B")
        footer_at = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
        footer = bytes(data[footer_at:-8])
        if ordinal:
            footer = _Mover(footer).moved(_moves(written, ordinal))
        metadata = pq.read_metadata(
            pa.BufferReader(_MAGIC + footer + len(footer).to_bytes(4, "little") + _MAGIC)
        )
        if merged is None:
            merged = metadata
        else:
            merged.append_row_groups(metadata)
        sink.write(data[len(_MAGIC) : footer_at])
        written += footer_at - len(_MAGIC)
    assert merged is not None
    merged.write_metadata_file(ending := pa.BufferOutputStream())
    sink.write(memoryview(ending.getvalue()).cast("B")[len(_MAGIC) :])


def _moves(distance: int, ordinal: int) -> Moves:
    """The field ids are those of parquet.thrift. We write no page index and no bloom filter."""
    column_metadata = {9: distance, 11: distance}  # data_page_offset, dictionary_page_offset
    row_group = {1: {3: column_metadata}, 5: distance, 7: ordinal}  # columns, file_offset, ordinal
    return {4: row_group}


class _Mover:
    def __init__(self, footer: bytes) -> None:
        self._data, self._at = footer, 0
        self._copy, self._copied = bytearray(), 0

    def moved(self, moves: Moves) -> bytes:
        self._struct(moves)
        return bytes(self._copy) + self._data[self._copied :]

    def _struct(self, moves: Moves) -> None:
        field = 0
        while header := self._byte():
            field = field + (header >> 4) if header >> 4 else self._varint() >> 1
            if (kind := header & 15) not in (_TRUE, _FALSE):  # A field's boolean is its header.
                self._value(kind, moves.get(field))

    def _value(self, kind: int, move: Any) -> None:
        if kind in (_I16, _I32, _I64):
            start, number = self._at, self._varint()
            if move:
                self._replace(start, number + 2 * move)  # Zigzag doubles what is not negative.
        elif kind == _STRUCT:
            self._struct(move or {})
        elif kind == _BINARY:
            length = self._varint()
            self._at += length
        elif kind in (_LIST, _SET):
            header = self._byte()
            for _ in range(self._varint() if header >> 4 == 15 else header >> 4):
                self._value(header & 15, move)
        else:
            self._at += {_TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8}[kind]

    def _byte(self) -> int:
        self._at += 1
        return self._data[self._at - 1]

    def _varint(self) -> int:
        number = shift = 0
        while (byte := self._byte()) & 128:
            number, shift = number | (byte & 127) << shift, shift + 7
        return number | byte << shift

    def _replace(self, start: int, number: int) -> None:
        self._copy += self._data[self._copied : start]
        while number > 127:
            self._copy.append(number & 127 | 128)
            number >>= 7
        self._copy.append(number)
        self._copied = self._at
