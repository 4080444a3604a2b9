"""Dtypes, and indexes that are kept whole: column labels, categories and levels."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from lazy_dagster.codecs.base import CodecError
from lazy_dagster.codecs.dynamic import CLOSED
from lazy_dagster.codecs.manifest import Leaf, Node, Reader, Writer
from lazy_dagster.codecs.scalars import pack_zone, unpack_zone
from lazy_dagster.codecs.tables.physical import describe
from lazy_dagster.codecs.tables.write import schema_from_text, schema_to_text

MASKED = (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)
_MAX_INLINE_LABELS = 2000
_PANDAS_2_2 = pd.__version__.startswith("2.2.")


def pack_dtype(dtype: Any, writer: Writer) -> Node:
    """A dtype as NumPy's code for it, or as [family, *parameters]."""
    if isinstance(dtype, np.dtype):
        if dtype.kind not in "biufcmMOS" or dtype.char in "gG" or not dtype.isnative:
            raise CodecError(f"parquet cannot hold {dtype}; cast the column")
        return dtype.str
    if isinstance(dtype, pd.StringDtype):
        return ["string", dtype.storage.removesuffix("_numpy"), dtype.na_value is pd.NA]
    if isinstance(dtype, pd.DatetimeTZDtype):
        return ["zoned", dtype.unit, pack_zone(dtype.tz)]
    if isinstance(dtype, pd.CategoricalDtype):
        if dtype.categories is None:
            return ["named", "category"]
        return ["category", pack_index(dtype.categories, writer), bool(dtype.ordered)]
    if isinstance(dtype, pd.PeriodDtype):
        return ["named", dtype.name]
    if isinstance(dtype, pd.IntervalDtype):
        return ["interval", pack_dtype(dtype.subtype, writer), dtype.closed]
    if isinstance(dtype, pd.SparseDtype):
        return ["sparse", pack_dtype(dtype.subtype, writer), CLOSED.pack(dtype.fill_value, writer)]
    if isinstance(dtype, pd.ArrowDtype):
        field = pa.field("", dtype.pyarrow_dtype)
        hint = writer.add_hint(schema_to_text(pa.schema([field])))
        return ["arrow", hint, str(field.type), describe(field)]
    if dtype.construct_array_type() in MASKED:
        return ["named", dtype.name]
    raise CodecError(f"the dtype {dtype} has no codec; cast the column")


def unpack_dtype(node: Node, reader: Reader) -> Any:
    """The dtype that `pack_dtype` described."""
    match node:
        case str():
            return np.dtype(node)
        case ["string", storage, True]:
            return pd.StringDtype(storage)
        case ["string", storage, False]:
            if _PANDAS_2_2:
                return pd.api.types.pandas_dtype("string[pyarrow_numpy]")
            return pd.StringDtype(storage, na_value=np.nan)
        case ["zoned", unit, zone]:
            return pd.DatetimeTZDtype(unit, unpack_zone(zone))
        case ["category", categories, ordered]:
            return pd.CategoricalDtype(unpack_index(categories, reader), ordered)
        case ["interval", subtype, closed]:
            return pd.IntervalDtype(unpack_dtype(subtype, reader), closed)
        case ["sparse", subtype, fill]:
            return pd.SparseDtype(unpack_dtype(subtype, reader), CLOSED.read(fill, reader))
        case ["arrow", hint, *_]:
            return pd.ArrowDtype(schema_from_text(reader.hints[hint]).types[0])
    return pd.api.types.pandas_dtype(node[1])


def pack_traits(index: Any, writer: Writer) -> Node:
    """What an index has besides its values."""
    is_regular = isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex)
    traits = {"names": CLOSED.pack(list(index.names), writer)}
    return {**traits, "freq": CLOSED.pack(index.freq, writer)} if is_regular else traits


