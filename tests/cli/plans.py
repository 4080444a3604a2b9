"""The user's code in these tests. It is copied into an empty project; files there steer it."""

import os
from decimal import Decimal
from pathlib import Path
from threading import Barrier

import pandas as pd
from pydantic import BaseModel

from lazy_dagster import (
    Approval,
    AtMostOnce,
    Check,
    CheckResult,
    Context,
    Cost,
    Map,
    Plan,
    PlanPaused,
    Route,
    Step,
    Stop,
)

HOSTILE = "[bold red]x[/] :smile: \x1b[2J\x1b]0;title\x07\u202e <b>|&"


def note_call(what: str) -> None:
    with open("calls", "a") as calls:
        print(what, file=calls)


def rates(ctx: Context) -> pd.DataFrame:
    note_call(f"rates {ctx.key}")
    print("a step's own print")
    password = "hunter" + "2"
    if Path(f"fail-{ctx.key}").exists():
        raise ConnectionError(f"the feed refused {len(password)} characters")
    if Path(f"interrupt-{ctx.key}").exists():
        raise KeyboardInterrupt
    if Path(f"stop-{ctx.key}").exists():
        raise Stop("a holiday")
    if Path(f"wait-{ctx.key}").exists():
        raise PlanPaused("the feed is late")
    sign = -1 if Path(f"spoil-{ctx.key}").exists() else 1
    return pd.DataFrame({"currency": ["CHF", "USD"], "rate": [sign * ctx.date.day, 1.5]})


def positive(rates: pd.DataFrame) -> CheckResult:
    bad = rates[rates["rate"] <= 0]
    return CheckResult(bad.empty, "a rate is not positive", len(bad), bad.to_dict("records"))


def modest(rates: pd.DataFrame) -> bool:
    return bool(rates["rate"].max() < 30)


def is_high(rates: pd.DataFrame) -> bool:
    return bool(rates["rate"].max() > 10)


def explain(rates: pd.DataFrame, ctx: Context) -> str:
    ctx.spend(Cost(1000, 200, usd=0.25), model="any")
    return "high"


def shrug(rates: pd.DataFrame) -> str:
    return "low"


fx = Plan(
    "fx",
    Step(rates, checks=[positive, Check(modest, blocking=False)]),
    Route(is_high, {True: Step(explain), False: Step(shrug)}, name="commentary"),
)


class Invoice(BaseModel):
    payee: str
    amount: Decimal


def invoice(given: Invoice) -> Invoice:
    return given


def transfer(invoice: Invoice) -> str:
    note_call(f"paid {invoice.amount}")
    if Path("drop").exists():
        raise TimeoutError("no reply")
    if Path("crash").exists():
        os._exit(9)
    return "receipt"


def file_away(transfer: str) -> str:
    return f"filed {transfer}"


pay = Plan("pay", invoice, Approval("sign_off"), Step(transfer, effect=AtMostOnce()), file_away)


class Limit(BaseModel):
    limit: int


board = Plan("board", invoice, Approval("vote", quorum=2, form=Limit))


def square(number: int) -> int:
    if number == 70 and Path("fail").exists():
        raise ArithmeticError("seventy")
    return number**2


squares = Plan("squares", Map(square, over=list(range(100)), name="all"))


def invite(guest: str) -> str:
    return f"Dear {guest}"


invitations = Plan(
    "invitations", Map(Plan("each", Approval("vet"), invite), over=["Ann", "Bo"], name="guests")
)


def overtaken(ctx: Context) -> str:
    """The 1st is interrupted while the 3rd runs, after the 2nd has finished."""
    note_call(ctx.key)
    if Path("interrupt").exists() and ctx.date.day != 2:
        if ctx.date.day <= 3:
            _BOTH_STARTED.wait(60)
        raise KeyboardInterrupt
    return ctx.key


_BOTH_STARTED = Barrier(2)
race = Plan("race", overtaken)


def words() -> pd.DataFrame:
    return pd.DataFrame({HOSTILE: [HOSTILE]})


def objection(words: pd.DataFrame) -> CheckResult:
    return CheckResult(False, HOSTILE, 1, [{"cell": HOSTILE}])


def shout(words: pd.DataFrame, ctx: Context) -> str:
    ctx.log.warning(HOSTILE)
    if Path("fail").exists():
        raise RuntimeError(HOSTILE)
    return HOSTILE


rude = Plan(
    "rude",
    Step(words, checks=[Check(objection, blocking=False)]),
    shout,
    Approval("gate", reason=HOSTILE),
)
