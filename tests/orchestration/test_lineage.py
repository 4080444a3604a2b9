"""Plans beside other plans and ordinary assets."""

import dagster as dg
import pandas as pd
import pytest

from lazy_dagster import Context, Plan, PlanPaused, Route, Step, Stop, from_artifact, from_asset
from tests.orchestration.support import D1, D2, D3, D4, D5, DAYS, JANUARY, asset_key

ONE_RUN = {"partitions_def": JANUARY, "backfill_policy": dg.BackfillPolicy.single_run()}


def source(world):
    def day(ctx: Context) -> int:
        world.did(f"day {ctx.key}")
        if world.get(f"pause {ctx.key}"):
            raise PlanPaused("not yet")
        if world.get(f"stop {ctx.key}"):
            raise Stop("closed")
        return ctx.date.day

    return day


def reader(world, **metadata):
    @dg.asset(ins={"days": dg.AssetIn(["p", "day"], metadata=metadata)}, **ONE_RUN)
    def total(days: dict[str, int]) -> None:
        world.set("read", days)

    return dg.Definitions([total])


def upstream_of(site, asset, parent, key):
    found = site.graph.get_parent_partition_keys_for_child(key, asset_key(parent), asset_key(asset))
    return sorted(found.partitions_subset.get_partition_keys())


@pytest.mark.parametrize("last", [D1, D3])
def test_an_ordinary_asset_reads_a_range_of_a_plan_in_the_same_run(site, world, last):
    run = site.load(Plan("p", source(world)), beside=reader(world)).run(D1, last)

    assert run.success, run.error
    assert world.get("read") == {day: int(day[-2:]) for day in DAYS if day <= last}
    assert site.unsynced([D1]) == {}


@pytest.mark.parametrize(("fault", "green"), [("pause", True), ("broken day", False)])
def test_an_ordinary_asset_never_gets_a_date_that_paused_or_failed(site, world, fault, green):
    plan = Plan("p", source(world), world.step("next"))
    site.load(plan, beside=reader(world, allow_missing_partitions=True)).run(D1, D3)
    world.set("read", "nothing")
    world.set(f"{fault} {D2}")

    run = site.run(D1, D3)

    assert (run.success, run.days("total"), run.days("p/next")) == (green, [], [D1, D3])
    assert f"no current value for {D2}" in site.run(D1, D3, select=["total"]).error
    assert world.get("read") == "nothing"


def test_a_stopped_date_holds_nothing_up(site, world):
    world.set(f"stop {D2}")
    run = site.load(
        Plan("p", source(world)), beside=reader(world, allow_missing_partitions=True)
    ).run(D1, D3)

    assert run.success, run.error
    assert world.get("read") == {D1: 1, D3: 3}


def test_a_plan_feeds_and_reads_an_ordinary_asset_and_keeps_its_order(site, world):
    @dg.asset(ins={"day": dg.AssetIn(["p", "day"])}, partitions_def=JANUARY)
    def doubled(day: int) -> int:
        return day * 2

    def back(x: int) -> int:
        world.did("back")
        return x + 1

    def last(day: int) -> int:
        world.did("last")
        return day

    plan = Plan("p", source(world), Step(back, inputs={"x": from_asset(doubled)}), last)
    run = site.load(plan, beside=dg.Definitions([doubled])).run(D3)

    assert run.success, run.error
    assert world.log == [f"day {D3}", "back", "last"]
    assert site.registry.load("p/back", D3) == 7
    assert site.parents("p/back") == {"doubled"}
    assert site.unsynced([D3]) == {}


class Database(dg.ConfigurableIOManager):
    """Like a warehouse: it takes ranges, and has no rows for a day that was never written."""

    folder: str

    def handle_output(self, context, table):
        table.to_parquet(f"{self.folder}/table")

    def load_input(self, context):
        table = pd.read_parquet(f"{self.folder}/table")
        return table[table["day"].isin(context.asset_partition_keys)].reset_index(drop=True)


@pytest.mark.slow
def test_from_asset_loads_through_any_io_manager_in_a_range(site, tmp_path):
    @dg.asset(io_manager_key="database", **ONE_RUN)
    def trades(context) -> pd.DataFrame:
        return pd.DataFrame({"day": context.partition_keys, "n": 1})

    @dg.asset
    def limit() -> int:
        return 100

    def count(today: pd.DataFrame, past: dict[str, pd.DataFrame], limit: int) -> int:
        return limit + len(today) + 10 * len(past)

    past = from_asset(trades, window=2, allow_missing=True)
    inputs = {"today": from_asset(trades), "past": past, "limit": from_asset("limit")}
    beside = dg.Definitions([trades, limit], resources={"database": Database(folder=str(tmp_path))})
    run = site.load(Plan("p", Step(count, inputs=inputs)), beside=beside).run(D2, D4)

    assert run.success, run.error
    assert [site.registry.load("p/count", day) for day in (D2, D3, D4)] == [101, 111, 121]
    assert upstream_of(site, "p/count", "trades", D4) == [D2, D3, D4]
    assert site.unsynced([D2, D3, D4]) == {}
    assert site.run(D4, select=["p/count"]).success
    assert f"'trades' has no current value for {D5}" in site.run(D5, select=["p/count"]).error


