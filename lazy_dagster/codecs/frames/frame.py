"""Any stored table, or many, as a pandas frame or series."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from lazy_dagster.codecs.base import CodecError
from lazy_dagster.codecs.dynamic import CLOSED
from lazy_dagster.codecs.frames import labels, scalars
from lazy_dagster.codecs.frames.read import Layout
from lazy_dagster.codecs.frames.write import pack_frame
from lazy_dagster.codecs.manifest import Leaf, Node
from lazy_dagster.codecs.tables.physical import as_duration
from lazy_dagster.codecs.tables.scan import Rows, Scan
from lazy_dagster.codecs.tables.threads import in_runs
from lazy_dagster.codecs.tables.unite import Union


def _is_frame(scan: Scan) -> bool:
    return "notes" in scan.node


def read_frame(rows: Rows) -> pd.DataFrame:
    """A writable frame: exactly the one that was written, if it was written as a frame."""
    if isinstance(rows, Scan) and _is_frame(rows):
        layout = Layout(rows, rows.columns)
        return layout.frame(*layout.read(rows))
    if isinstance(rows, Union) and rows.scans and all(map(_is_frame, rows.scans.values())):
        return _read_many(rows)
    return _from_arrow(rows.table())


def read_series(rows: Rows) -> Any:
    """The one column of a table. Of many tables, their keys are the last level of its index."""
    frame = read_frame(rows)
    if isinstance(rows, Union) and frame.shape[1] > 1:
        frame = frame.set_index(rows.label, append=True)
    if frame.shape[1] != 1:
        raise CodecError(f"a Series has one column and this table has {frame.shape[1]}; choose one")
    series = frame.iloc[:, 0].copy()
    if isinstance(rows, Scan) and "name" in rows.node:
        series.name = CLOSED.read(rows.node["name"], rows.reader)
    return series


def _nullable(dtype: Any) -> Any:
    """The dtype that holds a NumPy integer's or boolean's values, and nulls."""
    return pd.array(np.empty(0, dtype)).dtype


def _from_arrow(table: pa.Table) -> pd.DataFrame:
    for at, field in enumerate(table.schema):
        if pa.types.is_interval(field.type):
            table = table.set_column(at, field.name, as_duration(table.column(at)))
    try:
        return _to_pandas(table)
    except (ValueError, OverflowError) as error:  # Such as SQL's date 'infinity'.
        for at in range(table.num_columns - 1):  # The column at fault raises, unless it is last.
            _from_arrow(table.select([at]))
        where = f"column {table.column_names[-1]!r}"
        raise CodecError(f"pandas cannot hold one of its values: {error}", where) from None


def _to_pandas(table: pa.Table) -> pd.DataFrame:
    frame: pd.DataFrame = table.to_pandas(ignore_metadata=True).copy()  # zero-copy is read-only
    for at, column in enumerate(table.columns):
        kind = column.type
        # Left to Arrow, integers next to a null become floats, and large ones change.
        if column.null_count and (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
            frame.isetitem(at, _nullable(kind.to_pandas_dtype()).__from_arrow__(column))
        elif kind.num_fields and not isinstance(kind, pa.BaseExtensionType):
            cells = np.fromiter(column.to_pylist(), object, len(column))
            frame.isetitem(at, pd.Series(cells, dtype=object))  # type: ignore[arg-type]
    return frame


def _outline(scan: Scan) -> Node:
    """All that decides how a table's physical columns become a frame."""
    index = {name: value for name, value in scan.node["index"].items() if name != "range"}
    return {**scan.node, "rows": 0, "index": index}, scan.reader.hints


def _read_many(union: Union) -> pd.DataFrame:
    first, *others = scans = list(union.scans.values())
    outline = _outline(first)
    by_row = any(isinstance(notes, dict) and "by_row" in notes for notes in first.node["notes"])
    alike = (
        not by_row and len(first.reader.parts) == 1 and all(_outline(s) == outline for s in others)
    )
    if alike:
        layout = Layout(first, union.columns)
        tables = in_runs(lambda scan: layout.read(scan)[0], scans)
        alike = all(table.schema == tables[0].schema for table in tables)
    if alike:
        lengths = [table.num_rows for table in tables]
        frame = layout.frame(pa.concat_tables(tables), None, whole=False)
    else:
        frames = _narrowed_frames(union)
        lengths = [len(frame) for frame in frames]
        frame = _concat(frames, renumber=not any(scan.node["levels"] for scan in scans))
    keys = pd.Series(list(union.scans)).array.take(union.owners(lengths))
    frame[union.label] = keys
    return frame


