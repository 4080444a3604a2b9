"""Each step in a process of its own, under Dagster's default executor."""

import os

import dagster as dg
import pytest

from lazy_dagster import Context, Parallel, Plan, Registry, build_definitions
from tests.orchestration.support import D1, D2, D3, END, JANUARY, START


def left(ctx: Context) -> int:
    if ctx.key == D2:
        raise OSError("no data")
    return os.getpid()


def right() -> int:
    return os.getpid()


def last() -> int:
    return os.getpid()


def job():
    plan = Plan("p", Parallel(left, right, name="both"), last)
    return build_definitions(plan, partitions_def=JANUARY, ops="step").resolve_job_def("p")


@pytest.mark.slow
def test_a_range_keeps_its_order_and_one_bad_date_fails_alone(tmp_path):
    with dg.DagsterInstance.local_temp(str(tmp_path)) as instance:
        result = dg.execute_job(dg.reconstructable(job), instance, tags={START: D1, END: D3})

    registry = Registry()
    (failure,) = result.get_step_failure_events()
    assert f"p/left [{D2}]: OSError: no data" in failure.event_specific_data.error.to_string()
    assert sorted(registry.heads("p/right")) == [D1, D2, D3]
    assert sorted(registry.heads("p/last")) == [D1, D3]
    assert len({registry.load(f"p/{step}", D1) for step in ("left", "right", "last")}) == 3
