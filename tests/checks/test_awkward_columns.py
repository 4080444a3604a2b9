"""Blank columns, durations, long decimals and a leftover index do not upset a ready check."""

from datetime import date, timedelta
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest
from pydantic import BaseModel, Field

from lazy_dagster import checks
from tests.checks.support import verdict

HOUR = timedelta(hours=1)
THIRD = Decimal(1) / 3


def column(cells, kind=None):
    return pa.table({"v": pa.array(cells, kind)})


def over_days(registry, check, *tables):
    frames = {f"2015-01-0{day}": table for day, table in enumerate(tables, 1)}
    return [verdict(registry, frames, check, key) for key in frames]


@pytest.mark.parametrize(
    "kind", [pa.string(), pa.float64(), pa.null(), pa.list_(pa.int8())], ids=str
)
def test_a_blank_column_has_no_value_to_object_to(registry, kind):
    blank = column([None, None], kind)
    for bound in (0, date(2015, 1, 1), HOUR, "a"):
        assert verdict(registry, blank, checks.in_range("v", max=bound)).passed
        assert verdict(registry, blank, checks.accepted_values("v", [bound])).passed
    assert verdict(registry, blank, checks.fresh("v", HOUR)).message == "v has no values"
    reports = over_days(registry, checks.max_change(0.1, "v"), blank, blank, column([4]))
    assert [report.passed for report in reports] == [True, True, False]
    assert "went from None" in reports[-1].message


@pytest.mark.parametrize(
    "spans",
    [
        column([HOUR, 25 * HOUR, None], pa.duration("s")),
        pd.DataFrame({"v": pd.to_timedelta([HOUR, 25 * HOUR, None]).as_unit("ns")}),
        column([(0, 0, 3600 * 10**9), (0, 1, 3600 * 10**9), None], pa.month_day_nano_interval()),
    ],
    ids=["arrow", "pandas", "interval"],
)
def test_a_duration_is_compared_with_a_timedelta(registry, spans):
    class Wait(BaseModel):
        v: timedelta | None

    assert verdict(registry, spans, checks.in_range("v", HOUR, 25 * HOUR)).passed
    assert verdict(registry, spans, checks.in_range("v", min=HOUR + pd.Timedelta(1))).count == 1
    assert verdict(registry, spans, checks.accepted_values("v", [HOUR, -HOUR])).count == 1
    assert verdict(registry, spans, checks.matches(Wait)).passed
    before = column([26 * HOUR], pa.duration("ms"))
    for check in (checks.max_change(0, "v"), checks.no_schema_drift()):
        assert over_days(registry, check, before, spans)[-1].passed


@pytest.mark.parametrize(
    ("table", "check", "count"),
    [
        (column([THIRD], pa.decimal128(38, 30)), checks.in_range("v", 0, 10**12), 0),
        (column([THIRD], pa.decimal128(38, 30)), checks.in_range("v", min=10**12), 1),
        (column([Decimal("0.33"), Decimal(10**30)]), checks.in_range("v", min=THIRD), 1),
        (column([Decimal("0.34")], pa.decimal128(38, 2)), checks.in_range("v", max=0.339), 1),
        (column([0, 10**18]), checks.in_range("v", min=THIRD), 1),
        (
            column([Decimal("0.33"), Decimal(2)]),
            checks.accepted_values("v", [THIRD, Decimal("2.000")]),
            1,
        ),
    ],
)
def test_a_bound_of_any_scale_is_exact(registry, table, check, count):
    report = verdict(registry, table, check)
    assert report.count == count, report.message


def test_long_decimals_can_be_summed(registry):
    table = column([Decimal(9 * 10**7)] * 3, pa.decimal128(38, 30))
    assert over_days(registry, checks.max_change(0, "v"), table, table)[-1].passed


def test_drift_looks_past_a_blank_column_and_a_scale(registry):
    cells = [[None], [[Decimal("1.5")]], [[]], [[THIRD]], [None], ["text"]]
    tables = [column(each, pa.string() if each == [None] else None) for each in cells]
    reports = over_days(registry, checks.no_schema_drift(), *tables)
    assert [report.passed for report in reports] == [True] * 5 + [False]
    assert reports[-1].sample == [{"column": "v", "before": "DECIMAL(28,28)[]", "now": "VARCHAR"}]


@pytest.mark.parametrize(
    "cell", ["uuid()", "array_value(1)", "(1, 'a')", "['a'::enum('a')]", "'POINT(1 2)'::geometry"]
)
def test_a_type_that_an_earlier_version_did_not_keep_is_no_drift(registry, cell):
    kept = registry.sql(f"select {cell} as v, sum(1) as total")
    released = kept.to_arrow_table().set_column(1, "total", [[Decimal("1.5")]])
    assert over_days(registry, checks.no_schema_drift(), released, kept)[-1].passed


def test_bounds_follow_the_order_of_categories(registry):
    risks = pd.DataFrame({"v": pd.Categorical(["low", "mid"], ["low", "mid", "high"], True)})
    assert verdict(registry, risks, checks.in_range("v", "low", "high")).passed
    assert verdict(registry, risks, checks.in_range("v", min="high")).count == 2
    assert verdict(registry, risks, checks.accepted_values("v", ["low", "other"])).count == 1


