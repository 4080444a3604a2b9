"""One pandas column as an Arrow array that SQL can use and the notes that make it exact."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lazy_dagster.codecs.dynamic import CLOSED
from lazy_dagster.codecs.frames import objects
from lazy_dagster.codecs.frames.labels import MASKED
from lazy_dagster.codecs.manifest import Node, Reader, Writer
from lazy_dagster.codecs.tables.scan import Positions


def to_arrow(values: Any, notes: Node, writer: Writer) -> Any:
    """The Arrow form of an array or an index. `notes` gains what its dtype does not say."""
    dtype = values.dtype
    if isinstance(dtype, np.dtype):
        return _from_numpy(np.asarray(values), notes, writer)
    array: Any = values.array if isinstance(values, pd.Index) else values
    if isinstance(dtype, pd.CategoricalDtype):
        return labelled(array.codes, dtype.categories, notes, writer)
    if isinstance(dtype, pd.StringDtype) and dtype.storage == "python":
        return objects.to_arrow(array.to_numpy(object, na_value=None), notes, writer)
    if isinstance(dtype, pd.DatetimeTZDtype):
        zone = getattr(dtype.tz, "key", None) or getattr(dtype.tz, "zone", None) or "UTC"
        moments = array.tz_convert(None).to_numpy()
        return pa.array(moments, pa.timestamp(dtype.unit, zone), from_pandas=True)
    if isinstance(dtype, pd.PeriodDtype):
        return _from_periods(array, notes)
    if isinstance(dtype, pd.IntervalDtype):
        ends = [to_arrow(end, {}, writer) for end in (array.left, array.right)]
        return pa.StructArray.from_arrays(ends, ["left", "right"])
    if isinstance(dtype, pd.SparseDtype):
        notes["kind"] = array.kind
        return _from_numpy(np.asarray(array, dtype.subtype), notes, writer)
    return array.__arrow_array__()


def _from_numpy(values: Any, notes: Node, writer: Writer) -> Any:
    if values.dtype.kind in "OS":
        return objects.to_arrow(values.astype(object, copy=False), notes, writer)
    if values.dtype.kind == "c":
        return pa.StructArray.from_arrays([values.real, values.imag], ["real", "imag"])
    if values.dtype.kind == "f":
        # To pandas NaN means missing, so SQL gets NULL: one NaN would make avg() NaN.
        missing = np.isnan(values)
        return pa.array(values, mask=missing if missing.any() else None)
    return pa.array(values, from_pandas=True)


def _from_periods(array: Any, notes: Node) -> pa.Array:
    """A period is its start where that is in range, else its ordinal."""
    with suppress(ValueError, OverflowError):
        starts = pd.DatetimeIndex(array.to_timestamp())
        if np.array_equal(starts.to_period(array.freq).asi8, array.asi8):
            return pa.array(starts.to_numpy(), from_pandas=True)
    return pa.array(array.asi8, mask=array.isna())


def _label_values(labels: Any, notes: Node) -> pa.Array:
    """What SQL sees for each category or level."""
    if "texts" in notes:
        return pa.array(notes["texts"], pa.large_string())
    values = to_arrow(labels, {}, Writer())
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def labelled(codes: Any, labels: Any, notes: Node, writer: Writer) -> pa.Array:
    """A categorical, or a level of a MultiIndex, as its values. The labels are kept elsewhere."""
    if isinstance(labels, pd.IntervalIndex):
        notes["texts"] = [str(interval) for interval in labels]
    values = _label_values(labels, notes)
    searchable = not values.type.num_fields and not isinstance(
        values, pa.ExtensionArray | pa.DictionaryArray
    )
    if not searchable or values.null_count or len(values.unique()) < len(values):
        notes["by_row"] = CLOSED.pack({"codes": np.asarray(codes)}, writer)
    return values.take(pa.array(codes, mask=codes < 0))


def codes_of(column: Any, labels: Any, notes: Node, rows: Positions, reader: Reader) -> Any:
    """The codes that `labelled` was given."""
    if "by_row" in notes:
        codes = CLOSED.read(notes["by_row"], reader)["codes"]
        return codes if rows is None else codes[rows]
    if column.null_count == len(column):
        return np.full(len(column), -1)
    values = _label_values(labels, notes)
    if pa.types.is_dictionary(column.type):
        found = [pc.index_in(c.dictionary, values).take(c.indices) for c in column.chunks]
        return _writable(pa.chunked_array(found).fill_null(-1))
    return _writable(pc.index_in(column, values).fill_null(-1))


def _writable(column: Any) -> Any:
    """A column that nothing else refers to, as a NumPy array that can be changed in place."""
    if column.num_chunks == 1 and not column.null_count and column.type != pa.bool_():
        chunk = column.chunk(0)
        values = chunk.to_numpy()
        if len(chunk) and (data := chunk.buffers()[1]).is_mutable:
            return np.frombuffer(data, values.dtype, len(chunk), chunk.offset * values.itemsize)
    values = column.to_numpy()
    return values if values.flags.writeable else values.copy()


def from_arrow(column: Any, dtype: Any, notes: Node, rows: Positions, reader: Reader) -> Any:
    """The values that `to_arrow` was given, or those at `rows`, as a NumPy or pandas array."""
    if isinstance(dtype, np.dtype):
        if dtype.kind in "OS":
            return objects.from_arrow(column, notes, rows, reader).astype(dtype, copy=False)
        if dtype.kind != "c":
            return _writable(column).astype(dtype, copy=False)
        values = np.empty(len(column), dtype)
        values.real, values.imag = column.flatten()
        return values
    if isinstance(dtype, pd.CategoricalDtype):
        codes = codes_of(column, dtype.categories, notes, rows, reader)
        return pd.Categorical.from_codes(codes, dtype=dtype, validate=False)
    if isinstance(dtype, pd.StringDtype) and dtype.storage == "python":
        return pd.array(objects.from_arrow(column, notes, rows, reader), dtype=dtype)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return pd.array(_writable(column)).tz_localize("UTC").tz_convert(dtype.tz)
    if isinstance(dtype, pd.PeriodDtype):
        if pa.types.is_timestamp(column.type):
            return pd.PeriodIndex(pd.DatetimeIndex(column.to_numpy()), dtype=dtype).array.copy()
        ordinals = _writable(column.fill_null(np.iinfo("i8").min))
        return pd.arrays.PeriodArray(ordinals, dtype=dtype)
    if isinstance(dtype, pd.IntervalDtype):
        left, right = (from_arrow(end, dtype.subtype, {}, rows, reader) for end in column.flatten())
        return pd.arrays.IntervalArray.from_arrays(left, right, dtype.closed, dtype=dtype)
    if isinstance(dtype, pd.SparseDtype):
        dense = from_arrow(column, dtype.subtype, notes, rows, reader)
        return pd.arrays.SparseArray(dense, dtype=dtype, kind=notes["kind"])
    if (cls := dtype.construct_array_type()) in MASKED:
        blank = False if cls is pd.arrays.BooleanArray else 0
        return cls(_writable(column.fill_null(blank)), _writable(column.is_null()))
    return dtype.__from_arrow__(column)
