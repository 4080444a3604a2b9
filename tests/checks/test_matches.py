"""`matches` gives Pydantic's own verdict on each row."""

import enum
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st
from pydantic import (
    AliasChoices,
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    RootModel,
    StringConstraints,
    ValidationError,
    create_model,
    field_validator,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from lazy_dagster import checks
from lazy_dagster.checks.table import Table
from lazy_dagster.plan.fingerprint import fingerprint
from tests.checks.support import verdict


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Leg(BaseModel):
    size: int = Field(gt=0)


def bounded(kind, **limits):
    return Annotated[kind, Field(**limits)]


NOON = datetime(2020, 6, 1, 12)
WHOLE = st.integers(-3, 12) | st.sampled_from([2**53 + 1, 2**63 - 1])
FLOATS = st.integers(-50, 3000).map(lambda n: n / 1000) | st.sampled_from([3.0, 19.99, 1e999])
AMOUNTS = st.builds(Decimal.scaleb, st.integers(-99, 20_000).map(Decimal), st.integers(-4, 1))
TEXTS = st.text("aZéß東٣7_ \n🦆", max_size=4)
MOMENTS = st.integers(-2, 2).map(lambda n: NOON + timedelta(microseconds=n))
REPEATS = pd.DataFrame({"n": [3, 1, 3, 2]})
REPEATED_HOUR = pd.date_range("2020-10-25 00:00Z", periods=3, freq="35min").tz_convert("CET")
FIELDS = {
    "whole bounds": (bounded(int, gt=0, le=2**53), WHOLE),
    "whole multiples": (bounded(int, multiple_of=3), WHOLE),
    "floats for whole": (bounded(int, ge=0), FLOATS),
    "strict whole": (bounded(int, strict=True), FLOATS),
    "float multiples": (bounded(float, multiple_of=0.01, allow_inf_nan=False), FLOATS),
    "float bounds": (bounded(float, gt=0.1, lt=2.3), FLOATS),
    "places": (bounded(Decimal, decimal_places=2, max_digits=5), AMOUNTS),
    "decimal multiples": (bounded(Decimal, multiple_of=Decimal("0.05"), ge=0), AMOUNTS),
    "floats for decimal": (bounded(Decimal, decimal_places=2), FLOATS),
    "digits of an amount": (bounded(Decimal, decimal_places=4, max_digits=6), AMOUNTS),
    "decimals for float": (bounded(float, ge=0.1, lt=19.99), AMOUNTS),
    "text for whole": (bounded(int, ge=0), st.sampled_from(["7", "-1", "7.0", " 8", "n/a", ""])),
    "text for strict whole": (bounded(int, strict=True), st.just("7")),
    "text for dates": (date, st.sampled_from(["2020-02-29", "2021-02-29", "today"])),
    "text for booleans": (bool, st.sampled_from(["yes", "0", "maybe"])),
    "whole for booleans": (bool, WHOLE),
    "plain lengths": (bounded(str, min_length=1, max_length=3), TEXTS),
    "words": (bounded(str, pattern=r"^\w+$"), TEXTS),
    "digits": (bounded(str, pattern=r"\d\b"), TEXTS),
    "lengths": (Annotated[str, StringConstraints(strip_whitespace=True, min_length=2)], TEXTS),
    "dates": (bounded(date, gt=NOON.date()), st.dates(date(2020, 5, 30), date(2020, 6, 3))),
    "times for dates": (date, st.sampled_from([NOON, NOON.replace(hour=0)])),
    "moments": (bounded(datetime, le=NOON), MOMENTS),
    "zoned": (
        bounded(AwareDatetime, ge=NOON.replace(tzinfo=UTC)),
        MOMENTS.map(lambda moment: moment.replace(tzinfo=UTC)),
    ),
    "unzoned": (AwareDatetime, MOMENTS),
    "clock": (bounded(time, lt=time(17)), st.times().map(lambda clock: clock.replace(fold=0))),
    "durations": (bounded(timedelta, le=timedelta(1)), st.timedeltas(timedelta(0), timedelta(2))),
    "literal": (Literal["a", "é"], st.sampled_from(["a", "A", "é"])),
    "enum": (Level, WHOLE),
    "uuid": (UUID, st.uuids().map(str) | TEXTS),
    "either": (bounded(int, lt=0) | bounded(int, gt=9), WHOLE),
    "list": (bounded(list[bounded(int, ge=0)], max_length=2), st.lists(WHOLE, max_size=3)),
    "nested": (Leg, st.fixed_dictionaries({"size": WHOLE})),
}


def is_valid(model, cell):
    try:
        model.model_validate({"v": cell})
    except ValidationError:
        return False
    return True


@pytest.mark.parametrize("field", FIELDS)
@settings(max_examples=6, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_it_rejects_as_many_rows_as_pydantic(registry, field, data):
    kind, values = FIELDS[field]
    model = create_model("Row", v=(data.draw(st.sampled_from([kind, kind | None])), ...))
    cells = data.draw(st.lists(values | st.none(), min_size=8, max_size=20))
    frames = [pa.table({"v": cells}), pd.DataFrame({"v": pd.Series(cells, dtype=object)})]
    report = verdict(registry, data.draw(st.sampled_from(frames)), checks.matches(model))
    bad = sum(not is_valid(model, cell) for cell in cells)
    assert (report.passed, report.count) == (not bad, bad), report.message


@pytest.mark.parametrize(
    ("field", "config", "cells"),
    [
        (int, {}, [1.0, 1.5, 2.0]),
        (bounded(int, multiple_of=2), {}, [2, 3, 4]),
        (bounded(Decimal, decimal_places=1), {}, [Decimal(n) for n in ("1", "1.25", "2")]),
        (bounded(str, min_length=1), {"str_strip_whitespace": True}, ["a", "  ", "abc"]),
        (str, {"str_max_length": 2}, ["a", "bcd", "e"]),
        (bounded(str, max_length=2), {}, ["🦆🦆", "abc", "a"]),
        (float, {"allow_inf_nan": False}, [1.0, -1e999, 2.0]),
        (bounded(datetime, le=datetime(2020, 10, 25, 2, 20)), {}, REPEATED_HOUR),
        (str, {}, pa.array(["a", None, "b"], pa.string_view())),
        (bounded(Decimal, gt=0), {}, pa.array(map(Decimal, "102"), pa.decimal32(3, 1))),
        (Literal["a"], {}, pa.array(["a", "b", "a"]).dictionary_encode()),
    ],
)
def test_a_bad_value_between_good_ones_is_found(registry, field, config, cells):
    model = create_model("Row", v=(field, ...), __config__=config)
    assert verdict(registry, pa.table({"v": cells}), checks.matches(model)).count == 1


def test_a_plain_model_sees_few_rows_and_all_bad_ones_are_counted(registry, monkeypatch):
    model = create_model("Row", n=(bounded(int, ge=100), ...), size=(bounded(str, alias="S"), ...))
    table = pa.table({"n": range(200_000), "S": [None, "a"] * 100_000})
    check, seen = checks.matches(model), []
    errors = type(check.fn)._errors
    monkeypatch.setattr(type(check.fn), "_errors", lambda *a: seen.append(a) or errors(*a))
    report = verdict(registry, table, check)
    assert report.count == 100_000 + 50
    assert report.message.startswith("100,050 rows with a bad n or S")
    assert [row["n"] for row in report.sample] == list("0123456789")
    assert len(seen) < 500


def test_a_validator_sees_each_row_once_and_in_order(registry):
    seen = []
    watch = field_validator("n")(lambda value: seen.append(value))
    model = create_model("Row", n=(int, ...), __validators__={"watch": watch})
    assert checks.matches(model).fn.judge(Table(registry, registry.put(REPEATS)), None).passed
    assert seen == [3, 1, 3, 2]


def test_a_field_that_the_json_schema_leaves_out_is_checked(registry):
    model = create_model("Row", v=(int, ...), n=(SkipJsonSchema[bounded(int, lt=3)], 0))
    assert verdict(registry, REPEATS.assign(v=1), checks.matches(model)).count == 2


def test_a_value_that_python_cannot_hold_names_its_column(registry):
    table = pa.table({"until": pa.array([2**31 - 1], pa.date32())})
    report = verdict(registry, table, checks.matches(create_model("Row", until=(date, ...))))
    assert not report.passed
    assert "column 'until'" in report.message


class Trade(BaseModel):
    model_config = ConfigDict(extra="forbid")
    pair: str = Field(validation_alias=AliasChoices("Pair", "pair"))
    bid: float
    ask: float
    lots: int | None = None

    @model_validator(mode="after")
    def _spread(self):
        if self.bid > self.ask:
            raise ValueError("the bid is above the ask")
        return self


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_aliases_and_validators_count(registry, frame):
    rows = {"pair": ["a", "b"], "bid": [1.0, 3.0], "ask": [2.0, 2.0], "lots": [2.0, float("nan")]}
    report = verdict(registry, frame(rows), checks.matches(Trade))
    assert report.message == "1 row with a bad row (Value error, the bid is above the ask)"
    assert report.sample == [{"pair": "b", "bid": "3.0", "ask": "2.0", "lots": None}]


def test_cells_that_share_no_type_are_judged_as_they_are(registry):
    model = create_model("Row", v=(Leg | Literal[1] | None, ...))
    cells = [{"size": 1}, {"size": 2, "note": ""}, 1, float("nan"), "1", {"size": 0}]
    assert verdict(registry, pd.DataFrame({"v": cells}), checks.matches(model)).count == 2


def test_a_table_with_no_rows_still_needs_its_columns(registry):
    report = verdict(registry, pd.DataFrame({"other": []}), checks.matches(Leg))
    assert report.message == "column 'size' is missing"
    empty = pd.DataFrame(columns=["pair", "bid", "ask"])
    assert verdict(registry, empty, checks.matches(Trade)).passed


def ending(day):
    return create_model("Row", due=(date, Field(le=date(2020, 1, day))))


def capped(most):
    def cap(value):
        assert value <= most
        return value

    return create_model("Row", n=(int, ...), __validators__={"cap": field_validator("n")(cap)})


@pytest.mark.parametrize(
    "model", [ending, capped, lambda n: create_model("Row", fee=(Decimal, Field(decimal_places=n)))]
)
def test_an_edit_that_the_json_schema_does_not_show_changes_the_fingerprint(model):
    first, same, other = (fingerprint(checks.matches(model(n)).fn) for n in (1, 1, 2))
    assert first == same != other


class Opaque(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    frame: pd.DataFrame


@pytest.mark.parametrize("model", [dict, Leg(size=1), RootModel[int], Opaque])
def test_what_cannot_be_checked_is_refused_when_the_check_is_built(model):
    with pytest.raises(TypeError, match=r"matches\(\)"):
        checks.matches(model)
