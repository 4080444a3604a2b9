"""Joins parquet files of one row group each into one file, without decoding a page.

pyarrow encodes a file on one thread. Row groups that were encoded apart can be laid end to end,
if the positions in their footers are moved to match. pyarrow has no call for that, so `_moved`
copies a footer (Thrift's compact protocol) and adds to just those numbers.
"""

import io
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
    written, footers = 0, []
    for ordinal, file in enumerate(files):
        data = memoryview(file).cast("B")
        footer_at = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
        footer = _moved(bytes(data[footer_at:-8]), _moves(written, ordinal))
        no_pages = _MAGIC + footer + len(footer).to_bytes(4, "little") + _MAGIC
        footers.append(pq.read_metadata(pa.BufferReader(no_pages)))
        sink.write(data[len(_MAGIC) : footer_at])
        written += footer_at - len(_MAGIC)
    for later in footers[1:]:
        footers[0].append_row_groups(later)
    footers[0].write_metadata_file(ending := pa.BufferOutputStream())
    sink.write(memoryview(ending.getvalue()).cast("B")[len(_MAGIC) :])


def _moves(distance: int, ordinal: int) -> Moves:
    """The field ids are those of parquet.thrift. We write no page index and no bloom filter."""
    column_metadata = {9: distance, 11: distance}  # data_page_offset, dictionary_page_offset
    row_group = {1: {3: column_metadata}, 5: distance, 7: ordinal}  # columns, file_offset, ordinal
    return {4: row_group}


def _moved(footer: bytes, moves: Moves) -> bytes:
    source, copy = io.BytesIO(footer), bytearray()

    def copy_bytes(count: int) -> bytes:
        copy.extend(data := source.read(count))
        return data

    def copy_number(add: int = 0) -> int:
        number = shift = 0
        while (byte := source.read(1)[0]) & 128:
            number, shift = number | (byte & 127) << shift, shift + 7
        rest = number = (number | byte << shift) + add
        while rest > 127:
            copy.append(rest & 127 | 128)
            rest >>= 7
        copy.append(rest)
        return number

    def copy_value(kind: int, move: Any) -> None:
        if kind in (_I16, _I32, _I64):
            copy_number(2 * (move or 0))  # Zigzag doubles what is not negative.
        elif kind == _STRUCT:
            field = 0
            while header := copy_bytes(1)[0]:
                field = field + (header >> 4) if header >> 4 else copy_number() >> 1
                if header & 15 not in (_TRUE, _FALSE):  # A field's boolean is its header.
                    copy_value(header & 15, (move or {}).get(field))
        elif kind in (_LIST, _SET):
            header = copy_bytes(1)[0]
            for _ in range(copy_number() if header >> 4 == 15 else header >> 4):
                copy_value(header & 15, move)
        else:
            copy_bytes(copy_number() if kind == _BINARY else 8 if kind == _DOUBLE else 1)

    copy_value(_STRUCT, moves)
    return bytes(copy)
