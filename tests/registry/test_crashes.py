"""Every write, sync, rename, delete and commit is interrupted in turn."""

import errno
import itertools
import os
import signal

import pytest

from lazy_dagster.registry import Registry, faults
from tests.registry.support import start, table

OLD, NEW = table(1), {"one": table(2), "other": table(3)}


def publish_and_collect(location, fail_at=None, kill=False):
    points = itertools.count()

    def fail(_):
        if next(points) == fail_at:
            if kill:
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError(errno.ENOSPC, "No space left on device")

    with Registry(location) as registry:
        faults.hook = fail
        try:
            registry.publish("n", NEW, expected=1, token="the same request")
            registry.gc(keep=1, grace=0)
        finally:
            faults.hook = None


def killed(location, step):
    process = start(publish_and_collect, location, step, True)
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def out_of_space(location, step):
    try:
        publish_and_collect(location, step)
    except OSError as error:
        assert error.errno == errno.ENOSPC
        return True
    return False


@pytest.mark.parametrize(
    "interrupted", [out_of_space, pytest.param(killed, marks=pytest.mark.slow)]
)
def test_an_interruption_leaves_the_old_or_new_head_and_a_rerun_converges(
    new_location, key, interrupted
):
    outcomes = []
    for step in itertools.count():
        with Registry(location := new_location()) as registry:
            registry.publish("n", OLD)
            if not interrupted(location, step):
                break
            outcomes.append(registry.head("n").revision)
            assert registry.load("n") == (OLD, NEW)[outcomes[-1] - 1]
            assert registry.verify() == []

            publish_and_collect(location)
            assert (registry.head("n").revision, registry.load("n")) == (2, NEW)
            assert registry.verify() == []
    assert outcomes == sorted(outcomes)
    assert min(outcomes.count(1), outcomes.count(2)) >= 3


def back_up(location, destination, step):
    points = itertools.count()
    faults.hook = lambda _: next(points) == step and os.kill(os.getpid(), signal.SIGKILL)
    Registry(location).backup(destination)


@pytest.mark.parametrize("step", [0, 7])
def test_a_killed_backup_can_be_run_again(registry, location, new_location, step):
    registry.publish("n", NEW)
    process = start(back_up, location, destination := new_location(), step)
    process.join()
    assert process.exitcode == -signal.SIGKILL
    registry.backup(destination)
    assert Registry(destination).load("n") == NEW
