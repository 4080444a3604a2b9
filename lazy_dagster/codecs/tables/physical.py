"""The Arrow types and names that parquet returns unchanged and SQL can use, and casts to them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from lazy_dagster.codecs.base import CodecError

SECONDS = pa.decimal128(28, 9)
"""A duration, whatever its unit: parquet has no type for one, and an integer has no unit."""

_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
_COUNT = pa.decimal128(19, 0)
_INTERVAL = [("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")]
_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())


def sql_names(names: Iterable[str]) -> list[str]:
    """Names that are not empty and differ even to SQL, which ignores case."""
    wanted = [name.encode(errors="replace").decode().replace("\0", "") or "_" for name in names]
    reserved = {name.lower() for name in wanted}
    repeats: dict[str, int] = {}
    for at, name in enumerate(wanted):
        if (key := name.lower()) not in repeats:
            repeats[key] = 0
            continue
        while wanted[at].lower() in reserved:
            repeats[key] += 1
            wanted[at] = f"{name}_{repeats[key]}"
        reserved.add(wanted[at].lower())
    return wanted


def _is_list(kind: pa.DataType) -> bool:
    return bool(is_.is_list(kind) or is_.is_large_list(kind) or is_.is_fixed_size_list(kind))


def physical_type(kind: pa.DataType) -> pa.DataType:
    """The type in which a column is hashed and written."""
    if is_.is_integer(kind) or is_.is_boolean(kind) or is_.is_null(kind):
        return kind
    if is_.is_floating(kind):
        return pa.float32() if is_.is_float16(kind) else kind
    if isinstance(kind, pa.BaseExtensionType):
        return kind if kind == pa.uuid() else physical_type(kind.storage_type)
    if kind in _TEXT or kind in _BINARY:
        return pa.large_string() if kind in _TEXT else pa.large_binary()
    if is_.is_timestamp(kind):
        return pa.timestamp("ms" if kind.unit == "s" else kind.unit, kind.tz and "UTC")
    if is_.is_time(kind):
        return pa.time32("ms") if kind.unit == "s" else kind
    if is_.is_date(kind):
        return pa.date32()
    if is_.is_duration(kind):
        return SECONDS
    if is_.is_decimal(kind) and 0 <= kind.scale <= kind.precision:
        decimal = pa.decimal128 if kind.precision <= 38 else pa.decimal256
        return decimal(kind.precision, kind.scale)
    if is_.is_fixed_size_binary(kind) and not is_.is_decimal(kind) and kind.byte_width:
        return kind
    if is_.is_dictionary(kind):
        return physical_type(kind.value_type)
    if is_.is_map(kind):
        return pa.map_(physical_type(kind.key_type), physical_type(kind.item_type))
    if _is_list(kind):
        return pa.large_list(physical_type(kind.value_type))
    if is_.is_struct(kind) and 0 < kind.num_fields == len(set(kind.names)):
        return pa.struct([(field.name, physical_type(field.type)) for field in kind])
    if is_.is_interval(kind):
        return pa.struct([(name, pa.from_numpy_dtype(code)) for name, code in _INTERVAL])
    raise CodecError(f"parquet cannot hold {kind}; cast the column")


def describe(field: pa.Field) -> list[Any]:
    """Everything that identifies a field. The width of its offsets is left out."""
    metadata = sorted((key.hex(), value.hex()) for key, value in (field.metadata or {}).items())
    return [field.name, _describe_type(field.type), field.nullable, metadata]


def _describe_type(kind: pa.DataType) -> Any:
    if isinstance(kind, pa.BaseExtensionType):
        own = getattr(kind, "__arrow_ext_serialize__", bytes)().hex()
        return [str(kind), own, _describe_type(kind.storage_type)]
    if is_.is_dictionary(kind):
        return ["dictionary", _describe_type(kind.value_type), str(kind.index_type), kind.ordered]
    if is_.is_map(kind):
        items = describe(kind.item_field)[1:]
        return ["map", _describe_type(kind.key_type), items, kind.keys_sorted]
    if _is_list(kind):
        return ["list", describe(kind.value_field)[1:], getattr(kind, "list_size", None)]
    if is_.is_struct(kind):
        return ["struct", [describe(field) for field in kind]]
    return "string" if kind in _TEXT else "binary" if kind in _BINARY else str(kind)


def convert(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    """A column in its physical type, or back in its own. Raises rather than lose anything."""
    if column.type == kind:
        return column
    chunks = column.chunks
    if kind in (pa.string(), pa.binary()) and column.nbytes >= 2**31:
        chunks = [piece for chunk in chunks for piece in _under_2_gib(chunk)]
    return pa.chunked_array([_convert(chunk, kind) for chunk in chunks], kind)


def as_duration(column: Any) -> Any:
    """Intervals as durations, which more libraries know, if they all have a fixed length."""
    if not is_.is_interval(column.type):
        return column
    months, days, rest = convert(pa.chunked_array(column), physical_type(column.type)).flatten()
    if pc.any(pc.not_equal(months, 0)).as_py():
        return column
    try:
        whole = pc.multiply_checked(days.cast(pa.int64()), 86_400_000_000).cast(pa.duration("us"))
        return pc.add_checked(whole, rest.cast(pa.duration("ns")).cast(whole.type))
    except pa.ArrowInvalid:  # It is too long, or too fine, for microseconds.
        return column


def python_values(name: str, column: Any, **options: Any) -> list[Any]:
    """The cells of a column, or an error that names it if one has no Python value."""
    try:
        return column.to_pylist(**options)  # type: ignore[no-any-return]
    except (OverflowError, ValueError) as error:  # Such as SQL's date 'infinity'.
        problem = f"Python cannot hold one of its values ({error}); cast it, as to VARCHAR"
        raise CodecError(problem, f"column {name!r}") from None


def _under_2_gib(array: pa.Array) -> list[pa.Array]:
    if array.nbytes < 2**31 - 1 or len(array) < 2:
        return [pa.concat_arrays([array])]  # a copy, whose offsets start at zero
    return _under_2_gib(array[: len(array) // 2]) + _under_2_gib(array[len(array) // 2 :])


def _convert(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Arrow's own cast lacks many nested pairs of types, so nesting is taken apart here."""
    if array.type == kind:
        return array
    if isinstance(array.type, pa.BaseExtensionType):
        return _convert(array.storage, kind)
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, _convert(array, kind.storage_type))
    if is_.is_dictionary(array.type):
        return _convert(array.dictionary, kind).take(array.indices)
    if is_.is_dictionary(kind):
        coded = array.dictionary_encode()
        values = _convert(coded.dictionary, kind.value_type)
        indices = coded.indices.cast(kind.index_type)
        return pa.DictionaryArray.from_arrays(indices, values, ordered=kind.ordered)
    if is_.is_duration(array.type) and kind == SECONDS:
        counts = array.view(pa.int64()).cast(_COUNT)
        return counts.view(pa.decimal128(19, _DIGITS[array.type.unit])).cast(kind)
    if is_.is_duration(kind) and array.type == SECONDS:
        counts = array.cast(pa.decimal128(19, _DIGITS[kind.unit])).view(_COUNT)
        return counts.cast(pa.int64()).view(kind)
    if is_.is_decimal256(array.type) and kind in _TEXT:  # Arrow's cast would write 1E-7.
        return pa.array([None if n is None else f"{n:f}" for n in array.to_pylist()], kind)
    if not (is_.is_nested(kind) or is_.is_interval(kind)):
        return array.cast(kind)
    if not len(array):
        return pa.nulls(0, kind)
    mask = array.is_null() if array.null_count else None
    if is_.is_interval(array.type):
        spans = np.frombuffer(array.buffers()[1], _INTERVAL, len(array), array.offset * 16)
        return pa.StructArray.from_arrays([spans[f.name] for f in kind], fields=kind, mask=mask)
    if is_.is_interval(kind):
        spans = np.rec.fromarrays([f.fill_null(0) for f in array.flatten()], dtype=_INTERVAL)
        return pa.Array.from_buffers(kind, len(array), [_validity(array), pa.py_buffer(spans)])
    if is_.is_struct(kind):
        children = [_convert(c, f.type) for c, f in zip(array.flatten(), kind, strict=True)]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=mask)
    return _convert_list(array, kind)


