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


def post(reference: str, day: date, trades: list[Trade]) -> Receipt:
    """Book the trades as one entry, in one transaction."""
    euros = sum((trade.euros for trade in trades), Decimal(0))
    with _transaction() as db:
        (entry,) = db.execute(
            "INSERT INTO entries (reference, day, euros) VALUES (?, ?, ?) RETURNING entry",
            (reference, day.isoformat(), str(euros)),
        ).fetchone()
        lines = [(entry, t.order_id, t.currency, str(t.amount), str(t.euros)) for t in trades]
        db.executemany("INSERT INTO lines VALUES (?, ?, ?, ?, ?)", lines)
    return Receipt(entry=entry, euros=euros)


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
