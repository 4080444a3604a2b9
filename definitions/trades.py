"""The values that settlement works with. Money is `Decimal` throughout."""

from datetime import date
from decimal import Decimal

from pydantic import BaseModel

CENT = Decimal("0.01")


class Trade(BaseModel):
    """A purchase of `amount` of a currency for `euros`, as ordered or as confirmed."""

    order_id: str
    trade_date: date
    currency: str
    amount: Decimal
    euros: Decimal


class Break(BaseModel):
    """An order and a confirmation that disagree, or one without the other."""

    order_id: str
    reason: str
    ordered_euros: Decimal | None
    confirmed_euros: Decimal | None


class Reconciliation(BaseModel):
    """`euros` is the total of the `matched` trades. Only those are booked."""

    euros: Decimal
    breaks: list[Break]
    matched: list[Trade]


class Receipt(BaseModel):
    """The ledger's acknowledgement of an entry."""

    entry: int
    euros: Decimal
