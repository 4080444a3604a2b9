"""An effect whose runner may be alive is not sent again, whatever became of that runner's lock."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from lazy_dagster import AtMostOnce, NotPerformed, Plan, Registry, Step
from lazy_dagster.registry.backends.postgres import liveness
from lazy_dagster.runtime import DecisionError, in_doubt
from tests.runtime.processes import exit_code, running
from tests.runtime.world import eventually

cluster = pytest.mark.cluster


@pytest.fixture
def far_apart(monkeypatch):
    """As on different hosts, no process can see whether another lives."""
    monkeypatch.setattr(liveness, "is_alive", lambda process: None)


def slow_payment(world):
    """A payment that the bank has not heard of until it `arrives`."""

    def pay() -> int:
        world.did("pay")
        if world.counts["pay"] == 1:
            world.wait_for("arrives")
        return 1

    def never_came() -> int:
        raise NotPerformed

    return Plan("p", Step(pay, effect=AtMostOnce(reconcile=never_came, settles_after=0)))


def run(world, location, lease):
    with Registry(location, lease=lease) as registry:
        return slow_payment(world).run("k", registry=registry, mode="resume")


@contextmanager
def paying(world, location, lease):
    with running(lambda: run(world, location, lease)) as child:
        world.wait_for("pay")
        yield child


@cluster
def test_a_live_runner_keeps_its_lock_through_a_restart(storage, shared, world, far_apart):
    with paying(world, shared.location, 60) as first, ThreadPoolExecutor(1) as pool:
        os.kill(first.pid, signal.SIGSTOP)  # So that it is not the first to reconnect.
        with storage.postgres.down():
            pass
        assert in_doubt(shared) == []
        second = pool.submit(run, world, shared.location, 60)
        time.sleep(1)
        assert not second.done()
        os.kill(first.pid, signal.SIGCONT)
        world.set("arrives")
        assert (second.result(60).status, exit_code(first)) == ("done", 0)
    assert world.log == ["pay"]


@cluster
@pytest.mark.parametrize("loss", ["restart", "cut"])
def test_a_runner_that_lost_its_lock_is_not_reconciled_away(
    storage, shared, world, far_apart, loss
):
    with paying(world, shared.location, 0.5) as first:
        os.kill(first.pid, signal.SIGSTOP)
        if loss == "restart":
            with storage.postgres.down():
                pass
        else:
            storage.postgres.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                "WHERE application_name = 'lazy_dagster'"
            )
        for _ in range(2):
            (doubt,) = run(world, shared.location, 0.5).pending
        os.kill(first.pid, signal.SIGCONT)
        time.sleep(0.2)
        with pytest.raises(DecisionError, match="still alive"):
            doubt.settle("not_happened", by="ops")
        world.set("arrives")
        exit_code(first)
    assert (run(world, shared.location, 60).status, world.log) == ("done", ["pay"])


@cluster
def test_a_death_on_another_host_frees_the_lock_at_once_and_leaves_it_to_a_person(
    shared, world, far_apart
):
    with paying(world, shared.location, 3600):
        pass
    (doubt,) = run(world, shared.location, 3600).pending
    assert (doubt.kind, world.log) == ("doubt", ["pay"])


@cluster
def test_a_person_can_settle_it_once_the_lease_is_over(location, world, far_apart):
    with paying(world, location, 0.5), Registry(location, lease=0.5) as registry:
        pass
    eventually(lambda: in_doubt(registry))
    in_doubt(registry)[0].settle("not_happened", by="ops")
    assert (run(world, location, 0.5).status, world.log) == ("done", ["pay", "pay"])


@cluster
def test_a_death_seen_from_the_same_host_lets_reconcile_decide(storage, shared, world):
    with paying(world, shared.location, 3600):
        pass
    with storage.postgres.down():
        pass
    assert (run(world, shared.location, 3600).status, world.log) == ("done", ["pay", "pay"])


@pytest.mark.parametrize("backend", ["folder", pytest.param("shared", marks=cluster)])
def test_a_runner_that_was_passed_over_does_not_reconcile_its_successor_away(registry, world):
    def sleeper():
        lock = type(registry.catalog).lock
        once = threading.Semaphore()

        @contextmanager
        def then_suspended(catalog, name, *arguments):
            with lock(catalog, name, *arguments) as passed_over:
                if '"pay"' in name and once.acquire(blocking=False):
                    os.kill(os.getpid(), signal.SIGSTOP)
                yield passed_over

        type(registry.catalog).lock = then_suspended
        run(world, registry.location, 0.4)

    with running(sleeper) as first:
        os.waitpid(first.pid, os.WUNTRACED)
        with paying(world, registry.location, 0.4) as second:
            os.kill(first.pid, signal.SIGCONT)
            assert exit_code(first) == 0
            world.set("arrives")
            exit_code(second)
    assert world.log == ["pay"]
