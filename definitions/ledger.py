"""The treasury's ledger, in SQLite. Like many real ones, it books a repeated request again."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import date
from decimal import Decimal
from typing import NamedTuple

from definitions.home import home
from definitions.trades import Receipt, Trade

# Amounts are text, because SQLite's numbers are floats.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS entries (
    entry INTEGER PRIMARY KEY, reference TEXT NOT NULL, day TEXT NOT NULL, euros TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS lines (
    entry INTEGER NOT NULL REFERENCES entries, order_id TEXT NOT NULL, currency TEXT NOT NULL,
    amount TEXT NOT NULL, euros TEXT NOT NULL);
"""


class Entry(NamedTuple):
    """One booking, under the reference that its sender gave."""

    reference: str
    day: date
    receipt: Receipt


def post(reference: str, trade: Trade) -> Receipt:
    """Book a trade as one entry, in one transaction."""
    with _transaction() as db:
        (entry,) = db.execute(
            "INSERT INTO entries (reference, day, euros) VALUES (?, ?, ?) RETURNING entry",
            (reference, trade.trade_date.isoformat(), str(trade.euros)),
        ).fetchone()
        line = (entry, trade.order_id, trade.currency, str(trade.amount), str(trade.euros))
        db.execute("INSERT INTO lines VALUES (?, ?, ?, ?, ?)", line)
    return Receipt(entry=entry, euros=trade.euros)


def unbooked(trade: Trade) -> Trade:
    """The trade, less what has been booked for its order."""
    rest, query = trade.model_copy(), "SELECT amount, euros FROM lines WHERE order_id = ?"
    with _transaction() as db:
        for amount, euros in db.execute(query, (trade.order_id,)):
            rest.amount -= Decimal(amount)
            rest.euros -= Decimal(euros)
    return rest


def entries() -> list[Entry]:
    """Every entry, oldest first."""
    with _transaction() as db:
        rows = db.execute("SELECT entry, reference, day, euros FROM entries ORDER BY 1").fetchall()
    return [
        Entry(reference, date.fromisoformat(day), Receipt(entry=entry, euros=Decimal(euros)))
        for entry, reference, day, euros in rows
    ]


@contextmanager
def _transaction() -> Iterator[sqlite3.Connection]:
    home().mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(home() / "ledger.sqlite", timeout=60)) as db, db:
        db.executescript(_SCHEMA)
        yield db
