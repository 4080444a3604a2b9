import io
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lazy_dagster.codecs.tables import parquet
from lazy_dagster.codecs.tables.splice import splice
from lazy_dagster.codecs.tables.threads import in_runs, in_threads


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
