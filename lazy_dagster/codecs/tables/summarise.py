"""The summary of a table."""

import math
from typing import Any

import pyarrow as pa

from lazy_dagster.codecs.manifest import Node
from lazy_dagster.codecs.summary import MAX_CELL, MAX_COLUMNS, Cell, Summary, clip


def summarise(cls: type, node: Node, part: Any) -> Summary:
    """Describe a table from its node and the first rows that its part kept."""
    names = node["columns"][:MAX_COLUMNS]
    kinds = (str(kind).replace("large_", "") for kind in part.type_names)
    return Summary(
        f"{cls.__module__.partition('.')[0].lstrip('_')}.{cls.__name__}",
        node["rows"],
        tuple((clip(name), clip(kind)) for name, kind in zip(names, kinds, strict=False)),
        tuple(zip(*(map(_cell, column) for column in part.head), strict=True)),
        len(node["columns"]),
    )


def _cell(scalar: pa.Scalar) -> Cell:
    if isinstance(scalar, pa.ListScalar) and scalar.is_valid:
        return clip(str([_cell(item) for item in scalar.values[:MAX_CELL]]))
    try:
        value = scalar.as_py()
    except (ValueError, OverflowError):  # Arrow's times reach further than Python's
        return "…"
    if (
        value is None
        or isinstance(value, int)
        or (isinstance(value, float) and math.isfinite(value))
    ):
        return value
    return clip(str(value[: MAX_CELL + 1] if isinstance(value, bytes) else value))
