"""Reading other plans and other keys, and queries as steps."""

import datetime

import pandas as pd
import pyarrow as pa
import pytest

from lazy_dagster import Context, Plan, PlanFailed, Sql, Step, Stop, from_artifact
from tests.drivers import KEY, RunFailed


def reader(name="up/b", wanted=int, **options):
    def read(x: wanted) -> wanted:
        return x

    return Plan("down", Step(read, inputs={"x": from_artifact(name, **options)}, pure=True))


@pytest.fixture
def upstream(world):
    return Plan("up", world.source("a"), world.step("b"))


@pytest.mark.parametrize("key", [KEY, None])
@pytest.mark.parametrize("broken", ["a", "b"])
def test_a_producer_that_failed_today_gives_no_old_value(driver, world, upstream, key, broken):
    driver.run(upstream, key)
    assert driver.run(reader())["read"] == 2
    world.breaks(broken)
    with pytest.raises(RunFailed):
        driver.run(upstream, key)
    for plan in (reader(), reader(wanted=int | None, allow_missing=True)):
        with pytest.raises(RunFailed, match="'up/b' has no current value"):
            driver.run(plan)


def test_yesterdays_value_is_not_todays(driver, upstream):
    driver.run(upstream, "2015-01-14")
    with pytest.raises(RunFailed, match="'up/b' has no current value for 2015-01-15"):
        driver.run(reader())
    assert driver.run(reader(partition="2015-01-14"))["read"] == 2
    assert driver.run(reader(wanted=int | None, allow_missing=True))["read"] is None


def test_a_value_whose_input_has_changed_is_not_current(driver, world, upstream):
    driver.run(upstream)
    world.set("a", 5)
    driver.run(upstream, select=["a"])
    with pytest.raises(RunFailed, match="'b' is out of date, because 'a' changed"):
        driver.run(reader())
    driver.run(upstream, select=["b"])
    assert driver.run(reader())["read"] == 6


def test_a_finished_pass_that_is_interrupted_in_a_rerun_is_not_current(registry, world, upstream):
    def b(a: int) -> int:
        raise KeyboardInterrupt

    upstream.run(KEY, registry=registry)
    world.set("a", 5)
    with pytest.raises(KeyboardInterrupt):
        Plan("up", Step(world.source("a"), version=2), b).run(KEY, registry=registry, mode="resume")
    with pytest.raises(PlanFailed, match="'b' is out of date"):
        reader().run(KEY, registry=registry)


def test_a_value_after_a_stop_is_missing(driver, world, upstream):
    def a() -> int:
        raise Stop("a holiday")

    driver.run(upstream)
    driver.run(Plan("up", a, world.step("b")))
    assert driver.run(reader(wanted=int | None, allow_missing=True))["read"] is None


def days_before(count):
    return [str(datetime.date(2015, 1, 15) - datetime.timedelta(n)) for n in range(count, 0, -1)]


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_window_has_the_shape_that_is_declared(registry, count):
    for day in days_before(3):
        registry.publish("rates", pd.DataFrame({"day": [day]}), partition=day)
        registry.publish("names", day, partition=day)

    def window(name, wanted):
        return reader(name, wanted, window=count).run(KEY, registry=registry).value

    days = days_before(count)
    assert window("names", list[str]) == days
    assert window("names", dict[str, str]) == dict(zip(days, days, strict=True))
    assert window("rates", pd.DataFrame)["partition"].tolist() == days


def test_a_years_window_holds_every_day_or_names_those_missing(registry):
    days = days_before(365)
    for day in days[:100] + days[101:]:
        registry.publish("names", day, partition=day)
    with pytest.raises(PlanFailed, match=f"no current value for {days[100]}"):
        reader("names", list[str], window=365).run(KEY, registry=registry)
    lenient = reader("names", list[str], window=365, allow_missing=True)
    assert len(lenient.run(KEY, registry=registry).value) == 364
    registry.publish("names", days[100], partition=days[100])
    assert lenient.run(KEY, registry=registry).value == days


