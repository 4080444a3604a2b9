"""The jobs of benchmarks/backfill.py, and the process that runs one, as a launcher's would.

    python -m benchmarks.backfill_jobs JOB STEPS [FIRST_DATE LAST_DATE]

The instance is the one at $DAGSTER_HOME, and values are kept beside it. Every job starts from the
date's ordinal, or from 0, and adds one at each step.
"""

import os
import sqlite3
import sys
from contextlib import closing
from datetime import date
from itertools import pairwise
from pathlib import Path

import dagster as dg

DAYS = dg.DailyPartitionsDefinition("2015-01-01", end_date="2016-01-01")
ONE_RUN = dg.BackfillPolicy.single_run()


def step_names(steps: int) -> list[str]:
    return [f"step{number}" for number in range(steps)]


def ordinal(key: str | None) -> int:
    return date.fromisoformat(key).toordinal() if key else 0


def home() -> Path:
    return Path(os.environ["DAGSTER_HOME"])


def plan(steps: int, dated: bool) -> dg.JobDefinition:
    """Ours, with default settings."""
    from lazy_dagster import Context, Plan, Step, build_definitions

    def first(ctx: Context) -> int:
        return ordinal(ctx.partition) + 1

    def add_one(value: int) -> int:
        return value + 1

    nodes = map(Step, [first, *[add_one] * (steps - 1)], step_names(steps))
    definitions = build_definitions(
        Plan("work", *nodes), partitions_def=DAYS if dated else None, registry=home() / "registry"
    )
    return definitions.resolve_job_def("work")


def defaults(steps: int, dated: bool) -> dg.JobDefinition:
    """Plain assets with the default executor and IO manager, and so one run for each date."""
    shared = {"key_prefix": "work", "partitions_def": DAYS if dated else None}

    def first(context: dg.AssetExecutionContext) -> int:
        return ordinal(context.partition_key if dated else None) + 1

    def add_one(value: int) -> int:
        return value + 1

    assets = [dg.asset(first, name="step0", **shared)] + [
        dg.asset(add_one, name=name, ins={"value": dg.AssetIn(["work", before])}, **shared)
        for before, name in pairwise(step_names(steps))
    ]
    return _job(assets, None)


def tuned(steps: int, dated: bool, truthful: bool = True) -> dg.JobDefinition:
    """One run, one process and one op, which commits each step's values for all dates at once.

    A truthful one reports each date with its own value and data version, as a plan does. The other
    marks the whole range alike. Neither can resume, or survive one bad date.
    """
    keys = [dg.AssetKey(["work", name]) for name in step_names(steps)]
    specs = [
        dg.AssetSpec(key, deps=keys[:at][-1:], partitions_def=DAYS, skippable=True)
        for at, key in enumerate(keys)
    ]

    @dg.multi_asset(specs=specs, backfill_policy=ONE_RUN)
    def work(context: dg.AssetExecutionContext):
        values = {day: ordinal(day) for day in context.partition_keys}
        with closing(sqlite3.connect(home() / "values.sqlite")) as store:
            store.execute("CREATE TABLE results (step, day, value)")
            for key in keys:
                values = {day: value + 1 for day, value in values.items()}
                with store:
                    rows = [(key.path[-1], *item) for item in values.items()]
                    store.executemany("INSERT INTO results VALUES (?, ?, ?)", rows)
                if not truthful:
                    yield dg.MaterializeResult(asset_key=key)
                    continue
                for day, value in values.items():
                    tags = {"dagster/data_version": str(value)}
                    yield dg.AssetMaterialization(key, None, {"value": value}, day, tags)

    return _job([work], dg.in_process_executor)


def cheapest(steps: int, dated: bool) -> dg.JobDefinition:
    return tuned(steps, dated, truthful=False)


def _job(assets: list, executor: dg.ExecutorDefinition | None) -> dg.JobDefinition:
    job = dg.define_asset_job("work", executor_def=executor)
    return dg.Definitions(assets=assets, jobs=[job]).resolve_job_def("work")


def run(job: str, steps: int, dates: list[str]) -> bool:
    """Execute a job with its own executor. Gives whether it succeeded."""
    recipe = dg.build_reconstructable_job(
        "benchmarks.backfill_jobs", job, (steps, bool(dates)), None, os.getcwd()
    )
    tags = {}
    if dates:
        ends = (f"dagster/asset_partition_range_{end}" for end in ("start", "end"))
        tags = (
            {"dagster/partition": dates[0]}
            if len(dates) == 1
            else dict(zip(ends, dates, strict=True))
        )
    with (
        dg.DagsterInstance.get() as instance,
        dg.execute_job(recipe, instance, tags=tags) as result,
    ):
        return result.success


if __name__ == "__main__":
    sys.exit(not run(sys.argv[1], int(sys.argv[2]), sys.argv[3:]))
