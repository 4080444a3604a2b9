"""A suspended process holds up nobody for ever, and a busy one is waited for."""

import fcntl
import os
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from lazy_dagster.registry import Registry, RegistryError, faults
from lazy_dagster.registry.backends.heartbeat import SHORTEST_PATIENCE
from tests.registry.support import start, together

LEASE = 0.2
IN_A_FOLDER = pytest.mark.parametrize("backend", ["folder"])
ON_POSTGRES = pytest.mark.parametrize(
    "backend", [pytest.param("shared", marks=pytest.mark.cluster)]
)


@contextmanager
def suspended(target, *args):
    """A process that has stopped itself. Gives the pattern by which an error names it."""
    process = start(_stopping, target, *args)
    try:
        state = ["ps", "-o", "stat=", "-p", str(process.pid)]
        while not subprocess.check_output(state).strip().startswith(b"T"):
            assert process.is_alive()
            time.sleep(0.02)
        yield process, f"Process {process.pid} holds" if sys.platform == "linux" else "lsof"
    finally:
        process.kill()
        process.join()


def _stopping(target, *args):
    target(lambda: os.kill(os.getpid(), signal.SIGSTOP), *args)


def resume(process):
    os.kill(process.pid, signal.SIGCONT)
    process.join(30)
    assert process.exitcode == 0


def in_a_commit(stop, location):
    registry = Registry(location)
    faults.hook = lambda point: point == "catalog.before_commit" and stop()
    registry.publish("theirs", 1)


@IN_A_FOLDER
def test_writers_name_a_suspended_holder_and_go_on_once_it_resumes(location):
    registry = Registry(location, lease=LEASE)
    registry.publish("ours", 1)
    with suspended(in_a_commit, location) as (holder, named), ThreadPoolExecutor(5) as pool:
        began = time.monotonic()
        for attempt in [pool.submit(registry.publish, "ours", 2) for _ in range(5)]:
            with pytest.raises(RegistryError, match=named):
                attempt.result()
        assert time.monotonic() - began < 4 * SHORTEST_PATIENCE  # Not a lease for each.
        registry.close()
        assert registry.load("ours") == 1
        resume(holder)
    Registry(location, lease=LEASE).publish("ours", 3)  # Those that gave up keep no lock.
    assert (registry.publish("ours", 4).revision, registry.load("theirs")) == (3, 1)


def in_the_last_close(stop, location):
    with open(f"{location}/write.lock") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        connection = sqlite3.connect(f"{location}/catalog.sqlite", isolation_level=None)
        connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
        stop()


@IN_A_FOLDER
def test_opening_names_a_process_that_was_suspended_as_it_closed(location):
    Registry(location).close()
    with (
        suspended(in_the_last_close, location) as (_, named),
        pytest.raises(RegistryError, match=named),
    ):
        Registry(location, lease=LEASE)


def while_looking_for_a_seat(stop, location):
    with open(f"{location}/runners.lock", "w+") as seats:
        fcntl.lockf(seats, fcntl.LOCK_SH)
        stop()


@IN_A_FOLDER
def test_upkeep_names_a_process_that_was_suspended_with_every_seat(location):
    registry = Registry(location, lease=LEASE)
    with (
        suspended(while_looking_for_a_seat, location) as (_, named),
        pytest.raises(RegistryError, match=named),
    ):
        registry.gc()


def in_the_middle_of_an_answer(stop, location):
    with Registry(location).catalog.write() as tx:
        tx._connection.pgconn.send_query(b"SELECT repeat('x', 1000) FROM generate_series(1, 99999)")
        stop()


@ON_POSTGRES
@pytest.mark.parametrize("where", [in_a_commit, in_the_middle_of_an_answer])
def test_on_postgres_a_suspended_writer_loses_its_turn(location, where):
    registry = Registry(location, lease=LEASE)
    with suspended(where, location) as (holder, _):
        began = time.monotonic()
        registry.publish("ours", 2)
        assert time.monotonic() - began < 4 * SHORTEST_PATIENCE
        if where is in_a_commit:
            resume(holder)
            assert registry.names() == ["ours", "theirs"]


def write_slowly(number, location, seconds):
    with Registry(location, lease=LEASE).catalog.write() as tx:
        # Too many rows for PostgreSQL's writer to repeat, were it disconnected.
        rows = [(f"{number} {row}",) for row in range(5000)]
        tx.executemany("INSERT INTO collected VALUES (?)", rows)
        time.sleep(seconds)


@pytest.mark.slow
@pytest.mark.parametrize(("writers", "seconds"), [(2, 2 * SHORTEST_PATIENCE), (14, 0.25)])
def test_a_long_transaction_and_a_long_queue_are_waited_for(location, writers, seconds):
    with Registry(location) as registry:
        together(writers, write_slowly, location, seconds)
        assert registry.catalog.rows("SELECT count(*) FROM collected") == [(writers * 5000,)]
