"""A yes covers all that an effect's arguments are made from, and no gate can be got round."""

import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path, PurePath

import pandas as pd
import pytest

from lazy_dagster import (
    Approval,
    AtMostOnce,
    Check,
    Context,
    Fallback,
    Map,
    Parallel,
    Plan,
    Step,
    from_artifact,
)
from lazy_dagster.runtime import DecisionError, Request, inspect_key, pending
from tests.drivers import KEY, RunFailed
from tests.runtime.bank import Bank, amount, only_wait, run


@dataclass
class Upload:
    file: PurePath


@pytest.mark.parametrize(
    ("kind", "wrap"),
    [
        (str, str),
        (bool, bool),
        (Upload, lambda path: Upload(PurePath(path))),
        (dict[str, str], lambda path: {"name": path.name}),
        (int, lambda path: len(path.read_text())),
    ],
)
def test_a_file_that_is_replaced_after_the_yes_is_not_sent(registry, tmp_path, kind, wrap):
    bank, file = Bank(), tmp_path / "orders.txt"

    def arrival(ctx: Context) -> kind:
        return wrap(ctx.wait_for_file(file, marker=file))

    def upload(arrival: kind, ctx: Context) -> str:
        return bank.take(ctx, file.read_text())

    plan = Plan("p", arrival, Approval("ok"), Step(upload, effect=AtMostOnce()))
    file.write_text("100")
    only_wait(run(plan, registry), "approval").approve(by="cfo")
    file.write_text("999")
    again = only_wait(run(plan, registry, mode="resume"), "approval")
    file.write_text("555")
    with pytest.raises(DecisionError, match=r"orders\.txt' has changed"):
        again.approve(by="cfo")
    assert again.decisions == []
    only_wait(run(plan, registry), "approval").approve(by="cfo")
    assert (run(plan, registry).status, bank.payments) == ("done", ["555"])


def test_a_file_that_is_replaced_just_before_the_effect_is_not_sent(registry, tmp_path):
    bank, file = Bank(), tmp_path / "orders.txt"

    def arrival(ctx: Context) -> str:
        return str(ctx.wait_for_file(file, marker=file))

    def meanwhile() -> int:
        return file.write_text("999")

    def upload(arrival: str, ctx: Context) -> str:
        return bank.take(ctx, Path(arrival).read_text())

    plan = Plan("p", arrival, Approval("ok"), meanwhile, Step(upload, effect=AtMostOnce()))
    file.write_text("100")
    only_wait(run(plan, registry), "approval").approve(by="cfo")
    assert (run(plan, registry).status, bank.payments) == ("paused", [])


def test_a_file_saved_again_with_the_same_data_disputes_no_effect(registry, tmp_path):
    bank, file = Bank(), tmp_path / "orders.txt"

    def amount(ctx: Context) -> int:
        return int(ctx.wait_for_file(file, marker=file).read_text())

    for text in ("100", "100\r\n"):
        file.write_text(text)
        assert run(Plan("p", amount, bank.step()), registry).status == "done"


def paying(world, shape):
    def payee() -> str:
        time.sleep(0.05)
        return world.get("payee", "acme")

    ask = Plan("ask", Approval("ok"), input=int)

    def sign_off(amount: int, ctx: Context) -> int:
        return ctx.run(ask, amount)

    def order(amount: int, payee: str, ctx: Context) -> tuple[int, str]:
        return ctx.run(ask, amount), payee

    def pay(amount: int, payee: str) -> None:
        world.did(payee)

    def pay_order(order: tuple[int, str]) -> None:
        world.did(order[1])

    def pay_both(both: dict) -> None:
        world.did(both["payee"])

    send, asking = Step(pay, effect=AtMostOnce()), Plan("asking", amount, Approval("ok"))
    nodes = {
        "inside a step": (payee, amount, sign_off, send),
        "passed through a step": (payee, amount, order, Step(pay_order, effect=AtMostOnce())),
        "parallel": (Parallel(asking, payee), send),
        "whole group": (Parallel(payee, asking, name="both"), Step(pay_both, effect=AtMostOnce())),
        "parallel step": (amount, Parallel(sign_off, payee), send),
    }
    return Plan("p", *nodes[shape])


