import dagster as dg
import pandas as pd
import pytest

from tests.orchestration.io_manager.support import DAILY, DAYS, fails

WEEK = dg.TimeWindowPartitionMapping(
    start_offset=-7, end_offset=-1, allow_nonexistent_upstream_partitions=True
)


def source(partitions=DAILY):
    return dg.AssetSpec("up", partitions_def=partitions)


def reader(annotation, seen, mapping=None, partitions=DAILY, **metadata):
    def read(up) -> None:
        seen.append(up)

    if annotation:
        read.__annotations__["up"] = annotation
    ins = {"up": dg.AssetIn(partition_mapping=mapping, metadata=metadata)}
    return dg.asset(read, ins=ins, partitions_def=partitions)


def publish(registry, keys, make=lambda key: pd.DataFrame({"key": [key], "n": [1]})):
    for key in keys:
        registry.publish("up", make(key), partition=key)


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_window_has_one_shape_however_many_partitions_it_finds(run, registry, count):
    publish(registry, DAYS[:3])
    seen = []
    for annotation in (None, dict[str, pd.DataFrame], list[pd.DataFrame], pd.DataFrame):
        run(source(), reader(annotation, seen, WEEK), key=DAYS[count])
    untyped, by_key, listed, table = seen
    assert list(untyped) == list(by_key) == DAYS[:count]
    assert [frame.key[0] for frame in listed] == DAYS[:count]
    assert table["partition"].tolist() == DAYS[:count]


def test_a_window_of_dicts_is_by_key_even_when_it_has_one(run, registry):
    publish(registry, DAYS[:1], lambda key: {"rows": 1})
    seen = []
    run(source(), reader(dict, seen, WEEK), key=DAYS[1])
    assert seen == [{DAYS[0]: {"rows": 1}}]


def test_one_partition_is_the_value_itself(run, registry):
    publish(registry, DAYS[:1], lambda key: {"rows": 1})
    publish(registry, DAYS[1:2])
    seen = []
    yesterday = dg.TimeWindowPartitionMapping(start_offset=-1, end_offset=-1)
    run(source(), reader(dict[str, int], seen), key=DAYS[0])
    run(source(), reader(None, seen, yesterday), key=DAYS[1])
    run(source(), reader(pd.DataFrame, seen), key=DAYS[1])
    run(source(), reader(dict[str, pd.DataFrame], seen), key=DAYS[1])
    assert seen[:2] == [{"rows": 1}] * 2
    assert (list(seen[2]), list(seen[3])) == (["key", "n"], DAYS[1:2])


def test_a_year_of_partitions_all_arrive(run, registry):
    publish(registry, DAYS)
    seen = []
    year = dg.TimeWindowPartitionMapping(start_offset=-365, end_offset=-1)
    run(source(), reader(pd.DataFrame, seen, year, columns=["key"]), key=DAYS[365])
    assert seen[0].to_dict("list") == {"key": DAYS[:365], "partition": DAYS[:365]}


def test_missing_keys_are_named_unless_allowed(run, registry):
    publish(registry, [DAYS[0], DAYS[2]])
    seen = []
    with fails(f"for {DAYS[1]}, {DAYS[3]} in", "allow_missing_partitions"):
        run(source(), reader(dict, seen, WEEK), key=DAYS[4])
    run(source(), reader(dict, seen, WEEK, allow_missing_partitions=True), key=DAYS[4])
    run(source(), reader(pd.DataFrame | None, seen, allow_missing_partitions=True), key=DAYS[4])
    assert (list(seen[0]), seen[1]) == ([DAYS[0], DAYS[2]], None)


def test_many_partitions_do_not_fit_a_scalar(run, registry):
    publish(registry, DAYS[:2], len)
    with fails("takes 2 partitions", "dict[str, Int]"):
        run(source(), reader(int, [], WEEK), key=DAYS[2])


def test_a_month_reads_days_by_key_and_a_day_reads_its_month(run, registry):
    last_day = dg.DailyPartitionsDefinition("2015-01-31")
    monthly = dg.MonthlyPartitionsDefinition("2015-01-01")
    publish(registry, ["2015-01-01", "2015-01-31"], len)
    seen = []
    mapping = dg.TimeWindowPartitionMapping(allow_nonexistent_upstream_partitions=True)
    run(source(last_day), reader(None, seen, mapping, monthly), key="2015-01-01")
    run(source(monthly), reader(None, seen), key="2015-01-20")
    assert seen == [{"2015-01-31": 10}, 10]


def test_awkward_static_and_dynamic_keys_stay_apart(run, instance):
    keys = ["BRK.B", "EUR/USD", "../x", "/etc/x", "O'Neil", "é", "a", "A", "k" * 300]
    instance.add_dynamic_partitions("tickers", keys[:1])
    seen = []
    for partitions in (
        dg.StaticPartitionsDefinition(keys),
        dg.DynamicPartitionsDefinition(name="tickers"),
    ):

        @dg.asset(partitions_def=partitions)
        def up(context: dg.AssetExecutionContext) -> str:
            return context.partition_key

        for key in partitions.get_partition_keys(dynamic_partitions_store=instance):
            run(up, key=key)
        run(up, reader(None, seen, partitions=None))
    assert seen == [dict(zip(keys, keys, strict=True)), {"BRK.B": "BRK.B"}]


def test_multi_partitions_map_to_and_from_one_dimension(run):
    desks = dg.StaticPartitionsDefinition(["fx", "rates"])
    both = dg.MultiPartitionsDefinition({"day": DAILY, "desk": desks})

    @dg.asset(partitions_def=both)
    def up(context: dg.AssetExecutionContext) -> str:
        return context.partition_key.keys_by_dimension["desk"]

    seen = []
    for desk in ("fx", "rates"):
        run(up, key=(key := dg.MultiPartitionKey({"day": DAYS[0], "desk": desk})))
    run(up, reader(None, seen, partitions=both), key=key)
    run(up, reader(None, seen), key=DAYS[0])
    assert seen == ["rates", {f"{DAYS[0]}|fx": "fx", f"{DAYS[0]}|rates": "rates"}]


def test_an_asset_reads_its_own_past(run, registry):
    before = dg.TimeWindowPartitionMapping(start_offset=-1, end_offset=-1)

    @dg.asset(partitions_def=DAILY, ins={"total": dg.AssetIn(partition_mapping=before)})
    def total(total: int | None) -> int:
        return (total or 0) + 1

    for key in DAYS[:3]:
        run(total, key=key)
    assert registry.load("total", DAYS[2]) == 3
