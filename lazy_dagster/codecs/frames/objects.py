"""Columns of Python objects. Each gets the most useful SQL type that loses nothing.

What that type cannot say about a cell (which kind of null it was, a Decimal's own scale) goes in
the column's notes, under "by_row".
"""

import datetime as dt
import decimal
import json
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from lazy_dagster.codecs.base import CodecError
from lazy_dagster.codecs.dynamic import CLOSED
from lazy_dagster.codecs.manifest import Node, Reader, Writer, to_text
from lazy_dagster.codecs.scalars import sql_precision
from lazy_dagster.codecs.tables.physical import physical_type
from lazy_dagster.codecs.tables.scan import Positions

Cells = np.ndarray[Any, Any]

_SIMPLE = {
    str: pa.large_string(),
    bytes: pa.large_binary(),
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    dt.date: pa.date32(),
}
_VECTORS = {(np.dtype(code).str, 1) for code in ("f4", "f8", "i4", "i8")}
_NUMBER = int | float | np.integer | np.floating
_NULLS = {type(None), float, type(pd.NA), type(pd.NaT)}
_NOT_ARROW = (pa.ArrowException, CodecError, OverflowError, ValueError, TypeError)
_SAMPLE = 2048
_WIDE = decimal.Context(prec=100)

# The conversions from Arrow to objects. A column is stored with the first that is exact for it.
_WAYS: dict[str, Callable[[Any], Any]] = {
    "python": lambda array: array.to_pylist(),
    "numpy": lambda array: [cell.copy() for cell in array.to_numpy(zero_copy_only=False)],
    "pandas": lambda array: array.to_pandas().tolist(),
}


def _objects(items: Any) -> Cells:
    return np.fromiter(items, object, len(items))


def to_arrow(cells: Cells, notes: Node, writer: Writer) -> pa.Array:
    """The Arrow form of the cells. `notes` gains what is needed to get them back."""
    if (shared := _from_shared(cells)) is not None:
        return shared
    kinds = set(map(type, cells))
    missing = np.zeros(len(cells), bool) if kinds <= {str} else pd.isna(cells)
    odd = np.zeros(len(cells), bool)
    present = cells
    if missing.any():
        nulls, present = cells[missing], cells[~missing]
        kinds = set(map(type, present))
        usual = next((null for null in nulls if type(null) in _NULLS), None)
        notes["null"] = CLOSED.pack(usual, writer)
        odd[missing] = [type(null) is not type(usual) for null in nulls]
    by_row: dict[str, Cells] = {}
    array = _typed(present, kinds, notes, by_row)
    if array is None:
        array = _as_text(present, by_row, writer)
    if "odd" in by_row:
        odd[~missing] = by_row.pop("odd")
    if len(present) < len(cells):
        places = np.maximum(np.cumsum(~missing) - 1, 0)
        array = array.take(pa.array(places, mask=missing)) if len(present) else pa.nulls(len(cells))
        by_row = {name: marks[places] for name, marks in by_row.items()}
    if odd.any():
        by_row |= {"odd": np.flatnonzero(odd), "patches": cells[odd]}
    if by_row:
        notes["by_row"] = CLOSED.pack(by_row, writer)
    return array


def _from_shared(cells: Cells) -> pa.Array | None:
    """Text or dates in which a few objects recur, as after `read_csv`, converting each once."""
    if len(cells) < _SAMPLE or len(set(map(id, cells[:_SAMPLE]))) > _SAMPLE // 2:
        return None
    # The bytes of an array of objects are their addresses. Equality would confuse their types.
    codes, distinct = pd.factorize(np.frombuffer(cells.tobytes(), np.intp))
    places = np.empty(len(distinct), np.intp)
    places[codes] = np.arange(len(cells))
    found = cells[places]
    if set(map(type, found)) in ({str}, {dt.date}):
        with suppress(*_NOT_ARROW):
            return pa.array(found, _SIMPLE[type(found[0])]).take(codes)
    return None


def _typed(cells: Cells, kinds: set[type], notes: Node, by_row: dict[str, Cells]) -> Any:
    """The cells in a type of their own, or None if they have none in common."""
    try:
        if not kinds:
            return pa.nulls(0)
        if len(kinds) == 1 and (kind := _SIMPLE.get(next(iter(kinds)))):
            return pa.array(cells, kind)
        if Decimal in kinds and kinds <= {Decimal, int}:
            return _decimals(cells, by_row)
        if len(kinds) > 1 and all(issubclass(k, _NUMBER) for k in kinds):
            if any(float(c) != int(c) for c in cells if isinstance(c, int | np.integer)):
                return None  # SQL would see a rounded number.
            array = pa.array(cells.astype(float))
            by_row["odd"] = np.array([type(cell) is not float for cell in cells])
            return array
    except _NOT_ARROW:
        return None
    if way := _sure_way(cells, kinds):
        with suppress(*_NOT_ARROW):
            array = pa.array(cells.tolist())
            notes["way"] = way
            return array
    for way in _WAYS:
        # A few cells first: dicts that share no keys would make a struct of quadratic size.
        if _exactly(cells[:50], way) is not None and (array := _exactly(cells, way)) is not None:
            notes["way"] = way
            return array
    return None


