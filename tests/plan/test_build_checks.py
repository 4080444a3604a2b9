"""Every fault that building a plan finds, with what it says."""

import enum
import socket
from collections.abc import Iterator
from typing import Literal

import pandas as pd
import pytest
from pydantic import BaseModel, SecretStr

from lazy_dagster import (
    Approval,
    AtLeastOnce,
    AtMostOnce,
    Check,
    Context,
    Fallback,
    Loop,
    Map,
    Parallel,
    Plan,
    PlanError,
    Retry,
    Route,
    Step,
    from_artifact,
    from_previous_round,
    from_step,
)


class Triage(BaseModel):
    category: Literal["urgent", "normal"]


class Side(enum.Enum):
    BUY = "buy"
    SELL = "sell"


# fmt: off
def number() -> int: ...
def numbers() -> list[int]: ...
def settlement() -> int: ...
def double(x: int) -> int: ...
def halve(x: int) -> int: ...
def shout(text: str) -> str: ...
def triage() -> Triage: ...
def side() -> Side: ...
def flag() -> bool: ...
def untyped(x) -> int: ...
def no_return(): ...
def connection() -> socket.socket: ...
def takes_connection(x: socket.socket) -> int: ...
def nothing() -> None: ...
def misspelt(setlement: int) -> int: ...
def two(x: int, y: int) -> int: ...
def reads_double(double: int) -> int: ...
def positional(x: int, /) -> int: ...
def forward() -> "Undefined": ...  # noqa: F821
def pay(x: int, ctx: Context) -> int: ...
def is_text(value: str) -> bool: ...
def frame(x: pd.DataFrame) -> int: ...
def generator() -> Iterator[int]: yield 1
# fmt: on


def reading(source, target=double):
    return Step(target, inputs={"text" if target is shout else "x": source})


def loop(*nodes):
    return Loop(Plan("body", *nodes), until=lambda x: True)


FAULTS = [
    (lambda: [number, untyped], "p/untyped: parameter 'x' has no annotation"),
    (lambda: [no_return], "p/no_return: it has no return annotation"),
    (lambda: [forward], "annotations cannot be read: name 'Undefined'"),
    (lambda: [connection], "p/connection: its result cannot be stored"),
    (lambda: [takes_connection], "parameter 'x' is the plan's input"),
    (lambda: [generator], "it is a generator"),
    (lambda: [nothing], "it returns None, so it must exist for its effect"),
    (lambda: [number, positional], "positional-only"),
    (lambda: [number, shout], "'text' wants str, but 'number' gives int"),
    (lambda: [number, frame], "wants DataFrame, but 'number' gives int"),
    (lambda: [settlement, misspelt], "matches no earlier step. Did you mean 'settlement'?"),
    (lambda: [number, two], "parameter 'y' matches no earlier step"),
    (lambda: [number, reads_double, double], "names a node that does not come before"),
    (lambda: [number, Parallel(double, reads_double)], "names a node that does not come before"),
    (lambda: [number, reading(from_step("numbr"))], "reads 'numbr', which matches no earlier"),
    (lambda: [number, reading(3)], "inputs['x'] is 3. Use from_step()"),
    (lambda: [number, Step(double, inputs={"z": "number"})], "'z', which is not a parameter"),
    (lambda: [number, double, double], "duplicate name: 'double' is used twice"),
    (lambda: [Step(number, produces="p/double"), double], "Pass another produces="),
    (
        lambda: [number, Step(pay, effect=AtMostOnce("a")), Step(double, effect=AtMostOnce("a"))],
        "Pass another id=",
    ),
    (lambda: [Step(number, "a b")], "a name must be letters, digits and underscores"),
    (list, "a Plan needs at least one node"),
    (lambda: [Parallel()], "a Parallel needs at least one node"),
    (lambda: [Fallback()], "a Fallback needs at least one node"),
    (lambda: [Route(triage, {"urgent": number}, by="category")], "no branch covers ['normal']"),
    (lambda: [Route(side, {Side.BUY: number})], "no branch covers [<Side.SELL: 'sell'>]"),
    (lambda: [Route(flag, {True: number})], "no branch covers [False]"),
    (lambda: [Route(flag, {1: number}, default=numbers)], "no verdict can take the branches [1]"),
    (lambda: [Route(triage, {"a": number}, by="kind")], "by='kind' is not a field of Triage"),
    (lambda: [Route(triage, {"urgent": number})], "Name the label's field in by="),
    (lambda: [number, Route({lambda x: x > 1: double})], "predicates need a default="),
    (
        lambda: [number, Route(flag, {True: double, False: halve}, name="r"), reads_double],
        "'double', which is inside 'r' and may not have run. Read 'r' instead",
    ),
    (lambda: [Route(flag, {True: number, False: numbers}), double], "wants int, but"),
    (lambda: [number, Fallback(double, halve), reads_double], "inside 'fallback'"),
    (lambda: [number, Map(double)], "a Map runs over a list or a tuple, not int"),
    (lambda: [numbers, Map(shout)], "wants str"),
    (lambda: [numbers, Map(Step(pay, effect=AtLeastOnce()))], "a Map of effects needs key="),
    (lambda: [numbers, Map(double, concurrency=0)], "concurrency must be above zero"),
    (lambda: [numbers, Map(Step(double, produces="x"))], "has no head. Remove produces="),
    (lambda: [Loop(number, until=bool_of, max_iterations=0)], "max_iterations must be above"),
    (lambda: [Loop(number, until=bool_of, on_exhausted="skip")], 'be "fail" or "last"'),
    (lambda: [reading(from_previous_round("double", 0))], "previous round, but is in no Loop"),
    (lambda: [loop(reading(from_previous_round("double")))], "no value in the first round"),
    (lambda: [loop(reading(from_previous_round("other", 0)))], "'other' is not among its loop's"),
    (
        lambda: [loop(reading(from_previous_round("halve", 0)), Fallback(halve, number))],
        "'halve' is not among its loop's",
    ),
    (
        lambda: [loop(reading(from_previous_round("number", ""), shout), number)],
        "it wants str, but last round's 'number' is int",
    ),
    (
        lambda: [
            loop(
                reading(from_previous_round("inner", 0), halve),
                Loop(reading(from_previous_round("inner", 0)), until=bool_of, name="inner"),
            )
        ],
        "'inner' recalls itself too",
    ),
    (lambda: [reading(from_artifact("a/b", window=3))], "reads a window. Declare dict[str, T]"),
    (lambda: [reading(from_artifact("a/b", allow_missing=True))], "Declare it int | None"),
    (lambda: [number, reading(from_artifact("p/number"))], "this plan's own 'number'"),
    (lambda: [number, reading(from_artifact("p/numbr"))], "no step of this plan. Did you mean"),
    (lambda: [Step(number, effect=AtMostOnce)], "Pass AtMostOnce() or AtLeastOnce(), called"),
    (lambda: [Step(number, effect=AtMostOnce(), pure=True)], "both pure and an effect"),
    (
        lambda: [Step(number, effect=AtMostOnce(reconcile=double))],
        "double takes 'x', which is no parameter of the step",
    ),
    (lambda: [Step(number, timeout=0)], "timeout must be above zero"),
    (lambda: [Step(number, timeout="5s")], "timeout must be seconds or a timedelta, not '5s'"),
    (lambda: [Step(number, retry="3")], "retry must be a count or a Retry"),
    (lambda: [Step(number, checks=[is_text])], "check 'is_text' wants str, but the step gives"),
    (lambda: [Step(number, checks=[two])], "check 'two' must take the step's value"),
    (lambda: [Step(number, checks=[lambda x: True])], "needs a plain name of its own"),
    (lambda: [Step(number, checks=[bool_of, Check(bool_of)])], "needs a plain name of its own"),
    (lambda: [number, Approval("ok", quorum=0)], "quorum must be above zero"),
    (lambda: [number, Approval("ok", expires=-1)], "expires must be above zero"),
    (lambda: [number, Approval("ok", form=dict)], "form must be a Pydantic model"),
    (lambda: [number, Plan("inner", shout, input=str)], "'input' wants str, but 'number' gives"),
]


