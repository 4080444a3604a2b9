"""Reads the chosen rows and columns of one stored table."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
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
from lazy_dagster.codecs.tables.write import schema_from_text

_BYTES_FOR_THREADS = 1 << 20  # For a smaller file, other threads cost more than they save.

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
        return self._written([physical[at] for at in self.chosen])

    def _written(self, physical: Sequence[pa.Field]) -> pa.Schema:
        own, metadata = self._own
        fields = zip(self.chosen, physical, strict=False)
        return pa.schema([own.get(at) or _bare(field) for at, field in fields], metadata)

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
            is_large = bool(self.source.path) and native.size() >= _BYTES_FOR_THREADS
            read = partial(self._read, file, chosen, threads=is_large)
            groups = range(file.num_row_groups)
            if self.where is None:
                for some in [groups] if whole else [range(at, at + 1) for at in groups]:
                    yield read(some), None
                return
            yield read([]), np.empty(0, "i8")
            starts = np.cumsum([0, *(file.metadata.row_group(at).num_rows for at in groups)])
            for group, kept in self._matches(native, file):
                yield read([group]).take(kept), kept + starts[group]

    def _matches(self, native: pa.NativeFile, file: pq.ParquetReader) -> Iterator[tuple[int, Any]]:
        """Each row group in which rows pass the filter, and their positions in it."""
        from lazy_dagster.codecs.tables import filters  # pyarrow.dataset is slow to import.

        schema, blank = file.schema_arrow, []
        try:
            test = filters.expression(self.where, schema)
        except CodecError:  # The type of a column with no values is no reason to refuse a filter.
            for at in filters.tested_columns(self.where, schema):
                cells = self._read(file, [at], range(file.num_row_groups))[0]
                if cells.null_count == len(cells):
                    blank.append(schema.names[at])
                    schema = schema.set(at, pa.field(blank[-1], pa.null()))
            test = filters.expression(self.where, schema)
        named = filters.tested_columns(test, schema)
        pruning = pc.scalar(True) if blank else test
        for group in filters.possible_groups(native, pruning, [schema[at].type for at in named]):
            rows = self._read(file, named, [group.id])
            for name in set(blank) & set(rows.column_names):
                rows = rows.drop_columns(name).append_column(name, pa.nulls(group.num_rows))
            if kept := rows.append_column("\0", [np.arange(group.num_rows)]).filter(test)["\0"]:
                yield group.id, kept.to_numpy()

    def _read(
        self, file: Any, chosen: Sequence[int], groups: Sequence[int], threads: bool = False
    ) -> pa.Table:
        """Columns by position: by name, "a.b" could also mean the field b of a struct a."""
        leaves = distinct = sorted(set(chosen)) or [0]  # something must be read to count the rows
        if file.metadata.num_columns > len(self.node["columns"]):
            ends = np.cumsum([0, *map(_leaf_count, file.schema_arrow.types)])
            leaves = [leaf for at in distinct for leaf in range(ends[at], ends[at + 1])]
        table = file.read_row_groups(list(groups), column_indices=leaves, use_threads=threads)
        is_in_order = not chosen or distinct == list(chosen)
        return table if is_in_order else table.select(np.searchsorted(distinct, chosen).tolist())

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
        columns = map(self.restore_column, self.chosen, physical.columns)
        return pa.Table.from_arrays(list(columns), schema=self._written(physical.schema))


def _bare(field: pa.Field) -> pa.Field:
    """A physical field as it was written, without the names that parquet gives to list items."""
    return pa.field(field.name, physical_type(field.type)) if field.type.num_fields else field


def _leaf_count(kind: pa.DataType) -> int:
    return sum(_leaf_count(kind.field(at).type) for at in range(kind.num_fields)) or 1
