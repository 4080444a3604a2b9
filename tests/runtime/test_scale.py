"""Work per step stays flat. It is counted, not timed."""

import gc
import sqlite3
import sys

import pytest

from lazy_dagster import AtLeastOnce, Loop, Map, Plan, Step


def zero() -> int:
    return 0


def add(x: int) -> int:
    return x + 1


def chain(size):
    return Plan(f"p{size}", zero, *(Step(add, f"s{n}") for n in range(size)))


def over_items(size):
    return Plan(f"p{size}", Map(add, over=range(size)))


def effects(size):
    return Plan(f"p{size}", Map(Step(add, effect=AtLeastOnce()), over=range(size), key=str))


def rounds(size):
    loop = Loop(add, until=lambda: False, max_iterations=size, on_exhausted="last")
    return Plan(f"p{size}", zero, loop)


def work_of(run):
    """How many functions `run` calls, and how many hundred instructions SQLite executes for it."""
    work, connections = {"calls": 0, "sql": 0}, set()

    def tick():
        work["sql"] += 1

    def profile(frame, event, target):
        work["calls"] += 1
        connection = getattr(target, "__self__", None) if event == "c_call" else None
        if isinstance(connection, sqlite3.Connection) and connection not in connections:
            connections.add(connection)
            connection.set_progress_handler(tick, 100)

    gc.collect()  # Or the registry of an earlier test may be closed, and counted, in the middle.
    sys.setprofile(profile)
    try:
        run()
    finally:
        sys.setprofile(None)
        for connection in connections:
            connection.set_progress_handler(None, 0)
    return work


@pytest.mark.parametrize(
    ("build", "size"),
    [
        *((build, 200) for build in (chain, over_items, effects, rounds)),
        pytest.param(chain, 1000, marks=pytest.mark.slow),
        pytest.param(over_items, 10_000, marks=pytest.mark.slow),
    ],
)
def test_work_per_step_does_not_grow_with_the_plan(registry, build, size):
    def per_step(size):
        work = work_of(lambda: build(size).run("k", registry=registry))
        return {kind: amount / size for kind, amount in work.items()}

    per_step(2)
    small, large = per_step(20), per_step(size)
    assert large["calls"] <= small["calls"] * 1.1
    assert large["sql"] <= small["sql"] * 1.1


def test_work_per_key_does_not_grow_with_the_keys_that_have_run(registry):
    plan = effects(1)

    def sql_of(keys):
        return work_of(lambda: plan.run_many(list(map(str, keys)), registry=registry))["sql"]

    early = sql_of(range(30))
    sql_of(range(30, 200))
    assert sql_of(range(200, 230)) <= early * 1.2