@pytest.mark.parametrize(
    "shape", ["inside a step", "passed through a step", "parallel", "whole group", "parallel step"]
)
def test_a_yes_covers_enclosing_and_parallel_values(driver, registry, world, shape):
    plan = paying(world, shape)
    (wait,) = driver.run(plan).pending
    assert registry.get(wait.covers["payee"]) == "acme"
    wait.approve(by="cfo")
    world.set("payee", "other")
    (wait,) = driver.run(plan, mode="fresh").pending
    assert (registry.get(wait.covers["payee"]), world.log) == ("other", [])
    wait.approve(by="cfo")
    assert (driver.run(plan).status, world.log) == ("done", ["other"])


def test_a_step_that_has_had_its_yes_asks_again_when_a_covered_value_changes(registry, world):
    plan = paying(world, "inside a step")
    only_wait(run(plan, registry), "approval").approve(by="cfo")
    run(plan, registry, select=["sign_off"])
    assert inspect_key(plan, registry, KEY).nodes["sign_off"].state == "kept"
    world.set("payee", "other")
    run(plan, registry, select=["payee"], mode="fresh")
    only_wait(run(plan, registry), "approval")
    assert world.log == []


def test_a_yes_inside_a_step_covers_what_the_step_has_fetched(registry, world):
    ask, send = Plan("ask", Approval("ok"), input=int), Plan("send", Bank().step(), input=int)

    def settle(amount: int, ctx: Context) -> str:
        fee = ctx.checkpoint("fee", lambda: world.get("fee", 1), int)
        return ctx.run(send, ctx.run(ask, amount) + fee)

    only_wait(run(Plan("p", amount, settle), registry), "approval").approve(by="cfo")
    world.set("fee", 900)
    wait = only_wait(run(Plan("p", amount, settle), registry, mode="fresh"), "approval")
    assert registry.get(wait.covers["fee"]) == 900


def test_a_yes_covers_a_head_that_a_later_steps_plan_reads(registry):
    bank = Bank()
    send = Plan("send", bank.step(inputs={"amount": from_artifact("desk/fee")}))

    def settle(ctx: Context) -> str:
        return ctx.run(send)

    plan = Plan("p", amount, Approval("ok"), settle)
    registry.publish("desk/fee", 1)
    only_wait(run(plan, registry), "approval").approve(by="cfo")
    registry.publish("desk/fee", 900)
    only_wait(run(plan, registry), "approval").approve(by="cfo")
    assert (run(plan, registry).status, bank.payments) == ("done", [900])


def test_a_file_that_is_named_far_down_a_table_is_an_input_of_the_step_that_opens_it(
    registry, tmp_path
):
    file = tmp_path / "late.txt"

    def listing(ctx: Context) -> pd.DataFrame:
        return pd.DataFrame({"path": [""] * 500 + [str(ctx.wait_for_file(file, marker=file))]})

    def content(listing: pd.DataFrame) -> str:
        return Path(listing.path.iloc[-1]).read_text()

    for text in ("100", "999"):
        file.write_text(text)
        assert run(Plan("p", listing, content), registry, mode="resume").value == text


@pytest.mark.parametrize("inside_a_step", [False, True])
@pytest.mark.parametrize("key", [None, "2015-01-03"])
def test_a_yes_is_void_once_a_partition_that_it_covered_is_gone(registry, bank, key, inside_a_step):
    def pay(days: list[int], ctx: Context) -> str:
        return bank.take(ctx, sum(days))

    def paying():
        days = from_artifact("desk/day", window=key and 2, allow_missing=True)
        return Step(pay, effect=AtMostOnce(), inputs={"days": days})

    def settle(ctx: Context) -> str:
        return ctx.run(Plan("inner", paying()))

    plan = Plan("p", amount, Approval("ok"), settle if inside_a_step else paying())
    for day, value in (("2015-01-01", 1000), ("2015-01-02", -900)):
        registry.publish("desk/day", value, partition=day)
    only_wait(run(plan, registry, key), "approval").approve(by="cfo")
    registry.rm("desk/day", "2015-01-02")
    again = only_wait(run(plan, registry, key, mode="resume"), "approval")
    assert bank.payments == []
    again.approve(by="cfo")
    assert (run(plan, registry, key, mode="resume").status, bank.payments) == ("done", [1000])


def test_a_value_that_moves_to_another_partition_is_another_value(registry, bank):
    def pay(owed: dict[str, int], ctx: Context) -> str:
        return bank.take(ctx, owed)

    def move(old, new):
        registry.rm("desk/owed", old), registry.publish("desk/owed", 400, partition=new)

    step = Step(pay, effect=AtMostOnce(), inputs={"owed": from_artifact("desk/owed")})
    plan = Plan("p", amount, Approval("ok"), step)
    registry.publish("desk/owed", 400, partition="rent")
    only_wait(run(plan, registry, None), "approval").approve(by="cfo")
    move("rent", "fees")
    only_wait(run(plan, registry, None, mode="resume"), "approval").approve(by="cfo")
    run(plan, registry, None, mode="resume")
    move("fees", "tax")
    only_wait(run(plan, registry, None, mode="resume"), "approval").approve(by="cfo")
    only_wait(run(plan, registry, None, mode="resume"), "changed")
    assert bank.payments == [{"fees": 400}]


