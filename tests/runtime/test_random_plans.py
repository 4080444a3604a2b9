"""Random nested plans, failed, paused and resumed at random, against a plain evaluation."""

import itertools
import random
from collections import Counter

from hypothesis import HealthCheck, given, settings, strategies as st

from lazy_dagster import (
    Approval,
    AtLeastOnce,
    AtMostOnce,
    Context,
    Fallback,
    Loop,
    Map,
    NotPerformed,
    Parallel,
    Plan,
    PlanFailed,
    PlanPaused,
    Route,
    Step,
    from_previous_round,
)
from lazy_dagster.journal.reasons import Cause
from lazy_dagster.runtime import inspect_key, pending
from lazy_dagster.runtime.status import status_of

OPTIONS = {
    "plain": {},
    "pure": {"pure": True},
    "once": {"effect": AtMostOnce()},
    "again": {"effect": AtLeastOnce()},
}
SHAPES = st.recursive(
    st.tuples(st.sampled_from([*OPTIONS, "approval"])),
    lambda inner: st.one_of(
        st.tuples(st.sampled_from(["chain", "route", "parallel"]), inner, inner),
        st.tuples(st.sampled_from(["map", "loop", "fallback", "hosted"]), inner),
    ),
    max_leaves=8,
)


def evaluate(shape, x, done):
    """The meaning of a shape, from one integer to another. `done` counts the steps it takes."""
    match shape:
        case ("approval",):
            return x
        case (kind,):
            done[kind] += 1
            return x * 3 + len(kind)
        case ("chain", first, second):
            return evaluate(second, evaluate(first, x, done), done)
        case ("route", even, odd):
            return evaluate(odd if x % 2 else even, x, done)
        case ("parallel", left, right):
            return evaluate(left, x, done) - 2 * evaluate(right, x, done)
        case ("map", body):
            return evaluate(body, x, done) - 2 * evaluate(body, x + 1, done)
        case ("loop", body):
            return evaluate(body, x + evaluate(body, x, done), done)
        case ("fallback" | "hosted", body):
            return evaluate(body, x, done)


class Builder:
    """Declares a shape. Its steps fail and pause as `mishaps` says, and log what they complete."""

    def __init__(self, mishaps):
        self.called = []
        self.mishaps, self.completed, self.numbers = list(mishaps), [], itertools.count()

    def __fingerprint__(self):
        return None

    def name(self):
        return f"n{next(self.numbers)}"

    def step(self, fn, **options):
        return Step(fn, self.name(), **options)

    def chain(self, *nodes):
        return Plan(self.name(), *nodes)

    def leaf(self, kind):
        def leaf(x: int, ctx: Context) -> int:
            self.called.append((ctx.step, ctx.scope))
            mishap = next(iter(self.mishaps[-1:]), None)
            del self.mishaps[-1:]
            if mishap == "pause" and kind != "once":
                raise PlanPaused("not yet")
            if mishap:
                raise NotPerformed
            self.completed.append((kind, ctx.step, ctx.scope))
            return x * 3 + len(kind)

        return self.step(leaf, **OPTIONS[kind])

    def build(self, shape):
        def pair(x: int) -> list[int]:
            return [x, x + 1]

        def difference(x: list[int] | dict) -> int:
            left, right = x.values() if isinstance(x, dict) else x
            return left - 2 * right

        def carry(x: int, last: int) -> int:
            return x + last

        def down() -> int:
            raise ConnectionError

        def hosted(x: int, ctx: Context) -> int:
            return ctx.run(tool, x)

        inner = [self.build(part) for part in shape[1:]]
        match shape[0]:
            case "approval":
                return Approval(self.name())
            case "chain":
                return self.chain(*inner)
            case "route":
                return Route({(lambda x: x % 2): inner[1]}, default=inner[0], name=self.name())
            case "parallel":
                return self.chain(Parallel(*inner, name=self.name()), self.step(difference))
            case "map":
                each = Map(inner[0], key=str, concurrency=2, name=self.name())
                return self.chain(self.step(pair), each, self.step(difference))
            case "loop":
                name = self.name()
                start = self.step(carry, inputs={"last": from_previous_round(name, default=0)})
                body = Plan(self.name(), start, inner[0])
                return Loop(
                    body, until=lambda: False, max_iterations=2, on_exhausted="last", name=name
                )
            case "fallback":
                return Fallback(self.step(down), inner[0], name=self.name())
            case "hosted":
                tool = Plan(self.name(), inner[0], input=int)
                return self.step(hosted)
        return self.leaf(shape[0])