def _narrowed_frames(union: Union) -> list[pd.DataFrame]:
    frames, found = [], []
    for scan in union.scans.values():
        layout = Layout(scan, None)
        if union.columns is not None:
            names = scan.node["columns"]
            have = [c for c in union.columns if c in layout.labels or c in names]
            layout = Layout(scan, have)
            found += have
        frames.append(layout.frame(*layout.read(scan)))
    union.check_columns(found)
    return frames


def _concat(frames: list[pd.DataFrame], renumber: bool) -> pd.DataFrame:
    """Unite frames by label without letting an integer become a float."""
    if len({tuple(frame.index.names) for frame in frames}) > 1 or _index_would_round(frames):
        frames = [
            f if f.index.names == [None] and type(f.index) is pd.RangeIndex else f.reset_index()
            for f in frames
        ]
        renumber = True
    if not all(frame.columns.is_unique for frame in frames):
        raise CodecError("frames with repeated column labels cannot be united by label")
    dtypes = [frame.dtypes.to_dict() for frame in frames]
    for label in dict.fromkeys(label for found in dtypes for label in found):
        if len({found.get(label) for found in dtypes}) > 1:
            _reconcile([frame for frame in frames if label in frame], label, len(frames))
    frames = [frame.set_flags(allows_duplicate_labels=True) for frame in frames]
    return pd.concat(frames, ignore_index=renumber, sort=False)


def _index_would_round(frames: list[pd.DataFrame]) -> bool:
    """pandas unites an index of integers with any other numbers as floats, even as objects."""
    for at in range(frames[0].index.nlevels):
        levels = [frame.index.get_level_values(at) for frame in frames if len(frame)]
        if len({level.dtype.kind for level in levels}) > 1 and any(map(_outgrows_floats, levels)):
            return True
    return False


def _outgrows_floats(cells: Any) -> bool:
    """Whether a column or an index is of integers, or has them as categories, past 2^53."""
    values = getattr(cells.dtype, "categories", cells)
    return values.dtype.kind in "iu" and bool((abs(values.astype(float)) >= 2**53).any())


def _reconcile(holders: list[pd.DataFrame], label: Any, total: int) -> None:
    """Prepare a column whose dtype differs, in those of `total` frames that have it."""
    # One with no values has no say in the dtype: `read_csv` makes floats of a blank column.
    blank = [frame for frame in holders if frame[label].isna().all()]
    filled = [frame for frame in holders if frame[label].notna().any()]
    kinds = {frame[label].dtype.kind for frame in filled}
    are_alike = len({frame[label].dtype for frame in filled}) == 1
    has_gaps = len(holders) < total or any(map(len, blank))
    for frame in filled:
        dtype = frame[label].dtype
        may_float = not are_alike and kinds not in ({"i"}, {"u"})
        may_float |= has_gaps and isinstance(dtype, pd.SparseDtype)
        if may_float and _outgrows_floats(frame[label]):
            frame[label] = frame[label].astype(object)
        elif has_gaps and isinstance(dtype, np.dtype) and dtype.kind in "iub":
            frame[label] = frame[label].astype(_nullable(dtype))
    for frame in blank if filled else ():
        gaps = filled[0][label].iloc[:0].reset_index(drop=True).reindex(range(len(frame)))
        frame[label] = gaps.set_axis(frame.index)


LEAVES = (
    *scalars.LEAVES,
    *labels.LEAVES,
    Leaf("pandas", (pd.DataFrame,), pack_frame, lambda n, r: read_frame(Scan(n, r))),
    Leaf("pandas.series", (pd.Series,), pack_frame, lambda n, r: read_series(Scan(n, r))),
)
