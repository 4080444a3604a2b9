"""The plans that the released version ran, and that today's version resumes.

Both versions import this file, so it uses only public names. Record again after any edit to a step.
"""

import os
import signal
from datetime import UTC, datetime
from email.utils import format_datetime

import pandas as pd
from pydantic import BaseModel

from lazy_dagster import (
    Agent,
    Approval,
    ArtifactRef,
    AtLeastOnce,
    AtMostOnce,
    Context,
    Cost,
    Fallback,
    Loop,
    Map,
    Parallel,
    Plan,
    Route,
    Sql,
    Step,
    Tool,
    from_artifact,
    from_previous_round,
)
from lazy_dagster.checks import not_null
from lazy_dagster.inbox import Folder, Inbox, InboxPolicy, Message
from lazy_dagster.testing import call
from lazy_dagster.testing.fake_api import FakeAPI

MODEL = "claude-sonnet-5-6"
# The keys of the plan `payments`, each named for the state in which it was left.
FINISHED, NO_FILE, ASKING, APPROVED, REJECTED, RAISED, KILLED, CHANGED, REOPENED, UNREACHED = (
    f"2015-01-{day}" for day in range(10, 20)
)
UNSENT = "2015-01-20"
DAYS = ["2015-02-02", "2015-02-03"]


class Invoice(BaseModel):
    day: str
    amount: int


def happen(world, what):
    """Log a call, then fail or die if the world says so."""
    world.did(what)
    if world.get(f"fatal {what}"):
        os.kill(os.getpid(), signal.SIGKILL)


def payments(world):
    def rates(ctx: Context) -> pd.DataFrame:
        happen(world, f"rates {ctx.key}")
        ctx.spend(Cost(input_tokens=7, usd=0.25))
        return pd.DataFrame({"currency": ["CHF", "USD"], "rate": [1.028, 1.17]})

    def invoice(rates: pd.DataFrame, ctx: Context) -> Invoice:
        amount = int(ctx.wait_for_file(f"{ctx.key}.txt", quiet=0).read_text())
        happen(world, f"invoice {ctx.key}")
        return Invoice(day=ctx.key, amount=amount * len(rates))

    def pay(invoice: Invoice, ctx: Context) -> str:
        happen(world, f"pay {ctx.key}")
        return f"paid {invoice.amount}"

    def notify(pay: str, ctx: Context) -> None:
        world.set(f"idempotency {ctx.key}", ctx.idempotency_key)
        happen(world, f"notify {ctx.key}")

    return Plan(
        "payments",
        Step(rates, checks=[not_null("rate")]),
        invoice,
        Approval("sign_off"),
        Step(pay, effect=AtMostOnce()),
        Step(notify, effect=AtLeastOnce()),
    )


def report(world):
    def summary(invoice: Invoice) -> str:
        happen(world, f"summary {invoice.day}")
        return f"{invoice.amount} on {invoice.day}"

    return Plan("report", Step(summary, inputs={"invoice": from_artifact("payments/invoice")}))


def shapes(world):
    """Every kind of node, before a last step that the world can break."""

    def numbers() -> list[int]:
        happen(world, "numbers")
        return [3, 1, 2]

    def square(number: int) -> int:
        happen(world, f"square {number}")
        return number**2

    def book(number: int) -> str:
        happen(world, f"book {number}")
        return f"booked {number}"

    def save(squares: list[int], balance: int) -> int:
        happen(world, f"save {balance}")
        return balance + sum(squares)

    def is_large(saved: int) -> bool:
        happen(world, "is_large")
        return saved > 20

    def large(saved: int) -> str:
        happen(world, "large")
        return f"large {saved}"

    def small(saved: int) -> str:
        happen(world, "small")
        return f"small {saved}"

    def primary() -> str:
        happen(world, "primary")
        raise OSError("the feed is down")

    def standby() -> str:
        happen(world, "standby")
        return "standby"

    def table(numbers: list[int]) -> pd.DataFrame:
        happen(world, "table")
        return pd.DataFrame({"n": numbers})

    def handle(ctx: Context) -> ArtifactRef[str]:
        happen(world, "handle")
        return ctx.registry.put("behind a handle")

    def post() -> str:
        happen(world, "post")
        return "posted"

    inner = Plan("inner", Step(post, effect=AtMostOnce()))

    def close(size: str, feed: str, ctx: Context) -> str:
        def draft() -> str:
            happen(world, "draft")
            return f"{size} from {feed}"

        text = f"{ctx.checkpoint('draft', draft, returns=str)}, {ctx.run(inner)}"
        happen(world, "close")
        return text

    saving = Step(save, inputs={"balance": from_previous_round("save", default=0)})
    return Plan(
        "shapes",
        numbers,
        Map(Step(square, pure=True), name="squares"),
        Map(Step(book, effect=AtMostOnce()), over="numbers", key=str, name="bookings"),
        Loop(saving, until=lambda balance: balance > 30, name="saved"),
        Route(is_large, {True: large, False: small}, name="size"),
        Fallback(primary, standby, name="feed"),
        Parallel(table, handle),
        Step(Sql('select sum(n)::int as total from "table"'), name="total"),
        close,
    )


def launch(world):
    def order(amount: int) -> int:
        happen(world, f"order {amount}")
        return amount

    def ship(order: int) -> str:
        happen(world, f"ship {order}")
        return f"shipped {order}"

    return Plan("launch", order, Approval("release"), Step(ship, effect=AtMostOnce()))


def refunds(world):
    """An agent that refunds at once, and then needs an approval to close the account."""

    def refund(amount: int) -> str:
        """Send money back."""
        happen(world, f"refund {amount}")
        return f"refunded {amount}"

    def close_account(name: str) -> str:
        """Close an account."""
        happen(world, f"close_account {name}")
        return "closed"

    def model(request):
        turn = len(request["messages"]) // 2
        happen(world, f"turn {turn}")
        return [call("refund", amount=5), call("close_account", name="ada"), "Done."][turn]

    tools = [
        Tool.wrap(refund, effect=AtMostOnce()),
        Tool.wrap(close_account, effect=AtMostOnce(), approval=True),
    ]
    client = FakeAPI(model).client()
    return Plan("refunds", Agent(MODEL, "Be brief.", tools=tools, input=None, client=client))


def batched(world, name):
    """A plan whose agent uses Message Batches, and an API that holds those that were sent."""
    api = FakeAPI(lambda request: request["messages"][0]["content"][0]["text"])
    api.batches = world.get(f"batches {name}", {})
    return Plan(name, Agent(MODEL, name, input=None, batch=True, client=api.client())), api


def inbox(world):
    def reply(message: Message) -> str:
        happen(world, f"reply {message.subject}")
        return f"Re: {message.subject}"

    policy = InboxPolicy(receivers=["mx.example"], allow=["@bank.example"], queue=["@shop.example"])
    mailbox = Folder(world.folder, quiet=0)
    return Inbox("desk", Step(reply, effect=AtMostOnce()), mailbox=mailbox, policy=policy)


def deliver(world, subject, domain):
    (world.folder / f"{subject}.eml").write_text(
        f"Authentication-Results: mx.example; dmarc=pass header.from={domain}\n"
        f"From: ada@{domain}\nTo: desk@firm.example\nSubject: {subject}\n"
        f"Date: {format_datetime(datetime.now(UTC))}\nMessage-ID: <{subject}@{domain}>\n\nHello.\n"
    )
