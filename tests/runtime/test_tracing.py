"""One trace for each run of a key."""

import subprocess
import sys

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from lazy_dagster import Approval, Context, Cost, Map, Parallel, Plan, PlanFailed, Registry
from lazy_dagster.registry import generate_key


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter.get_finished_spans


def test_spans_nest_as_the_plan_does_across_threads(registry, world, spans):
    async def ask(x: int, ctx: Context) -> int:
        usage = Cost(input_tokens=10, output_tokens=2, cache_read_tokens=5, usd=0.5)
        return ctx.checkpoint("turn", lambda: ctx.spend(usage) or x, int)

    each = Map(ask, over=[1, 2], concurrency=2, name="asks")
    Plan("p", Parallel(world.source("a"), each, name="both"), Approval("ok")).run(registry=registry)

    names = {span.context.span_id: span.name for span in spans()}
    tree = {
        (s.name, s.parent and names[s.parent.span_id], s.attributes["lazy_dagster.state"])
        for s in spans()
    }
    assert tree == {
        ("p", None, "paused"),
        ("p/both", "p", "ran"),
        ("p/a", "p/both", "ran"),
        ("p/asks", "p/both", "ran"),
        ("p/ask", "p/asks", "ran"),
        ("p/ask.checkpoint", "p/ask", "ran"),
        ("p/ok", "p", "paused"),
    }
    assert len({span.context.trace_id for span in spans()}) == 1
    assert all(span.status.is_ok for span in spans())
    assert sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in spans()) == 30
    assert sum(span.attributes.get("lazy_dagster.usd", 0) for span in spans()) == 1.0


@pytest.mark.parametrize("encrypted", [False, True])
def test_a_failure_is_an_error_whose_text_is_kept_only_in_the_clear(
    tmp_path, world, spans, encrypted
):
    world.breaks("a")
    key = generate_key() if encrypted else None
    with Registry(tmp_path / "traced", key=key) as registry, pytest.raises(PlanFailed):
        Plan("p", world.source("a")).run(registry=registry)
    assert [span.attributes["error.type"] for span in spans() if not span.status.is_ok] == [
        "OSError"
    ] * 2
    assert all(("a is broken" in span.to_json()) != encrypted for span in spans())


def test_a_run_imports_no_opentelemetry():
    code = (
        "import sys; from lazy_dagster import Plan\n"
        "def one() -> int: return 1\n"
        "print(Plan('p', one).run().value, 'opentelemetry' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1 False\n"
