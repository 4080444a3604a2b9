"""A read across partitionings takes every partition that belongs to its key."""

import dagster as dg
import pandas as pd
import pytest

from lazy_dagster import Context, Plan, PlanFailed, Step, from_artifact, restate
from lazy_dagster.runtime.partitions.stored import from_text, to_text
from tests.runtime.books import Feed, listed

pytestmark = pytest.mark.filterwarnings("ignore::dagster.BetaWarning")
SPAN = {"start_date": "2024-10-01", "end_date": "2025-05-01"}
DAILY, WEEKLY = dg.DailyPartitionsDefinition(**SPAN), dg.WeeklyPartitionsDefinition(**SPAN)
MONTHLY = dg.MonthlyPartitionsDefinition(**SPAN)
BERLIN_DAYS = dg.DailyPartitionsDefinition(**SPAN, timezone="Europe/Berlin")
BERLIN_HOURS = dg.HourlyPartitionsDefinition("2024-10-01-00:00", timezone="Europe/Berlin")
REGIONS = dg.StaticPartitionsDefinition(["us", "eu"])
FEBRUARY = [f"2025-02-{day:02}" for day in range(1, 29)]


def by_region(time):
    return dg.MultiPartitionsDefinition({"day": time, "region": REGIONS})


def keys_read(registry, theirs, keys, ours, key, kind=dict[str, str], **options):
    def own_key(ctx: Context) -> str:
        return ctx.key

    def seen(given: kind) -> list[str]:
        return list(given) if isinstance(given, dict) else [given]

    Plan("raw", Step(own_key, "key")).run_many(keys, registry=registry, partitions=theirs)
    reader = Plan("p", Step(seen, inputs={"given": from_artifact("raw/key", **options)}))
    return reader.run(key, registry=registry, partitions=ours).value


def hours_of(day):
    return list(
        BERLIN_HOURS.get_partition_keys_in_time_window(
            BERLIN_DAYS.time_window_for_partition_key(day)
        )
    )


@pytest.mark.parametrize(
    ("theirs", "keys", "ours", "key"),
    [
        (DAILY, FEBRUARY, MONTHLY, "2025-02-01"),
        (None, FEBRUARY, MONTHLY, "2025-02-01"),
        (DAILY, FEBRUARY[1:8], WEEKLY, "2025-02-02"),
        (MONTHLY, ["2025-01-01", "2025-02-01"], WEEKLY, "2025-01-26"),
        (None, [f"2025-02-01-{hour:02}:00" for hour in range(24)], None, "2025-02-01"),
        (by_region(DAILY), ["2025-02-01|eu", "2025-02-01|us"], DAILY, "2025-02-01"),
        (by_region(DAILY), [f"{d}|eu" for d in FEBRUARY], by_region(MONTHLY), "2025-02-01|eu"),
        (REGIONS, ["us", "eu"], None, None),
        (None, ["a", "b"], None, None),
    ],
)
def test_a_key_reads_all_that_lies_in_it(registry, theirs, keys, ours, key):
    assert keys_read(registry, theirs, keys, ours, key) == keys


@pytest.mark.parametrize(("day", "count"), [("2024-10-27", 25), ("2025-03-30", 23)])
def test_a_day_on_which_the_clocks_change_has_all_its_hours(registry, day, count):
    found = keys_read(registry, BERLIN_HOURS, hours_of(day), BERLIN_DAYS, day)
    assert (found, len(found)) == (hours_of(day), count)


