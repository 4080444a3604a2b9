"""Which partition `partition_expr` gives a date, a period or a time."""

from datetime import date, datetime
from zoneinfo import ZoneInfo

import dagster as dg
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from lazy_dagster.orchestration.io_manager.errors import PartitionError
from lazy_dagster.orchestration.io_manager.rows import split

LATE = {"timezone": "America/New_York", "hour_offset": 17}
DAILY = dg.DailyPartitionsDefinition("2024-03-08", end_date="2024-03-14", fmt="%Y-%m-%d", **LATE)
WEEKLY = dg.WeeklyPartitionsDefinition("2024-03-01", end_date="2024-04-01", **LATE)
MONTHLY = dg.MonthlyPartitionsDefinition("2024-01-01", end_date="2024-06-01", **LATE)
HOURLY = dg.HourlyPartitionsDefinition("2024-03-09-00:00", end_date="2024-03-11-00:00")
DATES = [date(2024, 3, 9), date(2024, 3, 10)]  # The clocks change on the second.


def placed(partitions, cells, frame=pd.DataFrame):
    table = frame({"at": cells, "n": range(len(cells))})
    pieces = split(table, partitions, partitions.get_partition_keys(), "at", True)
    keys = {int(n): key for key, piece in pieces for n in piece["n"].to_numpy()}
    return [keys[n] for n in range(len(cells))]


@pytest.mark.parametrize(
    ("cells", "frame"),
    [
        (DATES, pd.DataFrame),
        (DATES, pl.DataFrame),
        (DATES, pa.table),
        (pd.Categorical(DATES), pd.DataFrame),
        (pd.array(DATES, pd.ArrowDtype(pa.date32())), pd.DataFrame),
        (pd.PeriodIndex(DATES, freq="D"), pd.DataFrame),
        (["20240309", "2024-03-10"], pd.DataFrame),
    ],
)
def test_a_date_goes_to_the_partition_of_its_day_under_an_hour_offset(cells, frame):
    assert placed(DAILY, cells, frame) == ["2024-03-09", "2024-03-10"]
    assert placed(WEEKLY, cells, frame) == ["2024-03-03", "2024-03-10"]
    assert placed(HOURLY, cells, frame) == ["2024-03-09-00:00", "2024-03-10-00:00"]


def test_a_period_goes_where_it_starts():
    assert placed(MONTHLY, pd.period_range("2024Q1", periods=2, freq="Q")) == [
        "2024-01-01",
        "2024-04-01",
    ]
    hours = pd.period_range("2024-03-10 16:00", periods=2, freq="h")
    assert placed(DAILY, hours) == ["2024-03-09", "2024-03-10"]


@pytest.mark.parametrize("read", [str, datetime.fromisoformat])
def test_each_time_is_placed_by_its_own_offset(read):
    days = {
        "2024-03-09T17:00:00-05:00": "2024-03-09",
        "2024-03-10T16:59:59.5-04:00": "2024-03-09",
        "2024-03-10 21:00Z": "2024-03-10",
        "2024-03-11T05:59:00+0900": "2024-03-09",
        "2024-03-10T17:00": "2024-03-10",
        "2024-03-10 00:00:00": "2024-03-09",
    }
    assert placed(DAILY, [read(text) for text in days]) == list(days.values())


@pytest.mark.parametrize("cell", ["09/03/2024", "today", "", "2024-02-30", "2024-03-12-07:00", 1.5])
def test_a_value_that_cannot_be_read_is_named_as_such(cell):
    with pytest.raises(PartitionError, match=r"in 1 of 2 rows, 'at' is neither .* is row 1"):
        placed(HOURLY, ["2024-03-09T01:00", cell])


def test_the_two_passes_of_a_repeated_hour_are_told_apart():
    hours = dg.HourlyPartitionsDefinition("2024-11-03-04:00", end_date="2024-11-03-08:00")
    first = datetime(2024, 11, 3, 1, 30, tzinfo=ZoneInfo("America/New_York"))
    cells = pd.Series([first, first.replace(fold=1)], dtype=object)
    assert placed(hours, cells) == ["2024-11-03-05:00", "2024-11-03-06:00"]
