"""The plan of benchmarks/restate.py. It is alone here so that the command imports no Dagster."""

import os

from lazy_dagster import Plan, Step, from_artifact


def amount() -> int:
    return int(os.environ.get("AMOUNT", "1"))


def balance(amount: int, before: list[int]) -> int:
    return amount + sum(before)


day_before = from_artifact("books/balance", window=1, allow_missing=True)
plan = Plan("books", amount, Step(balance, inputs={"before": day_before}))
