"""Many stored tables read as one, with a column that says which each row came from."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from lazy_dagster.codecs.base import CodecError
from lazy_dagster.codecs.tables.parquet import leaf_columns
from lazy_dagster.codecs.tables.physical import convert, physical_type
from lazy_dagster.codecs.tables.scan import Scan, no_such_column
from lazy_dagster.codecs.tables.threads import in_runs


class Union:
    """Tables united by column name. A column that a table lacks is null in its rows."""

    def __init__(
        self, scans: Mapping[str, Scan], columns: Sequence[Any] | None, label: str
    ) -> None:
        self.scans, self.label = scans, label
        self.columns = columns and [name for name in columns if name != label]
        for key, scan in scans.items():
            if label in scan.node["columns"] and label in (columns or [label]):
                raise CodecError(
                    f"{label} {key!r} has a column named {label!r} of its own; "
                    "rename it, or read the tables as a dict"
                )

    def check_columns(self, found: Sequence[Any]) -> None:
        """Raise if a column that was asked for is in none of the tables."""
        for name in self.columns or ():
            if self.scans and name not in found:
                raise no_such_column(name, next(iter(self.scans.values())).names)

    @cached_property
    def _narrowed(self) -> dict[str, Scan]:
        if self.columns is None:
            return dict(self.scans)
        return {
            key: Scan(s.node, s.reader, [c for c in self.columns if c in s.names], s.where)
            for key, s in self.scans.items()
        }

    def _unite(self, schemas: Sequence[pa.Schema]) -> pa.Schema:
        fields: dict[str, dict[pa.DataType, list[Scan]]] = {}
        for schema, alike in groupby(zip(schemas, self.scans.values(), strict=True), itemgetter(0)):
            if len(set(schema.names)) < len(schema):
                raise CodecError("tables with repeated column names cannot be united by name")
            scans = [scan for _, scan in alike]
            for field in schema:
                fields.setdefault(field.name, {}).setdefault(field.type, []).extend(scans)
        self.check_columns(list(fields))
        names = fields if self.columns is None else self.columns
        united = [(name, _common(name, _with_a_say(name, fields.get(name, {})))) for name in names]
        return pa.schema([*united, (self.label, pa.large_string())])

    @cached_property
    def schema(self) -> pa.Schema:
        return self._unite([scan.schema for scan in self._narrowed.values()])

    def _widen(self, key: str, table: pa.Table, schema: pa.Schema) -> pa.Table:
        have = dict(zip(table.column_names, table.columns, strict=True))
        have[self.label] = pa.repeat(pa.scalar(key, pa.large_string()), table.num_rows)
        columns = []
        for field in schema:
            column = have.get(field.name)
            try:
                if column is None or column.null_count == len(column):
                    column = pa.nulls(table.num_rows, field.type)
                elif column.type != field.type:
                    column = _widened(column, field.type)
            except pa.ArrowException as error:
                where = f"{self.label} {key!r} column {field.name!r}"
                raise CodecError(str(error), where) from None
            columns.append(column)
        return pa.Table.from_arrays(columns, schema=schema)

    @staticmethod
    def owners(lengths: Sequence[int]) -> Any:
        """For each row of the whole, the position of the table that it came from."""
        return np.repeat(np.arange(len(lengths)), lengths)

    def table(self) -> pa.Table:
        tables = dict(zip(self.scans, in_runs(Scan.table, [*self._narrowed.values()]), strict=True))
        schemas = [table.schema for table in tables.values()]
        schema = self._unite(schemas)
        if schemas and all(each == schemas[0] for each in schemas):
            whole = pa.concat_tables(tables.values())
            if whole.column_names == schema.names[:-1] != []:
                lengths = [table.num_rows for table in tables.values()]
                keys = pa.array(list(tables), pa.large_string()).take(self.owners(lengths))
                return pa.Table.from_arrays([*whole.columns, keys], schema=schema)
        wide = [self._widen(key, table, schema) for key, table in tables.items()]
        return pa.concat_tables(wide) if wide else schema.empty_table()

    def batches(self) -> Iterator[pa.RecordBatch]:
        for key, scan in self._narrowed.items():
            for batch in scan.batches():
                yield from self._widen(key, pa.table(batch), self.schema).to_batches()

    def whole_file(self) -> None:
        return None


def _with_a_say(name: str, holders: Mapping[pa.DataType, list[Scan]]) -> list[pa.DataType]:
    """The types in which a column has values, whatever rows are asked for; else any one."""

    def has_values(scan: Scan) -> bool:
        batches = Scan(scan.node, scan.reader, [name]).batches()
        return any(batch[0].null_count < batch.num_rows for batch in batches)

    kinds = [kind for kind in holders if len(holders) == 1 or any(map(has_values, holders[kind]))]
    return kinds or [next((kind for kind in holders if kind != pa.null()), pa.null())]


def _widened(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    """Arrow refuses to change an integer, but it may round a decimal or wrap it around."""
    if pa.types.is_decimal(column.type) and pa.types.is_floating(kind):
        wide = column.cast(pa.string()).cast(kind)  # Its direct cast may miss the nearest float.
    else:
        wide = column.cast(kind) if kind.num_fields else convert(column, kind)
    after = dict(leaf_columns("", wide))
    for path, cells in leaf_columns("", column):
        if pa.types.is_decimal(cells.type) and (now := after[path]).type != cells.type:
            exact = now.cast(pa.string()) if pa.types.is_floating(now.type) else now
            if exact.cast(cells.type, safe=False) != cells:
                raise pa.ArrowInvalid(f"with the other tables it is {now.type}, which loses digits")
    return wide


def _common(name: str, kinds: Sequence[pa.DataType]) -> pa.DataType:
    if all(kind == kinds[0] for kind in kinds):
        return kinds[0]
    decoded = [physical_type(k) if pa.types.is_dictionary(k) else k for k in kinds]
    decoded = [pa.float64() if kind == pa.float32() else kind for kind in decoded]
    try:
        schemas = [pa.schema([(name, kind)]) for kind in decoded]
        common = pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException as error:
        raise CodecError(f"the tables disagree on its type: {error}", f"column {name!r}") from None
    if pa.types.is_decimal256(common) and not any(map(pa.types.is_decimal256, decoded)):
        return pa.decimal128(38, common.scale)  # All that polars holds. The cast checks each value.
    return common
