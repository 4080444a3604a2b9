import datetime as dt
import io
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings, strategies as st

from lazy_dagster.codecs import CodecError, Stored, decode, decode_many, encode
from lazy_dagster.codecs.tables import parquet
from lazy_dagster.testing.codecs import assert_identical
from tests.codecs.frames import trades
from tests.codecs.support import Blob, hash_of, round_trip, store

ROWS = {"n": [1, 2, 3], "word": ["a", None, "c"], "x": [0.5, 1.5, 2.5]}
MAKE = {
    pd.DataFrame: lambda: pd.DataFrame(ROWS),
    pl.DataFrame: lambda: pl.DataFrame(ROWS),
    pl.LazyFrame: lambda: pl.LazyFrame(ROWS),
    pa.Table: lambda: pa.table(ROWS),
    pa.RecordBatch: lambda: pa.record_batch(ROWS),
    pa.RecordBatchReader: lambda: pa.table(ROWS).to_reader(1),
    duckdb.DuckDBPyRelation: lambda: duckdb.from_arrow(pa.table(ROWS)),
}


def contents(table):
    return pa.table(table.collect() if isinstance(table, pl.LazyFrame) else table).to_pydict()


@pytest.mark.parametrize("on_disk", [True, False])
@pytest.mark.parametrize("written", MAKE)
def test_a_table_of_any_kind_reads_as_any_other(written, on_disk, tmp_path):
    stored = store(MAKE[written](), written, tmp_path if on_disk else None)
    other = store(MAKE[written](), written)
    for kind in MAKE:
        back = decode(stored, kind)
        assert isinstance(back, kind)
        assert contents(back) == ROWS
        assert list(contents(decode(stored, kind, columns=["x", "n"]))) == ["x", "n"]
        some = contents(decode(stored, kind, columns=["x"], where=[("n", ">", 1)]))
        assert some["x"] == [1.5, 2.5]
        both = decode_many({"a": stored, "b": other}, kind, columns=["n"], where=pc.field("x") > 2)
        assert contents(both) == {"n": [3, 3], "partition": ["a", "b"]}
        assert contents(decode_many({}, kind)) == {"partition": []}


ARRAYS = [
    pa.array([1, None], pa.timestamp("s", "Asia/Tokyo")),
    pa.array([1, None], pa.duration("ms")),
    pa.array([1, None], pa.time32("s")),
    pa.array([86_400_000, None], pa.date64()),
    pa.array([(1, 2, 3), None], pa.month_day_nano_interval()),
    pa.array(np.array([1.5, -0.0], "float16")),
    pa.array([float("nan"), None]),
    pa.array([Decimal("1.5"), None], pa.decimal32(4, 1)),
    pa.array([Decimal("1.5"), None], pa.decimal256(60, 10)),
    pa.array([b"ab", None], pa.binary(2)),
    pa.array([b"0123456789abcdef", None], pa.uuid()),
    pa.array(["{}", None], pa.json_()),
    pa.array(["é", None], pa.string_view()),
    pa.array([None, None]),
    pa.array([[1, 2], None, [3, None]], pa.list_(pa.int8(), 2)),
    pa.array([[("k", 1)], None, []], pa.map_(pa.string(), pa.duration("s"))),
    pa.array([{"a.b": [None, "x"]}, None], pa.struct({"a.b": pa.list_(pa.string())})),
    pa.array([[1], []], pa.list_(pa.field("v", pa.int64(), nullable=False))),
    pa.array([{"a": 1}, None], pa.struct([pa.field("a", pa.int64(), nullable=False)])),
    pa.DictionaryArray.from_arrays(pa.array([2, None], "int8"), ["z", "y", "x"], ordered=True),
    pa.DictionaryArray.from_arrays([1, 1], pa.array([5, 3], pa.timestamp("s"))),
    pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((2, 2, 2))),
]


@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: str(array.type))
def test_every_arrow_type_comes_back_whole_sliced_or_empty(array):
    table = pa.table([array, array], ["a", "a"], metadata={"source": "ecb"})
    for rows in (table, table.slice(1), table.slice(0, 0)):
        round_trip(rows)
    assert hash_of(table.to_reader(1)) == hash_of(table)
    assert_identical(decode(store(table), pa.RecordBatchReader).read_all(), table)


@pytest.mark.parametrize(
    "array",
    [
        pa.array([{}]),
        pa.array([1], pa.date64()),
        pa.UnionArray.from_sparse(pa.array([0], "int8"), [pa.array([1])]),
        pa.array([["a"]], pa.list_(pa.dictionary(pa.int8(), pa.string(), ordered=True))),
    ],
    ids=lambda array: str(array.type),
)
def test_an_arrow_column_that_would_change_is_named(array):
    with pytest.raises(CodecError, match="column 'odd'"):
        encode(pa.table({"odd": array}))


