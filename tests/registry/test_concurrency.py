import os
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

from lazy_dagster.registry import HeadConflict, Registry
from tests.registry.support import table, together


def write_or_read(number, location, scratch):
    registry = Registry(location)
    if number < 8:
        for day in range(number, 120, 8):
            registry.publish("rates", table(day), partition=f"{day:03}")
        return None
    # Like dbt and a shell, the readers run plain DuckDB: on the live files, and on a snapshot.
    seen = 0
    while seen < 120:
        time.sleep(0.05)
        if not registry.names():
            continue
        if number == 8:
            select = registry.freeze(export_to=scratch).selects["rates"]
            found = duckdb.connect().sql(select).fetchall()
        else:
            with duckdb.connect(registry.snapshot(scratch / "s.duckdb", catalog=False)) as shell:
                found = shell.sql("from rates").fetchall()
        assert all(int(key) == day for key, day in found)
        assert len(found) >= seen
        seen = len(found)
    return seen


def test_eight_processes_write_while_others_read(registry, location, tmp_path):
    assert together(10, write_or_read, location, tmp_path)[8:] == [120, 120]
    assert registry.sql("select x from rates order by x").fetchall() == [(n,) for n in range(120)]
    assert registry.verify() == []


def swap(number, location):
    try:
        return Registry(location).publish("n", number, expected=1).revision
    except HeadConflict as conflict:
        return -conflict.actual


def test_of_eight_writers_that_expect_one_revision_one_wins(location):
    registry = Registry(location)
    registry.publish("n", "first")
    outcomes = together(8, swap, location)
    assert sorted(outcomes) == [-2] * 7 + [2]
    assert registry.load("n") == outcomes.index(2)


def increment(registry):
    while True:
        head = registry.head("count")
        try:
            return registry.publish("count", registry.get(head.ref) + 1, expected=head.revision)
        except HeadConflict:
            continue


def test_threads_that_share_a_registry_lose_no_update(registry):
    registry.publish("count", 0)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(increment, [registry] * 100))
    assert registry.load("count") == 100


def fork_while_writing(_, location):
    registry = Registry(location)
    registry.publish("count", 0)
    children = []
    with ThreadPoolExecutor(2) as pool:
        busy = pool.map(increment, [registry] * 60)
        for _ in range(4):
            if (child := os.fork()) == 0:
                try:
                    for _ in range(20):
                        increment(registry)
                finally:
                    os._exit(0)
            children.append(child)
        list(busy)
    registry.close()  # The children must not be relying on the parent's connection.
    for child in children:
        os.waitpid(child, 0)
    return registry.load("count"), registry.verify()


def test_a_registry_survives_a_fork_in_the_middle_of_writes(location):
    assert together(1, fork_while_writing, location) == [(140, [])]


def test_a_write_blocks_no_reader_and_a_view_blocks_no_writer(registry):
    registry.publish("n", 1)
    count = "SELECT count(*) FROM revisions"
    with ThreadPoolExecutor(1) as pool, registry.catalog.read() as view:
        assert view.rows(count) == [(1,)]
        staged = registry.stage(2)
        with registry.catalog.write() as tx:
            registry.commit(tx, staged, "n")
            assert pool.submit(registry.load, "n").result(timeout=60) == 1
        assert pool.submit(registry.publish, "n", 3).result(timeout=60).revision == 3
        assert view.rows(count) == [(1,)]


def write_or_collect(number, location):
    registry = Registry(location)
    if number == 0:
        collected = 0
        while len(registry.heads("done")) < 3:
            collected += registry.gc(keep=1, grace=0).files
        return collected
    try:
        for turn in range(100):
            value = table(turn % 7)  # Values come back just as they are being collected.
            registry.publish(f"writer{number}", value)
            assert registry.load(f"writer{number}") == value
    finally:
        registry.publish("done", True, partition=str(number))
    return None


@pytest.mark.slow
def test_a_collector_with_no_grace_never_takes_what_writers_commit(registry, location):
    assert together(4, write_or_collect, location)[0] > 0
    assert registry.verify() == []
