"""The running balance of benchmarks/restate.py, as a plan and as plain assets, and a run of it.

    python -m benchmarks.restate_jobs assets DAYS DAY
    python -m benchmarks.restate_jobs restate DAYS

The instance is the one at $DAGSTER_HOME, and values are kept beside it. Every day's amount is
$AMOUNT, or 1.
"""

import os
import sys
from datetime import date, timedelta

import dagster as dg

from benchmarks.backfill_jobs import home

FIRST = date(2015, 1, 1)


def days_def(days: int) -> dg.DailyPartitionsDefinition:
    return dg.DailyPartitionsDefinition(str(FIRST), end_date=str(FIRST + timedelta(days)))


def ours(days: int) -> dg.Definitions:
    """With default settings."""
    from benchmarks.restate_plan import plan
    from lazy_dagster import build_definitions

    return build_definitions(plan, partitions_def=days_def(days), registry=home() / "registry")


def plain(days: int) -> dg.Definitions:
    """As it comes, `eager()` looks only at the newest day, and would restate nothing."""
    partitions, condition = days_def(days), dg.AutomationCondition
    day_before = dg.TimeWindowPartitionMapping(start_offset=-1, end_offset=-1)

    @dg.asset(partitions_def=partitions)
    def amount() -> int:
        return int(os.environ.get("AMOUNT", "1"))

    @dg.asset(
        partitions_def=partitions,
        ins={"before": dg.AssetIn("balance", partition_mapping=day_before)},
        automation_condition=condition.eager().without(condition.in_latest_time_window()),
    )
    def balance(amount: int, before: int | None) -> int:
        return amount + (before or 0)

    jobs = [
        dg.define_asset_job(f"make_{name}", name, executor_def=dg.in_process_executor)
        for name in ("amount", "balance")
    ]
    return dg.Definitions(assets=[amount, balance], jobs=jobs)


def assets(days: int) -> dg.JobDefinition:
    return plain(days).resolve_job_def("make_balance")


def restate(days: int) -> dg.JobDefinition:
    return ours(days).resolve_job_def("registry_restate")


def run(job: str, days: int, day: str | None = None) -> bool:
    """Execute a job with its own executor, as a launcher's process would."""
    recipe = dg.build_reconstructable_job(
        "benchmarks.restate_jobs", job, (days,), None, os.getcwd()
    )
    tags = {"dagster/partition": day} if day else {}
    with (
        dg.DagsterInstance.get() as instance,
        dg.execute_job(recipe, instance, tags=tags) as result,
    ):
        return result.success


if __name__ == "__main__":
    sys.exit(not run(sys.argv[1], int(sys.argv[2]), *sys.argv[3:]))