def test_polars_types_come_back_eager_or_lazy(tmp_path):
    frame = pl.DataFrame(
        [
            pl.Series("enum", ["lo", None], pl.Enum(["hi", "lo", "unused"])),
            pl.Series("category", ["b", "a"], pl.Categorical),
            pl.Series("nested", [["lo"], None], pl.List(pl.Enum(["hi", "lo"]))),
            pl.Series("array", [[1, 2], None], pl.Array(pl.UInt8, 2)),
            pl.Series("at", [1, None], pl.Datetime("ns", "Asia/Tokyo")),
            pl.Series("span", [dt.timedelta(1), None]),
            pl.Series("time", [dt.time(1), None]),
            pl.Series("money", [Decimal("1.10"), None]),
            pl.Series("^record.*$", [{"a": b"x"}, None]),
        ]
    )
    for value in (frame, frame.clear(), frame["enum"], pl.DataFrame()):
        round_trip(value)
    assert hash_of(frame.lazy()) == hash_of(frame)
    lazy = decode(store(frame, folder=tmp_path), pl.LazyFrame)
    assert_identical(lazy.collect(), frame)
    assert lazy.filter(pl.col("category") == "a").select("enum").collect().rows() == [(None,)]
    assert lazy.head(1).collect().height == 1


@pytest.mark.parametrize("column", [pl.Series([object()]), pl.Series([1], dtype=pl.Int128)])
def test_a_polars_column_that_parquet_lacks_is_named(column):
    with pytest.raises(CodecError, match="column 'odd'"):
        encode(pl.DataFrame({"odd": column}))


def test_a_relation_keeps_its_intervals_and_decimals(tmp_path):
    relation = duckdb.sql("select interval 1 month as gap, 1.50::decimal(9, 2) as fee, [1] as xs")
    back = decode(store(relation, folder=tmp_path), duckdb.DuckDBPyRelation)
    assert (back.types, back.fetchall()) == (relation.types, relation.fetchall())


def test_integers_beside_nulls_stay_integers_in_pandas():
    table = pa.table({"id": [2**60 + 1, None], "ids": [[2**60 + 1, None], None]})
    frame = decode(store(table), pd.DataFrame)
    assert (frame.id[0], frame.ids[0]) == (2**60 + 1, [2**60 + 1, None])


def test_string_layouts_share_a_hash_and_a_file():
    layouts = (pa.string(), pa.large_string(), pa.string_view())
    tables = [pa.table({"s": pa.array(["a", None, "bc"], kind)}) for kind in layouts]
    assert len({hash_of(table) for table in tables}) == 1
    assert len({encode(table).parts[0].hash for table in tables}) == 1


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (["ab", "c"], ["a", "bc"]),
        (["", None], [None, ""]),
        ([[1], [2, 3]], [[1, 2], [3]]),
        ([[None], []], [[], [None]]),
        ([0.0], [-0.0]),
        ([{"a": 1}], [{"b": 1}]),
    ],
)
def test_values_that_only_line_up_alike_have_different_hashes(left, right):
    assert hash_of(pa.table({"a": left})) != hash_of(pa.table({"a": right}))


def nullable(values):
    return st.none() | values


rows = st.fixed_dictionaries(
    {
        "flag": nullable(st.booleans()),
        "text": nullable(st.text(max_size=3)),
        "tags": nullable(st.lists(nullable(st.fixed_dictionaries({"n": st.integers(0, 9)})))),
        "prices": nullable(st.dictionaries(st.text(max_size=1), st.decimals(0, 9, places=2))),
    }
)
SCHEMA = pa.schema(
    {
        "flag": pa.bool_(),
        "text": pa.string(),
        "tags": pa.list_(pa.struct({"n": pa.int8()})),
        "prices": pa.map_(pa.string(), pa.decimal128(5, 2)),
    }
)


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.lists(rows, max_size=9), st.integers(0, 3), st.integers(1, 4))
def test_chunks_slices_and_streams_of_one_table_have_one_hash(records, skip, size):
    fresh = pa.Table.from_pylist(records[skip:], SCHEMA)
    sliced = pa.Table.from_pylist(records, SCHEMA).slice(min(skip, len(records)))
    chunked = pa.Table.from_batches(sliced.to_batches(size), SCHEMA)
    assert len(set(map(hash_of, (fresh, sliced, chunked, chunked.to_reader())))) == 1
    round_trip(chunked)


@pytest.fixture
def small_groups(monkeypatch):
    monkeypatch.setattr(parquet, "GROUP_ROWS", 10_000)


def noise(batches):
    rng = np.random.default_rng(1)
    for at in range(batches):
        yield pa.record_batch({"batch": np.full(10_000, at), "x": rng.random(10_000)})


def test_a_stream_is_never_held_whole(small_groups):
    held = []

    def watched():
        for batch in noise(40):
            held.append(pa.total_allocated_bytes())
            yield pa.record_batch([pc.add(c, 0) for c in batch.columns], schema=batch.schema)

    stored = store(pa.RecordBatchReader.from_batches(next(noise(1)).schema, watched()))
    held += [pa.total_allocated_bytes() for _ in decode(stored, pa.RecordBatchReader)]
    assert len(held) == 80
    assert max(held) - held[0] < 40 * 160_000 / 4


