import dagster as dg
import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings, strategies as st

from lazy_dagster.orchestration.io_manager.rows import split
from tests.orchestration.io_manager.support import DAILY, DAYS, RANGED, events, fails, versions

THREE = DAYS[:3]
TRADES = pd.DataFrame(
    {
        "at": pd.to_datetime(["2015-01-03 09:00", "2015-01-01 23:59", "2015-01-03 00:00"]),
        "n": [1, 2, 3],
    }
)


def returning(value, column=None, **options):
    metadata = {"partition_expr": column} if column else {}
    return dg.asset(lambda: value, name="up", metadata=metadata, **(options or RANGED))


def stored(registry):
    tables = registry.load_many("up", as_=dict[str, pa.Table])
    return {key: table["n"].to_pylist() for key, table in tables.items()}


@pytest.mark.parametrize(
    "table",
    [
        TRADES,
        TRADES.set_index("at"),
        TRADES.set_index("at")["n"],
        TRADES.assign(at=TRADES["at"].dt.date),
        TRADES.assign(at=TRADES["at"].dt.strftime("%Y-%m-%d").astype("category")),
        TRADES.assign(at=TRADES["at"].astype(str)),
        TRADES.assign(at=TRADES["at"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
        pa.table(TRADES),
        pl.DataFrame(TRADES).lazy(),
        duckdb.from_arrow(pa.table(TRADES)),
    ],
    ids=lambda table: type(table).__name__,
)
def test_a_table_is_split_by_its_column(run, registry, table):
    run(returning(table, "at"), keys=THREE)
    assert stored(registry) == {DAYS[0]: [2], DAYS[1]: [], DAYS[2]: [1, 3]}


@pytest.mark.parametrize(
    ("value", "column", "advice"),
    [
        (TRADES, None, "partition_expr"),
        (TRADES, "date", "names the column 'date'"),
        (TRADES.assign(at=TRADES["at"] + pd.Timedelta("15h")), "at", "1 of 3 rows belong to none"),
        (TRADES.assign(at=TRADES["at"].where(TRADES.n != 2)), "at", "the first is row 1"),
        (TRADES.assign(at=["2015-01-01", "soon", "2015-01-02"]), "at", "the first is row 1"),
        (TRADES, "n", "3 of 3 rows"),
        (7, None, "dict by partition key"),
        ({DAYS[0]: 1, DAYS[2]: 3}, None, f"no value for {DAYS[1]}"),
        (dict.fromkeys(DAYS[:4], 1), None, f"no partition '{DAYS[3]}'"),
        (dict(zip(THREE, [1, 2, len], strict=True)), None, "not a value to store"),
    ],
)
def test_what_cannot_be_divided_is_refused_whole(run, registry, value, column, advice):
    with fails("up: ", advice):
        run(returning(value, column), keys=THREE)
    assert registry.names() == []


def test_a_range_reads_and_writes_the_same_shapes_for_one_key_as_for_many(run, registry):
    @dg.asset(**RANGED)
    def up(context: dg.AssetExecutionContext) -> dict[str, pd.DataFrame]:
        return {key: pd.DataFrame({"n": [int(key[-1])]}) for key in context.partition_keys}

    @dg.asset(**RANGED)
    def doubled(up: pd.DataFrame) -> pd.DataFrame:
        return up.assign(n=up.n * 2)

    @dg.asset(**RANGED)
    def total(doubled: dict[str, pd.DataFrame]) -> dict[str, int]:
        return {key: int(frame.n.sum()) for key, frame in doubled.items()}

    assets = [up, doubled, total]
    together = run(*assets, keys=THREE, select=assets)
    alone = run(*assets, key=DAYS[1], select=assets)
    assert registry.load_many("total") == dict(zip(THREE, [2, 4, 6], strict=True))
    assert list(registry.load("doubled", DAYS[1])) == ["n"]
    for name in ("up", "doubled", "total"):
        hashes = {key: head.hash for key, head in registry.heads(name).items()}
        assert versions(together, name) == hashes
        assert versions(alone, name) == {DAYS[1]: hashes[DAYS[1]]}
    upstream = [(e.source.name, e.source.partition) for e in registry.lineage("total", DAYS[2])]
    assert upstream == [("doubled", DAYS[2]), ("up", DAYS[2])]


def test_each_partition_has_its_own_metadata(run):
    @dg.asset(**RANGED, metadata={"partition_expr": "at"})
    def up(context: dg.AssetExecutionContext):
        context.add_asset_metadata({"note": "quiet"}, partition_key=DAYS[1])
        return dg.Output(TRADES, metadata={"source": "desk"})

    shown = [event.metadata for event in events(run(up, keys=THREE), "up")]
    assert [metadata["dagster/row_count"].value for metadata in shown] == [1, 0, 2]
    assert [("note" in m, m["source"].value) for m in shown[:2]] == [
        (False, "desk"),
        (True, "desk"),
    ]


def test_only_the_day_that_changed_makes_its_reader_stale(run, instance):
    from dagster._core.definitions.data_version import CachingStaleStatusResolver
    from dagster._core.loader import LoadingContextForTest

    values = dict.fromkeys(THREE, 1)
    up = returning(values, **RANGED, code_version="1")

    @dg.asset(**RANGED, code_version="1")
    def down(up):
        return up

    def statuses():
        graph = dg.Definitions(assets=[up, down]).resolve_asset_graph()
        resolver = CachingStaleStatusResolver(instance, graph, LoadingContextForTest(instance))
        return [resolver.get_status(down.key, key).value for key in THREE]

    run(up, down, keys=THREE, select=[up, down])
    assert statuses() == ["FRESH"] * 3
    values[DAYS[1]] = 2
    run(up, keys=THREE)
    assert statuses() == ["FRESH", "STALE", "FRESH"]


def test_multi_partitions_split_by_a_column_each(run, registry):
    desks = dg.StaticPartitionsDefinition(["1", "2"])
    both = dg.MultiPartitionsDefinition({"day": DAILY, "desk": desks})
    up = returning(
        TRADES.assign(desk=[2, 1, 1]), {"day": "at", "desk": "desk"}, partitions_def=both
    )
    result = run(up, keys=[f"{DAYS[0]}|1", f"{DAYS[2]}|2"])
    filled = {key: rows for key, rows in stored(registry).items() if rows}
    assert filled == {f"{DAYS[0]}|1": [2], f"{DAYS[2]}|1": [3], f"{DAYS[2]}|2": [1]}
    assert {event.tags["dagster/partition/desk"] for event in events(result, "up")} == {"1", "2"}


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.integers(0, 71 * 60 - 1)), st.booleans())
def test_no_row_is_lost_or_misplaced_across_a_change_of_clocks(minutes, naive):
    zurich = dg.DailyPartitionsDefinition("2015-03-28", timezone="Europe/Zurich")
    keys = ["2015-03-28", "2015-03-29", "2015-03-30"]
    times = pd.Timestamp(keys[0], tz="Europe/Zurich") + pd.to_timedelta(minutes, "min")
    frame = pd.DataFrame({"at": times.tz_localize(None) if naive else times.tz_convert("UTC")})
    frame["day"] = times.strftime("%Y-%m-%d")
    pieces = dict(split(frame, zurich, keys, "at", ranged=True))
    assert sum(map(len, pieces.values())) == len(minutes)
    assert all((piece.day == key).all() for key, piece in pieces.items())
