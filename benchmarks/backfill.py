"""A year's backfill and a long plan, against plain Dagster assets, on real instances.

    python -m benchmarks.backfill [--quick]

Each run is a new process on a new SQLite instance, timed from its start to its exit. The daemon's
queue and polling are left out, which spares the side that needs a run for each date.
"""

import os
import pickle
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import dagster as dg

from benchmarks.backfill_jobs import DAYS, ordinal, step_names
from benchmarks.harness import (
    QUIET,
    ROOT,
    command_line,
    compile_project,
    duration,
    print_summary,
    race,
    table,
)
from lazy_dagster import Registry

STOCK_LOG = "telemetry: {enabled: false}\n"
FAST_LOG = f"""{STOCK_LOG}event_log_storage:
  module: lazy_dagster.orchestration.event_log
  class: FastSqliteEventLogStorage
"""
NOTES = """\
With Dagster's defaults each date is a run. A sample of {sample} runs, one for each core and all at
once, is timed and scaled to {days} dates. The hand-tuned assets are one op in one process. They
report each date with its own data version, as a plan does, but keep no checkpoints: one bad date
fails the year. Their cheapest form gives every date the same metadata and data version.
Plain assets run on Dagster's stock event log unless the row says otherwise. Every run's stored
values and materialised partitions are checked."""


class Timing(NamedTuple):
    wall: float
    cpu: float


def timed(job: str, steps: int, runs: list[list[str]], settings: str) -> Timing:
    """Launch these runs together on a new instance, and check what they left."""
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile("w+") as log:
        Path(home, "dagster.yaml").write_text(settings)
        with dg.DagsterInstance.from_config(home) as instance:
            command = [sys.executable, "-m", "benchmarks.backfill_jobs", job, str(steps)]
            options = {"cwd": ROOT, "env": {**os.environ, **QUIET, "DAGSTER_HOME": home}}
            wall, cpu = time.perf_counter(), _children_cpu()
            processes = [subprocess.Popen([*command, *r], stderr=log, **options) for r in runs]
            codes = [process.wait() for process in processes]
            timing = Timing(time.perf_counter() - wall, _children_cpu() - cpu)
            if any(codes):
                log.seek(0)
                sys.exit(f"{log.read()[-5000:]}\nThe job {job!r} failed.")
            _check(instance, job, steps, runs)
    return timing


def _children_cpu() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _check(instance: dg.DagsterInstance, job: str, steps: int, runs: list[list[str]]) -> None:
    dated = [dates for dates in runs if dates]
    days = {day for day in DAYS.get_partition_keys() for r in dated if r[0] <= day <= r[-1]}
    for name in step_names(steps):
        asset = dg.AssetKey(["work", name])
        assert instance.get_latest_materialization_event(asset), asset
        assert not days or instance.get_materialized_partitions(asset) == days, asset
    wanted = {day: ordinal(day) + steps for day in days or [None]}
    assert _stored(Path(instance.root_directory), job, step_names(steps)[-1], wanted) == wanted


def _stored(home: Path, job: str, step: str, days: dict) -> dict:
    if job == "plan":
        with Registry(home / "registry") as registry:
            return {day: registry.load(f"work/{step}", day) for day in days}
    if job == "defaults":
        files = {day: home / "storage/work" / step / (day or "") for day in days}
        return {day: pickle.loads(file.read_bytes()) for day, file in files.items()}
    with closing(sqlite3.connect(home / "values.sqlite")) as store:
        return dict(store.execute("SELECT day, value FROM results WHERE step = ?", (step,)))


def main() -> None:
    quick = command_line(__doc__, "30 dates, and a plan of 5 steps").parse_args().quick
    days, length = DAYS.get_partition_keys()[: 30 if quick else 365], 5 if quick else 20
    whole, sample = [[days[0], days[-1]]], [[day] for day in days[: os.cpu_count()]]
    compile_project()
    year = {
        "ours": timed("plan", 5, whole, FAST_LOG),
        "hand-tuned assets": timed("tuned", 5, whole, STOCK_LOG),
        "ours on the stock event log": timed("plan", 5, whole, STOCK_LOG),
        "hand-tuned, cheapest form": timed("cheapest", 5, whole, STOCK_LOG),
        "hand-tuned on our event log": timed("tuned", 5, whole, FAST_LOG),
        "default assets, from a sample": Timing(
            *(took * len(days) / len(sample) for took in timed("defaults", 5, sample, STOCK_LOG))
        ),
    }
    long = {
        "ours": timed("plan", length, [[]], FAST_LOG),
        "default assets": timed("defaults", length, [[]], STOCK_LOG),
    }
    works = {f"{len(days)} dates of 5 steps": year, f"One run of {length} steps": long}
    for work, timings in works.items():
        rows = ([name, *map(duration, timing)] for name, timing in timings.items())
        print(table([work, "Wall", "CPU"], rows), end="\n\n")
    print(NOTES.format(sample=len(sample), days=len(days)))

    backfill, one_run = works
    comparisons = [
        (backfill, "ours", "default assets, from a sample", 50),
        (backfill, "ours", "hand-tuned assets", 2),
        (backfill, "ours", "hand-tuned, cheapest form", None),
        (backfill, "ours", "hand-tuned on our event log", None),
        (backfill, "ours on the stock event log", "hand-tuned assets", None),
        (one_run, "ours", "default assets", 10),
    ]
    print_summary(
        race(
            f"{work} in Dagster{ours.removeprefix('ours')}",
            works[work][ours].wall,
            {peer: works[work][peer].wall},
            target,
        )
        for work, ours, peer, target in comparisons
    )


if __name__ == "__main__":
    main()
