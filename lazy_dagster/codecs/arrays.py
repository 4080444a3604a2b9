"""NumPy arrays and scalars."""

from typing import Any

import numpy as np

from lazy_dagster.codecs.base import CodecError
from lazy_dagster.codecs.dynamic import CLOSED
from lazy_dagster.codecs.manifest import Leaf, Node, Reader, Writer, text_leaf
from lazy_dagster.codecs.raw import pack_buffer, unpack_buffer


def _pack_dtype(dtype: np.dtype[Any], writer: Writer) -> Node:
    # Padding is uninitialised memory: it would make the hash random, and might leak.
    fields = [dtype[name].base for name in dtype.names or ()]
    padded = any(name == "" for name, *_ in dtype.descr) if fields else dtype.char in "gG"
    if padded or dtype.hasobject or dtype.metadata:
        raise CodecError(f"dtype {dtype} has padding, objects or metadata; convert the array")
    for field in fields:
        _pack_dtype(field, writer)
    return CLOSED.pack(np.lib.format.dtype_to_descr(dtype), writer)


def _pack_array(array: np.ndarray[Any, Any], writer: Writer) -> Node:
    node = {"$": "numpy", "shape": list(array.shape)}
    if array.dtype.kind in "OT" and array.dtype == array.dtype.char:
        items = CLOSED.pack(array.ravel().tolist(), writer)
        return {**node, "dtype": array.dtype.char, "v": items}
    dtype = _pack_dtype(array.dtype, writer)
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return {**node, "dtype": dtype, **pack_buffer(data.data, writer)}


def _unpack_array(node: Node, reader: Reader) -> np.ndarray[Any, Any]:
    if "v" in node:
        items = CLOSED.read(node["v"], reader)
        array = np.fromiter(items, object, len(items)).astype(node["dtype"], copy=False)
    else:
        dtype = np.lib.format.descr_to_dtype(CLOSED.read(node["dtype"], reader))
        array = np.frombuffer(unpack_buffer(node, reader).getbuffer(), dtype)
    return array.reshape(node["shape"])


def _pack_masked(array: Any, writer: Writer) -> Node:
    # What lies under the mask may be uninitialised memory.
    data = np.where(np.ma.getmaskarray(array), np.zeros((), array.dtype), array.data)
    pieces = [data, np.ma.getmaskarray(array), array.fill_value]
    return {"$": "numpy.masked", "shape": list(array.shape), "v": CLOSED.pack(pieces, writer)}


def _unpack_masked(node: Node, reader: Reader) -> Any:
    data, mask, fill = CLOSED.read(node["v"], reader)
    array = np.ma.MaskedArray(data, mask)
    if fill != array.fill_value:  # the default may not fit the dtype, and so cannot be set
        array.fill_value = fill
    return array


def _pack_scalar(value: Any, writer: Writer) -> Node:
    item = value.astype("int64").item() if value.dtype.kind in "mM" else value.item()
    dtype = value.dtype.char if value.dtype.kind in "SU" else value.dtype.str
    return {"$": "numpy.scalar", "dtype": dtype, "v": CLOSED.pack(item, writer)}


def _unpack_scalar(node: Node, reader: Reader) -> Any:
    return np.array(CLOSED.read(node["v"], reader), node["dtype"])[()]


_SCALARS = tuple({np.dtype(code).type for code in "?bBhHiIlLqQefdFDSUMm"})
_DTYPES = tuple({type(np.dtype(code)) for code in "?bBhHiIlLqQefdFDSUMmO"})

LEAVES = (
    text_leaf("numpy.dtype", *_DTYPES, load=np.dtype),
    Leaf("numpy", (np.ndarray, np.memmap), _pack_array, _unpack_array),
    Leaf("numpy.masked", (np.ma.MaskedArray,), _pack_masked, _unpack_masked),
    Leaf("numpy.scalar", _SCALARS, _pack_scalar, _unpack_scalar),
)
