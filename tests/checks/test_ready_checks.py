import enum
from datetime import date, timedelta
from decimal import Decimal
from typing import Literal

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st
from pydantic import BaseModel, ConfigDict, Field

from lazy_dagster import PlanFailed, checks
from lazy_dagster.runtime import Request, run_checks
from tests.checks.support import plan_of, verdict

NAN = float("nan")


ROWS = pd.DataFrame(
    {
        "id": [1, 2, 2, 4],
        'odd "name"': ["a", "b'; --", None, "a"],
        "rate": [1.0, NAN, 3.0, -1.0],
        "amount": [Decimal("1.10"), Decimal("2.00"), Decimal("3.00"), Decimal("4.00")],
        "day": pd.to_datetime(["2015-01-10", "2015-01-12", "2015-01-13", None]),
    }
)


@pytest.mark.parametrize(
    ("check", "passed", "count"),
    [
        (checks.not_null("id"), True, 0),
        (checks.not_null("rate"), False, 1),
        (checks.not_null('odd "name"', "rate"), False, 2),
        (checks.not_null(), False, 3),
        (checks.unique("id"), False, 2),
        (checks.unique("id", "amount"), True, 0),
        (checks.unique(), True, 0),
        (checks.in_range("rate", 0), False, 1),
        (checks.in_range("rate", -1, 3), True, 0),
        (checks.in_range("amount", max=Decimal("1.10")), False, 3),
        (checks.in_range("day", min=date(2015, 1, 12)), False, 1),
        (checks.accepted_values('odd "name"', ["a", "b'; --"]), True, 0),
        (checks.accepted_values('odd "name"', ["a", None]), False, 1),
        (checks.accepted_values("id", []), False, 4),
        (checks.row_count(), True, 4),
        (checks.row_count(5), False, 4),
        (checks.row_count(0, 3), False, 4),
        (checks.fresh("day", timedelta(days=2)), True, None),
        (checks.fresh("day", timedelta(days=1)), False, None),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_a_ready_check_counts_the_offending_rows(registry, check, passed, count):
    report = verdict(registry, ROWS, check)
    assert (report.passed, report.count) == (passed, count), report.message


def test_a_failure_shows_sample_rows_and_holds_back_the_head(registry):
    report = verdict(registry, ROWS, checks.in_range("rate", min=0))
    assert report.message == "1 row with rate below 0"
    assert list(report.sample[0].items())[:2] == [("rate", "-1.0"), ("id", "4")]
    assert registry.head("p/table", "2015-01-15") is None


def test_a_check_that_does_not_block_lets_the_head_move(registry):
    assert not verdict(registry, ROWS, checks.unique("id", blocking=False)).passed
    assert registry.head("p/table", "2015-01-15")


def test_a_misspelt_column_fails_and_lists_the_columns(registry):
    report = verdict(registry, ROWS, checks.not_null("rates"))
    assert not report.passed
    assert "no column 'rates'" in report.message and "'rate'" in report.message


def test_a_tightened_bound_is_checked_on_resume(registry):
    plan_of(ROWS, checks.in_range("id", max=4)).run("k", registry=registry)
    with pytest.raises(PlanFailed, match="id above 3"):
        plan_of(ROWS, checks.in_range("id", max=3)).run("k", registry=registry, mode="resume")


def test_the_table_is_never_loaded(registry, monkeypatch):
    monkeypatch.delattr(type(registry).__mro__[1], "get")
    assert verdict(registry, ROWS, checks.unique("amount")).passed


def test_freshness_counts_from_now_when_the_key_is_no_date(registry):
    check = checks.fresh("at", timedelta(hours=1))
    recent = pd.DataFrame({"at": [pd.Timestamp.now("Asia/Tokyo")]})
    assert verdict(registry, recent, check, key=None).passed
    assert not verdict(registry, recent - timedelta(hours=2), check, key=None).passed


@settings(max_examples=15, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from([NAN, -1.0, 0.0, 2.5, float("inf")]), max_size=6))
def test_counts_agree_with_pandas(registry, values):
    frame = pd.DataFrame({"x": pd.Series(values, dtype=float)})
    assert verdict(registry, frame, checks.not_null("x")).count == frame.x.isna().sum()
    assert verdict(registry, frame, checks.unique("x")).count == frame.x.duplicated(False).sum()
    outside = ((frame.x < 0) | (frame.x > 2.5)).sum()
    assert verdict(registry, frame, checks.in_range("x", 0, 2.5)).count == outside


class Side(enum.Enum):
    BUY = "buy"
    SELL = "sell"


class Order(BaseModel):
    model_config = ConfigDict(extra="forbid")
    id: int = Field(gt=0)
    currency: str = Field(pattern="^[A-Z]{3}$")
    side: Side
    venue: Literal["spot"]
    amount: Decimal = Field(ge=0)
    day: date
    note: str | None = None


ORDERS = pd.DataFrame(
    {
        "id": [1, 2],
        "currency": ["CHF", "USD"],
        "side": pd.Categorical(["buy", "sell"]),
        "venue": "spot",
        "amount": [Decimal("1.50"), Decimal("0.00")],
        "day": [date(2015, 1, 15)] * 2,
        "note": None,
    }
)


@pytest.mark.parametrize("frame", [ORDERS, ORDERS.drop(columns="note"), ORDERS.head(0)])
def test_a_table_that_fits_its_model_passes(registry, frame):
    report = verdict(registry, frame, checks.matches(Order))
    assert report.passed, report.message


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (ORDERS.drop(columns="id"), "column 'id' is missing"),
        (ORDERS.assign(other=1), "column 'other' is extra"),
        (ORDERS.assign(id=["1", "n/a"]), "1 row with a bad id"),
        (ORDERS.assign(id=[0, 2]), "1 row with a bad id"),
        (ORDERS.assign(currency=["chf", None]), "2 rows with a bad currency"),
        (ORDERS.assign(side=["buy", "hold"], venue=["otc", "spot"]), "a bad side or venue"),
        (ORDERS.assign(amount=[Decimal("-0.01"), Decimal("1.00")]), "1 row with a bad amount"),
        (ORDERS.assign(day=None), "2 rows with a bad day"),
    ],
)
def test_a_table_that_breaks_its_model_names_the_column(registry, frame, message):
    report = verdict(registry, frame, checks.matches(Order))
    assert not report.passed
    assert message in report.message


