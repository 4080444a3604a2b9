"""What paid calls have cost, and what calls under way have set aside."""

import time
from collections.abc import Callable, Collection
from dataclasses import astuple, dataclass, fields
from typing import NamedTuple

from lazy_dagster.journal.passes import OF_PASS
from lazy_dagster.journal.tables import Source, Table, Writer, marks, stored_as
from lazy_dagster.registry import Registry


@dataclass(frozen=True)
class Cost:
    """Tokens and dollars. `usd` is `None` if any price in the sum is unknown."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    usd: float | None = 0.0

    def __add__(self, other: "Cost") -> "Cost":
        pairs = zip(astuple(self), astuple(other), strict=True)
        return Cost(*(None if None in pair else sum(pair) for pair in pairs))  # type: ignore[arg-type]

    @property
    def tokens(self) -> int:
        return sum(astuple(self)[:-1])


class Payment(NamedTuple):
    """One paid call, and where it was made."""

    id: str
    plan: str
    key: str
    pass_: int
    node: str
    scope: str
    owner: str
    batch: str | None
    run_id: str | None
    model: str | None
    cost: Cost


class Hold(NamedTuple):
    """The most that a call may cost. A `queued` hold outlives its process."""

    id: str
    plan: str
    key: str
    batch: str | None
    usd: float
    queued: bool


class Account(NamedTuple):
    """What a key or a backfill has spent, with known and with unknown prices, and set aside."""

    spent: list[Cost]
    holds: list[Hold]


_HOLDS = Table("budget_holds", Hold, queued=stored_as(bool, int))
_AMOUNTS = [field.name for field in fields(Cost)]
_COLUMNS = ", ".join([*(name.rstrip("_") for name in Payment._fields[:-1]), *_AMOUNTS])


def record(registry: Registry, payment: Payment) -> bool:
    """Add a payment. False if one with its id is on record already."""
    row = (*payment[:-1], *astuple(payment.cost), time.time())
    sql = f"INSERT INTO costs ({_COLUMNS}, spent_at) VALUES ({marks(row)}) ON CONFLICT DO NOTHING"
    with Writer(registry) as tx:
        return bool(tx.catalog.execute(sql, row))


def payments(db: Source, plan: str, key: str, number: int) -> list[Payment]:
    rows = db.catalog.rows(f"SELECT {_COLUMNS} FROM costs WHERE {OF_PASS}", (plan, key, number))
    return [Payment._make([*row[: -len(_AMOUNTS)], Cost(*row[-len(_AMOUNTS) :])]) for row in rows]


def spent(
    db: Source, plan: str, key: str, number: int, nodes: Collection[str] | None = None
) -> Cost:
    """The cost of a pass, or of some of its nodes."""
    paid = payments(db, plan, key, number)
    return sum((each.cost for each in paid if nodes is None or each.node in nodes), Cost())


def account(db: Source, **whose: str) -> Account:
    """The account of a `plan` and `key`, or of a `batch`."""
    where = " AND ".join(f"{column} = ?" for column in whose)
    sums = ", ".join(f"SUM({amount})" for amount in _AMOUNTS)
    sql = f"SELECT {sums} FROM costs WHERE {where} GROUP BY usd IS NULL"
    totals = [Cost(*row) for row in db.catalog.rows(sql, tuple(whose.values()))]
    return Account(totals, _HOLDS.select(db, where, *whose.values()))


def hold(registry: Registry, wanted: Hold, fits: Callable[[Source], bool]) -> bool:
    """Set an amount aside if it `fits`, which is asked while no one else can spend."""
    with Writer(registry, durable=wanted.queued) as tx:
        _HOLDS.delete(tx, "id = ?", wanted.id)
        if held := fits(tx):
            _HOLDS.insert(tx, wanted)
    return held


def release(registry: Registry, id: str) -> None:
    with Writer(registry, durable=False) as tx:
        _HOLDS.delete(tx, "id = ?", id)