def bool_of(x):
    return bool(x)


@pytest.mark.parametrize(("nodes", "message"), FAULTS, ids=[message for _, message in FAULTS])
def test_a_faulty_plan_is_not_built(nodes, message):
    with pytest.raises(PlanError) as raised:
        _ = Plan("p", *nodes()).wiring
    assert message in str(raised.value)


def test_one_error_lists_every_fault_with_its_line():
    with pytest.raises(PlanError) as raised:
        Plan("fx", settlement, misspelt, shout, nothing)
    assert str(raised.value).startswith("3 faults in this plan:")
    assert [(fault.where, str(fault.site)) for fault in raised.value.faults] == [
        (f"fx/{step.__name__}", f"test_build_checks.py:{step.__code__.co_firstlineno}")
        for step in (misspelt, shout, nothing)
    ]


def test_a_plans_own_settings_are_checked():
    with pytest.raises(PlanError, match="a name must be letters"):
        Plan("fx/daily", number)
    with pytest.raises(PlanError, match="timeout must be above zero"):
        Plan("fx", number, timeout=0)
    with pytest.raises(PlanError, match="its input cannot be stored"):
        Plan("fx", number, input=socket.socket)
    with pytest.raises(TypeError, match="a plan starts with its name"):
        Plan(number)


def test_nesting_is_bounded():
    node = Step(number)
    for depth in range(50):
        node = Fallback(node, name=f"level_{depth}")
    assert Plan("deep", *node.children).wiring.nodes["number"]
    with pytest.raises(PlanError, match="nest over 50 deep"):
        Plan("deeper", node)


def test_declarations_refuse_nonsense_at_once():
    with pytest.raises(TypeError, match="must be callable"):
        Step("rates")
    with pytest.raises(ValueError, match="nothing negative"):
        Retry(-1)
    with pytest.raises(ValueError, match="must be 0 to 100,000"):
        from_artifact("a/b", window=-1)


def test_a_default_that_the_previous_value_would_fit_must_say_which_is_meant(registry):
    def count() -> int:
        return 3

    def either(limit: int = 500) -> int:
        return limit

    def keyword(*, limit: int = 500) -> int:
        return limit

    with pytest.raises(PlanError, match="'limit' has a default, but 'count' would fit it too"):
        Plan("p", count, either).run(registry=registry)
    assert Plan("p", count, keyword).run(registry=registry).value == 500
    assert (
        Plan("p", count, Step(either, inputs={"limit": "count"})).run(registry=registry).value == 3
    )


def test_a_form_cannot_ask_for_a_secret():
    class Login(BaseModel):
        password: SecretStr

    with pytest.raises(PlanError, match="its form cannot be stored: password"):
        Plan("p", Approval("ok", form=Login))
