"""Builds a frame from one table that was written as a frame, or from several that are alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from lazy_dagster.codecs.dynamic import CLOSED
from lazy_dagster.codecs.frames import columns
from lazy_dagster.codecs.frames.labels import as_index, unpack_dtype, unpack_index, with_traits
from lazy_dagster.codecs.manifest import Node
from lazy_dagster.codecs.tables.scan import Positions, Scan, no_such_column

# pandas warns that a frame is fragmented when it has over 100 blocks.
_MAX_BLOCKS = 50
_GRIDS = [np.dtype(code).str for code in "?fd" + np.typecodes["AllInteger"]]


def _notes(node: Node, at: int) -> Node:
    notes = node["notes"][at]
    return notes if isinstance(notes, dict) else {"dtype": notes}


def _is_text_category(notes: Node) -> bool:
    match notes.get("dtype"):
        case ["category", {"dtype": ["string", *_]}, _]:
            return True
        case ["category", {"dtype": "|O", "v": [*labels]}, _]:
            return bool(labels) and all(type(label) is str for label in labels)
    return False


class Layout:
    """Which stored columns a frame needs, and how they become one."""

    def __init__(self, scan: Scan, wanted: Sequence[Any] | None) -> None:
        self.scan, self.node, self.reader = scan, scan.node, scan.reader
        self.levels: int = self.node["levels"]
        self.labels = unpack_index(self.node["labels"], self.reader)
        places: Sequence[int] = range(len(self.labels))
        if wanted is not None:
            places = [at for label in wanted for at in self._places(label)]
            self.labels = self.labels.take(places)
        self.chosen = [*range(self.levels), *(self.levels + at for at in places)]
        self.dictionaries = [at for at in self.chosen if _is_text_category(_notes(self.node, at))]

    def _places(self, label: Any) -> list[int]:
        """The columns with this label, or failing that this name in SQL."""
        names = self.node["columns"]
        if label in self.labels:
            return list(np.atleast_1d(np.arange(len(self.labels))[self.labels.get_loc(label)]))
        if label not in names:
            raise no_such_column(label, list(self.labels))
        own = names[self.levels :]  # the index comes anyway
        return [own.index(label)] if label in own else []

    def read(self, scan: Scan) -> tuple[pa.Table, Positions]:
        """The physical columns of this table, or of one like it."""
        return scan.physical(self.chosen, self.dictionaries)

    def frame(self, physical: pa.Table, rows: Positions, *, whole: bool = True) -> pd.DataFrame:
        """The frame. Unless `whole`, the rows are several tables', and a RangeIndex starts anew."""
        is_grid = self._is_grid() and physical.num_rows > 0
        arrays = [
            self._array(at, physical.column(place), rows)
            for place, at in enumerate(self.chosen[: self.levels] if is_grid else self.chosen)
        ]
        if "range" not in self.node["index"] or (self.levels and not whole):
            index = self._index(arrays[: self.levels])
            with_traits(index, self.node["index"], self.reader, whole=whole and rows is None)
        elif whole:
            index = unpack_index(self.node["index"], self.reader)
            index = index if rows is None else index.take(rows)
        else:
            index = pd.RangeIndex(physical.num_rows)
        frame: pd.DataFrame
        if is_grid:  # One block, filled by Arrow with no Python work for each column.
            grid = physical.select(range(self.levels, len(self.chosen)))
            frame = grid.to_pandas(ignore_metadata=True, use_threads=grid.num_rows > 10_000)
        else:
            frame = _assemble(arrays[self.levels :], physical.num_rows)
        frame.index, frame.columns = index, self.labels
        frame.attrs = CLOSED.read(self.node["attrs"], self.reader)
        if whole and not self.node["duplicates"]:
            return frame.set_flags(allows_duplicate_labels=False)
        return frame

    def _is_grid(self) -> bool:
        """Whether the columns are many, and all of one NumPy type that parquet holds as it is."""
        notes = [self.node["notes"][at] for at in self.chosen[self.levels :]]
        return len(notes) > _MAX_BLOCKS and notes[0] in _GRIDS and notes == notes[:1] * len(notes)

    def _array(self, at: int, column: pa.ChunkedArray, rows: Positions) -> Any:
        notes = _notes(self.node, at)
        if at not in self.dictionaries:
            column = self.scan.restore_column(at, column)
        if "level" in notes:
            level = unpack_index(notes["level"], self.reader)
            return level, columns.codes_of(column, level, notes, rows, self.reader)
        dtype = unpack_dtype(notes["dtype"], self.reader)
        return columns.from_arrow(column, dtype, notes, rows, self.reader)

    def _index(self, arrays: list[Any]) -> Any:
        if isinstance(arrays[0], tuple):
            levels, codes = zip(*arrays, strict=True)
            return pd.MultiIndex(levels, codes, verify_integrity=False)
        return as_index(arrays[0], arrays[0].dtype)


def _assemble(arrays: list[Any], length: int) -> pd.DataFrame:
    index = pd.RangeIndex(length)
    is_wide = len(arrays) > _MAX_BLOCKS
    # As a series, so that pandas does not look at the objects and infer a dtype.
    held = [pd.Series(a, index, object, copy=False) if a.dtype == object else a for a in arrays]
    return pd.DataFrame(dict(enumerate(held)), index, copy=is_wide)