def test_drift_is_judged_against_the_nearest_earlier_partition(registry):
    frames = {
        "2015-01-09": pd.DataFrame({"a": [1], "b": ["x"]}),
        "2015-01-12": pd.DataFrame({"a": [1.5], "c": [1]}),
        "2015-01-13": pd.DataFrame({"c": [1], "b": ["y"], "a": [2]}),
    }
    strict, named = checks.no_schema_drift(), {"produces": "market/table"}
    assert verdict(registry, frames, strict, "2015-01-09", **named).passed
    report = verdict(registry, frames, strict, "2015-01-12", **named)
    assert report.message == "'a', 'b', 'c' changed since 2015-01-09"
    assert report.sample[0] == {"column": "a", "before": "BIGINT", "now": "DOUBLE"}
    lenient = checks.no_schema_drift(allow_new=True)
    assert verdict(registry, frames, lenient, "2015-01-13", **named).passed


def test_concurrent_keys_cannot_slip_past_a_comparison(registry):
    frames = {
        f"2015-01-0{day}": pd.DataFrame({"x": [x]}) for day, x in enumerate([100, 105, 200], 1)
    }
    plan = plan_of(frames, checks.max_change(0.1, "x"))
    with pytest.raises(PlanFailed, match=r"sum of x went from 105 \(2015-01-02\) to 200"):
        plan.run_many(reversed(frames), registry=registry, concurrency=3)


def test_an_unpartitioned_plan_compares_with_its_last_launch(registry):
    check = checks.max_change(0.5, blocking=False)
    assert verdict(registry, ROWS, check, key=None).passed
    assert not verdict(registry, ROWS.head(1), check, key=None).passed
    with Request(plan_of(ROWS.head(1), check), registry, only=()) as request:
        assert not run_checks(request, None, "table")[0].passed


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: checks.in_range("id", min=0, maximum=3), "keyword argument 'maximum'"),
        (lambda: checks.row_count(minimum=100), "keyword argument 'minimum'"),
        (lambda: checks.not_null(["id", "rate"]), "each column's name as text"),
        (lambda: checks.fresh("day", within=3), "takes a timedelta"),
    ],
)
def test_a_misspelt_setting_is_refused_and_not_dropped(mistake, advice):
    with pytest.raises(TypeError, match=advice):
        mistake()
