"""Correct one day of a ten-year running balance, against plain assets under `eager()`.

    python -m benchmarks.restate [--quick]

The daemon's queue and polling are left out, which spares the side that needs a run for each day.
"""

import os
import pickle
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import dagster as dg

from benchmarks.backfill import FAST_LOG, STOCK_LOG
from benchmarks.harness import (
    QUIET,
    ROOT,
    Figure,
    command_line,
    compile_project,
    duration,
    print_summary,
    race,
    table,
    within,
)
from benchmarks.restate_jobs import days_def, plain
from benchmarks.restate_plan import plan
from lazy_dagster import Registry, restate, stale
from lazy_dagster.journal import freshness

CORRECTED = 1000
SAME_COST = 1.5
"""The most that a read may cost after ten years, as a multiple of its cost after ten days."""
NOTES = """\
The plain assets have the in-process executor, and `eager()` without its limit to the newest day.
Each day takes one evaluation of the condition and one run. A sample of {sample} days is timed and
scaled to {days}, on an instance with no longer history than that. The waits between ticks (30 s by
default) and in the run queue are left out. Dagster starts a process for each run; the last row
leaves that out too. The command and the job are timed from the start of their process to its exit,
and the job runs on our event log. Every balance is checked afterwards."""


def seconds(work: Callable[[], object]) -> float:
    return timeit.timeit(work, "gc.enable()", number=1)


def python(home: Path, *arguments: str) -> str:
    env = {**os.environ, **QUIET, "DAGSTER_HOME": str(home)}
    env["LAZY_DAGSTER_HOME"] = str(home / "registry")
    done = subprocess.run(
        [sys.executable, "-m", *arguments], cwd=ROOT, env=env, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{done.stderr[-5000:]}\n{' '.join(arguments)} failed.")
    return done.stdout


def fill(home: Path, days: int) -> list[str]:
    keys = days_def(days).get_partition_keys()
    with Registry(home / "registry") as registry:
        plan.run_many(keys, registry=registry)
    (home / "dagster.yaml").write_text(FAST_LOG)
    return keys


@contextmanager
def copy_of(home: Path) -> Iterator[tuple[Path, Registry]]:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(home, folder, dirs_exist_ok=True)
        with Registry(Path(folder, "registry")) as registry:
            yield Path(folder), registry


def correct(registry: Registry, day: str) -> float:
    """Read one day's amount again. Its commit marks every balance from that day on."""
    with patch.dict(os.environ, AMOUNT=str(CORRECTED)):
        return seconds(lambda: plan.run(day, registry=registry, select=["amount"]))


def read(registry: Registry, day: str) -> None:
    """Judge a balance and load it, as `from_artifact` does."""
    assert registry.get(freshness.current(registry, "books/balance", [day])[0][day]) > 0


def rerun(registry: Registry, day: str) -> None:
    assert plan.run(day, registry=registry).nodes["balance"].state == "ran"


def in_turns(work: Callable[[Registry, str], None], *homes: tuple[Path, str]) -> list[float]:
    """The median seconds of some work on each registry's day."""
    opened = [(Registry(home / "registry"), day) for home, day in homes]
    rounds = [[seconds(partial(work, *each)) for each in opened] for _ in range(200)]
    for registry, _ in opened:
        registry.close()
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def listing(home: Path, keys: list[str], last: int) -> list[float]:
    """The correction that outdates the `last` days, and `stale` in Python and as a command."""
    with copy_of(home) as (copy, registry):
        commit = correct(registry, keys[-last])
        assert len(stale(plan, registry=registry)) == last
        assert f" {last:,} " in python(copy, "lazy_dagster", "stale")
        ways = (
            lambda: stale(plan, registry=registry),
            lambda: python(copy, "lazy_dagster", "stale"),
        )
        return [commit, *(statistics.median(seconds(way) for _ in range(3)) for way in ways)]


WAYS: dict[str, Callable[[Path, Registry, int], object]] = {
    "Python": lambda home, registry, days: restate(plan, registry=registry),
    "the command": lambda home, registry, days: python(
        home, "lazy_dagster", "restate", "benchmarks.restate_plan:plan"
    ),
    "the Dagster job": lambda home, registry, days: python(
        home, "benchmarks.restate_jobs", "restate", str(days)
    ),
}


def restating(home: Path, keys: list[str], last: int, way: str) -> float:
    with copy_of(home) as (copy, registry), dg.DagsterInstance.from_config(str(copy)) as instance:
        correct(registry, keys[-last])
        took = seconds(lambda: WAYS[way](copy, registry, len(keys)))
        wanted = {day: n + CORRECTED for n, day in enumerate(keys) if day >= keys[-last]}
        assert registry.load_many("books/balance", keys[-last:], as_=dict[str, int]) == wanted
        assert not stale(registry=registry)
        reported = instance.get_materialized_partitions(dg.AssetKey(["books", "balance"]))
        assert reported == (wanted.keys() if way == "the Dagster job" else set())
    return took


def eager_day(sample: int, own_process: bool) -> float:
    """The mean seconds that plain assets take for one day of a correction: a tick, then a run."""
    defs, keys = plain(sample + 1), days_def(sample + 1).get_partition_keys()
    quiet = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "dagster.yaml").write_text(STOCK_LOG)
        with dg.DagsterInstance.from_config(folder) as instance:

            def make(asset: str, day: str) -> None:
                job = defs.get_repository_def().get_job(f"make_{asset}")
                job.execute_in_process(quiet, instance, day)

            for day in keys:
                make("amount", day)
                make("balance", day)
            tick = dg.evaluate_automation_conditions(defs, instance)
            with patch.dict(os.environ, AMOUNT=str(CORRECTED)):
                make("amount", keys[1])
            started = time.perf_counter()
            for day in keys[1:]:
                tick = dg.evaluate_automation_conditions(defs, instance, cursor=tick.cursor)
                assert tick.get_requested_partitions(dg.AssetKey("balance")) == {day}
                if own_process:
                    python(Path(folder), "benchmarks.restate_jobs", "assets", str(len(keys)), day)
                else:
                    make("balance", day)
            took = time.perf_counter() - started
        last = Path(folder, "storage/balance", keys[-1]).read_bytes()
        assert pickle.loads(last) == sample + CORRECTED
    return took / sample