def _sure_way(cells: Cells, kinds: set[type]) -> str | None:
    """The conversion for cells that Arrow cannot change, which therefore need no comparison."""
    if kinds == {list}:
        items = set(map(type, chain.from_iterable(cells)))
        return "python" if len(items) == 1 and items <= {str, int, float, bool} else None
    if kinds == {dt.time}:
        return None if any(cell.tzinfo or cell.fold for cell in cells) else "python"
    if kinds == {np.ndarray}:
        forms = {(cell.dtype.str, cell.ndim) for cell in cells}
        return "numpy" if len(forms) == 1 and forms <= _VECTORS else None
    return None


def _exactly(cells: Cells, way: str) -> Any:
    try:
        if type(cells[0]) is dict and any(cell.keys() != cells[0].keys() for cell in cells):
            return None
        array = pa.array(cells.tolist())
        physical_type(array.type)
        same = CLOSED.content(_WAYS[way](array)) == CLOSED.content(cells.tolist())
    except (*_NOT_ARROW, AttributeError):
        return None
    return array if same else None


def _decimals(cells: Cells, by_row: dict[str, Cells]) -> pa.Array:
    if any(Decimal(cell).is_infinite() for cell in cells):
        return None  # SQL would take it for a missing value.
    numbers = [Decimal(cell) if Decimal(cell).is_finite() else None for cell in cells]
    exponents = np.array([0 if n is None else n.as_tuple().exponent for n in numbers])
    scale = max(0, -int(exponents.min()))
    precision = sql_precision(numbers, scale)
    kind = pa.decimal128(precision, scale) if precision <= 38 else pa.decimal256(76, scale)
    array = pa.array(numbers, kind)
    if (exponents != -scale).any():
        by_row["exponents"] = exponents.astype("i1" if exponents.max() < 128 else "i8")
    pairs = zip(numbers, cells, strict=True)
    by_row["odd"] = np.array([n is not cell or (not n and cell.is_signed()) for n, cell in pairs])
    return array


def _as_text(cells: Cells, by_row: dict[str, Cells], writer: Writer) -> pa.Array:
    """Text stays as it is, and every other cell becomes JSON."""
    texts = []
    for cell in cells:
        if type(cell) is str and not _has_surrogates(cell):
            texts.append(cell)
            continue
        node = CLOSED.pack(cell, writer)
        texts.append(to_text(node))
        if "\\ud" in texts[-1] and CLOSED.content(json.loads(texts[-1])) != CLOSED.content(node):
            raise CodecError("text holds the two halves of a surrogate pair; join them")
    by_row["json"] = np.array([text is not cell for text, cell in zip(texts, cells, strict=True)])
    return pa.array(texts, pa.large_string())


def _has_surrogates(text: str) -> bool:
    return not text.isascii() and text.encode(errors="replace").decode() != text


def from_arrow(column: pa.ChunkedArray, notes: Node, rows: Positions, reader: Reader) -> Cells:
    """The cells that `to_arrow` was given, or those at `rows`."""
    by_row = CLOSED.read(notes.get("by_row", {}), reader)
    present = column.is_valid().to_numpy()
    values, way = column.drop_null(), _WAYS[notes.get("way", "python")]
    is_text = pa.types.is_large_string(values.type)
    if is_text and len(values[:_SAMPLE].unique()) > len(values[:_SAMPLE]) // 2:
        found = values.to_numpy()
    elif is_text or pa.types.is_date32(values.type) or pa.types.is_time(values.type):
        coded = values.combine_chunks().dictionary_encode()  # each distinct value is built once
        found = _objects(way(coded.dictionary)).take(coded.indices.to_numpy())
    else:
        found = _objects(way(values.combine_chunks()))

    def marks(name: str) -> Any:
        return (by_row[name] if rows is None else by_row[name][rows])[present]

    if "json" in by_row:
        coded = marks("json")
        found[coded] = _objects([CLOSED.read(json.loads(text), reader) for text in found[coded]])
    if "exponents" in by_row:
        units = [Decimal((0, (1,), exponent)) for exponent in marks("exponents").tolist()]
        found = _objects(list(map(_WIDE.quantize, found, units)))
    cells: Cells = found
    if column.null_count or not found.flags.writeable:
        cells = np.empty(len(column), object)
        cells.fill(CLOSED.read(notes.get("null"), reader))
        cells[present] = found
    if "odd" in by_row:
        odd, patches = by_row["odd"], by_row["patches"]
        if rows is not None:
            kept = np.isin(odd, rows)
            odd, patches = np.searchsorted(rows, odd[kept]), patches[kept]
        cells[odd] = patches
    return cells
