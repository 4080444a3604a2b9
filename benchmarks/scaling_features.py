"""The features of benchmarks/scaling.py. Each drives a `Way` at a size, and checks the result.

What a feature does outside `way`'s methods prepares it, and is not timed.
"""

from collections.abc import Callable
from datetime import date, timedelta
from email.utils import formatdate
from functools import partial

import duckdb
import pandas as pd

from benchmarks.io_managers_data import market
from benchmarks.scaling_ways import Way
from lazy_dagster import (
    Approval,
    AtMostOnce,
    Context,
    Loop,
    Map,
    Parallel,
    Plan,
    Route,
    Step,
    checks,
    from_artifact,
    from_previous_round,
)
from lazy_dagster.inbox import Folder, Inbox, InboxPolicy, Message
from lazy_dagster.runtime import pending
from lazy_dagster.testing.agents import MockAgent, call

FEATURES: dict[str, tuple[int, Callable[[Way, int], None]]] = {}
"""By title, in which `{}` is the size: the usual size and the feature."""


def feature(title: str, usual: int) -> Callable:
    return lambda function: FEATURES.setdefault(title, (usual, function))[1]


def days(count: int) -> list[str]:
    return [str(date(2000, 1, 1) + timedelta(number)) for number in range(count)]


def constant(value, as_: type) -> Step:
    def start() -> as_:
        return value

    return Step(start)


def add(value: int, amount: int = 1) -> int:
    return value + amount


def ordinal(ctx: Context) -> int:
    return ctx.date.toordinal()


def rates(ctx: Context) -> pd.DataFrame:
    return pd.DataFrame({"day": ctx.key, "id": range(40), "rate": 1.5})


def items(count: int) -> Step:
    return constant(list(range(count)), list[int])


@feature("A chain of {} steps", 20)
def chain(way: Way, size: int) -> None:
    steps = (Step(add, f"step{number}") for number in range(size))
    assert way.run(Plan("work", constant(0, int), *steps), days(1)) == size


@feature("{} keys, each routed", 20)
def routes(way: Way, size: int) -> None:
    def is_even(ordinal: int) -> bool:
        return ordinal % 2 == 0

    route = Route(is_even, {True: Step(add, "even"), False: Step(add, "odd")}, name="routed")
    assert way.run(Plan("work", ordinal, route), days(size)) == date(2000, 1, 1).toordinal() + size


@feature("Map over {} items", 100)
def mapped(way: Way, size: int) -> None:
    plan = Plan("work", items(size), Map(add, concurrency=4, name="added"))
    assert way.run(plan, days(1)) == list(range(1, size + 1))


@feature("Loop of {} rounds", 30)
def loop(way: Way, size: int) -> None:
    counting = Step(add, inputs={"value": from_previous_round("add", default=0)})
    rounds = Loop(counting, until=lambda count: count == size, max_iterations=size, name="count")
    assert way.run(Plan("work", rounds), days(1)) == size


@feature("Parallel of {} steps", 8)
def parallel(way: Way, size: int) -> None:
    siblings = Parallel(*(Step(add, f"step{number}") for number in range(size)), name="all")
    assert sum(way.run(Plan("work", constant(0, int), siblings), days(1)).values()) == size


@feature("A window of {} tables", 30)
def window(way: Way, size: int) -> None:
    def count(past: pd.DataFrame) -> int:
        return len(past)

    *before, today = days(size + 1)
    Plan("fx", rates).run_many(before, registry=way.registry)
    step = Step(count, inputs={"past": from_artifact("fx/rates", window=size)})
    assert way.run(Plan("work", step), [today]) == 40 * size


@feature("{} keys that read their own history", 20)
def history(way: Way, size: int) -> None:
    def balance(past: list[int]) -> int:
        return sum(past[-1:]) + 1

    past = from_artifact("work/balance", window=5, allow_missing=True)
    assert way.run(Plan("work", Step(balance, inputs={"past": past})), days(size)) == size


@feature("{} keys pause for a file and resume", 10)
def pauses(way: Way, size: int) -> None:
    folder = str(way.folder)

    def statement(ctx: Context) -> int:
        return int(ctx.wait_for_file(f"{folder}/{ctx.key}", quiet=0).read_text())

    plan = Plan("work", statement, add)
    assert way.run(plan, days(size)) is None
    for day in days(size):
        (way.folder / day).write_text("1")
    assert way.run(plan, days(size)) == 2