def as_list(array: pa.Array) -> pa.Array:
    """A map as the list of pairs that it is; any other list as it is."""
    if not is_.is_map(array.type):
        return array
    kind = pa.list_(array.type.field(0))
    buffers = array.buffers()[:2]
    return pa.Array.from_buffers(kind, len(array), buffers, -1, array.offset, [array.values])


def _convert_list(array: pa.Array, kind: pa.DataType) -> pa.Array:
    array = as_list(array)
    items = _convert(array.flatten(), kind.field(0).type)
    buffers = [_validity(array)]
    if not is_.is_fixed_size_list(kind):
        ends = np.cumsum(array.value_lengths().fill_null(0).to_numpy(), dtype="i8")
        width = pa.int64() if is_.is_large_list(kind) else pa.int32()
        buffers.append(pa.array(np.concatenate([[0], ends])).cast(width).buffers()[1])
    elif array.null_count:  # a missing list still takes up its places
        missing = np.repeat(array.is_null().to_numpy(zero_copy_only=False), kind.list_size)
        items = items.take(pa.array(np.cumsum(~missing) - 1, mask=missing))
    return pa.Array.from_buffers(kind, len(array), buffers, children=[items])


def _validity(array: pa.Array) -> pa.Buffer | None:
    return array.is_valid().buffers()[1] if array.null_count else None


def plain_type(kind: pa.DataType) -> pa.DataType:
    """A type whose Python values are exact: integers for times."""
    physical = physical_type(kind)
    if is_.is_temporal(physical):
        return pa.int32() if physical.bit_width == 32 else pa.int64()
    return pa.binary(16) if physical == pa.uuid() else physical
