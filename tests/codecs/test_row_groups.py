import datetime as dt
import io
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings, strategies as st

from lazy_dagster.codecs import decode
from lazy_dagster.codecs.tables import parquet
from lazy_dagster.codecs.tables.splice import splice
from lazy_dagster.codecs.tables.threads import in_runs, in_threads
from lazy_dagster.testing.codecs import assert_identical
from tests.codecs.support import round_trip, store

POLARS_TYPES = [
    *(pl.Int8, pl.UInt64, pl.Float32, pl.Boolean, pl.String, pl.Decimal(20, 2), pl.Date, pl.Time),
    *(pl.Datetime("ns"), pl.Datetime("ms", "UTC"), pl.Datetime("us", "Asia/Tokyo"), pl.Duration()),
]


def varied(rows):
    n = np.arange(rows)
    return pa.table(
        {
            "n": n,
            "noise": np.random.default_rng(0).random(rows),
            "label": pa.array([f"é{at % 7}" * (at % 40) for at in n], mask=n % 5 == 0),
            "flag": n % 3 == 0,
            "amount": pa.array([Decimal(int(at)) / 100 for at in n], pa.decimal128(12, 2)),
            "nested": pa.array(
                [[{"a": int(at)}] * (at % 3) for at in n], pa.list_(pa.struct([("a", pa.int64())]))
            ),
            **{f"c{at}": n % (at + 2) for at in range(16)},
        }
    )


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.lists(st.integers(1, 300), min_size=1, max_size=18))
def test_spliced_groups_are_the_very_bytes_that_one_writer_gives(lengths):
    table = varied(sum(lengths))
    groups = [table.slice(sum(lengths[:at]), length) for at, length in enumerate(lengths)]

    def file_of(groups):
        with pq.ParquetWriter(sink := pa.BufferOutputStream(), table.schema) as writer:
            for group in groups:
                writer.write_table(group)
        return sink.getvalue()

    splice(spliced := io.BytesIO(), [file_of([group]) for group in groups])
    assert spliced.getvalue() == file_of(groups).to_pybytes()


def test_every_reader_takes_a_table_of_many_groups(registry, monkeypatch):
    monkeypatch.setattr(parquet, "GROUP_ROWS", 100)
    table = varied(1000)
    ref = registry.put(table)
    (path,) = [registry.blobs.path(blob.name) for blob in registry.blobs.scan()]
    assert pq.read_metadata(path).num_row_groups == 10
    assert registry.get(ref).equals(table)
    assert registry.get(ref, where=[("n", ">=", 950)]).equals(table.slice(950))
    assert pl.read_parquet(path).to_dicts() == table.to_pylist()
    assert pa.table(duckdb.read_parquet(path)).to_pylist() == table.to_pylist()
    assert registry.verify() == []


def test_threads_keep_the_order_pass_errors_on_and_do_not_run_ahead():
    assert in_runs(str, list(range(50))) == [str(n) for n in range(50)]
    assert in_runs(str, []) == []
    with pytest.raises(ZeroDivisionError):
        in_runs(lambda n: 1 / n, [2, 1, 0])
    source = iter(range(100))
    next(in_threads(str, source))
    assert next(source) <= 5


def test_every_leaf_of_a_nested_table_is_compressed():
    pairs = pa.array([[("k", [1.5])], None] * 50, pa.map_(pa.string(), pa.list_(pa.float64())))
    table = varied(100).append_column("pairs", pairs)
    clashing = pa.table({"a.b": ["x", "y"], "a": [{"b": 1}, {"b": 2}]})
    for each in (table, clashing):
        group = pq.read_metadata(store(each).parts[0].open()).row_group(0)
        assert "UNCOMPRESSED" not in {
            group.column(at).compression for at in range(group.num_columns)
        }
        round_trip(each)


def test_polars_own_reader_gives_each_type_back(tmp_path):
    n = pl.col("n")
    frame = pl.DataFrame({"n": [1, None, 3]}).with_columns(
        *(n.cast(kind).alias(str(kind)) for kind in POLARS_TYPES),
        nothing=None,
        raw=n.cast(pl.String).cast(pl.Binary),
        listed=pl.concat_list(n, n),
        paired=pl.struct(n, text=n.cast(pl.String)),
    )
    for part in [frame, frame.clear(), *(frame.select(pl.nth(at)) for at in range(frame.width))]:
        assert_identical(decode(store(part, folder=tmp_path)), part)


@pytest.mark.parametrize(
    "cells",
    [
        [[1, 2], [], [2**63 - 1]],
        [[1], [2**70]],
        [[0.5, float("nan"), -0.0], [float("inf")]],
        [[1], [1.0], [True]],
        [["a"], ["\ud800"]],
        [[], []],
        [np.array([1, np.nan], "f4"), np.array([], "f4"), np.arange(4, dtype="f4")[::2]],
        [np.arange(2, dtype="i4"), np.arange(2, dtype="i8")],
        [dt.time(1, 2, 3, 4), None, dt.time(1, 2, 3, 4), dt.time.max],
        [dt.time(1), dt.time(1, fold=1), dt.time(1, tzinfo=dt.UTC)],
        [dt.date.min, None, dt.date.max, dt.date.min],
    ],
)
def test_cells_that_skip_the_comparison_still_come_back_exactly(cells):
    round_trip(pd.DataFrame({"x": pd.Series(np.fromiter(cells, object, len(cells)))}))