@pytest.mark.parametrize("labels", [[10, 2, 1], [10.5, 2.5, 1.5]])
def test_numbers_are_numbers_whatever_the_order_of_their_categories(registry, labels):
    frame = pd.DataFrame({"v": pd.Categorical(labels, labels, ordered=True)})
    assert verdict(registry, frame, checks.not_null()).passed
    assert verdict(registry, frame, checks.in_range("v", max=3)).count == 1


def test_drift_looks_past_a_blank_field_of_a_struct(registry):
    fees = [1, None, 2, None, "3"]
    tables = [pd.DataFrame({"v": [{"id": 1, "fee": fee}]}) for fee in fees]
    tables.append(pd.DataFrame({"v": [{"id": 1, "fee": "3", "note": None}]}))
    reports = over_days(registry, checks.no_schema_drift(), *tables)
    assert [report.passed for report in reports] == [True] * 4 + [False] * 2


def test_row_numbers_are_not_data_and_other_indexes_are(registry):
    class Row(BaseModel, extra="forbid"):
        v: int

    frame = pd.DataFrame({"v": [7, 1, 7, 3]})
    shuffled = frame.sort_values("v")
    assert verdict(registry, shuffled, checks.unique()).count == 2
    assert verdict(registry, shuffled, checks.unique("index")).passed
    assert verdict(registry, shuffled, checks.matches(Row)).passed
    assert over_days(registry, checks.no_schema_drift(), frame, shuffled)[-1].passed
    for keyed in (shuffled.rename_axis("id"), frame.set_axis(list("abcd"))):
        assert verdict(registry, keyed, checks.unique()).passed


def test_checks_see_every_digit_of_a_decimal_of_over_38(registry):
    class Row(BaseModel):
        v: Decimal | None = Field(le=THIRD)

    above, low = THIRD.next_plus(), Decimal("-12345678901.01")
    frame = pd.DataFrame({"v": [THIRD, above, low, Decimal(0), None]})
    counts = [
        (checks.unique("v"), 0),
        (checks.not_null(), 1),
        (checks.in_range("v", max=THIRD), 1),
        (checks.in_range("v", min=above), 3),
        (checks.in_range("v", low, float("inf")), 0),
        (checks.in_range("v", -9, 1e300), 1),
        (checks.accepted_values("v", [THIRD, low, 0, Decimal(f"{above}1")]), 1),
        (checks.matches(Row), 1),
    ]
    assert [verdict(registry, frame, c).count for c, _ in counts] == [n for _, n in counts]


@pytest.mark.parametrize("of", ["sum", "avg", "max", "median", "count"])
def test_a_change_in_the_last_of_over_38_digits_is_a_change(registry, of):
    cells = [[each, Decimal("-12345678901.01"), None] for each in (THIRD, THIRD, THIRD.next_plus())]
    days = [pd.DataFrame({"v": each}) for each in cells]
    reports = over_days(registry, checks.max_change(0, "v", of), *days)
    assert [report.passed for report in reports] == [True, True, of == "count"]


def test_a_decimal_that_outgrows_38_digits_is_no_drift(registry):
    cells = [[THIRD], [THIRD, Decimal("12345678901.01")], [0.5]]
    reports = over_days(
        registry, checks.no_schema_drift(), *(pd.DataFrame({"v": c}) for c in cells)
    )
    assert [report.passed for report in reports] == [True, True, False]


@pytest.mark.parametrize("large", [Decimal("120.5"), Decimal("Infinity"), 10**20])
@pytest.mark.parametrize("small", [9, 9.5])
def test_a_bound_holds_for_numbers_of_mixed_kinds(registry, small, large):
    frame = pd.DataFrame({"v": pd.Series([small, large], dtype=object)})
    assert verdict(registry, frame, checks.in_range("v", max=100)).count == 1


def test_a_float_bound_is_compared_in_the_type_of_its_column(registry):
    narrow, long = column([0.1], pa.float32()), column([2**53 + 1])
    assert verdict(registry, narrow, checks.in_range("v", -1e300, 0.1)).passed
    assert verdict(registry, narrow, checks.accepted_values("v", [0.1])).passed
    assert verdict(registry, long, checks.in_range("v", max=2.0**53)).count == 1


@pytest.mark.parametrize("days", [(["9", "120"], ["9", "500"]), ([9, 10**40], [9, 10**41])])
def test_the_greatest_number_is_not_found_by_its_spelling(registry, days):
    frames = (pd.DataFrame({"v": cells}) for cells in days)
    reports = over_days(registry, checks.max_change(0.1, "v", "max"), *frames)
    assert "went from" in reports[-1].message
    assert [report.passed for report in reports] == [True, False]


@pytest.mark.parametrize(
    ("cells", "dtype", "repeated"),
    [
        ([1, "1", None], object, 0),
        ([1, "1", None], "category", 0),
        ([True, "true", [1], "[1]", [2]], object, 0),
        ([1, "1", "1", [1], [1], None, float("nan")], object, 6),
        ([1, 1.0, Decimal("1.00"), "1", 2], object, 3),
        ([1, "1", 1], "category", 2),
    ],
)
def test_a_number_and_its_text_are_two_values(registry, cells, dtype, repeated):
    frame = pd.DataFrame({"v": pd.Series(cells, dtype=dtype), "same": 0})
    for check in (checks.unique("v"), checks.unique()):
        assert verdict(registry, frame, check).count == repeated
