import multiprocessing
import os
import queue
import signal
import sqlite3
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import dagster as dg
import pytest

from lazy_dagster.orchestration._dagster import SqliteEventLogStorage
from lazy_dagster.orchestration.event_log import MAX_OPEN_DATABASES, FastSqliteEventLogStorage

FAST = {"module": "lazy_dagster.orchestration.event_log", "class": "FastSqliteEventLogStorage"}
RUN = str(uuid.uuid4())
fork = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


@dg.asset(check_specs=[dg.AssetCheckSpec("positive", asset="rates")])
def rates(context):
    context.log_event(dg.AssetObservation("inbox", partition="a", tags={"dagster/x": "1"}))
    for partition in "ab":
        context.log_event(dg.AssetMaterialization("rates", partition=partition))
    return dg.MaterializeResult(
        data_version=dg.DataVersion("1"), check_results=[dg.AssetCheckResult(passed=False)]
    )


@pytest.fixture(scope="module")
def events():
    with dg.DagsterInstance.ephemeral() as instance:
        return instance.all_logs(dg.materialize([rates], instance=instance).run_id)


@pytest.fixture
def materialization(events):
    event = next(each for each in events if each.asset_materialization)
    return event._replace(run_id=RUN)


@pytest.fixture
def storage(tmp_path):
    storage = FastSqliteEventLogStorage(str(tmp_path))
    yield storage
    storage.dispose()


def rows(path, table="event_logs"):
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        cursor = db.execute(f"SELECT * FROM {table}")
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) | {"create_timestamp": 0} for row in cursor]


def contents(folder):
    return {
        (path.name, table["name"]): (table["sql"], rows(path, table["name"]))
        for path in folder.iterdir()
        for table in rows(path, "sqlite_master")
        if table["type"] == "table" and table["name"] != "secondary_indexes"
    }


def in_children(*jobs):
    children = [fork.Process(target=job) for job in jobs]
    for child in children:
        child.start()
    for child in children:
        child.join()
    return [child.exitcode for child in children]


@pytest.mark.parametrize("batches", [False, True])
def test_it_writes_the_same_files_as_dagster(tmp_path, events, batches):
    stock = SqliteEventLogStorage(str(tmp_path / "stock"))
    fast = FastSqliteEventLogStorage(str(tmp_path / "fast"))
    stock.store_event_batch(events)
    if batches:
        fast.store_event_batch(events)
    else:
        for event in events:
            fast.store_event(event)
    fast.dispose()
    written = contents(tmp_path / "fast")
    assert written == contents(tmp_path / "stock")
    for table in ("event_logs", "asset_keys", "asset_event_tags", "asset_check_executions"):
        assert written["index.db", table][1]


@pytest.mark.parametrize(("setting", "largest"), [(None, 3), ("0", 1)])
def test_a_range_of_partitions_is_stored_as_one_batch(tmp_path, monkeypatch, setting, largest):
    letters = dg.StaticPartitionsDefinition(["a", "b", "c"])

    @dg.asset(partitions_def=letters, backfill_policy=dg.BackfillPolicy.single_run())
    def ranged() -> None: ...

    sizes, store = [], FastSqliteEventLogStorage.store_event_batch

    def counting(self, events):
        sizes.append(len(events))
        store(self, events)

    monkeypatch.setattr(FastSqliteEventLogStorage, "store_event_batch", counting)
    monkeypatch.delenv("DAGSTER_EVENT_BATCH_SIZE", raising=False)
    if setting:
        monkeypatch.setenv("DAGSTER_EVENT_BATCH_SIZE", setting)
    span = {"dagster/asset_partition_range_start": "a", "dagster/asset_partition_range_end": "c"}
    with dg.DagsterInstance.local_temp(str(tmp_path), {"event_log_storage": FAST}) as instance:
        dg.materialize([ranged], instance=instance, tags=span)
        assert instance.get_materialized_partitions(ranged.key) == {"a", "b", "c"}
        newest = instance.fetch_materializations(ranged.key, limit=1).records[0]
        assert instance.get_latest_materialization_event(ranged.key) == newest.event_log_entry
    assert max(sizes) == largest


def test_commits_are_as_durable_as_dagsters(storage, tmp_path):
    def settings(each):
        with each.run_connection(RUN) as db:
            return [db.exec_driver_sql(f"PRAGMA {name}").scalar() for name in pragmas]

    pragmas = ("synchronous", "journal_mode")
    assert settings(storage) == settings(SqliteEventLogStorage(str(tmp_path / "stock")))


