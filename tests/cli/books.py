"""Plans that read each other. It is copied into an empty project; files there steer it."""

from pathlib import Path

from lazy_dagster import Approval, AtMostOnce, Context, Plan, Step, from_artifact


def note_call(what: str) -> None:
    with open("calls", "a") as calls:
        print(what, file=calls)


def amount(ctx: Context) -> int:
    note_call(f"amount {ctx.key}")
    file = Path(f"amount-{ctx.key}")
    return int(file.read_text()) if file.exists() else 1


def balance(amount: int, before: list[int], ctx: Context) -> int:
    note_call(f"balance {ctx.key}")
    print("a step's own print")
    if Path(f"interrupt-{ctx.key}").exists():
        raise KeyboardInterrupt
    if Path(f"fail-{ctx.key}").exists():
        raise ConnectionError("the bank refused")
    return amount + sum(before)


def tax(balance: int) -> int:
    return balance * 2


def send(tax: int) -> None:
    note_call(f"send {tax}")


day_before = from_artifact("books/balance", window=1, allow_missing=True)
books = Plan("books", amount, Step(balance, inputs={"before": day_before}))
taxes = Plan("taxes", Step(tax, inputs={"balance": from_artifact("books/balance")}))
pay = Plan(
    "pay",
    Step(tax, inputs={"balance": from_artifact("books/balance")}),
    Approval("ok", reason="Pay it?"),
    Step(send, effect=AtMostOnce(), inputs={"tax": "ok"}),
)
