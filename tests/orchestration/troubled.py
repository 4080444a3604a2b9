"""A code location of test_daemon.py: plans whose dates fail, stop, wait and change branch."""

import os
from pathlib import Path

from lazy_dagster import (
    Approval,
    AtMostOnce,
    Context,
    Plan,
    Route,
    Step,
    Stop,
    build_definitions,
    from_artifact,
)
from tests.orchestration.backfilled import DAYS, rate, report


def path(name: str) -> Path:
    return Path(os.environ["HOLDS"], name)


NOTE = "edited" if path("edit").exists() else "calm"


def move(rate: int, ctx: Context) -> int:
    if path(f"break {ctx.key}").exists():
        raise RuntimeError("broken")
    return rate


def positive(rate: int) -> bool:
    return rate > 0


def is_urgent(ctx: Context) -> bool:
    return path(f"urgent {ctx.key}").exists()


def note() -> str:
    return NOTE


def alert() -> str:
    return "alert"


def statement(rate: int, ctx: Context) -> int:
    if ctx.date.weekday() > 4 or path(f"holiday {ctx.key}").exists():
        raise Stop("closed")
    return int(ctx.wait_for_file(path(f"{ctx.key}.csv")).read_text())


def book(statement: int) -> int:
    return statement


fx = Plan(
    "fx",
    Step(rate, checks=[positive]),
    move,
    Route(is_urgent, {True: alert, False: note}, name="commentary"),
    Step(report, inputs={"before": from_artifact("fx/move", window=7, allow_missing=True)}),
)
pay = Plan("pay", rate, statement, Approval("gate"), Step(book, effect=AtMostOnce()))
defs = build_definitions(fx, pay, partitions_def=DAYS)
