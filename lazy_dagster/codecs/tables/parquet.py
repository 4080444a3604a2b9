"""Parquet files: how they are written, and opened."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import types as is_

from lazy_dagster.codecs.base import Source
from lazy_dagster.codecs.tables.hashing import TableHasher

# A row group is what a stream holds in memory, and what a row filter can skip.
GROUP_BYTES = 64 << 20
GROUP_ROWS = 256 << 10
_SAMPLE_ROWS = 4096
_UUID = pa.uuid()


def _settings(table: pa.Table) -> dict[str, Any]:
    """A dictionary where values repeat, deltas for other whole numbers, zstd for all but noise."""
    if any(kind.num_fields for kind in table.schema.types):
        return {"compression": "zstd"}  # settings by name do not reach nested columns
    repeating, deltas, compression = [], {}, {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        kind, sample = column.type, column.slice(len(column) // 3, _SAMPLE_ROWS)
        compression[name] = "zstd"
        if is_.is_boolean(kind) or is_.is_null(kind) or kind == _UUID:
            continue
        if is_.is_floating(kind) and _is_noise(sample):
            compression[name] = "lz4"  # passes over noise quickly, and still packs later runs
        elif len(pc.unique(sample)) * 2 <= len(sample):
            repeating.append(name)
        elif is_.is_integer(kind) or is_.is_temporal(kind):
            deltas[name] = "DELTA_BINARY_PACKED"
    return {"use_dictionary": repeating, "column_encoding": deltas, "compression": compression}


def _is_noise(sample: pa.ChunkedArray) -> bool:
    """Whether floats use all their digits, as computed ones do and prices do not."""
    values = (sample.drop_null() if sample.null_count else sample).slice(0, 512).to_numpy()
    return bool(len(pa.compress(values, "lz4")) > values.nbytes)


def write_file(sink: IO[bytes], schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    """Write tables of one physical schema as one file."""
    with ExitStack() as stack:
        writer = None
        for table in tables:
            if writer is None:
                writer = stack.enter_context(_writer(sink, schema, _settings(table)))
            if rows := table.num_rows:
                fitting = rows * GROUP_BYTES * 2 // max(1, table.nbytes)
                writer.write_table(table, row_group_size=max(1, min(GROUP_ROWS, fitting)))
        if writer is None:
            _writer(sink, schema, {}).close()


def _writer(sink: IO[bytes], schema: pa.Schema, settings: dict[str, Any]) -> pq.ParquetWriter:
    # No Arrow schema in the footer: tables that share a file may differ in just that.
    return pq.ParquetWriter(sink, schema, store_schema=False, write_page_checksum=True, **settings)


@contextmanager
def open_native(source: Source) -> Iterator[pa.NativeFile]:
    """A part's bytes, as Arrow reads them."""
    with pa.OSFile(source.path) if source.path else pa.PythonFile(source.open(), "r") as file:
        yield file


def reader_of(file: pa.NativeFile, dictionaries: Sequence[str] = ()) -> pq.ParquetFile:
    """A reader that gives physical types and checks each page's checksum."""
    return pq.ParquetFile(
        file,
        read_dictionary=list(dictionaries) or None,
        binary_type=pa.large_binary(),
        list_type=pa.LargeListType,
        page_checksum_verification=True,
        pre_buffer=False,
    )


def hash_file(source: Source) -> str:
    """The hash of a written table, a row group at a time."""
    with open_native(source) as native:
        file = reader_of(native)
        hasher = TableHasher(file.schema_arrow)
        for group in range(file.num_row_groups):
            hasher.update(file.read_row_group(group))
    return hasher.hexdigest()
