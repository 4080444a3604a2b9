"""Real processes that can be killed and suspended, forked so that they start at once."""

import gc
import multiprocessing
import os
import signal
from contextlib import contextmanager

from lazy_dagster.registry import faults


@contextmanager
def running(work):
    """A child that does `work`. Whatever becomes of the test, it does not outlive the block."""
    child = multiprocessing.get_context("fork").Process(target=work)
    # A child that collects a DuckDB connection left by an earlier test has a segmentation fault.
    gc.freeze()
    child.start()
    gc.unfreeze()
    try:
        yield child
    finally:
        child.kill()
        child.join()


def exit_code(child):
    child.join(120)
    return child.exitcode


def killed_at(point, work, times=1):
    """Do `work` in a child that gets SIGKILL at that crash point. False if it never came to it.

    A `point` of `None` is any.
    """
    passed = []

    def hook(name):
        if point in (None, name):
            passed.append(name)
            if len(passed) >= times:
                os.kill(os.getpid(), signal.SIGKILL)

    def doomed():
        faults.hook = hook
        work()

    with running(doomed) as child:
        assert exit_code(child) in (0, -signal.SIGKILL)
        return child.exitcode != 0
