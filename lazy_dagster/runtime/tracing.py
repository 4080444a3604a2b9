"""OpenTelemetry spans, if the application has set a tracer provider. They hold no values."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from lazy_dagster.journal.costs import Cost
from lazy_dagster.runtime.result import PlanFailed

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer

_costs: ContextVar[list[Cost] | None] = ContextVar("costs", default=None)


def tracer() -> Tracer | None:
    """Never imports OpenTelemetry: an application that traces has done so."""
    if "opentelemetry.trace" not in sys.modules:
        return None
    from opentelemetry import trace

    unset = isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    return None if unset else trace.get_tracer("lazy_dagster")


@contextmanager
def span(traced: Tracer, name: str, about: Mapping[str, Any]) -> Iterator[Span]:
    attributes = {f"lazy_dagster.{k}": value for k, value in about.items() if value is not None}
    costs: list[Cost] = []
    outer = _costs.set(costs)
    with traced.start_as_current_span(
        name, attributes=attributes, record_exception=False, set_status_on_exception=False
    ) as opened:
        try:
            yield opened
        finally:
            _costs.reset(outer)
            if costs:
                opened.set_attributes(_usage(sum(costs, Cost())))


def conclude(opened: Span, state: str, error: PlanFailed | None, encrypted: bool) -> None:
    from opentelemetry.trace import StatusCode

    opened.set_attribute("lazy_dagster.state", state)
    if error:
        opened.set_attribute("error.type", type(error.__cause__ or error).__name__)
        opened.set_status(StatusCode.ERROR, None if encrypted else error.problem)


def spent(amount: Cost) -> None:
    """Put a cost on the innermost span alone, so that a sum over spans counts it once."""
    if (costs := _costs.get()) is not None:
        costs.append(amount)


def _usage(cost: Cost) -> dict[str, Any]:
    cached = cost.cache_read_tokens + cost.cache_write_tokens
    return {
        "gen_ai.usage.input_tokens": cost.input_tokens + cached,  # The convention includes them.
        "gen_ai.usage.output_tokens": cost.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": cost.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": cost.cache_write_tokens,
    } | ({} if cost.usd is None else {"lazy_dagster.usd": cost.usd})
