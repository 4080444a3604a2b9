import pickle
import subprocess
import sys
import warnings
from collections.abc import Hashable
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

from lazy_dagster.codecs import CodecError, decode, encode
from lazy_dagster.testing.codecs import assert_identical
from tests.codecs.frames import COLUMNS, WORK, objects, trades
from tests.codecs.support import hash_of, round_trip, store

quick = settings(derandomize=True, deadline=None, max_examples=40, database=None)


@pytest.mark.parametrize("work", WORK)
def test_what_everyday_work_produces_comes_back_exactly(work):
    round_trip(WORK[work](trades()))


@pytest.mark.parametrize("kind", COLUMNS)
def test_every_kind_of_column_comes_back_exactly_whole_empty_or_filtered(kind):
    frame = COLUMNS[kind].to_frame("x").assign(n=lambda f: range(len(f)))
    round_trip(frame)
    round_trip(frame[:0])
    filtered = decode(store(frame), where=[("n", ">", 0)])
    assert_identical(filtered, frame.take(range(1, len(frame))).set_axis(filtered.index))
    assert list(filtered.index) == list(range(1, len(frame)))


@pytest.mark.parametrize(
    "kind", sorted(COLUMNS.keys() - {"floats", "sparse", "frames", "vectors", "huge"})
)
def test_every_kind_of_column_serves_as_index_and_as_labels(kind):
    index = pd.Index(COLUMNS[kind], name=("a", 1))
    hashable = all(isinstance(label, Hashable) for label in index)
    round_trip(pd.DataFrame(np.eye(len(index)), index, index if hashable else None))


@pytest.mark.parametrize(
    "freq",
    ["B", "W-WED", pd.DateOffset(months=1), pd.offsets.CDay(holidays=["2015-01-02"])],
    ids=str,
)
def test_an_index_keeps_its_frequency(freq):
    round_trip(pd.Series(range(4), pd.date_range("2015-01-01", periods=4, freq=freq)))


def test_attrs_and_flags_come_back():
    frame = trades().set_flags(allows_duplicate_labels=False)
    frame.attrs = {("rate", 1): {Decimal("1.0")}}
    round_trip(frame)


def test_a_new_process_gets_the_same_frames_and_hashes():
    frames = [trades(), WORK["agg_collections"](trades()), WORK["pivot_margins"](trades())]
    script = (
        "import pickle, sys; from tests.codecs.support import decode, hash_of\n"
        "back = [decode(s) for s in pickle.load(sys.stdin.buffer)]\n"
        "pickle.dump((back, hash_of(back)), sys.stdout.buffer)"
    )
    sent = pickle.dumps([store(frame) for frame in frames])
    done = subprocess.run([sys.executable, "-c", script], input=sent, stdout=-1, check=True)
    back, their_hash = pickle.loads(done.stdout)
    assert_identical(back, frames)
    assert their_hash == hash_of(frames)


@pytest.mark.parametrize("work", ["shifted", "converted", "wide", "wide_floats"])
def test_a_frame_is_writable_unfragmented_and_independent(work):
    frame = WORK[work](trades())
    stored = store(frame)
    back = decode(stored)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for at in range(back.shape[1]):
            back.iloc[0, at] = back.iloc[2, at]
        back[("new", "") if work == "wide" else "new"] = 1
    assert_identical(decode(stored), frame)


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f.rename(columns={"size": "Size"}),
        lambda f: f.astype({"size": "int32"}),
        lambda f: f.astype({"size": "Int64"}),
        lambda f: f.set_axis(range(1, 13)),
        lambda f: f.rename_axis("row"),
        lambda f: f[f.columns[::-1]],
        lambda f: f.assign(pair=f.pair.cat.reorder_categories(["CHF", "GBP", "JPY", "USD"])),
        lambda f: f.assign(pair=f.pair.cat.as_ordered()),
        lambda f: f.assign(at=f["at"].dt.tz_convert("Europe/Rome")),
        lambda f: f.assign(fee=[fee.quantize(Decimal("0.001")) for fee in f.fee]),
        lambda f: f.assign(rate=f.rate.fillna(0)),
    ],
)
def test_frames_that_differ_in_any_way_have_different_hashes(change):
    assert hash_of(change(trades())) != hash_of(trades())