@pytest.mark.parametrize("edit", ["swap", "drop"])
def test_a_deploy_that_swaps_or_drops_covered_values_asks_again(registry, bank, edit):
    def plan(**values):
        def pay(ctx: Context, account: int = 0, cents: int = 0) -> str:
            return bank.take(ctx, (account, cents))

        def giving(value):
            def give() -> int:
                return value

            return give

        steps = [Step(giving(value), name) for name, value in values.items()]
        inputs = dict(zip(("account", "cents"), values, strict=False))
        return Plan("p", *steps, Approval("ok"), Step(pay, effect=AtMostOnce(), inputs=inputs))

    only_wait(run(plan(a=7, b=9000), registry), "approval").approve(by="cfo")
    only_wait(run(plan(x=9000, y=7) if edit == "swap" else plan(a=7), registry), "approval")
    assert bank.payments == []


def test_a_value_that_is_published_between_the_yes_and_the_effect_is_not_sent(registry, bank):
    plan = Plan("p", Step(amount, "asked"), Approval("ok"), amount, bank.step())
    only_wait(run(plan, registry), "approval").approve(by="cfo")
    run(plan, registry, select=["ok", "amount"])
    registry.publish("p/amount", 99999, partition=KEY)
    assert "moved by hand" in run(plan, registry).reason
    assert bank.payments == []


def test_an_incomplete_window_hides_no_value_of_the_same_name_from_a_yes(registry, bank):
    def week(days: list[int]) -> int:
        return sum(days)

    paying = bank.step(inputs={"amount": from_artifact("desk/sum")})
    past = Step(week, inputs={"days": from_artifact("desk/sum", window=7)})
    plan = Plan("p", Approval("ok"), paying, Fallback(past, amount))
    registry.publish("desk/sum", 100, partition=KEY)
    only_wait(run(plan, registry), "approval").approve(by="cfo")
    registry.publish("desk/sum", 999999, partition=KEY)
    only_wait(run(plan, registry), "approval")


def test_an_effect_does_not_send_what_is_left_of_the_approved_files(registry, bank, tmp_path):
    files = [tmp_path / "charge.txt", tmp_path / "credit.txt"]

    def arrival(ctx: Context) -> list[str]:
        return [str(ctx.wait_for_file(file, marker=file)) for file in files]

    def upload(arrival: list[str], ctx: Context) -> str:
        return bank.take(ctx, [file.read_text() for file in files if file.exists()])

    plan = Plan("p", arrival, Approval("ok"), Step(upload, effect=AtMostOnce()))
    files[0].write_text("1000"), files[1].write_text("-900")
    only_wait(run(plan, registry), "approval").approve(by="cfo")
    files[1].unlink()
    assert "credit.txt has gone" in only_wait(run(plan, registry), "file").reason
    assert bank.payments == []


@pytest.mark.parametrize("names", [["a"], ["a", "b", "c"], ["x", "y"]])
def test_no_edit_that_leaves_the_values_lifts_a_rejection(registry, names):
    def plan(names):
        def report(_value: int) -> int:
            return 1

        later = [Step(report, f"{name}_report", inputs={"_value": name}) for name in names]
        return Plan("p", *(Step(amount, name) for name in names), Approval("ok"), *later)

    only_wait(run(plan(["a", "b"]), registry), "approval").reject(by="cfo")
    assert run(plan(names), registry).status == "rejected"


def test_parallel_approvals_do_not_wait_for_each_other(registry, world):
    def branch(name):
        return Plan(
            f"{name}_branch", world.source(name), Approval(f"{name}_ok"), world.step(f"{name}2")
        )

    def pay(a: int, b: int, a2: int, b2: int) -> None: ...

    plan = Plan("p", Parallel(branch("a"), branch("b")), Step(pay, effect=AtMostOnce()))
    waits = run(plan, registry).pending
    assert [sorted(wait.covers) for wait in waits] == [["a", "b"], ["a", "b"]]
    for wait in waits:
        wait.approve(by="cfo")
    assert run(plan, registry).status == "done"


