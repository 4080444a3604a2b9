"""Splits a table by partition: which key each row belongs to, and the rows of each key."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import dagster as dg
import numpy as np
import pandas as pd
import pyarrow as pa

from lazy_dagster.codecs.tables import plain_class
from lazy_dagster.orchestration.io_manager.errors import PartitionError, listed

KEY_COLUMN = "partition"
"""What a read of many partitions adds. It is the key, so it is not stored with the rows."""

_NOWHERE, _UNREAD = -1, -2
# The forms of ISO 8601 that pandas reads. It would also take words, such as "today".
_DATE = r"\s*\d{4}(?:[-/.]?\d\d?){0,2}"
_LOCAL = _DATE + r"[T ]\d[\d:.]*"
_ZONED = _LOCAL + r" ?(?:Z|[+-]\d\d?(?::?\d\d)?)"


def split(
    table: Any, partitions: Any, keys: Sequence[str], columns: Any, ranged: bool
) -> Iterator[tuple[str, Any]]:
    """Each key's rows, in their order. `columns` is the asset's `partition_expr`, if it has one."""
    table = _in_memory(table)
    named = None
    if ranged and KEY_COLUMN in _names(table):
        named = _by_name(_column(table, KEY_COLUMN), keys)
    if columns:
        places = _by_columns(table, partitions, keys, columns)
    elif named is not None and (len(keys) > 1 or (named == 0).all()):
        places, columns = named, KEY_COLUMN
    elif len(keys) == 1 or not len(table):
        places = np.zeros(len(table), int)
    else:
        raise PartitionError(
            f"this run has {len(keys)} partitions, and the table does not say which rows belong "
            'to each. Give the asset metadata={"partition_expr": "<column>"}, or return a dict '
            "by partition key."
        )
    if len(outside := np.flatnonzero(places == _NOWHERE)):
        raise PartitionError(
            f"by {columns!r}, {len(outside):,} of {len(table):,} rows belong to none of this run's "
            f"partitions ({listed(keys)}); the first is row {outside[0]:,}. Leave them out."
        )
    if named is not None and (named == places).all():
        table = _without_keys(table)
    if len(keys) == 1:
        yield keys[0], table
        return
    order = np.argsort(places, kind="stable")
    ends = np.cumsum(np.bincount(places, minlength=len(keys)))
    for key, rows in zip(keys, np.split(order, ends[:-1]), strict=True):
        yield key, _take(table, rows)


def _by_columns(table: Any, partitions: Any, keys: Sequence[Any], columns: Any) -> Any:
    if not isinstance(partitions, dg.MultiPartitionsDefinition):
        return _places(table, columns, partitions, keys)
    dimensions = partitions.partition_dimension_names
    if not isinstance(columns, Mapping) or set(columns) != set(dimensions):
        raise PartitionError(f"partition_expr must map each of {listed(dimensions)} to a column.")
    of_rows, of_keys = [], []
    for dimension in partitions.partitions_defs:
        labels = [key.keys_by_dimension[dimension.name] for key in keys]
        codes, distinct = pd.factorize(np.array(labels, object))
        name = columns[dimension.name]
        of_rows.append(_places(table, name, dimension.partitions_def, list(distinct)))
        of_keys.append(codes)
    return pd.MultiIndex.from_arrays(of_keys).get_indexer(pd.MultiIndex.from_arrays(of_rows))


def _places(table: Any, name: Any, partitions: Any, keys: Sequence[str]) -> Any:
    """For each row, the position of its key among `keys`."""
    column = _column(table, name)
    if pd.api.types.infer_dtype(column) == "datetime":
        column = column.infer_objects()  # Python takes the two passes of a repeated hour for one.
    codes, values = pd.factorize(column)
    if isinstance(values, pd.CategoricalIndex):
        values = values.astype(values.categories.dtype)
    places = _by_name(values, keys)
    is_number = pd.api.types.is_numeric_dtype(values)
    if isinstance(partitions, dg.TimeWindowPartitionsDefinition) and not is_number:
        # A time is placed by its window, and text only if it is not itself a key.
        timed = places == _NOWHERE if values.inferred_type == "string" else slice(None)
        places[timed] = _by_time(values[timed], partitions, keys)
    places = np.append(places, _NOWHERE)[codes]  # A missing value has the code -1.
    if len(unread := np.flatnonzero(places == _UNREAD)):
        raise PartitionError(
            f"in {len(unread):,} of {len(places):,} rows, {name!r} is neither a key of this run "
            f"({listed(keys)}) nor a date or time in ISO 8601; the first is row {unread[0]:,}. "
            "Convert the column to dates or times."
        )
    return places


def _by_name(values: Any, keys: Sequence[str]) -> Any:
    return pd.Index(list(map(str, keys))).get_indexer(pd.Index(values).astype(str))


def _by_time(values: Any, partitions: Any, keys: Sequence[str]) -> Any:
    places = np.full(len(values), _UNREAD)
    if not len(values):
        return places
    windows = [partitions.time_window_for_partition_key(key) for key in keys]
    edges = [pd.to_datetime(list(each), utc=True) for each in zip(*windows, strict=True)]
    local = [each.tz_convert(partitions.timezone).tz_localize(None) for each in edges]
    # A date belongs to the window that starts on that day, at whatever hour. Only a window that is
    # shorter than a day takes it for midnight.
    has_days = (local[1] - local[0] >= pd.Timedelta(hours=23)).all()
    days = [each.normalize() for each in local] if has_days else local
    for form, chosen, times in _times(values):
        starts, ends = {_DATE: days, _LOCAL: local, _ZONED: edges}[form]
        order = np.argsort(starts, kind="stable")
        latest = starts[order].as_unit(times.unit).searchsorted(times, side="right") - 1
        inside = (latest >= 0) & (times < ends[order[latest]])
        places[chosen] = np.select([times.isna(), inside], [_UNREAD, order[latest]], _NOWHERE)
    return places


def _times(values: Any) -> Iterator[tuple[str, Any, Any]]:
    """For each form that the values take: which of them do, and their times. A period starts."""
    if isinstance(values, pd.DatetimeIndex):
        yield _ZONED if values.tz else _LOCAL, slice(None), values
        return
    if values.inferred_type != "string":
        values = values.astype(object).map(_start)
    texts = values.astype(str)
    for form in (_DATE, _LOCAL, _ZONED):
        if (chosen := np.asarray(texts.str.fullmatch(form + r"\s*"), bool)).any():
            zoned = form == _ZONED
            yield form, chosen, pd.to_datetime(texts[chosen], "coerce", utc=zoned, format="ISO8601")


def _start(value: Any) -> str:
    if not isinstance(value, pd.Period):
        return str(value)
    start = value.start_time
    return str(start if value.end_time - start < pd.Timedelta(hours=23) else start.date())


def _library(table: Any) -> str:
    return plain_class(type(table)).__module__.partition(".")[0].lstrip("_")


def _in_memory(table: Any) -> Any:
    if _library(table) == "polars":
        return table.collect() if hasattr(table, "collect") else table
    return table if _library(table) == "pandas" else pa.table(table)


def _names(table: Any) -> list[Any]:
    if isinstance(table, pa.Table):
        return list(table.column_names)
    levels = table.index.names if _library(table) == "pandas" else []
    return [*getattr(table, "columns", []), *(name for name in levels if name is not None)]


def _column(table: Any, name: Any) -> Any:
    if name not in _names(table):
        raise PartitionError(
            f"partition_expr names the column {name!r}, but the table has {listed(_names(table))}."
        )
    if _library(table) != "pandas":
        return table[name].to_pandas(date_as_object=True)  # A date is not its midnight.
    return (
        table[name] if name in getattr(table, "columns", ()) else table.index.get_level_values(name)
    )


def _without_keys(table: Any) -> Any:
    if isinstance(table, pa.Table):
        return table.drop_columns(KEY_COLUMN)
    if _library(table) == "polars":
        return table.drop(KEY_COLUMN)
    if KEY_COLUMN in table.index.names:
        return table.reset_index(KEY_COLUMN, drop=True)
    return table.drop(columns=KEY_COLUMN)


def _take(table: Any, rows: Any) -> Any:
    if _library(table) == "polars":
        return table[rows]
    piece = table.take(rows)
    if _library(table) == "pandas" and type(table.index) is pd.RangeIndex and not table.index.name:
        # Numbered afresh, a day has one hash whichever range it was computed in.
        piece.index = pd.RangeIndex(len(rows))
    return piece
