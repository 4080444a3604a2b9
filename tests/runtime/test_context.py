"""A step's metadata and its partition, outside Dagster."""

from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pytest

from lazy_dagster import Context, Fallback, Plan, PlanFailed, Retry, Step


def measured(ctx: Context) -> int:
    ctx.metadata(rows=np.int64(3), sum=Decimal("1.5"), day=date(2015, 1, 2), top=[np.float32(2)])
    return 1


MEASURED = {"rows": 3, "sum": 1.5, "day": "2015-01-02", "top": [2.0]}


@pytest.mark.parametrize(
    "node",
    [
        Step(measured, pure=True),
        Fallback(measured),
        pytest.param(Step(measured, isolate=True), marks=pytest.mark.slow),
    ],
)
def test_metadata_stays_with_the_value(registry, node):
    for mode in ("auto", "resume", "fresh"):
        result = Plan("p", node).run("k", registry=registry, mode=mode)
        assert result.nodes[node.name].metadata == MEASURED


def test_metadata_of_a_failed_attempt_is_dropped(registry):
    calls = []

    def flaky(ctx: Context) -> int:
        calls.append(1)
        ctx.metadata(**{f"try_{len(calls)}": True})
        return 1 // (len(calls) - 1)

    result = Plan("p", Step(flaky, retry=Retry(1, delay=0))).run(registry=registry)
    assert result.nodes["flaky"].metadata == {"try_2": True}


def test_secrets_in_metadata_are_masked(registry, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "s3cr3t-value-123")

    def leaky(ctx: Context) -> int:
        ctx.metadata(sent={"urls": ["key=s3cr3t-value-123"]})
        return 1

    result = Plan("p", leaky).run(registry=registry)
    assert result.nodes["leaky"].metadata == {"sent": {"urls": ["key=***"]}}


def test_an_hour_has_a_window(registry):
    def end(ctx: Context) -> datetime:
        return ctx.window.end

    value = Plan("p", end).run("2015-01-02-23:00", registry=registry).value
    assert value == datetime(2015, 1, 3, tzinfo=UTC)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda ctx: ctx.window, "has no time window"),
        (lambda ctx: ctx.dimensions, "has no dimensions"),
        (lambda ctx: ctx.dagster, "only in a Dagster run"),
        (lambda ctx: ctx.metadata(thing=object()), "metadata 'thing' is a object"),
    ],
)
def test_what_a_run_cannot_give_is_named(registry, ask, message):
    def asks(ctx: Context) -> str:
        return str(ask(ctx))

    with pytest.raises(PlanFailed, match=message):
        Plan("p", asks).run("k", registry=registry)