@pytest.mark.parametrize(
    ("theirs", "one", "ours", "key", "mapping"),
    [
        (MONTHLY, "2025-02-01", DAILY, "2025-02-14", None),
        (MONTHLY, "2025-02-01", None, "2025-02-14", None),
        (None, "2025-02-01", MONTHLY, "2025-02-01", None),
        (WEEKLY, "2025-02-02", DAILY, "2025-02-08", None),
        (REGIONS, "eu", by_region(DAILY), "2025-02-14|eu", None),
        (DAILY, "2025-02-14", by_region(DAILY), "2025-02-14|eu", None),
        (DAILY, "2025-02-14", BERLIN_DAYS, "2025-02-14", None),
        (DAILY, "2025-02-13", DAILY, "2025-02-14", dg.TimeWindowPartitionMapping(-1, -1)),
        (REGIONS, "eu", None, None, dg.LastPartitionMapping()),
    ],
)
def test_one_partition_arrives_as_one_value(registry, theirs, one, ours, key, mapping):
    assert keys_read(registry, theirs, [one], ours, key, str, mapping=mapping) == [one]


def test_a_window_covers_the_readers_own_periods(registry):
    assert keys_read(registry, DAILY, FEBRUARY, MONTHLY, "2025-03-01", window=1) == FEBRUARY


def test_a_month_with_a_missing_day_fails_unless_that_is_allowed(registry):
    with pytest.raises(PlanFailed, match="no current value for 2025-02-28"):
        keys_read(registry, DAILY, FEBRUARY[:-1], MONTHLY, "2025-02-01")
    found = keys_read(registry, DAILY, [], MONTHLY, "2025-02-01", allow_missing=True)
    assert found == FEBRUARY[:-1]


def test_a_parameter_that_holds_one_partition_is_not_given_the_first_of_many(registry):
    with pytest.raises(PlanFailed, match="reads several partitions"):
        keys_read(registry, DAILY, FEBRUARY, MONTHLY, "2025-02-01", str)


def test_tables_are_joined_and_a_late_day_is_restated_by_the_stored_definition(registry):
    def total(days: pd.DataFrame | None) -> int:
        return int(days.amount.sum()) * days.partition.nunique()

    def orders() -> pd.DataFrame:
        return pd.DataFrame({"amount": [10]})

    raw, days = Plan("raw", orders), from_artifact("raw/orders", allow_missing=True)
    month = Plan("month", Step(total, inputs={"days": days}))
    raw.run_many(FEBRUARY[:2], registry=registry, partitions=DAILY)
    assert month.run("2025-02-01", registry=registry, partitions=MONTHLY).value == 40
    raw.run_many(["2025-02-28", "2025-03-01"], registry=registry)
    assert listed(registry) == [("month/total", "2025-02-01", "behind")]
    assert restate(month, registry=registry).results[0].value == 90


@pytest.mark.parametrize("days", [DAILY, None])
def test_a_missing_day_never_reads_the_value_of_a_run_without_a_key(registry, days):
    fx = Feed(registry)
    reader = Plan("p", fx.derived("n", "fx/rate", abs))
    fx.gives(7000, None)
    assert reader.run("2025-02-02", registry=registry).value == 7000
    fx.gives(10, "2025-02-01", partitions=days)
    fx.gives(1, None)  # A trial without a key changes nothing.
    with pytest.raises(PlanFailed, match="no current value for 2025-02-03"):
        reader.run("2025-02-03", registry=registry)
    whole = Plan("all", fx.total("n", "fx/rate", allow_missing=True))
    if days is None:
        with pytest.raises(PlanFailed, match="both partitions and an unpartitioned value"):
            whole.run(registry=registry)
        registry.rm("fx/rate")
    assert whole.run(registry=registry).value == 10


@pytest.mark.parametrize(
    "definition",
    [
        BERLIN_HOURS,
        by_region(WEEKLY),
        dg.DailyPartitionsDefinition("01.10.2024", hour_offset=5, end_offset=1, fmt="%d.%m.%Y"),
        dg.DailyPartitionsDefinition(
            **SPAN,
            timezone="Asia/Tokyo",
            exclusions=["0 0 * * 6", pd.Timestamp("2025-01-01").to_pydatetime()],
        ),
    ],
)
def test_a_stored_definition_comes_back_equal(definition):
    assert from_text(to_text(definition)) == definition
