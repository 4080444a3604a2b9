"""Ordinary assets know when what they were made from has changed."""

import dagster as dg
import pytest

from lazy_dagster import stale
from lazy_dagster.orchestration import build_gc_definitions
from tests.orchestration.io_manager.support import DAILY, DAYS, RANGED, fails

D1, D2, D3, D4 = FOUR = DAYS[:4]
RATE = dg.AssetSpec("rate", partitions_def=DAILY)
GAPS = {"allow_missing_partitions": True}


@pytest.fixture(autouse=True)
def rates(registry):
    for day in FOUR:
        registry.publish("rate", 1, partition=day)


def causes(registry):
    return {(item.name, item.key): item.cause for item in stale(registry=registry)}


def corrected(name, *keys):
    return {(name, key): "corrected" for key in keys}


def earlier(days):
    return dg.TimeWindowPartitionMapping(
        start_offset=-days, end_offset=-1, allow_nonexistent_upstream_partitions=True
    )


@dg.asset(**RANGED)
def price(rate: dict[str, int]) -> dict[str, int]:
    return {day: value * 10 for day, value in rate.items()}


def test_a_corrected_input_is_refused_unless_it_is_allowed(registry, run):
    def reader(**metadata):
        @dg.asset(ins={"price": dg.AssetIn(metadata=metadata)}, partitions_def=DAILY)
        def bill(price: int) -> int:
            return price

        return bill

    run(RATE, price, keys=FOUR)
    registry.publish("rate", 2, partition=D2)
    assert causes(registry) == corrected("price", D2)

    with fails(f"for {D2}", "has changed", "Materialise it again", "allow_stale"):
        run(RATE, price, reader(**GAPS), key=D2)
    run(RATE, price, reader(allow_stale=True), key=D2)
    assert causes(registry) == corrected("price", D2) | corrected("bill", D2)

    run(RATE, price, bill := reader(), select=[price, bill], key=D2)
    assert (registry.load("bill", D2), causes(registry)) == (20, {})


def test_a_day_that_met_a_stale_value_is_no_gap_in_a_running_total(registry, run):
    past = dg.AssetIn("total", partition_mapping=earlier(1), metadata=GAPS)

    @dg.asset(ins={"past": past}, partitions_def=DAILY)
    def total(rate: int, past: int | None) -> int:
        return rate + (past or 0)

    for day in (D1, D2):
        run(RATE, total, key=day)
    registry.publish("rate", 100, partition=D1)
    for day in (D3, D4):
        with fails("it is stale"):
            run(RATE, total, key=day)
    for day in FOUR:
        run(RATE, total, key=day)
    assert (registry.load("total", D4), causes(registry)) == (103, {})


def test_each_key_of_a_range_follows_its_own_window_and_its_gaps(registry, run):
    @dg.asset(ins={"rate": dg.AssetIn(partition_mapping=earlier(2), metadata=GAPS)}, **RANGED)
    def recent(context: dg.AssetExecutionContext, rate: dict[str, int]) -> dict[str, int]:
        return dict.fromkeys(context.partition_keys, 0)

    run(RATE, recent, keys=DAYS[:7])
    assert causes(registry) == {}
    registry.publish("rate", 2, partition=D1)
    registry.publish("rate", 1, partition=DAYS[5])

    assert causes(registry) == corrected("recent", D2, D3) | {("recent", DAYS[6]): "behind"}


def test_a_reader_of_all_partitions_is_behind_a_new_one(registry, run):
    @dg.asset(ins={"rate": dg.AssetIn(metadata=GAPS)})
    def total(rate: list[int]) -> int:
        return sum(rate)

    @dg.asset(
        ins={"rate": dg.AssetIn(partition_mapping=dg.SpecificPartitionsPartitionMapping([D1]))}
    )
    def first(rate: int) -> int:
        return rate

    registry.publish("rate", 1, partition="1999-12-31")  # It is no longer one of the partitions.
    run(RATE, total, first, select=[total, first])
    assert causes(registry) == {}
    registry.publish("rate", 1, partition="2030-01-01")
    assert causes(registry) == {("total", None): "behind"}
    registry.publish("rate", 2, partition=D2)
    assert causes(registry) == corrected("total", None)


def test_an_asset_that_depends_on_itself_is_current_after_one_range(registry, run):
    @dg.asset(ins={"balance": dg.AssetIn(partition_mapping=earlier(1))}, **RANGED)
    def balance(rate: dict[str, int], balance: dict[str, int]) -> dict[str, int]:
        total = sum(balance.values())
        return {day: (total := total + value) for day, value in rate.items()}

    run(RATE, balance, keys=FOUR)
    assert causes(registry) == {}
    registry.publish("rate", 100, partition=D2)
    assert causes(registry) == corrected("balance", D2, D3, D4)
    with fails("Materialise it again"):
        run(RATE, balance, key=D4)

    run(RATE, balance, keys=FOUR[1:])
    assert (registry.load("balance", D4), causes(registry)) == (103, {})


def test_each_output_of_a_multi_asset_follows_what_it_depends_on(registry, run):
    @dg.multi_asset(
        outs={name: dg.AssetOut() for name in "abc"},
        internal_asset_deps={"a": {RATE.key}, "b": {dg.AssetKey("a")}, "c": set()},
        partitions_def=DAILY,
    )
    def three(rate: int) -> tuple[int, int, int]:
        return rate, rate + 1, 0

    run(RATE, three, key=D1)
    registry.publish("rate", 2, partition=D1)
    assert causes(registry) == corrected("a", D1) | corrected("b", D1)


def test_sources_pass_through_a_graphs_ops_which_leave_nothing_behind(registry, run, instance):
    @dg.op
    def doubled(values: dict[str, int]) -> dict[str, int]:
        return {day: value * 2 for day, value in values.items()}

    @dg.graph_asset(**RANGED)
    def chained(rate):
        return doubled(doubled(doubled(rate)))

    run(RATE, chained, keys=FOUR)
    registry.publish("rate", 2, partition=D3)
    assert causes(registry) == corrected("chained", D3)

    collector = build_gc_definitions(registry=registry, op_output_days=0, grace_days=0)
    collector.resolve_job_def("registry_gc").execute_in_process(instance=instance)
    assert registry.names() == ["chained", "rate"]
    assert registry.catalog.rows("SELECT DISTINCT name, source FROM sources") == [
        ("chained", "rate")
    ]