@feature("{} approvals in one Map, each answered", 3)
def approvals(way: Way, size: int) -> None:
    plan = Plan("work", items(size), Map(Approval("sign_off"), name="signed"))
    assert way.run(plan, days(1)) is None
    for request in pending(way.registry):
        way.approve(plan, request.id)
    assert way.run(plan, days(1)) == list(range(size))


@feature("{} effects in one Map, then a new pass", 30)
def effects(way: Way, size: int) -> None:
    ledger = str(way.folder / "ledger")

    def pay(amount: int) -> int:
        with open(ledger, "a") as file:
            return file.write("x")

    def label(amount: int) -> str:
        return str(amount)

    plan = Plan("work", items(size), Map(Step(pay, effect=AtMostOnce()), key=label, name="paid"))
    assert way.run(plan, days(1)) == way.run(plan, days(1)) == [1] * size
    assert (way.folder / "ledger").stat().st_size == size


READY = [checks.not_null(), checks.in_range("rate", min=0), checks.row_count()]


@feature("Three ready checks on {} keys", 3)
def checked_keys(way: Way, size: int) -> None:
    assert len(way.run(Plan("work", Step(rates, checks=READY)), days(size))) == 40


@feature("Three ready checks on {} rows", 50_000)
def checked_rows(way: Way, size: int) -> None:
    def trades() -> pd.DataFrame:
        return market(size).to_pandas().rename(columns={"price": "rate"})

    assert len(way.run(Plan("work", Step(trades, checks=READY)), days(1))) == size


@feature("An agent's {} turns", 10)
def turns(way: Way, size: int) -> None:
    def look_up(number: int) -> str:
        """Look a number up."""
        return f"{number} is fine. " * 20

    script = [*(call("look_up", number=number) for number in range(size - 1)), "done"]
    agent = MockAgent(script, name="analyst", tools=[look_up], max_turns=size)
    assert way.run(Plan("work", constant("Go", str), agent), days(1)) == "done"


@feature("An agent on {} items", 10)
def agents(way: Way, size: int) -> None:
    agent = MockAgent(lambda prompt: "fine", name="analyst")
    assert way.run(Plan("work", items(size), Map(agent, name="said")), days(1)) == ["fine"] * size


@feature("An inbox of {} messages", 5)
def inbox(way: Way, size: int) -> None:
    def subject(message: Message) -> str:
        return message.subject

    for number in range(size):
        (way.folder / f"{number}.eml").write_text(
            "Authentication-Results: mx.firm.example; dmarc=pass header.from=firm.example\n"
            f"From: ops@firm.example\nDate: {formatdate()}\nSubject: {number}\n\nRegards.\n"
        )
    policy = InboxPolicy(receivers=["mx.firm.example"], allow=["ops@firm.example"])
    way.drain(Inbox("desk", subject, mailbox=Folder(way.folder, quiet=0), policy=policy), size)
    assert len(way.registry.heads("desk/subject")) == size


@feature("Replay of {} keys", 5)
def replay(way: Way, size: int) -> None:
    plan = Plan("work", ordinal, add)
    plan.run_many(days(size), registry=way.registry)
    assert way.replay(plan, days(size), "add", partial(add, amount=2)) == size


def with_tables(way: Way, size: int) -> None:
    Plan("fx", ordinal, rates).run_many(days(size), registry=way.registry)


@feature("gc of {} tables, beside as many that stay", 30)
def gc(way: Way, size: int) -> None:
    with_tables(way, size)
    for number in range(size):
        way.registry.put(pd.DataFrame({"unused": [number]}))
    way.gc()
    assert len(list(way.registry.blobs.scan())) == size


@feature("verify of {} tables", 30)
def verify(way: Way, size: int) -> None:
    with_tables(way, size)
    way.verify()


@feature("snapshot of {} tables", 30)
def snapshot(way: Way, size: int) -> None:
    with_tables(way, size)
    way.snapshot(file := way.folder / "copy.duckdb")
    with duckdb.connect(file) as copy:
        assert copy.sql("SELECT count(*) FROM fx.rates").fetchall() == [(40 * size,)]