def test_a_route_waits_for_what_its_branch_reads(site, world):
    @dg.asset(partitions_def=JANUARY)
    def zone() -> int:
        return 5

    def pick() -> bool:
        return True

    def use(x: int) -> int:
        return x

    branches = {True: Step(use, inputs={"x": from_asset(zone)}), False: world.source("other")}
    site.load(Plan("p", Route(pick, branches, name="r")), beside=dg.Definitions([zone]))

    assert site.run(D1).success
    assert site.registry.load("p/r", D1) == 5


def test_windows_of_other_plans_and_of_a_plans_own_past(site, world):
    def balance(today: int, before: list[int]) -> int:
        return today + sum(before)

    def closing(balance: int, earlier: list[int]) -> int:
        return balance

    inputs = {
        "today": from_artifact("p/day"),
        "before": from_artifact("q/closing", window=1, allow_missing=True),
    }
    earlier = {"earlier": from_artifact("p/day", window=2, allow_missing=True)}
    ledger = Plan("q", Step(balance, inputs=inputs), Step(closing, inputs=earlier))
    run = site.load(Plan("p", source(world)), ledger).run(D1, D4)

    assert run.success, run.error
    assert site.registry.load("q/closing", D4) == 10
    assert upstream_of(site, "q/balance", "p/day", D4) == [D4]
    assert upstream_of(site, "q/closing", "p/day", D4) == [D2, D3]
    assert upstream_of(site, "q/balance", "q/balance", D4) == [D3]
    assert site.unsynced(DAYS[:4]) == {}


DESKS = dg.StaticPartitionsDefinition(["fx", "EUR/USD", "O'Neil"])


@pytest.mark.parametrize(
    ("partitions", "keys", "date", "calendar"),
    [
        (JANUARY, [D1, D2], D2, "daily"),
        (
            dg.WeeklyPartitionsDefinition("2015-01-04"),
            ["2015-01-04", "2015-01-11"],
            "2015-01-11",
            "cron 0 0 * * 0",
        ),
        (
            dg.MonthlyPartitionsDefinition("2015-01", fmt="%Y-%m"),
            ["2015-01", "2015-02"],
            "2015-02-01",
            "cron 0 0 1 * *",
        ),
        (
            dg.DailyPartitionsDefinition("2015-01-01", hour_offset=17, timezone="Asia/Tokyo"),
            [D1, D2],
            D2,
            "cron 0 17 * * *",
        ),
        (
            dg.HourlyPartitionsDefinition(
                "2015-03-29-00:00", "2015-03-30-00:00", timezone="Europe/Zurich"
            ),
            ["2015-03-29-01:00", "2015-03-29-03:00"],
            "2015-03-29",
            "cron 0 * * * *",
        ),
        (DESKS, ["EUR/USD", "O'Neil"], None, "listed"),
        (dg.DynamicPartitionsDefinition(name="files"), ["b", "a"], None, "listed"),
        (
            dg.MultiPartitionsDefinition({"day": JANUARY, "book": DESKS}),
            [f"fx|{D1}", f"fx|{D2}"],
            D2,
            "multi",
        ),
    ],
)
def test_every_kind_of_partition_has_its_calendar(one_site, partitions, keys, date, calendar):
    def stamp(ctx: Context) -> str:
        return str(date and ctx.date)

    def past(stamps: dict[str, str], own: list[str]) -> str:
        return " ".join(stamps)

    window = {"window": 1, "allow_missing": True}
    inputs = {
        "stamps": from_artifact("p/stamp", **window),
        "own": from_artifact("p/past", **window),
    }
    one_site.instance.add_dynamic_partitions("files", ["b", "a"])
    run = one_site.load(Plan("p", stamp, Step(past, inputs=inputs)), days=partitions).run(*keys)

    assert run.success, run.error
    assert run.days("p/past") == sorted(keys)
    assert one_site.registry.load("p/past", keys[1]) == keys[0]
    assert one_site.registry.load("p/stamp", keys[1]) == str(date)
    assert one_site.registry.catalog.rows("SELECT DISTINCT calendar FROM passes") == [(calendar,)]
    assert one_site.unsynced(keys) == {}
