"""Settlement: order currency, wait for the counterparty, reconcile, approve, book once, notify."""

from decimal import ROUND_HALF_UP, Decimal

import pandas as pd

from definitions import ledger
from definitions.home import home
from definitions.statement import read_statement
from definitions.trades import CENT, Break, Receipt, Reconciliation, Trade
from lazy_dagster import (
    Approval,
    AtLeastOnce,
    AtMostOnce,
    Check,
    CheckResult,
    Context,
    Map,
    NotPerformed,
    Plan,
    Step,
    Stop,
    from_artifact,
)

DAILY_NEEDS = {"CHF": 250_000, "GBP": 120_000, "JPY": 30_000_000, "USD": 400_000}
"""What the demo's imaginary company buys on each business day."""


def orders(ctx: Context, rates: pd.DataFrame, anomalies: pd.DataFrame) -> list[Trade]:
    """The day's purchases at the reference rate. A currency that the review flagged is held."""
    tradable = rates[rates["currency"].isin(DAILY_NEEDS.keys() - set(anomalies["currency"]))]
    return [
        Trade(
            order_id=f"FX-{ctx.date:%Y%m%d}-{currency}",
            trade_date=ctx.date,
            currency=currency,
            amount=Decimal(DAILY_NEEDS[currency]).quantize(CENT),
            euros=(DAILY_NEEDS[currency] / Decimal(str(rate))).quantize(CENT, ROUND_HALF_UP),
        )
        for currency, rate in zip(tradable["currency"], tradable["rate"], strict=True)
    ]


def confirmations(orders: list[Trade], ctx: Context) -> list[Trade]:
    """The trades in the counterparty's statement. Waits until that file is in the inbox."""
    if not orders:
        raise Stop("nothing was ordered")
    return read_statement(ctx.wait_for_file(home() / "inbox" / f"{ctx.key}.csv"))


def reconciliation(orders: list[Trade], confirmations: list[Trade]) -> Reconciliation:
    """The trades on which both sides agree to the cent, and a break for every other."""
    ours, theirs = ({t.order_id: t for t in side} for side in (orders, confirmations))
    matched = [order for order in orders if theirs.get(order.order_id) == order]
    disputed = [id for id in ours | theirs if ours.get(id) != theirs.get(id)]
    return Reconciliation(
        euros=sum((trade.euros for trade in matched), Decimal(0)),
        breaks=[_break(id, ours.get(id), theirs.get(id)) for id in disputed],
        matched=matched,
    )


def something_matches(reconciliation: Reconciliation) -> CheckResult:
    """A statement that matches no order is the wrong file, and nobody is asked to approve it."""
    matched, breaks = len(reconciliation.matched), len(reconciliation.breaks)
    return CheckResult(matched > 0, f"{matched} of {matched + breaks} trades match")


def no_breaks(reconciliation: Reconciliation) -> CheckResult:
    """Warns of the trades that will not be booked."""
    breaks = [found.model_dump() for found in reconciliation.breaks]
    return CheckResult(not breaks, count=len(breaks), sample=breaks)


def approved(sign_off: Reconciliation) -> list[Trade]:
    """The trades to book."""
    return sign_off.matched


def book(trade: Trade, ctx: Context) -> Receipt:
    """Post one trade. If a person has it repeated with a corrected amount, post the difference."""
    return ledger.post(ctx.idempotency_key, ledger.unbooked(trade))


def find_booking(ctx: Context) -> Receipt:
    """After a crash in `book`, ask the ledger whether the entry arrived."""
    for entry in ledger.entries():
        if entry.reference == ctx.idempotency_key:
            return entry.receipt
    raise NotPerformed("the ledger has no such entry")


def notify(book: Receipt, ctx: Context) -> None:
    """Leave a message for operations in the outbox. Sending it again writes the same file."""
    message = home() / "outbox" / f"{ctx.key}-{ctx.idempotency_key}.txt"
    message.parent.mkdir(parents=True, exist_ok=True)
    message.write_text(f"{ctx.key}: booked EUR {book.euros:,} as ledger entry {book.entry}.\n")


def _break(order_id: str, ordered: Trade | None, confirmed: Trade | None) -> Break:
    if ordered and confirmed:
        fields = [name for name, value in ordered if value != getattr(confirmed, name)]
        reason = f"differs in {', '.join(fields)}"
    else:
        reason = "not confirmed" if ordered else "not ordered"
    return Break(
        order_id=order_id,
        reason=reason,
        ordered_euros=ordered.euros if ordered else None,
        confirmed_euros=confirmed.euros if confirmed else None,
    )


# The ledger is a local file, so no entry arrives after its call has ended. Over a network, allow
# as long as a request can be under way.
once = AtMostOnce(reconcile=find_booking, settles_after=0)
each_trade = Plan("each_trade", Step(book, effect=once), Step(notify, effect=AtLeastOnce()))

plan = Plan(
    "settlement",
    Step(
        orders,
        inputs={"rates": from_artifact("fx/rates"), "anomalies": from_artifact("fx/anomalies")},
    ),
    Step(confirmations),
    Step(reconciliation, checks=[something_matches, Check(no_breaks, blocking=False)]),
    Approval("sign_off", reason="Book the matched trades? Breaks are left out."),
    Step(approved),
    Map(each_trade, key="order_id", name="bookings"),
)
