"""OpenTelemetry spans, if the application has set a tracer provider. They hold no values."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from lazy_dagster.runtime.cost import Cost
from lazy_dagster.runtime.halts import Failed, Halt

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer

    from lazy_dagster.runtime.checkpoints import Value
    from lazy_dagster.runtime.result import Result
    from lazy_dagster.runtime.signals import PlanFailed
    from lazy_dagster.runtime.walk import Walk

_costs: ContextVar[list[Cost] | None] = ContextVar("costs", default=None)


def tracer() -> Tracer | None:
    """Never imports OpenTelemetry: an application that traces has done so."""
    if "opentelemetry.trace" not in sys.modules:
        return None
    from opentelemetry import trace

    unset = isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    return None if unset else trace.get_tracer("lazy_dagster")


def key(walk: Walk, run: Callable[[Walk], Result]) -> Result:
    """Run a key, in the span that holds all its nodes' spans."""
    if not (traced := walk.request.tracer):
        return run(walk)
    with _span(traced, walk, walk.pass_.plan) as span:
        result = run(walk)
        _conclude(span, walk, result.status, result.error)
        return result


def node(walk: Walk, name: str, scope: str, settle: Callable[..., Value], *args: Any) -> Value:
    """Call `settle`, in a span of its own."""
    if not (traced := walk.request.tracer):
        return settle(*args)
    with _span(traced, walk, f"{walk.pass_.plan}/{name}") as span:
        span.set_attribute("lazy_dagster.scope", scope)
        try:
            value = settle(*args)
        except Halt as halt:
            _conclude(span, walk, halt.state, halt.error if isinstance(halt, Failed) else None)
            raise
        _conclude(span, walk, "ran" if value.ran else "kept", None)
        return value


def spent(amount: Cost) -> None:
    """Put a cost on the innermost span alone, so that a sum over spans counts it once."""
    if (costs := _costs.get()) is not None:
        costs.append(amount)


@contextmanager
def _span(traced: Tracer, walk: Walk, name: str) -> Iterator[Span]:
    about = dict(zip(("plan", "key", "pass"), walk.pass_.id, strict=True))
    about["run_id"] = walk.request.run_id or ""
    attributes: dict[str, Any] = {f"lazy_dagster.{k}": value for k, value in about.items() if value}
    costs: list[Cost] = []
    outer = _costs.set(costs)
    with traced.start_as_current_span(
        name, attributes=attributes, record_exception=False, set_status_on_exception=False
    ) as span:
        try:
            yield span
        finally:
            _costs.reset(outer)
            if costs:
                span.set_attributes(_usage(sum(costs, Cost())))


def _usage(cost: Cost) -> dict[str, Any]:
    cached = cost.cache_read_tokens + cost.cache_write_tokens
    return {
        "gen_ai.usage.input_tokens": cost.input_tokens + cached,  # The convention includes them.
        "gen_ai.usage.output_tokens": cost.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": cost.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": cost.cache_write_tokens,
    } | ({} if cost.usd is None else {"lazy_dagster.usd": cost.usd})


def _conclude(span: Span, walk: Walk, state: str, error: PlanFailed | None) -> None:
    from opentelemetry.trace import StatusCode

    span.set_attribute("lazy_dagster.state", state)
    if error:
        span.set_attribute("error.type", type(error.__cause__ or error).__name__)
        span.set_status(StatusCode.ERROR, None if walk.registry.encrypted else error.problem)