def main() -> None:
    quick = command_line(__doc__, "a year of history, and 30 days of it").parse_args().quick
    days, last, sample = (365, 30, 2) if quick else (3650, 365, 8)
    warnings.simplefilter("ignore", dg.BetaWarning)  # Dagster warns of its own call at each tick.
    compile_project()
    with tempfile.TemporaryDirectory() as long, tempfile.TemporaryDirectory() as short:
        home, keys = Path(long), fill(Path(long), days)
        listed = {number: listing(home, keys, number) for number in (1, last, days)}
        ours = {way: restating(home, keys, last, way) for way in WAYS}
        both = (Path(short), fill(Path(short), 10)[-1]), (home, keys[-1])
        (early, late), runs = in_turns(read, *both), in_turns(rerun, *both)
    eager, floor = (last * eager_day(sample, own_process) for own_process in (True, False))

    header = [
        f"Stale days, of {days:,}",
        "The correction's run",
        "`stale()`",
        "`lazy-dagster stale`",
    ]
    print(table(header, ([f"{n:,}", *map(duration, took)] for n, took in listed.items())), "\n")
    rows = [["A read of the last balance", early, late], ["A run of the last day", *runs]]
    rows = [[work, *map(duration, took)] for work, *took in rows]
    print(table(["With a history of", "10 days", f"{days:,} days"], rows), "\n")
    peers = {"plain assets, from a sample": eager, "the same, all in one process": floor}
    rows = [[f"ours, through {way}", duration(t), f"{eager / t:,.0f}x"] for way, t in ours.items()]
    rows += [[name, duration(took), ""] for name, took in peers.items()]
    print(table([f"Restating the last {last} days", "Wall", "Speed-up"], rows), "\n")
    print(NOTES.format(sample=sample, days=last))

    reading = Figure(f"A read after {days:,} days", duration(late), f"10 days: {duration(early)}")
    peer = {"plain assets, from a sample": eager}
    print_summary(
        [
            within(f"`lazy-dagster stale` with {days:,} stale days", listed[days][-1], 1),
            reading._replace(
                target=f"at most {SAME_COST}x the cost", met=late <= SAME_COST * early
            ),
            *(race(f"Restating {last} days through {way}", t, peer, 50) for way, t in ours.items()),
        ]
    )


if __name__ == "__main__":
    main()
