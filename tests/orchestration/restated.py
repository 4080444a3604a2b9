"""A code location of test_daemon.py: a running balance that restates itself."""

from lazy_dagster import Plan, Step, build_definitions, from_artifact
from tests.orchestration.backfilled import DAYS


def balance(flow: int, before: list[int]) -> int:
    return flow + sum(before)


before = from_artifact("books/balance", window=1, allow_missing=True)
plan = Plan("books", Step(balance, inputs={"flow": from_artifact("bank/flow"), "before": before}))
defs = build_definitions(plan, partitions_def=DAYS, restate="auto")