def test_the_memory_layout_of_a_frame_does_not_change_its_hash():
    grid = np.arange(12.0).reshape(4, 3)
    assert hash_of(pd.DataFrame(grid)) == hash_of(pd.DataFrame(np.asfortranarray(grid)))
    halves = pd.concat([trades()[:5], trades()[5:]], ignore_index=True)
    assert hash_of(halves) == hash_of(trades())


@pytest.mark.parametrize(
    "column",
    [objects(1, object()), objects(print), pd.Series([1], dtype=np.longdouble)],
    ids=["object", "function", "longdouble"],
)
def test_a_column_that_cannot_be_stored_is_named(column):
    with pytest.raises(CodecError, match="column 'odd one'"):
        encode(pd.DataFrame({"odd one": column}))


def test_a_subclass_of_frame_is_refused():
    class Ledger(pd.DataFrame):
        pass

    with pytest.raises(CodecError, match="Ledger would come back as a plain pandas"):
        encode(Ledger(), pd.DataFrame)


def test_sql_sees_indexes_decimals_categories_and_nulls(tmp_path):
    def query(frame, sql):
        path = store(frame, folder=tmp_path).parts[0].path
        return duckdb.read_parquet(path).query("t", sql).fetchall()

    frame = trades()
    assert query(frame, "select sum(fee), any_value(typeof(fee)), count(rate) from t") == [
        (Decimal("8.250"), "DECIMAL(23,3)", 11)
    ]
    assert query(WORK["agg"](frame), "select sum(fee_sum) from t where pair = 'CHF'") == [
        (Decimal("2.250"),)
    ]
    assert query(WORK["cut"](frame), "select min(band) from t") == [("(0.0, 300.0]",)]
    assert query(COLUMNS["money"], "select sum(value) from t") == [(Decimal("101.50"),)]
    assert query(COLUMNS["records"], "select max(value.b) from t") == [("y",)]


cells = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | st.dates(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)


@quick
@given(st.lists(cells, max_size=4))
def test_any_nested_cells_come_back(values):
    round_trip(objects(*values))


@quick
@given(st.lists(st.none() | st.decimals().filter(lambda d: not d.is_snan()), max_size=5))
def test_any_decimals_keep_their_digits(values):
    round_trip(objects(*values))


@quick
@given(st.data(), st.sampled_from([st.text(max_size=2), st.integers(), st.dates()]), st.booleans())
def test_any_categories_keep_their_order(data, labels, ordered):
    categories = data.draw(st.lists(labels, unique=True, max_size=4))
    codes = data.draw(st.lists(st.integers(-1, len(categories) - 1), max_size=5))
    dtype = pd.CategoricalDtype(pd.Index(categories, dtype=object), ordered)
    round_trip(pd.Series(pd.Categorical.from_codes(codes, dtype=dtype)))


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "u1", "?", "f2"])
@pytest.mark.parametrize("rows", [0, 1, 3])
def test_a_wide_frame_of_one_type_comes_back_exactly_and_writable(dtype, rows):
    cells = np.arange(rows * 60.0).reshape(rows, 60)
    cells[:1, :1] = np.nan if dtype[0] == "f" else 0
    frame = pd.DataFrame(cells.astype(dtype), pd.Index([*"abc"][:rows], name="key"))
    back = round_trip(frame)
    back.iloc[:, :] = frame.to_numpy()[::-1]
    twice = [*frame.columns, 0]
    assert_identical(decode(store(frame), columns=twice), frame[twice])


@pytest.mark.parametrize("last", ["EUR", np.str_("CHF"), None, "\ud800", 1])
def test_cells_that_share_objects_are_stored_as_those_that_do_not(last):
    shared = ["CHF", "USD"] * 2000
    apart = ["".join([*text]) for text in shared]
    first, second = (pd.Series([*cells, last], dtype=object) for cells in (shared, apart))
    round_trip(first)
    assert hash_of(first) == hash_of(second)
