"""A column whose type differs between partitions or revisions keeps its values."""

from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from lazy_dagster import CodecError

COARSE, FINE = Decimal("1.5"), Decimal("1.255")


def publish(registry, *tables):
    for key, table in enumerate(tables):
        registry.publish("n", table, partition=str(key))


def selected(registry, expression="v"):
    return [v for (v,) in registry.sql(f"select {expression} from n order by partition").fetchall()]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_decimals_of_different_scales_are_not_rounded(registry, frame):
    publish(registry, frame({"v": [COARSE]}), frame({"v": [FINE]}))
    assert selected(registry) == [COARSE, FINE]
    assert registry.connect().sql("select sum(v) from n").fetchall() == [(COARSE + FINE,)]
    for kind in (pd.DataFrame, pl.DataFrame):
        assert registry.load_many("n", as_=kind)["v"].to_list() == [COARSE, FINE]


def test_nested_decimals_are_not_rounded(registry):
    publish(registry, *(pl.DataFrame({"v": [[{"the fee": fee}]]}) for fee in (COARSE, FINE)))
    assert selected(registry) == [[{"the fee": COARSE}], [{"the fee": FINE}]]


def test_a_query_can_mix_a_frames_decimals_with_finer_ones(registry):
    publish(registry, pd.DataFrame({"v": [COARSE, None]}))
    assert selected(registry, "coalesce(v, 0.125)") == [COARSE, Decimal("0.125")]


@pytest.mark.parametrize("exact", [2**24 + 1, Decimal("1234567.89")])
def test_one_partition_in_single_precision_does_not_round_the_others(registry, exact):
    publish(registry, pa.table({"v": pa.array([0.5], pa.float32())}), pa.table({"v": [exact]}))
    expected = pytest.approx([0.5, float(exact)], rel=1e-15)
    assert selected(registry) == expected
    assert registry.load_many("n", as_=pa.Table)["v"].to_pylist() == expected


def test_durations_are_seconds_whatever_their_unit(registry):
    units = ("s", "ms", "us", "ns")
    spans = [timedelta(seconds=-90), timedelta(days=1), None]
    publish(registry, *(pa.table({"v": pa.array(spans, pa.duration(unit))}) for unit in units))
    assert selected(registry) == [-90, 86400, None] * 4
    longer = registry.load_many("n", as_=pa.Table, where=[("v", ">", timedelta(hours=1))])
    assert longer["v"].to_pylist() == [timedelta(days=1)] * 4


def test_a_finer_scale_alone_changes_no_row_of_a_diff(registry):
    registry.publish("n", pl.DataFrame({"v": [COARSE, Decimal("1.3")]}))
    registry.publish("n", pl.DataFrame({"v": [COARSE, FINE]}))
    assert registry.diff("n").added.fetchall() == [(FINE,)]


def test_a_table_named_in_text_is_not_pruned_by_another_mention(registry):
    publish(registry, pa.table({"v": [1]}), pa.table({"v": [2]}))
    assert selected(registry) == [1, 2]
    query = "select (select count(*) from query_table('n')) from n where partition = '0'"
    assert registry.sql(query).fetchall() == [(2,)]


@pytest.mark.parametrize("dtype", ["float64", "string", "object", "datetime64[ns]"])
@pytest.mark.parametrize("order", [1, -1])
def test_an_empty_partition_does_not_change_the_type_of_the_others(registry, dtype, order):
    ids = [9, 2**53 + 1]
    publish(registry, *[pd.DataFrame({"v": []}, dtype=dtype), pd.DataFrame({"v": ids})][::order])
    assert selected(registry) == ids
    assert registry.load_many("n", as_=pd.DataFrame)["v"].equals(pd.Series(ids))
    assert registry.load_many("n", as_=pl.DataFrame)["v"].to_list() == ids
    assert registry.load_many("n", as_=pa.RecordBatchReader).read_all()["v"].to_pylist() == ids


def test_a_records_decimals_and_zoned_times_are_ordered_by_value(registry):
    first = datetime(2015, 1, 15, 3, tzinfo=timezone(timedelta(hours=5)))
    last = datetime(2015, 1, 15, 1, tzinfo=UTC)
    fees = [Decimal("9.125"), Decimal("1E+1"), Decimal("12345678901234567890.01"), None, 3]
    publish(registry, *({"fee": f, "made": last if f == 10 else first} for f in fees))
    assert selected(registry, "fee") == fees
    assert registry.sql("select max(fee), max(made) from n").fetchall() == [(fees[2], last)]


