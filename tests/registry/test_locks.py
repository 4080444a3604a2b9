import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lazy_dagster.registry import Registry
from tests.registry.support import processes, start, together

LEASE = 0.3


def hold(location, lease, pipe):
    with Registry(location, lease=lease).catalog.lock("step"):
        pipe.send("holding")
        pipe.recv()
    pipe.send("released")


@pytest.fixture
def holder(location):
    """Starts another process that holds the lock until it is sent something."""
    started = []

    def begin(lease):
        ours, theirs = processes.Pipe()
        started.append((start(hold, location, lease, theirs), ours))
        assert ours.recv() == "holding"
        return started[-1]

    yield begin
    for process, _ in started:
        process.kill()


def take(catalog, name="step", on_wait=None):
    with catalog.lock(name, on_wait) as passed_over:
        return passed_over


def count_unsafely(_, location):
    def add(_):
        registry = Registry(location)
        for _ in range(10):
            with registry.catalog.lock("count"):
                registry.publish("count", registry.load("count") + 1)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(add, range(2)))


def test_threads_and_processes_take_turns(location):
    registry = Registry(location)
    registry.publish("count", 0)
    together(4, count_unsafely, location)
    assert registry.load("count") == 80


def test_only_the_name_that_is_held_is_locked(location, holder):
    catalog = Registry(location).catalog
    holder(60)
    assert (catalog.is_locked("step"), catalog.is_locked("other")) == (True, False)
    with catalog.lock("other", on_wait=pytest.fail):
        assert catalog.is_locked("other")
    assert not catalog.is_locked("other")


def test_a_dead_holder_blocks_nobody(location, holder):
    process, _ = holder(3600)
    assert take(Registry(location, lease=3600).catalog, on_wait=process.kill) is False


def test_a_live_holder_is_waited_for_beyond_the_lease(location, holder):
    _, pipe = holder(0.1)
    waiting = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        taken = pool.submit(take, Registry(location, lease=1).catalog, on_wait=waiting.set)
        assert waiting.wait(60)
        time.sleep(1.5)
        assert not taken.done()
        pipe.send("let go")
        assert taken.result(60) is False


def test_a_suspended_holder_is_passed_over_and_its_release_frees_nothing(location, holder):
    process, pipe = holder(LEASE)
    os.kill(process.pid, signal.SIGSTOP)
    with Registry(location, lease=LEASE).catalog.lock("step") as passed_over:
        assert passed_over
        os.kill(process.pid, signal.SIGCONT)
        pipe.send("let go")
        assert pipe.recv() == "released"
        assert together(1, is_locked, location) == [True]
    assert together(1, is_locked, location) == [False]


def is_locked(_, location):
    return Registry(location).catalog.is_locked("step")


def test_a_waiter_that_gives_up_leaves_the_holder_holding(location):
    catalog = Registry(location).catalog
    with catalog.lock("step"):
        with pytest.raises(ZeroDivisionError):
            take(catalog, on_wait=lambda: 1 / 0)
        Registry(location).close()
        assert together(1, is_locked, location) == [True]
