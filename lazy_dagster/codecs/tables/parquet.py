"""Parquet files: how they are written, and opened."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import types as is_

from lazy_dagster.codecs.base import Source
from lazy_dagster.codecs.tables.hashing import TableHasher
from lazy_dagster.codecs.tables.physical import as_list
from lazy_dagster.codecs.tables.splice import splice
from lazy_dagster.codecs.tables.threads import in_threads

# A row group is what a stream holds in memory, and what a row filter can skip.
GROUP_BYTES = 64 << 20
GROUP_ROWS = 256 << 10
_ROWS_TO_HALVE, _BYTES_TO_HALVE = 64 << 10, 8 << 20
_SAMPLE_ROWS = 4096
_BATCH_ROWS = 8192
_UUID = pa.uuid()


def _settings(table: pa.Table) -> dict[str, Any]:
    """A dictionary where values repeat, deltas for other whole numbers, zstd for all but noise."""
    named = zip(table.column_names, table.columns, strict=True)
    leaves = [leaf for name, column in named for leaf in leaf_columns(name, column)]
    if len({path for path, _ in leaves}) < len(leaves):
        return {"compression": "zstd"}  # a column "a.b" and a field b of a struct a share a path
    repeating, deltas, compression = [], {}, {}
    for name, column in leaves:
        kind, sample = column.type, column.slice(len(column) // 3, _SAMPLE_ROWS)
        compression[name] = "zstd"
        if is_.is_boolean(kind) or is_.is_null(kind) or kind == _UUID:
            continue
        if is_.is_floating(kind) and _is_noise(sample):
            compression[name] = "lz4"  # passes over noise quickly, and still packs later runs
            continue
        is_whole = is_.is_integer(kind) or is_.is_temporal(kind)
        if _repeats(sample, len(sample) if is_whole else len(column)):
            repeating.append(name)
        elif is_whole:
            deltas[name] = "DELTA_BINARY_PACKED"
    return {"use_dictionary": repeating, "column_encoding": deltas, "compression": compression}


def leaf_columns(path: str, column: pa.ChunkedArray) -> Iterator[tuple[str, pa.ChunkedArray]]:
    """The columns that parquet makes of a nested one, by the paths that settings know them by."""
    kind = column.type
    if is_.is_struct(kind):
        for name, child in zip(kind.names, column.flatten(), strict=True):
            yield from leaf_columns(f"{path}.{name}", child)
    elif kind.num_fields:
        items = pa.chunked_array([as_list(c).flatten() for c in column.chunks], kind.field(0).type)
        inside = "key_value" if is_.is_map(kind) else "list.element"
        yield from leaf_columns(f"{path}.{inside}", items)
    else:
        yield path, column


def _repeats(sample: pa.ChunkedArray, rows: int) -> bool:
    """Whether so many rows hold each value a few times over, as the sample's repeats suggest."""
    present = len(sample) - sample.null_count
    repeats = present - len(pc.unique(sample).drop_null())
    # Among d values, n draws repeat about n²/2d times. A dictionary pays when d is under rows/4.
    return bool(repeats * 2 >= present or repeats * rows >= 2 * present**2)


def _is_noise(sample: pa.ChunkedArray) -> bool:
    """Whether floats use all their digits, as computed ones do and prices do not."""
    values = (sample.drop_null() if sample.null_count else sample).slice(0, 512).to_numpy()
    return bool(len(pa.compress(values, "lz4")) > values.nbytes)


def write_file(sink: IO[bytes], schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    """Write tables of one physical schema as one file, encoding its row groups side by side."""
    groups = (group for table in tables for group in _row_groups(table))
    first = list(islice(groups, 2))
    settings = _settings(first[0]) if first else {}

    def write(target: Any, groups: list[pa.Table]) -> None:
        # No Arrow schema in the footer: tables that share a file may differ in just that.
        options = {"store_schema": False, "write_page_checksum": True, **settings}
        with pq.ParquetWriter(target, schema, write_batch_size=_BATCH_ROWS, **options) as writer:
            for group in groups:
                writer.write_table(group, row_group_size=group.num_rows)

    def encode(group: pa.Table) -> pa.Buffer:
        write(buffer := pa.BufferOutputStream(), [group])
        return buffer.getvalue()

    if len(first) < 2:
        write(sink, first)
    else:
        splice(sink, in_threads(encode, chain((first.pop(0) for _ in range(2)), groups)))


def _row_groups(table: pa.Table) -> Iterator[pa.Table]:
    """Equal slices, two at least where a second thread pays for a second set of dictionaries."""
    rows, size = table.num_rows, table.nbytes
    count = max(round(rows / GROUP_ROWS), round(size / GROUP_BYTES), 1)
    if rows >= _ROWS_TO_HALVE and size >= _BYTES_TO_HALVE and count == 1:
        count = 2
    step = -(-rows // count) or 1
    return (table.slice(start, step) for start in range(0, rows, step))


def open_native(source: Source) -> pa.NativeFile:
    """A part's bytes, as Arrow reads them."""
    return pa.OSFile(source.path) if source.path else pa.PythonFile(source.open(), "r")


def reader_of(file: pa.NativeFile, dictionaries: Sequence[str] = ()) -> pq.ParquetReader:
    """A reader that gives physical types and checks each page's checksum."""
    reader = pq.ParquetReader()  # ParquetFile would first index every column by name.
    reader.open(
        file,
        read_dictionary=list(dictionaries) or None,
        binary_type=pa.large_binary(),
        list_type=pa.LargeListType,
        page_checksum_verification=True,
        pre_buffer=False,
        arrow_extensions_enabled=True,
    )
    return reader


def hash_file(source: Source) -> str:
    """The hash of a written table, a row group at a time."""
    with open_native(source) as native:
        file = reader_of(native)
        hasher = TableHasher(file.schema_arrow)
        for group in range(file.num_row_groups):
            hasher.update(file.read_row_group(group))
    return hasher.hexdigest()