def test_a_decimal_that_is_not_finite_makes_its_column_floats(registry):
    publish(registry, Decimal("1.5"), Decimal("NaN"))
    assert list(map(repr, selected(registry, "value"))) == ["1.5", "nan"]


def test_a_filter_finds_nan_that_the_statistics_leave_out(registry):
    head = registry.publish("n", pa.table({"v": [1.0, float("nan")]}))
    assert len(registry.sql("from n where v <> 1").fetchall()) == 1
    assert len(registry.get(head.ref, duckdb.DuckDBPyRelation).filter("v <> 1").fetchall()) == 1


def test_the_greatest_float_is_nan_only_if_there_is_one(registry):
    for last, top in ((2.0, "2.0"), (float("nan"), "nan")):
        table = pa.table({"v": [1.0, last], "s": [{"v": 1.0}, {"v": last}]})
        head = registry.publish("n", table)
        registry.publish("days", table, partition="2015-01-15")
        relation = registry.get(head.ref, duckdb.DuckDBPyRelation)
        for column in ("v", "s.v"):
            found = [registry.sql(f"select max({column}) from {name}") for name in ("n", "days")]
            found.append(relation.aggregate(f"max({column})"))
            assert [str(each.fetchall()[0][0]) for each in found] == [top] * 3


@pytest.mark.parametrize("guess", [pa.string(), pa.float64(), pa.null(), pa.date32()], ids=str)
@pytest.mark.parametrize(
    "cells",
    [[9, 2**53 + 1], [True], [FINE], [[1]], ["a"], [pa.MonthDayNano([0, 1, 0])]],
    ids=lambda cells: type(cells[0]).__name__,
)
def test_a_blank_column_has_no_say_in_the_type(registry, guess, cells):
    blank, filled = pa.table({"v": pa.nulls(1, guess), "n": [0]}), pa.table({"v": cells})
    publish(registry, blank, filled, blank)
    alone = registry.sql("select v from t", tables={"t": registry.put(filled)})
    assert selected(registry) == [None, *(v for (v,) in alone.fetchall()), None]
    assert registry.sql("select v from n where partition = '0'").types == alone.types
    assert registry.load_many("n", as_=pa.Table)["v"].to_pylist() == [None, *cells, None]
    assert registry.load_many("n", as_=pa.RecordBatchReader).schema.types[0] == filled["v"].type


@pytest.mark.parametrize("guess", ["float64", "object", "string", "datetime64[ns]"])
@pytest.mark.parametrize(
    ("cells", "dtype"),
    [([9, 2**53 + 1], "Int64"), ([True], "boolean"), ([0.5], "float64"), ([FINE], "object")],
)
def test_a_blank_column_has_no_say_in_a_frames_dtype(registry, guess, cells, dtype):
    publish(registry, pd.DataFrame({"v": [None]}, dtype=guess), pd.DataFrame({"v": cells}))
    united = registry.load_many("n", as_=pd.DataFrame)["v"]
    assert (united.dtype, united.dropna().tolist(), len(united)) == (dtype, cells, len(cells) + 1)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("where", "found"),
    [
        ([("fee", ">", 10)], [3]),
        ([("fee", "in", [9])], [2]),
        ([[("fee", "<", 10)], [("id", "=", 1)]], [1, 2]),
    ],
)
def test_a_filter_need_not_fit_a_blank_column(registry, kind, where, found):
    publish(registry, pl.read_csv(b"id,fee\n1,\n"), pl.read_csv(b"id,fee\n2,9\n3,120\n"))
    assert registry.load_many("n", as_=kind, where=where)["id"].to_list() == found


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("guess", [pa.string(), pa.float64()], ids=str)
@pytest.mark.parametrize(
    ("nest", "blank", "filled"),
    [
        (pa.list_, [], [9, 2**53 + 1]),
        (pa.list_, [None], [{"a": True}]),
        (
            lambda t: pa.struct({"Fee": t, "n": pa.int64()}),
            {"Fee": None, "n": 1},
            {"Fee": 9, "n": 2},
        ),
        (lambda t: pa.list_(pa.struct({"fee": t})), [{"fee": None}, None], [{"fee": FINE}]),
    ],
)
def test_a_blank_part_of_a_column_has_no_say_in_sql(registry, order, guess, nest, blank, filled):
    tables = [pa.table({"v": pa.array([blank], nest(guess))}), pa.table({"v": [filled]})][::order]
    publish(registry, *tables)
    assert selected(registry) == [blank, filled][::order]
    for table in tables:
        registry.publish("revised", table)
    assert registry.diff("revised").rows_added == 1


