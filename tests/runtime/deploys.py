"""A plan that pays invoices, the edits that deploys make to it, and a bank that is unreliable."""

import json
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

import dagster as dg

from lazy_dagster import (
    Approval,
    AtLeastOnce,
    AtMostOnce,
    Context,
    Map,
    NotPerformed,
    Plan,
    Step,
)

DAY = date(2015, 1, 15)
FORMATS = ("%Y-%m-%d", "%Y%m%d", "%d.%m.%Y")
Invoice = dict[str, str | int]


class Bank:
    """Its books are files, which outlive a killed runner. A deed is a purpose and an invoice."""

    def __init__(self, folder):
        self.folder = folder
        self.statement = folder / "statement.json"
        for book in ("paid", "in transit", "mood"):
            (folder / book).touch()

    def __fingerprint__(self):
        return "bank"

    def entries(self, book):
        return [json.loads(line) for line in (self.folder / book).read_text().splitlines()]

    def payments(self, deed):
        return [entry for entry in self.entries("paid") if tuple(entry["deed"]) == deed]

    def misbehave_once(self, how):
        (self.folder / "mood").write_text(how)

    def pay(self, purpose, invoice, key, honours_key):
        mood = (self.folder / "mood").read_text()
        self.misbehave_once("")
        if mood == "refuse":
            raise NotPerformed
        entry = {"deed": (purpose, invoice["id"]), "amount": invoice["amount"]}
        self._enter(
            "in transit" if mood == "late" else "paid", entry | {"key": honours_key and key}
        )
        if mood:
            raise RuntimeError("the payment failed") from TimeoutError()
        return "paid"

    def catch_up(self):
        for entry in self.entries("in transit"):
            self._enter("paid", entry)
        (self.folder / "in transit").write_text("")

    def _enter(self, book, entry):
        if not (entry["key"] and entry["key"] in [each["key"] for each in self.entries(book)]):
            with open(self.folder / book, "a") as file:
                file.write(json.dumps(entry) + "\n")


@dataclass(frozen=True)
class Payment:
    """One effect. It pays each invoice if it has an `item_key`, and otherwise the first."""

    purpose: str
    at_most_once: bool
    approved: bool
    item_key: str | None
    inside_a_step: bool
    version: int = 0
    declares_rename: bool = False

    @property
    def name(self):
        return f"{self.purpose}_{self.version}"

    def node(self, bank):
        def pay(invoice: Invoice, ctx: Context) -> str:
            return bank.pay(purpose, invoice, ctx.idempotency_key, honours_key)

        def ask_the_bank(invoice: Invoice) -> str:
            if not bank.payments((purpose, invoice["id"])):
                raise NotPerformed
            return "paid"

        def host(invoice: Invoice, ctx: Context) -> str:
            return ctx.run(inner, invoice)

        def first(statement: list[Invoice]) -> Invoice:
            return statement[0]

        def nothing(ctx: Context) -> int:
            return 0

        purpose, honours_key = self.purpose, not self.at_most_once
        effect = AtMostOnce(reconcile=ask_the_bank) if self.at_most_once else AtLeastOnce()
        was = f"{purpose}_{self.version - 1}" if self.declares_rename else None
        nodes = [Approval(f"{purpose}_ok")] * self.approved + [
            Step(pay, self.name, effect=effect, was=was)
        ]
        inner = Plan("inner", *nodes, input=Invoice)
        # The step stays when the effect moves out, so that the plan still seems to hold it.
        nodes = (
            [Step(host, f"{purpose}_host")]
            if self.inside_a_step
            else [*nodes, Step(nothing, f"{purpose}_host")]
        )
        if not self.item_key:
            return [Step(first, f"{purpose}_first"), *nodes]
        body = Plan(f"{purpose}_one", *nodes)
        return [Map(body, over="statement", key=self.item_key, name=f"{purpose}_all")]


@dataclass(frozen=True)
class Release:
    payments: tuple[Payment, ...]
    version: int = 0
    declares_rename: bool = False
    is_wrapped: bool = False
    format: str = FORMATS[0]

    @classmethod
    def random(cls, rng):
        def payment(purpose):
            at_most_once, approved, inside = (rng.random() < 0.5 for _ in range(3))
            return Payment(purpose, at_most_once, approved, rng.choice([None, "id"]), inside)

        return cls(tuple(map(payment, ("goods", "tax", "fee")[: rng.randint(1, 3)])))

    def edited(self, rng):
        payments, declares = list(self.payments), rng.random() < 0.5
        chosen = payments[position := rng.randrange(len(payments))]
        match rng.choice(["plan", "wrap", "format", "reorder", "step", "move", "item key"]):
            case "plan":
                return replace(self, version=self.version + 1, declares_rename=declares)
            case "wrap":
                changes = {"is_wrapped": not self.is_wrapped, "declares_rename": declares}
                return replace(self, version=self.version + 1, **changes)
            case "format":
                return replace(self, format=rng.choice(FORMATS))
            case "reorder":
                rng.shuffle(payments)
            case "step":
                payments[position] = replace(
                    chosen, version=chosen.version + 1, declares_rename=declares
                )
            case "move":
                payments[position] = replace(chosen, inside_a_step=not chosen.inside_a_step)
            case "item key" if chosen.item_key:
                payments[position] = replace(
                    chosen, item_key={"id": "ref", "ref": "id"}[chosen.item_key]
                )
        return replace(self, payments=tuple(payments))

    def plan(self, bank):
        def arrival(ctx: Context) -> str:
            return str(ctx.wait_for_file(bank.statement, marker=bank.statement))

        def statement(arrival: str) -> list[Invoice]:
            return json.loads(Path(arrival).read_text())

        nodes = [arrival, statement, *(node for each in self.payments for node in each.node(bank))]
        was = f"billing_{self.version - 1}" if self.declares_rename else None
        if self.is_wrapped:
            nodes = [Plan("billing", *nodes)]
        return Plan(f"billing_{self.version}", *nodes, was=was)


def partitions(format):
    return dg.DailyPartitionsDefinition(
        DAY.strftime(format), fmt=format, end_date=DAY.replace(day=17).strftime(format)
    )