def test_a_stream_that_fails_has_no_hash_and_cannot_be_written_again():
    def failing():
        yield from noise(1)
        raise ConnectionError("feed dropped")

    encoded = encode(pa.RecordBatchReader.from_batches(next(noise(1)).schema, failing()))
    with pytest.raises(ConnectionError):
        encoded.parts[0].write(io.BytesIO())
    with pytest.raises(CodecError, match="only once"):
        encoded.parts[0].write(io.BytesIO())
    with pytest.raises(CodecError, match="no hash"):
        _ = encoded.hash


@pytest.mark.parametrize("on_disk", [True, False])
def test_filters_leave_other_columns_and_row_groups_unread(small_groups, on_disk, tmp_path):
    manifest, (blob,) = store(pa.Table.from_batches(noise(3)))
    data = bytearray(blob.data)
    data[pq.read_metadata(blob.open()).row_group(0).column(1).data_page_offset + 500] ^= 1
    (tmp_path / "t").write_bytes(data)
    damaged = Stored(manifest, [Blob(bytes(data), str(tmp_path / "t") if on_disk else None)])
    assert decode(damaged, columns=["batch"]).num_rows == 30_000
    assert decode(damaged, where=[("batch", "=", 2)]).num_rows == 10_000
    with pytest.raises(OSError, match="CRC"):
        decode(damaged)


def test_a_frame_is_filtered_like_loc():
    frame = trades().set_index(["desk", "at"])
    where = [("desk", "in", ["n", "s"]), ("pair", "=", "USD"), ("fee", ">", Decimal("0.5"))]
    back = decode(store(frame), columns=["fee", "pair"], where=where)
    assert_identical(back, frame.iloc[[7]][["fee", "pair"]])


@pytest.mark.parametrize(
    ("value", "options", "message"),
    [
        (pa.table(ROWS), {"columns": ["nn"]}, "no column 'nn'; it has n, word, x"),
        (pd.DataFrame(ROWS), {"columns": ["nn"]}, "no column 'nn'"),
        (pa.table(ROWS), {"columns": "n"}, "list of names"),
        (pa.table(ROWS), {"where": [("nn", "=", 1)]}, "filter does not fit"),
        (pa.table(ROWS), {"where": "n > 1"}, "where is a list of tests"),
        (pa.table(ROWS), {"as_": pd.Series}, "one column"),
        (pa.table({"big": [Decimal(10**40)]}), {"as_": pl.DataFrame}, "column 'big'"),
        (pd.DataFrame(), {"as_": duckdb.DuckDBPyRelation}, "at least one column"),
        ([1], {"columns": ["n"]}, "not a table"),
        ([1], {"as_": pa.Table}, "not a table"),
    ],
)
def test_a_read_that_cannot_be_served_says_why(value, options, message):
    with pytest.raises(CodecError, match=message):
        decode(store(value), **options)


@pytest.mark.parametrize("dropped", [[], ["fee"]], ids=["one by one", "all at once"])
def test_partitions_of_frames_keep_their_dtypes_and_index(dropped):
    frame = trades().drop(columns=dropped).set_index("at")
    united = decode_many({"a": store(frame[:5]), "b": store(frame[5:])}, pd.DataFrame)
    assert list(united.pop("partition")) == ["a"] * 5 + ["b"] * 7
    assert_identical(united, frame)


@pytest.mark.parametrize("kind", [pd.DataFrame, pa.Table])
def test_partitions_whose_schema_changed_are_united_by_name(kind):
    old, new = pd.DataFrame({"x": [1]}), pd.DataFrame({"id": [2**60 + 1], "x": [2.5]})
    united = decode_many({"old": store(old), "new": store(new)}, kind)
    assert contents(united) == {"x": [1, 2.5], "id": [None, 2**60 + 1], "partition": ["old", "new"]}


def test_a_partition_label_never_replaces_a_column():
    with pytest.raises(CodecError, match="column named 'partition' of its own"):
        decode_many({"a": store(pa.table({"partition": [1]}))}, pa.Table)


def test_a_stream_may_refill_one_buffer():
    buffer = np.zeros(2)

    def refilled():
        for n in range(3):
            buffer[:] = n
            yield pa.record_batch({"x": buffer})

    stream = pa.RecordBatchReader.from_batches(pa.schema({"x": pa.float64()}), refilled())
    assert decode(store(stream))["x"].to_pylist() == [0, 0, 1, 1, 2, 2]


def test_partitions_of_a_series_are_keyed_in_its_index():
    united = decode_many({"a": store(pd.Series([1.5], ["chf"]))}, pd.Series)
    assert united.to_dict() == {("chf", "a"): 1.5}
