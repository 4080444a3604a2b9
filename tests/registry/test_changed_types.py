"""A column whose type differs between partitions or revisions keeps its values."""

from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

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


def test_a_decimal_that_sql_cannot_hold_leaves_its_column_as_text(registry):
    publish(registry, Decimal("1.5"), Decimal("NaN"))
    assert selected(registry, "value") == ["1.5", "NaN"]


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