def test_an_empty_map_has_no_say_in_sql(registry):
    texts, numbers = (pa.map_(kind, kind) for kind in (pa.string(), pa.int64()))
    cells = pa.array([[]], texts), pa.array([[(9, 120)]], numbers)
    publish(registry, *(pa.table({"v": each}) for each in cells))
    assert selected(registry) == [{}, {9: 120}]


@pytest.mark.parametrize("kind", [pa.Table, pl.DataFrame, pd.DataFrame])
def test_decimals_that_need_over_38_digits_together_do_not_wrap_around(registry, kind):
    publish(registry, *(pa.table({"v": [v], "in": [[v]]}) for v in (Decimal("1" * 37), FINE)))
    with pytest.raises(CodecError, match="column 'v'"):
        registry.load_many("n", as_=kind, columns=["v"])
    nested = registry.load_many("n", as_=pa.Table, columns=["in"])["in"]
    assert nested.to_pylist() == [[Decimal("1" * 37)], [FINE]]


@pytest.mark.parametrize("other", [0.5, float("nan")])
@pytest.mark.parametrize("dtype", ["category", "Sparse[int64]", "int64[pyarrow]"])
def test_a_long_integer_of_any_dtype_keeps_its_digits(registry, dtype, other):
    publish(registry, pd.DataFrame({"v": [other]}), pd.DataFrame({"v": [2**53 + 1]}, dtype=dtype))
    assert int(registry.load_many("n", as_=pd.DataFrame)["v"][1]) == 2**53 + 1


def test_a_blank_column_unites_with_ranges(registry):
    bands = pd.interval_range(0, 2)
    publish(registry, pd.DataFrame({"v": [float("nan")]}), pd.DataFrame({"v": bands}))
    assert registry.load_many("n", as_=pd.DataFrame)["v"].dropna().tolist() == list(bands)


def test_one_value_among_blank_tables_has_its_say(registry):
    texts = [[None], [None] * 5000 + ["n/a"], [None, None]]
    publish(registry, *(pa.table({"v": pa.array(t, pa.string())}) for t in texts), {"v": 7})
    assert [v for v in selected(registry) if v] == ["n/a", "7"]


@pytest.mark.parametrize("nest", [lambda v: v, lambda v: [{"a": v}]], ids=["plain", "nested"])
@pytest.mark.parametrize("long", [2**53 + 1, 2**63 - 1, Decimal("0.12345678901234567891")])
def test_a_number_that_a_float_would_round_is_refused(registry, nest, long):
    publish(registry, pa.table({"v": [nest(0.5)], "w": [1]}), pa.table({"v": [nest(long)]}))
    with pytest.raises(duckdb.Error, match="Column 'v' is a float in one table"):
        selected(registry)
    with pytest.raises(CodecError, match="column 'v'"):
        registry.load_many("n", as_=pa.Table)
    assert selected(registry, "w") == [1, None]
    assert registry.sql("select v from n where partition = '0'").fetchall() == [(nest(0.5),)]


def test_numbers_that_a_float_holds_are_united_with_it(registry):
    price = pa.array([Decimal("19.99"), None], pa.decimal128(38, 18))
    publish(registry, *(pa.table({"v": v}) for v in ([0.5], [2**53, None], price)))
    expected = [0.5, 2**53, None, 19.99, None]
    assert selected(registry) == registry.load_many("n", as_=pa.Table)["v"].to_pylist() == expected


def test_a_long_integer_keeps_its_digits_in_an_index_and_among_mixed_cells(registry):
    long = 2**53 + 1
    publish(registry, *(pd.DataFrame({"k": [k], "v": 1}).set_index("k") for k in (0.5, long)))
    assert registry.load_many("n", as_=pd.DataFrame)["k"].tolist() == [0.5, long]
    registry.publish("mixed", pd.DataFrame({"v": [0.5, long]}, dtype=object))
    assert registry.sql("from mixed").fetchall() == [(Decimal("0.5"),), (long,)]


def test_a_diff_shows_an_integer_that_became_a_rounded_float(registry):
    registry.publish("n", pa.table({"v": [2**53 + 1]}))
    registry.publish("n", pa.table({"v": [float(2**53)]}))
    assert registry.diff("n").removed.fetchall() == [(str(2**53 + 1),)]


def test_a_diff_does_not_compare_row_numbers(registry):
    frame = pd.DataFrame({"v": [5, 1, 4, 2, 3]})
    registry.publish("n", frame)
    for rows, removed in ((frame.drop(index=1), [(1,)]), (frame.iloc[[2, 0, 3]], [(3,)])):
        registry.publish("n", rows.set_axis(rows.index * rows.index))
        change = registry.diff("n")
        assert (change.columns_added, change.rows_added) == ({}, 0)
        assert change.removed.fetchall() == removed
