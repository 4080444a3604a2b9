"""A code location of test_daemon.py: a daily plan that can be held at a date."""

import os
from pathlib import Path

import dagster as dg

from lazy_dagster import Context, Plan, Step, build_definitions, from_artifact
from tests.runtime.world import eventually

DAYS = dg.DailyPartitionsDefinition("2015-01-01", end_date="2015-04-01")


def rate(ctx: Context) -> int:
    return ctx.date.day


def wait_while_held(key: str) -> None:
    hold = Path(os.environ["HOLDS"], key)
    if hold.exists():
        hold.with_suffix(".reached").touch()
        eventually(lambda: not hold.exists(), patience=300)


def move(rate: int, ctx: Context) -> int:
    wait_while_held(ctx.key)
    return rate * 2


def report(move: int, before: list[int]) -> int:
    return move + sum(before)


week = from_artifact("fx/move", window=7, allow_missing=True)
plan = Plan("fx", rate, move, Step(report, inputs={"before": week}))
defs = build_definitions(plan, partitions_def=DAYS)
