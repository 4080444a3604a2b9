"""Reads the chosen rows and columns of one stored table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lazy_dagster.codecs.base import CodecError
from lazy_dagster.codecs.dynamic import CLOSED
from lazy_dagster.codecs.manifest import Node, Reader
from lazy_dagster.codecs.tables.parquet import open_native, reader_of
from lazy_dagster.codecs.tables.physical import convert, physical_type, plain_type
from lazy_dagster.codecs.tables.threads import WORTH_THREADS
from lazy_dagster.codecs.tables.write import schema_from_text

Positions = np.ndarray[Any, Any] | None
"""Which rows of the stored table passed the filter; None for all."""


class Rows(Protocol):
    """What every kind of table is read from."""

    @property
    def schema(self) -> pa.Schema:
        """The columns as they were written."""

    def table(self) -> pa.Table:
        """All the rows at once."""

    def batches(self) -> Iterator[pa.RecordBatch]:
        """The rows in bounded memory."""

    def whole_file(self) -> tuple[str, list[str]] | None:
        """A local parquet file that has just these rows, and the columns' names in it."""


def no_such_column(name: Any, names: Sequence[Any]) -> CodecError:
    """The error for a column that was asked for and is not there."""
    shown = ", ".join(map(str, names[:20])) + (", ..." if len(names) > 20 else "")
    return CodecError(f"the table has no column {name!r}; it has {shown}")


class Scan:
    """One stored table, with a choice of columns and a filter on its rows."""

    def __init__(
        self, node: Node, reader: Reader, columns: Sequence[Any] | None = None, where: Any = None
    ) -> None:
        if isinstance(columns, str):
            raise CodecError(f"columns is a list of names: write columns=[{columns!r}]")
        self.node, self.reader, self.columns, self.where = node, reader, columns, where
        self.source = reader.parts[node["part"]]

    @cached_property
    def _own(self) -> tuple[dict[int, pa.Field], Any]:
        """The fields that differ from their physical form, and the schema's metadata."""
        hint = self.reader.hints[self.node["hint"]]
        if hint is None:
            return {}, None
        schema = schema_from_text(hint[1])
        return dict(zip(hint[0], schema, strict=True)), schema.metadata

    @property
    def is_physical(self) -> bool:
        """Whether the file holds every column under its own name and in its own type."""
        return not self._own[0]

    @cached_property
    def names(self) -> list[str]:
        """The names of all the columns, as they were written."""
        own = self._own[0]
        return [own[at].name if at in own else n for at, n in enumerate(self.node["columns"])]

    @cached_property
    def chosen(self) -> list[int]:
        """The positions of the columns asked for."""
        if self.columns is None:
            return list(range(len(self.node["columns"])))
        places = {name: at for at, name in enumerate(self.node["columns"])}
        places |= {name: at for at, name in reversed(list(enumerate(self.names)))}
        for name in self.columns:
            if name not in places:
                raise no_such_column(name, self.names)
        return [places[name] for name in self.columns]

    @cached_property
    def schema(self) -> pa.Schema:
        with open_native(self.source) as native:
            physical = reader_of(native).schema_arrow
        own, metadata = self._own
        return pa.schema([own.get(at) or _bare(physical[at]) for at in self.chosen], metadata)

    def whole_file(self) -> tuple[str, list[str]] | None:
        names = [self.node["columns"][at] for at in self.chosen]
        usable = self.source.path and self.where is None and len(set(names)) == len(names) > 0
        return (str(self.source.path), names) if usable else None

    def table(self) -> pa.Table:
        return self.restore(self.physical(self.chosen)[0])

    def batches(self) -> Iterator[pa.RecordBatch]:
        for physical, _ in self._groups(self.chosen, (), whole=False):
            yield from self.restore(physical).to_batches()

    def physical(
        self, chosen: Sequence[int], dictionaries: Sequence[int] = ()
    ) -> tuple[pa.Table, Positions]:
        """Columns in their physical types, save the text columns wanted as dictionaries."""
        groups = list(self._groups(chosen, dictionaries, whole=True))
        if self.where is None:
            return groups[0]
        tables, positions = zip(*groups, strict=True)
        return pa.concat_tables(tables), np.concatenate(positions)

    def _groups(
        self, chosen: Sequence[int], dictionaries: Sequence[int], whole: bool
    ) -> Iterator[tuple[pa.Table, Positions]]:
        names = self.node["columns"]
        with open_native(self.source) as native:
            file = reader_of(native, [names[at] for at in dictionaries])
            is_large = bool(self.source.path) and native.size() >= WORTH_THREADS
            read = _GroupReader(file, chosen, len(names), threads=is_large)
            if self.where is not None:
                yield read([]), np.empty(0, "i8")
                yield from self._filtered(native, file, read)
            elif whole:
                yield read(range(file.num_row_groups)), None
            else:
                for group in range(file.num_row_groups):
                    yield read([group]), None

    def _filtered(
        self, native: pa.NativeFile, file: pq.ParquetReader, read: _GroupReader
    ) -> Iterator[tuple[pa.Table, Positions]]:
        from lazy_dagster.codecs.tables import filters  # pyarrow.dataset is slow to import.

        sizes = [file.metadata.row_group(at).num_rows for at in range(file.num_row_groups)]
        starts = np.cumsum([0, *sizes])
        schema = file.schema_arrow
        width, blank = len(schema), []
        try:
            test = filters.expression(self.where, schema)
        except CodecError:  # The type of a column with no values is no reason to refuse a filter.
            for at in filters.tested_columns(self.where, schema):
                cells = _GroupReader(file, [at], width, False)(range(file.num_row_groups))[0]
                if cells.null_count == len(cells):
                    blank.append(schema.names[at])
                    schema = schema.set(at, pa.field(blank[-1], pa.null()))
            test = filters.expression(self.where, schema)
        named = filters.tested_columns(test, schema)
        read_tested = _GroupReader(file, named, width, threads=False)
        pruning = pc.scalar(True) if blank else test
        for group in filters.possible_groups(native, pruning, [schema[at].type for at in named]):
            tested = read_tested([group.id]).append_column("\0", [np.arange(group.num_rows)])
            for name in set(blank) & set(tested.column_names):
                tested = tested.drop_columns(name).append_column(name, pa.nulls(group.num_rows))
            if len(kept := tested.filter(test)["\0"].to_numpy()):
                yield read([group.id]).take(kept), kept + starts[group.id]

    def restore_column(self, at: int, column: pa.ChunkedArray) -> pa.ChunkedArray:
        """A physical column in the type that it was written in."""
        field = self._own[0].get(at)
        if field is None:
            return convert(column, physical_type(column.type)) if column.type.num_fields else column
        kind, stored = field.type, self.node.get("dictionaries", {}).get(str(at))
        if stored is None:
            return convert(column, kind)
        values = pa.array(CLOSED.read(stored, self.reader), plain_type(kind)).cast(column.type)
        dictionary = convert(pa.chunked_array([values]), kind.value_type).combine_chunks()
        indices = pc.index_in(column, values).cast(kind.index_type).combine_chunks()
        return pa.chunked_array(
            [pa.DictionaryArray.from_arrays(indices, dictionary, ordered=kind.ordered)]
        )

    def restore(self, physical: pa.Table) -> pa.Table:
        """The chosen columns in the types that they were written in."""
        own, metadata = self._own
        if not self.chosen:
            rows = pa.record_batch({"_": pa.nulls(physical.num_rows)}).select([])
            return pa.Table.from_batches([rows], pa.schema([], metadata))
        if not own and not any(kind.num_fields for kind in physical.schema.types):
            return physical.replace_schema_metadata(metadata)
        fields = [
            own.get(at) or _bare(f) for at, f in zip(self.chosen, physical.schema, strict=True)
        ]
        columns = map(self.restore_column, self.chosen, physical.columns)
        return pa.Table.from_arrays(list(columns), schema=pa.schema(fields, metadata))


