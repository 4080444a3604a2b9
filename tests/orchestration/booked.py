"""A code location of test_daemon.py: a plan that can be held in the middle of a booking."""

import os
from pathlib import Path

import dagster as dg

from lazy_dagster import AtMostOnce, Context, Plan, Step, build_definitions
from lazy_dagster.orchestration import build_sensor
from tests.orchestration.backfilled import DAYS, wait_while_held


def amount(ctx: Context) -> int:
    return int(ctx.wait_for_file(Path(os.environ["HOLDS"], "amount")).read_text())


def book(amount: int, ctx: Context) -> str:
    with Path(os.environ["HOLDS"], "sent").open("a") as sent:
        print(ctx.key, file=sent)
    wait_while_held(ctx.key)
    return "booked"


plan = Plan("pay", amount, Step(book, effect=AtMostOnce()))
defs = build_definitions(plan, partitions_def=DAYS, sensor=False)
# With no backoff, a sensor that took a termination for a crash would try again at once.
sensor = build_sensor(plan, defs.jobs[0], partitions_def=DAYS, interval=2, backoff=0)
defs = dg.Definitions.merge(defs, dg.Definitions(sensors=[sensor]))
