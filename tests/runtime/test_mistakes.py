"""Calls that look right to a newcomer either do what they seem to, or say what to write."""

import datetime as dt
from functools import partial
from pathlib import Path

import pytest

from lazy_dagster import Check, CodecError, Context, Plan, PlanFailed, Retry, Step, from_step
from lazy_dagster.runtime import DecisionError, due, pending


def amount() -> int:
    return 100


def total(amount: int, fee: int) -> list[int]:
    return [amount, fee]


def charge(fee: int, owed: int) -> list[int]:
    return [fee, owed]


def capped(owed: int, cap: int = 7) -> list[int]:
    return [owed, cap]


def waiting_for(path, **options):
    def read(ctx: Context) -> str:
        return ctx.wait_for_file(path, quiet=0, **options).read_text()

    return Plan("p", read)


@pytest.mark.parametrize(
    ("target", "value"),
    [
        (partial(total, fee=2), [100, 2]),
        (partial(total, amount=1, fee=2), [1, 2]),
        (partial(charge, fee=2), [2, 100]),
        (partial(capped, owed=2), [2, 7]),
    ],
)
def test_wiring_never_overrides_a_keyword_of_a_partial(registry, target, value):
    assert Plan("p", amount, target).run("k", registry=registry).value == value


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: Retry(on=[ValueError]), "a tuple of them"),
        (lambda: Step(amount, checks=bool), "checks takes a list"),
        (lambda: Step(amount, checks=Check(bool)), "checks takes a list"),
        (lambda: Step(amount, owners="team:ops"), "owners takes a list"),
        (lambda: from_step(amount), "the node's name"),
    ],
)
def test_a_declaration_of_the_wrong_shape_is_refused_at_once(mistake, advice):
    with pytest.raises(TypeError, match=advice):
        mistake()


def test_a_run_with_the_wrong_kind_of_argument_says_what_to_pass(registry, tmp_path):
    plan = Plan("p", amount)
    with pytest.raises(TypeError, match=r"Registry\(location\)"):
        plan.run("k", registry=tmp_path)
    with pytest.raises(TypeError, match=r"\['amount'\]"):
        plan.run("k", registry=registry, select="amount")
    with pytest.raises(ValueError, match=r"Pass its \.date\(\)"):
        plan.run(dt.datetime(2015, 1, 15), registry=registry)
    with pytest.raises(CodecError, match="input of the plan 'q'"):
        Plan("q", capped).run("k", registry=registry, input="3")
    with pytest.raises(TypeError, match="name the plan with text"):
        due(registry, plan)
    with pytest.raises(TypeError, match="name the key with text"):
        pending(registry, "p", dt.date(2015, 1, 15))


@pytest.mark.parametrize("inputs", [{"a": "x", "b": "y"}, {"x", "y"}, "xy"])
def test_inputs_that_are_no_list_are_not_paired_with_the_keys(registry, inputs):
    def echo(payee: str) -> str:
        return payee

    with pytest.raises(TypeError, match="a list in the order of the keys"):
        Plan("p", echo).run_many(["a", "b"], registry=registry, inputs=inputs)


def test_a_wait_for_a_file_cannot_be_approved(registry, tmp_path):
    (item,) = waiting_for(tmp_path / "absent").run("k", registry=registry).pending
    for answer in (item.approve, item.reject):
        with pytest.raises(DecisionError, match="of kind 'file', no approval"):
            answer(by="ops")


@pytest.mark.parametrize("path", ["s3://bucket/a.csv", Path("s3://bucket/a.csv"), "inbox/*.csv"])
def test_a_file_that_could_never_come_is_not_waited_for(registry, path):
    with pytest.raises(PlanFailed, match="not a URL or a pattern"):
        waiting_for(path).run("k", registry=registry)


def test_a_tilde_is_the_home_folder(registry, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    plan = waiting_for("~/a.csv", marker="~/a.ok")
    assert plan.run("k", registry=registry).status == "paused"
    (tmp_path / "a.csv").write_text("12")
    (tmp_path / "a.ok").touch()
    assert [wake.key for wake in due(registry, "p")] == ["k"]
    assert plan.run("k", registry=registry).value == "12"