def test_a_yes_to_an_item_outlives_a_change_to_the_list(registry, tmp_path):
    bank, file = Bank(), tmp_path / "bills.txt"

    def bills(ctx: Context) -> list[int]:
        return [int(line) for line in ctx.wait_for_file(file, marker=file).read_text().split()]

    def count(bills: list[int]) -> int:
        return len(bills)

    plan = Plan("p", bills, Map(Plan("one", Approval("ok"), bank.step()), key=str), count)
    file.write_text("1 2")
    run(plan, registry).pending[0].approve(by="cfo")
    file.write_text("1 2 3")
    assert [wait.scope for wait in run(plan, registry).pending] == ['["2"]', '["3"]']
    assert bank.payments == [1]


def test_a_value_that_is_rolled_back_while_its_key_waits_is_what_is_asked_about(
    driver, registry, world
):
    def pay(amount: int) -> None:
        world.did(f"pay {amount}")

    plan = Plan("p", world.source("amount", 5), Approval("ok"), Step(pay, effect=AtMostOnce()))
    driver.run(plan)
    world.set("amount", 5000)
    (wait,) = driver.run(plan, mode="fresh").pending
    registry.rollback("p/amount", KEY)
    wait.approve(by="cfo")
    (wait,) = driver.run(plan, mode="resume", select=["ok", "pay"]).pending
    assert registry.get(wait.covers["amount"]) == 5
    wait.approve(by="cfo")
    driver.run(plan, mode="resume")
    assert world.log == ["amount", "amount", "pay 5"]


def test_a_head_set_by_hand_passes_no_check_and_no_approval_by_itself(registry):
    bank = Bank()
    limited = Step(amount, checks=[Check(lambda amount: amount < 1000, "limit")])
    plan = Plan("p", limited, Approval("first"), Approval("second"), bank.step())
    only_wait(run(plan, registry), "approval").approve(by="cfo")
    only_wait(run(plan, registry), "approval").approve(by="ceo")
    registry.publish("p/first", 5000, partition=KEY)
    assert "moved by hand" in run(plan, registry).reason
    registry.rollback("p/first", KEY)
    registry.publish("p/amount", 5000, partition=KEY)
    assert ("'limit' failed" in run(plan, registry).reason, bank.payments) == (True, [])


@pytest.mark.parametrize("gate", ["approval", "check", None])
def test_a_gate_inside_a_step_that_has_never_run_holds_back_later_steps(driver, world, gate):
    nodes = {
        "approval": Approval("ok"),
        "check": Step(amount, checks=[Check(lambda amount: True, "any")]),
    }
    inner = Plan("inner", world.source("first"), *filter(None, [nodes.get(gate)]))

    def host(ctx: Context) -> int:
        return ctx.run(inner)

    plan = Plan("p", host, world.source("later"))
    if gate:
        with pytest.raises(RunFailed, match="'host' has not run"):
            driver.run(plan, select=["later"])
    else:
        driver.run(plan, select=["later"])
    assert world.log == ([] if gate else ["later"])


def test_a_runner_does_not_pay_past_an_approval_that_was_deployed_meanwhile(registry):
    bank = Bank()
    with Request(Plan("p", amount, bank.step()), registry) as old:
        old.open([KEY])
        wait = only_wait(run(Plan("p", amount, Approval("ok"), bank.step()), registry), "approval")
        assert "other code waits at p/ok" in old.run(KEY).reason
    assert (bank.payments, pending(registry)) == ([], [wait])


CHECKS = """
from lazy_dagster import Check, Plan, PlanFailed, Step
def amount() -> int: return 5
def require(amount): assert amount < 3
def bare(amount: int) -> None: assert amount < 3
def then_true(amount: int) -> bool:
    assert amount < 3
    return True
def by_helper(amount: int) -> bool: return require(amount) is None
def verdict(amount: int) -> bool: return amount > 3
def raising(amount: int) -> None:
    if amount < 3: raise ValueError
for check in (bare, then_true, by_helper, verdict, raising):
    try: print(Plan(check.__name__, Step(amount, checks=[check])).run().status)
    except PlanFailed as failure: print("PYTHONOPTIMIZE" in str(failure))
"""


def test_a_check_that_has_lost_its_assert_does_not_pass(tmp_path, monkeypatch):
    monkeypatch.setenv("LAZY_DAGSTER_HOME", str(tmp_path / "home"))
    (tmp_path / "job.py").write_text(CHECKS)
    done = subprocess.run(
        [sys.executable, "-O", "job.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.split() == ["True", "True", "True", "done", "done"], done.stderr
