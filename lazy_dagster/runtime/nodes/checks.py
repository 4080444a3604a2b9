"""Run a step's checks on a value."""

import sys
from collections.abc import Collection
from typing import Any

from lazy_dagster.journal.checkpoints import CheckReport
from lazy_dagster.journal.opening import Product, ref_of
from lazy_dagster.plan import MISSING, CheckResult
from lazy_dagster.plan.asserts import relies_on_assert
from lazy_dagster.plan.policies import MAX_SAMPLE_ROWS
from lazy_dagster.plan.wired import Call, WiredStep
from lazy_dagster.registry import Staged
from lazy_dagster.registry.secrets import mask_secrets
from lazy_dagster.runtime.context import Context
from lazy_dagster.runtime.engine.arguments import injected
from lazy_dagster.runtime.engine.engine import Engine
from lazy_dagster.runtime.engine.frame import Frame, Value
from lazy_dagster.runtime.nesting import RunningStep, running

MAX_TEXT = 2000


def check_product(
    engine: Engine,
    frame: Frame,
    step: WiredStep,
    product: Product,
    names: Collection[str] | None = None,
) -> tuple[CheckReport, ...]:
    """The verdict of every check, or of those named. One that raises or gives none has failed."""
    if isinstance(product, Staged):
        # Checks read the value as later steps would, and may query it. No head names it yet.
        with engine.registry.catalog.write(durable=False) as tx:
            engine.registry.commit(tx, product)
    value = Value(ref_of(product).hash, step.type, ref=ref_of(product))
    reports, ctx = [], engine.context(frame, step.name)
    for check, call in step.checks:
        if names is not None and check.name not in names:
            continue
        try:
            result = _verdict(engine, ctx, call, value)
        except AssertionError as error:
            result = CheckResult(False, str(error) or "an assertion failed")
        except Exception as error:
            frame.warn(step.name, f"check {check.name!r} raised", error)
            result = CheckResult(False, f"{type(error).__name__}: {error}")
        sample = [
            {str(column): _cell(cell) for column, cell in row.items()}
            for row in result.sample[:MAX_SAMPLE_ROWS]
        ]
        count = None if result.count is None else int(result.count)
        verdict = (bool(result.passed), mask_secrets(result.message)[:MAX_TEXT], count, sample)
        reports.append(CheckReport(check.name, check.blocking, *verdict))
    return tuple(reports)


def _verdict(engine: Engine, ctx: Context, call: Call, value: Value) -> CheckResult:
    (read,) = call.reads
    if sys.flags.optimize and relies_on_assert(call.fn):
        raise RuntimeError(
            "it relies on `assert`, which python -O and PYTHONOPTIMIZE remove. Run without them, "
            "or have it return a bool."
        )
    arguments = injected(engine.settings, call, ctx)
    arguments[read.param] = value.load(engine.registry, read.type)
    with running(RunningStep(ctx)):
        result = engine.settings.loop.call(call.fn, arguments, None)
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