def _bare(field: pa.Field) -> pa.Field:
    """A physical field as it was written, without the names that parquet gives to list items."""
    return pa.field(field.name, physical_type(field.type)) if field.type.num_fields else field


class _GroupReader:
    """Reads columns by position: by name, "a.b" could also mean the field b of a struct a."""

    def __init__(
        self, file: pq.ParquetReader, chosen: Sequence[int], width: int, threads: bool
    ) -> None:
        self._file, self._threads = file, threads
        distinct = sorted(set(chosen)) or [0]  # something must be read to count the rows
        self._order = self._leaves = None
        if chosen and distinct != list(chosen):
            self._order = np.searchsorted(distinct, chosen).tolist()
        if len(distinct) < width and file.metadata.num_columns == width:
            self._leaves = distinct
        elif len(distinct) < width:
            ends = np.cumsum([0, *map(_leaf_count, file.schema_arrow.types)])
            self._leaves = [leaf for at in distinct for leaf in range(ends[at], ends[at + 1])]

    def __call__(self, groups: Sequence[int]) -> pa.Table:
        read = self._file.read_row_groups
        table = read(list(groups), column_indices=self._leaves, use_threads=self._threads)
        return table if self._order is None else table.select(self._order)


def _leaf_count(kind: pa.DataType) -> int:
    return sum(_leaf_count(kind.field(at).type) for at in range(kind.num_fields)) or 1
