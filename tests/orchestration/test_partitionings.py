"""Under Dagster, a plan reads an asset or a plan that is partitioned otherwise."""

import dagster as dg
import pytest
from dagster._core.execution.asset_backfill import AssetBackfillData

from lazy_dagster import Context, Plan, Step, build_definitions, from_artifact, from_asset, stale
from lazy_dagster.orchestration import AssetOptions, RegistryIOManager
from tests.orchestration.support import D1, D2, D3, D4, DAYS, JANUARY, asset_key

ZURICH = {"timezone": "Europe/Zurich"}
HOURS = dg.HourlyPartitionsDefinition("2015-10-24-00:00", "2015-10-27-00:00", **ZURICH)
LOCAL_DAYS = dg.DailyPartitionsDefinition("2015-10-24", end_date="2015-10-27", **ZURICH)
WEEKS = dg.WeeklyPartitionsDefinition("2015-01-04", end_date="2015-02-01")
MONTHS = dg.MonthlyPartitionsDefinition("2015-01-01", end_date="2015-02-01")
DESKS = dg.StaticPartitionsDefinition(["eq", "fx"])
FILES = dg.DynamicPartitionsDefinition(name="files")
DESK_DAYS = dg.MultiPartitionsDefinition({"day": JANUARY, "desk": DESKS})
DESK_WEEKS = dg.MultiPartitionsDefinition({"day": WEEKS, "desk": DESKS})
YESTERDAY = dg.TimeWindowPartitionMapping(start_offset=-1, end_offset=-1)
LONG_DAY = [key for key in HOURS.get_partition_keys() if key.startswith("2015-10-25")]

CASES = {
    "hours as the clocks go back": (HOURS, LOCAL_DAYS, None, {"2015-10-25": LONG_DAY}),
    "days to weeks": (JANUARY, WEEKS, None, {D4: DAYS[3:10], DAYS[10]: DAYS[10:17]}),
    "days to a month": (JANUARY, MONTHS, None, {D1: DAYS}),
    "a month to days": (MONTHS, JANUARY, None, {D2: D1, D3: D1}),
    "all desks of a day": (DESK_DAYS, JANUARY, None, {D2: [f"{D2}|eq", f"{D2}|fx"]}),
    "a day to each desk": (JANUARY, DESK_DAYS, None, {f"{D2}|fx": D2}),
    "a desk's week": (DESK_DAYS, DESK_WEEKS, None, {f"{D4}|fx": [f"{d}|fx" for d in DAYS[3:10]]}),
    "dynamic": (FILES, FILES, None, {"a": "a"}),
    "all dynamic": (FILES, None, None, {None: ["b", "a"]}),
    "all": (DESKS, None, None, {None: ["eq", "fx"]}),
    "a mapping": (JANUARY, JANUARY, YESTERDAY, {D2: D1, D3: D2}),
    "an empty tuple": (DESKS, JANUARY, dg.AllPartitionMapping(), {D2: ["eq", "fx"]}),
    "the last": (DESKS, None, dg.LastPartitionMapping(), {None: "fx"}),
}


def key(ctx: Context) -> str:
    return ctx.key


def one(value: str) -> str:
    return value


def many(value: list[str]) -> list[str]:
    return value


def reader(fn, source):
    return Plan("q", Step(fn, name="read", inputs={"value": source}))


def ordinary(partitions, manager):
    @dg.asset(name="key", key_prefix="p", partitions_def=partitions)
    def made(context: dg.AssetExecutionContext) -> str:
        return str(context.partition_key)

    return dg.Definitions([made], resources={"io_manager": manager})


def shown(site, child, parent, key):
    found = site.graph.get_parent_partition_keys_for_child(key, asset_key(parent), asset_key(child))
    return sorted(found.partitions_subset.get_partition_keys())