def assert_run_did_as_forecast(forecast, result, called, select):
    """What `why` keeps is not run and has that value. What it finds ready to run does run."""
    happened = {(report.name, report.scope): report for report in result.steps}
    assert forecast.pass_ in (0, result.pass_)
    for report in forecast.steps:
        address, actual = (report.name, report.scope), happened.get((report.name, report.scope))
        if report.has_value:
            assert address not in called
            assert not actual or (actual.state, actual.hash) == ("kept", report.hash)
        elif actual and actual.state == "kept" and report.cause is not Cause.ANCESTOR:
            # Only running tells that an effect is recalled, or that all inside a node is.
            inside = forecast.wiring.nodes[report.name].children
            assert inside or actual.reason == "the effect has already happened"
    if forecast.status == "done":
        assert (result.status, called) == ("done", [])
    elif select is None:
        assert any(report.state != "kept" or report.reason for report in result.steps)


KEYS = itertools.count()


@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=120,
    suppress_health_check=list(HealthCheck),
)
@given(
    shapes=st.lists(SHAPES, min_size=1, max_size=3),
    x=st.integers(0, 9),
    mishaps=st.lists(st.sampled_from([None, "fail", "pause"]), max_size=12),
    seed=st.integers(0, 99),
)
def test_a_disturbed_run_agrees_with_a_plain_evaluation(registry, shapes, x, mishaps, seed):
    builder, key, chance = Builder(mishaps), str(next(KEYS)), random.Random(seed)
    plan = Plan("p", *map(builder.build, shapes), input=int)
    expected, steps = x, Counter()
    for shape in shapes:
        expected = evaluate(shape, expected, steps)

    def attempt(mode, select=None):
        forecast = inspect_key(plan, registry, key, mode=mode, select=select)
        before, calls = status_of(registry, "p", key), len(builder.called)
        try:
            result = plan.run(key, registry=registry, input=x, mode=mode, select=select)
        except PlanFailed as failure:
            assert select or "NotPerformed" in failure.problem
            result = failure.result
        assert_run_did_as_forecast(forecast, result, builder.called[calls:], select)
        after = status_of(registry, "p", key)
        if select is None:
            assert after.state == result.status == inspect_key(plan, registry, key).status
            assert (after.pass_.number, after.pending) == (result.pass_, result.pending)
        elif not any(report.state == "ran" or report.pauses for report in result.steps):
            refused = result.error and "its ancestor" in result.error.problem
            assert not (refused and len(builder.called) == calls) or after == before
        for item in result.pending:
            assert item.kind in ("poll", "approval")
            if item.kind == "approval":
                item.approve(by="treasury")
        return result

    def finish():
        for _ in range(200):
            if chance.random() < 0.3:
                attempt("resume", [chance.choice(plan.wiring.selectable)])
            if (result := attempt("resume")).status == "done":
                return result.value
        raise AssertionError("it does not finish")

    assert finish() == expected
    assert Counter(kind for kind, *_ in builder.completed) == steps
    assert pending(registry, "p", key) == []

    # A new pass runs the plain steps again, and no others.
    builder.completed.clear()
    builder.mishaps += mishaps
    attempt("fresh")
    assert finish() == expected
    assert [kind for kind, *_ in builder.completed] == ["plain"] * steps["plain"]
