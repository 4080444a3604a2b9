"""Run a step's checks on a value, and keep their verdicts."""

from collections.abc import Collection
from typing import Any

from lazy_dagster.plan import MISSING, CheckResult
from lazy_dagster.plan.wired import Call, WiredStep
from lazy_dagster.runtime.arguments import load, surroundings
from lazy_dagster.runtime.checkpoints import Value
from lazy_dagster.runtime.context import Context
from lazy_dagster.runtime.result import CheckReport
from lazy_dagster.runtime.walk import Walk

MAX_SAMPLE_ROWS = 10
MAX_TEXT = 2000


def evaluate(
    walk: Walk, step: WiredStep, scope: str, value: Value, names: Collection[str] | None = None
) -> tuple[CheckReport, ...]:
    """Every check's verdict. A check that raises, or gives no clear verdict, has failed."""
    reports, ctx = [], walk.context(step.name, scope)
    for check, call in step.checks:
        if names is not None and check.name not in names:
            continue
        try:
            result = _verdict(walk, ctx, call, value)
        except AssertionError as error:
            result = CheckResult(False, str(error) or "an assertion failed")
        except Exception as error:
            walk.warn(step.name + scope, f"check {check.name!r} raised", error)
            result = CheckResult(False, f"{type(error).__name__}: {error}")
        sample = [
            {str(column): _cell(cell) for column, cell in row.items()}
            for row in result.sample[:MAX_SAMPLE_ROWS]
        ]
        count = None if result.count is None else int(result.count)
        verdict = (bool(result.passed), result.message[:MAX_TEXT], count, sample)
        reports.append(CheckReport(check.name, check.blocking, *verdict))
    return tuple(reports)


def _verdict(walk: Walk, ctx: Context, call: Call, value: Value) -> CheckResult:
    (read,) = call.reads
    arguments = surroundings(walk, call, ctx)
    result = walk.request.loop.call(
        call.fn, arguments | {read.param: load(walk, value, read.type)}, None
    )
    if isinstance(result, CheckResult):
        return result
    if result is None and call.returns in (None, MISSING):
        return CheckResult(True)
    # NumPy's bool is not Python's; any other value, such as a frame of bad rows, is no verdict.
    if type(result).__name__ in ("bool", "bool_"):
        return CheckResult(bool(result))
    raise TypeError(f"a check returns a bool or a CheckResult, not {type(result).__name__}")


def _cell(cell: Any) -> Any:
    return cell if cell is None or type(cell) in (bool, int, float) else str(cell)[:200]