@pytest.mark.slow
@pytest.mark.parametrize("maker", ["plan", "registry", "files", "another location"])
@pytest.mark.parametrize("case", CASES)
def test_a_key_reads_the_partitions_that_map_to_it(one_site, tmp_path, case, maker):
    site, (theirs, ours, mapping, expected) = one_site, CASES[case]
    site.instance.add_dynamic_partitions("files", ["b", "a"])
    lists = {at: keys if isinstance(keys, list) else [keys] for at, keys in expected.items()}
    read = from_artifact if maker == "plan" else from_asset
    plan = reader(many if lists == expected else one, read("p/key", mapping=mapping))
    prefix = "eu/" if maker == "plan" else ""
    if maker == "plan":
        options = AssetOptions(key_prefix="eu")
        site.load(plan, Plan("p", key), days={"p": theirs, "q": ours}, options=options)
    else:
        manager = RegistryIOManager(location=site.registry.location)
        if maker == "files":
            manager = dg.FilesystemIOManager(base_dir=str(tmp_path))
        site.load(plan, days=ours, beside=ordinary(theirs, manager))
    for each in {each for keys in lists.values() for each in keys}:
        site.defs.resolve_implicit_global_asset_job_def().execute_in_process(
            instance=site.instance,
            asset_selection=[asset_key(f"{prefix}p/key")],
            partition_key=each,
        )
    if maker == "another location":
        site.load(plan, days=ours)

    run = site.run(*expected, select=[f"{prefix}q/read"])

    assert run.success, run.error
    found = {at: site.registry.load("q/read", at) for at in expected}
    if (case, maker) == ("all dynamic", "another location"):
        found[None].reverse()  # Only the Dagster instance knows the order in which they were added.
    assert found == expected
    assert stale(registry=site.registry) == []
    if maker == "plan" and theirs is not FILES:
        assert {at: shown(site, "eu/q/read", "eu/p/key", at) for at in lists} == {
            at: sorted(keys) for at, keys in lists.items()
        }


@pytest.mark.parametrize(
    ("theirs", "ours", "mapping", "words"),
    [
        (
            JANUARY,
            MONTHS,
            None,
            "q/read: parameter 'value': it reads several partitions of 'p/key'",
        ),
        (JANUARY, None, None, "its parameter holds one"),
        (DESK_DAYS, JANUARY, None, "its parameter holds one"),
        (JANUARY, JANUARY, dg.AllPartitionMapping(), "its parameter holds one"),
        (DESKS, JANUARY, YESTERDAY, "Dagster cannot map"),
        (HOURS, JANUARY, None, "Dagster cannot map"),
    ],
)
def test_a_read_that_cannot_work_is_refused_before_any_run(theirs, ours, mapping, words):
    plan = reader(one, from_artifact("p/key", mapping=mapping))
    with pytest.raises(dg.DagsterInvalidDefinitionError, match=words):
        build_definitions(Plan("p", key), plan, partitions_def={"p": theirs, "q": ours})

    own = build_definitions(reader(one, from_asset("p/key", mapping=mapping)), partitions_def=ours)
    merged = dg.Definitions.merge(own, ordinary(theirs, dg.InMemoryIOManager()))
    with pytest.raises(dg.DagsterInvalidDefinitionError) as caught:
        merged.get_repository_def().load_all_definitions()
    assert words in f"{caught.value} {caught.value.__cause__}"


@pytest.mark.parametrize(
    ("theirs", "ours", "sources", "at", "expected"),
    [
        (JANUARY, JANUARY, [{"mapping": YESTERDAY}, {}], D3, [D2, D3]),
        (JANUARY, WEEKS, [{"window": 1}], DAYS[10], DAYS[3:10]),
        (DESK_DAYS, JANUARY, [{"window": 1}], D2, [f"{D2}|eq", f"{D2}|fx"]),
        (dg.DailyPartitionsDefinition("2015-01-01", **ZURICH), JANUARY, [{}], D2, [D2]),
    ],
)
def test_the_lineage_has_one_mapping_that_dagster_accepts(
    site, theirs, ours, sources, at, expected
):
    def read(a: list[str], b: list[str]) -> int:
        return len(a + b)

    a, b = (from_artifact("p/key", **sources[place]) for place in (0, -1))
    plan = Plan("q", Step(read, inputs={"a": a, "b": b}))
    site.load(plan, Plan("p", key), days={"p": theirs, "q": ours})

    dg.Definitions.validate_loadable(site.defs)
    assert shown(site, "q/read", "p/key", at) == expected


@pytest.mark.parametrize("past", [{"window": 3}, {"mapping": YESTERDAY}])
def test_a_backfill_of_a_plan_with_windows_targets_only_its_own_dates(one_site, past):
    steps = [
        Step(many, name=name, inputs={"value": from_artifact(source, **past)})
        for name, source in {"recent": "p/key", "running": "p/last"}.items()
    ]
    graph = one_site.load(Plan("p", key, *steps, Step(key, name="last"))).graph
    backfill = AssetBackfillData.from_asset_partitions(
        asset_graph=graph,
        partition_names=[D2, D3],
        asset_selection=list(graph.materializable_asset_keys),
        backfill_start_timestamp=2e9,
        dynamic_partitions_store=one_site.instance,
        all_partitions=False,
    )

    targets = backfill.target_subset.iterate_asset_partitions()
    assert {each.partition_key for each in targets} == {D2, D3}
    assert one_site.parents("p/running") == {"p/running"}