def test_a_plan_that_reads_its_own_history_runs_its_keys_in_order(registry):
    def count(past: list[int]) -> int:
        return sum(past) + 1

    source = from_artifact("p/count", window=1, allow_missing=True)
    plan, months = Plan("p", Step(count, inputs={"past": source})), ["jan", "feb", "mar"]
    results = plan.run_many(months[::-1], registry=registry, concurrency=3, partitions=months)
    assert [result.value for result in results] == [3, 2, 1]


def test_days_are_not_assumed_of_a_plan_that_has_a_calendar(registry):
    plan = reader("names", list[str], window=1, allow_missing=True)
    plan.run(KEY, registry=registry, partitions=["2015-01-08", KEY])
    with pytest.raises(PlanFailed, match="Pass partitions="):
        plan.run(KEY, registry=registry)


def rates(ctx: Context) -> pd.DataFrame:
    return pd.DataFrame({"currency": ["CHF", "USD"], "rate": [1.028, 1.17]})


def test_a_query_reads_earlier_values_and_gives_any_kind_of_table(driver):
    def names(cheap: pd.DataFrame) -> list[str]:
        return (cheap["currency"] + " " + cheap["day"]).tolist()

    query = "with low as (from rates where rate < $limit) select currency, $key as day from low"
    run = driver.run(Plan("p", rates, Step(Sql(query, limit=1.1), "cheap"), names))
    assert run["names"] == ["CHF 2015-01-15"]


def test_a_query_runs_again_when_an_artifact_that_it_reads_changes(driver, registry):
    inputs = {"t": from_artifact("fx/rates")}
    plan = Plan("p", Step(Sql("select max(rate) as top from t"), inputs=inputs, pure=True))
    for rate in (1.0, 2.0):
        registry.publish("fx/rates", pa.table({"rate": [rate]}), partition=KEY)
        assert driver.run(plan)["sql"].to_pydict() == {"top": [rate]}


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("from fx.rates", r"from_artifact\('fx/rates'\)"),
        ('from rates, "fx/rates"', r"from_artifact\('fx/rates'\)"),
        ("with rates as (select 1) select (from fx.rates) from rates", "reads fx.rates"),
        ("from 'rates.csv'", "reads rates.csv"),
        ("select $limit", r"no value for \$limit"),
        ("drop table rates", "one SELECT"),
        ("selec 1", "cannot parse"),
    ],
)
def test_a_query_that_cannot_be_a_step_is_refused(query, message):
    with pytest.raises(ValueError, match=message):
        Sql(query)


def test_a_querys_result_is_stored_a_batch_at_a_time(registry, monkeypatch):
    from lazy_dagster.codecs.tables import relation

    sizes, pack = [], relation.pack_table

    def watched(kind, schema, batches, writer):
        return pack(kind, schema, lambda: (sizes.append(len(b)) or b for b in batches()), writer)

    monkeypatch.setattr(relation, "pack_table", watched)
    result = Plan("p", Sql("from range(300000)")).run(KEY, registry=registry)
    assert sum(sizes) == registry.summary(result.nodes["sql"].ref).rows == 300_000
    assert max(sizes) < 50_000


def test_a_window_leaves_out_a_failed_day_but_not_one_being_redone(registry, world, upstream):
    lenient = reader("up/b", list[int], window=2, allow_missing=True)
    _, yesterday = days = days_before(2)
    upstream.run_many(days, registry=registry)
    world.set("a", 5)
    upstream.run(yesterday, registry=registry, select=["a"])
    with pytest.raises(PlanFailed, match=f"no current value for {yesterday}"):
        lenient.run(KEY, registry=registry)
    world.breaks("b")
    with pytest.raises(PlanFailed):
        upstream.run(yesterday, registry=registry)
    assert lenient.run(KEY, registry=registry).value == [2]


def test_allowing_gaps_hides_no_misspelt_name(registry):
    registry.publish("fx/rates_1m", 1, partition="2015-01-14")

    def window(name):
        return reader(name, list[int], window=2, allow_missing=True).run(KEY, registry=registry)

    with pytest.raises(PlanFailed, match="Did you mean 'fx/rates_1m'"):
        window("fx/ratse_1m")
    assert window("fx/rates_3m").value == window("fx/fixes_1m").value == []
