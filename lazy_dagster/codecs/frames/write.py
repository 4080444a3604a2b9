"""A frame as a table whose columns are its index levels and then its own columns."""

from typing import Any

import pandas as pd
import pyarrow as pa

from lazy_dagster.codecs.base import CodecError
from lazy_dagster.codecs.dynamic import CLOSED
from lazy_dagster.codecs.frames import columns
from lazy_dagster.codecs.frames.labels import pack_dtype, pack_index, pack_traits
from lazy_dagster.codecs.manifest import Node, Writer
from lazy_dagster.codecs.tables.physical import sql_names
from lazy_dagster.codecs.tables.write import in_column, pack_table


def _text(label: Any) -> str:
    """A label as SQL sees it: ("rate", "mean") is rate_mean."""
    if isinstance(label, tuple):
        return "_".join(filter(None, map(_text, label)))
    return str(label).removesuffix(" 00:00:00") if isinstance(label, pd.Timestamp) else str(label)


def _level_names(index: Any) -> list[str]:
    if isinstance(index, pd.RangeIndex) and index.name is None:
        return []
    unnamed = "level_{}" if isinstance(index, pd.MultiIndex) else "index"
    return [unnamed.format(at) if n is None else _text(n) for at, n in enumerate(index.names)]


def _column(values: Any, writer: Writer) -> tuple[Any, Node]:
    notes = {"dtype": pack_dtype(values.dtype, writer)}
    return columns.to_arrow(values, notes, writer), notes


def _level(index: Any, at: int, writer: Writer) -> tuple[Any, Node]:
    if not isinstance(index, pd.MultiIndex):
        return _column(index, writer)
    notes = {"level": pack_index(index.levels[at], writer)}
    return columns.labelled(index.codes[at], index.levels[at], notes, writer), notes


def pack_frame(source: Any, writer: Writer) -> Node:
    """The node of a frame, or of a series, which is a frame with one column and a name."""
    tag, frame = "pandas", source
    if isinstance(source, pd.Series):
        label = "value" if source.name is None else _text(source.name)
        tag, frame = "pandas.series", source.to_frame(label)
    # The table's own part comes first, ahead of any that its labels or cells need.
    place = writer.add_part(None)  # type: ignore[arg-type]
    writer.descend()
    index, levels = frame.index, _level_names(frame.index)
    packed, kinds = [], []
    for at, name in enumerate(levels):
        with in_column(name):
            packed.append(_level(index, at, writer))
        kinds.append((index.levels[at] if isinstance(index, pd.MultiIndex) else index).dtype)
    # items() would build a series for each column, which is half the time of hashing a wide frame.
    for label, array in zip(frame.columns, frame._iter_column_arrays(), strict=True):
        with in_column(label):
            packed.append(_column(array, writer))
        kinds.append(array.dtype)
    names = sql_names([*map(_text, frame.columns), *levels])  # a column keeps its name, not a level
    names = names[frame.shape[1] :] + names[: frame.shape[1]]
    table = pa.table([array for array, _ in packed] or [pa.nulls(len(frame))], names or ["_"])
    table = table if names else table.select([])
    node = pack_table(tag, table.schema, table, writer)
    part: Any = writer.parts.pop()
    part.type_names = kinds
    node["part"], writer.parts[place] = place, part
    node["notes"] = [notes["dtype"] if notes.keys() == {"dtype"} else notes for _, notes in packed]
    node["levels"] = len(levels)
    for name, pack, value in [
        ("index", pack_index if isinstance(index, pd.RangeIndex) else pack_traits, index),
        ("labels", pack_index, frame.columns),
        ("attrs", CLOSED.pack, source.attrs),
    ]:
        try:
            node[name] = pack(value, writer)
        except CodecError as error:
            raise error.inside(f".{name}") from error.__cause__
    node["duplicates"] = source.flags.allows_duplicate_labels
    writer.depth -= 1
    return node if frame is source else {**node, "name": CLOSED.pack(source.name, writer)}