def with_traits(index: Any, node: Node, reader: Reader, *, whole: bool = True) -> Any:
    """Give a new index its names, and its frequency unless rows were left out."""
    index.names = CLOSED.read(node["names"], reader)
    if whole and node.get("freq"):
        # The public setter refuses some frequencies that pandas itself sets, as after tz_convert.
        holder = index if hasattr(index, "_freq") else index.array  # it moved in pandas 3.1
        holder._freq = CLOSED.read(node["freq"], reader)
    return index


def as_index(values: Any, dtype: Any) -> Any:
    """An index of exactly these values, with nothing inferred from them."""
    return pd.Index(values, dtype=dtype, tupleize_cols=False)


def pack_index(index: Any, writer: Writer) -> Node:
    """A whole index: in the manifest, or in a part of its own if it is long."""
    node = {"$": "pandas.index", **pack_traits(index, writer)}
    if isinstance(index, pd.RangeIndex):
        start = index.start if len(index) else 0
        return {**node, "range": [start, start + len(index) * index.step, index.step]}
    if isinstance(index, pd.MultiIndex):
        levels = [pack_index(level, writer) for level in index.levels]
        return {**node, "levels": levels, "codes": [codes.tolist() for codes in index.codes]}
    return {**node, **pack_array(index.array, index.dtype, writer)}


def pack_array(array: Any, dtype: Any, writer: Writer) -> Node:
    """The values of a pandas array: in the manifest, or in a part of their own if many."""
    # A list would not tell a nullable float's NaN from its NA.
    if len(array) > _MAX_INLINE_LABELS or (dtype.kind == "f" and not isinstance(dtype, np.dtype)):
        return {"v": CLOSED.pack(pd.Series(array, dtype=dtype), writer)}
    return {"dtype": pack_dtype(dtype, writer), "v": CLOSED.pack(array.tolist(), writer)}


def unpack_array(node: Node, reader: Reader) -> Any:
    """The values that `pack_array` stored, as a series."""
    values = CLOSED.read(node["v"], reader)
    if "dtype" not in node:
        return values
    dtype = unpack_dtype(node["dtype"], reader)
    return pd.Series(np.fromiter(values, object) if dtype == "O" else values, dtype=dtype)


def unpack_index(node: Node, reader: Reader) -> Any:
    """The index that `pack_index` stored."""
    index: Any
    if "range" in node:
        index = pd.RangeIndex(*node["range"])
    elif "levels" in node:
        levels = [unpack_index(level, reader) for level in node["levels"]]
        index = pd.MultiIndex(levels, node["codes"], verify_integrity=False)
    else:
        series = unpack_array(node, reader)
        index = as_index(series.array, series.dtype)
    return with_traits(index, node, reader)


def _pack_lone_dtype(dtype: Any, writer: Writer) -> Node:
    return {"$": "pandas.dtype", "v": str(dtype), "as": pack_dtype(dtype, writer)}


_INDEXES = (
    *(pd.Index, pd.RangeIndex, pd.MultiIndex, pd.CategoricalIndex, pd.IntervalIndex),
    *(pd.DatetimeIndex, pd.TimedeltaIndex, pd.PeriodIndex),
)
# What `groupby(...).unique()` and `frame.dtypes` put in cells.
_ARRAYS = tuple(
    getattr(pd.arrays, name) for name in vars(pd.arrays)["__all__"] if name != "NumpyExtensionArray"
)
_DTYPES = tuple(getattr(pd, name) for name in vars(pd)["__all__"] if name.endswith("Dtype"))

LEAVES = (
    Leaf("pandas.index", _INDEXES, pack_index, unpack_index),
    Leaf(
        "pandas.array",
        _ARRAYS,
        lambda array, writer: {"$": "pandas.array", **pack_array(array, array.dtype, writer)},
        lambda node, reader: unpack_array(node, reader).array.copy(),
    ),
    Leaf("pandas.dtype", _DTYPES, _pack_lone_dtype, lambda n, r: unpack_dtype(n["as"], r)),
)