@pytest.mark.slow
def test_an_instance_keeps_its_history_when_switched_either_way(tmp_path, monkeypatch):
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path / "another"))
    runs = []
    for overrides in ({}, {"event_log_storage": FAST}, {}):
        with dg.DagsterInstance.local_temp(str(tmp_path), overrides) as instance:
            is_fast = isinstance(instance.event_log_storage, FastSqliteEventLogStorage)
            assert is_fast == bool(overrides)
            runs.append(dg.materialize([rates], instance=instance).run_id)
            found = instance.fetch_observations(dg.AssetKey("inbox"), limit=9, ascending=True)
            assert [record.run_id for record in found.records] == runs
            assert all(instance.all_logs(run) for run in runs)


def test_it_does_not_guess_the_folder_of_an_unusual_instance(tmp_path):
    moved = {
        "module": "dagster._core.storage.root",
        "class": "LocalArtifactStorage",
        "config": {"base_dir": str(tmp_path / "artifacts")},
    }
    overrides = {"event_log_storage": FAST, "local_artifact_storage": moved}
    with pytest.raises(dg.DagsterInvariantViolationError, match="Set `base_dir`"):
        dg.DagsterInstance.local_temp(str(tmp_path), overrides)


def test_open_files_are_bounded_and_closed_on_dispose(storage, tmp_path, materialization):
    def open_files():
        inodes = {path.stat().st_ino for path in tmp_path.iterdir()}
        return sum(fd.exists() and fd.stat().st_ino in inodes for fd in Path("/dev/fd").iterdir())

    runs = [str(uuid.uuid4()) for _ in range(MAX_OPEN_DATABASES + 3)]
    storage.store_event_batch([materialization._replace(run_id=run) for run in runs])
    assert all(len(storage.get_logs_for_run(run)) == 1 for run in runs)
    assert 0 < open_files() <= 3 * MAX_OPEN_DATABASES
    storage.dispose()
    assert open_files() == 0


def test_threads_and_forks_lose_nothing(storage, tmp_path, materialization):
    def write():
        for _ in range(40):
            storage.store_event(materialization)

    with ThreadPoolExecutor(3) as pool:
        threads = [pool.submit(write) for _ in range(3)]
        assert in_children(write, write, write) == [0, 0, 0]
        for thread in threads:
            thread.result()
    assert len(rows(tmp_path / f"{RUN}.db")) == len(rows(tmp_path / "index.db")) == 240


def test_processes_open_a_new_log_together(tmp_path, materialization):
    def write():
        FastSqliteEventLogStorage(str(tmp_path)).store_event(materialization)

    assert in_children(*[write] * 4) == [0] * 4
    assert len(rows(tmp_path / f"{RUN}.db")) == 4


def test_a_killed_writer_keeps_its_events_and_blocks_nobody(storage, materialization):
    def die_in_the_second_write():
        storage.store_event(materialization)
        storage.run_connection = lambda run: os.kill(os.getpid(), signal.SIGKILL)
        storage.store_event(materialization)

    assert in_children(die_in_the_second_write) == [-signal.SIGKILL]
    storage.store_event(materialization)
    assert len(storage.get_logs_for_run(RUN)) == 2
    assert len(storage.fetch_materializations(rates.key, limit=9).records) == 2


def test_a_refused_batch_leaves_nothing_to_be_stored_twice(storage, events):
    planned = next(e for e in events if e.dagster_event_type.name.endswith("EVALUATION_PLANNED"))
    with pytest.raises(dg.DagsterInvariantViolationError, match="duplicate"):
        storage.store_event_batch([planned, *events])
    assert storage.get_logs_for_run(planned.run_id) == storage.all_asset_keys() == []


def test_events_after_a_wipe_by_someone_else_are_kept(storage, tmp_path, materialization):
    storage.store_event_batch([materialization] * 2)
    SqliteEventLogStorage(str(tmp_path)).wipe()
    storage.store_event(materialization)
    storage.dispose()
    assert len(rows(tmp_path / f"{RUN}.db")) == 1


def test_a_watcher_sees_events_while_the_writer_stays_open(storage, tmp_path, materialization):
    storage.store_event(materialization)
    watcher, seen = FastSqliteEventLogStorage(str(tmp_path)), queue.Queue()
    watcher.watch(RUN, None, lambda event, cursor: seen.put(event.timestamp))
    storage.store_event(materialization._replace(timestamp=(now := time.time())))
    assert [seen.get(timeout=60), seen.get(timeout=60)] == [materialization.timestamp, now]
    watcher.dispose()
