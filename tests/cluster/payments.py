"""The code location that the cluster runs. Its bank is a file, and it halts where it is told."""

import os
import time
from datetime import date
from pathlib import Path

import dagster as dg
import pandas as pd

from lazy_dagster import AtMostOnce, Context, Plan, Step, build_definitions

DAYS = dg.DailyPartitionsDefinition("2015-01-01", end_date="2015-05-01")


def _outside() -> Path:
    return Path(os.environ["PAYMENTS_FOLDER"])


def _halt(step: str, key: str) -> None:
    """While the file `<step> <key>` is there, wait, with this worker's process group in it."""
    gate = _outside() / f"{step} {key}"
    if gate.exists() and not gate.read_text():
        gate.write_text(str(os.getpgid(0)))
        while gate.exists():
            time.sleep(0.05)


def trades(ctx: Context) -> pd.DataFrame:
    _halt("trades", ctx.key)
    day = date.fromisoformat(ctx.key).toordinal()
    return pd.DataFrame({"id": range(100), "cents": [day * n % 9973 for n in range(100)]})


def total(trades: pd.DataFrame) -> int:
    return int(trades["cents"].sum())


def pay(total: int, ctx: Context) -> str:
    with open(_outside() / "bank", "a") as bank:
        bank.write(f"{ctx.key}\n")
    _halt("pay", ctx.key)
    return f"{total} paid on {ctx.key}"


plan = Plan("payments", trades, total, Step(pay, effect=AtMostOnce()))


@dg.definitions
def defs() -> dg.Definitions:
    from dagster_celery import celery_executor

    redis = {"env": "BROKER_URL"}
    executor = celery_executor.configured({"broker": redis, "backend": redis})
    policy = dg.BackfillPolicy.multi_run(max_partitions_per_run=20)
    return dg.Definitions.merge(
        build_definitions(plan, partitions_def=DAYS, ops="step", backfill_policy=policy),
        dg.Definitions(executor=executor),
    )
