"""The record of effects: one row per attempt, never deleted.

| State | Meaning |
|---|---|
| `claimed` | An at-most-once effect is under way; if its runner is gone, it is in doubt. |
| `doubt`, `timed_out` | It raised, or outlived its timeout, after the claim. |
| `started` | An at-least-once effect was sent and has not completed. |
| `done` | It happened. |
| `repeat` | It happened, and a person allowed it once more, for the `disputed` inputs. |
| `not_performed` | It certainly did not happen. Such a row governs nothing. |
"""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from blake3 import blake3

from lazy_dagster.registry.catalog import Reader, Transaction, rows_in
from lazy_dagster.runtime import scopes

IN_DOUBT = ("claimed", "doubt", "timed_out")


class Record(NamedTuple):
    """A row of `effects`. `anchor` is the effect's id, or stands for the step that it ran inside.

    `released` is 1 once a person has accepted that the plan left the effect behind.
    """

    id: str
    plan: str
    key: str
    effect: str
    scope: str
    attempt: int
    node: str
    anchor: str
    guarantee: str
    state: str
    idempotency_key: str
    inputs: str
    files: str | None = None
    value: str | None = None
    answer: str | None = None
    disputed: str | None = None
    released: int = 0
    note: str | None = None
    run_id: str | None = None
    claimed_at: float = 0.0
    ended_at: float | None = None

    @property
    def binds(self) -> bool:
        """Whether leaving this effect behind needs a person's decision."""
        return self.state in ("done", "repeat", *IN_DOUBT) and not self.released

    @property
    def stamp(self) -> str:
        """Changes with the record. A pause on an effect lasts for as long as this does."""
        return blake3(json.dumps(self).encode()).hexdigest(8)


_COLUMNS = ", ".join(Record._fields)
_SELECT = f"SELECT {_COLUMNS} FROM effects WHERE"


def attempts(db: Reader, plan: str, key: str, effect: str, scope: str) -> list[Record]:
    sql = f"{_SELECT} plan = ? AND key = ? AND effect = ? AND scope = ? ORDER BY attempt"
    return list(map(Record._make, db.rows(sql, (plan, key, effect, scope))))


def governing(records: Iterable[Record]) -> list[Record]:
    """For each effect, its latest attempt that may have happened."""
    ordered = sorted(records, key=lambda record: record.attempt)
    latest = {(r.plan, r.key, r.effect, r.scope): r for r in ordered if r.state != "not_performed"}
    return list(latest.values())


def of_key(db: Reader, plan: str, key: str) -> list[Record]:
    return governing(map(Record._make, db.rows(f"{_SELECT} plan = ? AND key = ?", (plan, key))))


def under(db: Reader, plan: str, key: str, anchors: Iterable[str], prefix: str) -> list[Record]:
    """The governing records of some anchors, within a scope."""
    sql = f"{_SELECT} plan = ? AND key = ? AND scope >= ? AND scope < ? AND anchor IN ({{}})"
    rows = rows_in(db, sql, anchors, plan, key, prefix, scopes.upper_bound(prefix))
    return governing(map(Record._make, rows))


def by_ids(db: Reader, ids: Iterable[str]) -> dict[str, Record]:
    return {row[0]: Record._make(row) for row in rows_in(db, f"{_SELECT} id IN ({{}})", ids)}


def unresolved(db: Reader) -> list[Record]:
    """Every attempt that is under way or in doubt."""
    sql = f"{_SELECT} state IN ('claimed', 'doubt', 'timed_out') ORDER BY plan, key, node, scope"
    return list(map(Record._make, db.rows(sql)))


def insert(tx: Transaction, record: Record) -> None:
    tx.execute(f"INSERT INTO effects ({_COLUMNS}) VALUES ({', '.join('?' * len(record))})", record)


def update(tx: Transaction, id: str, **columns: Any) -> None:
    assignments = ", ".join(f"{column} = ?" for column in columns)
    tx.execute(f"UPDATE effects SET {assignments} WHERE id = ?", (*columns.values(), id))


def advance(tx: Transaction, record: Record, **columns: Any) -> Record:
    """Update a record unless it has changed since it was read. Gives it as it was meant to be."""
    if by_ids(tx, [record.id])[record.id] == record:
        update(tx, record.id, **columns)
    return record._replace(**columns)


def lock_name(plan: str, key: str, node: str, scope: str, number: int | None = None) -> str:
    """The runner lock of a node. An effect's lock has no pass number: it spans passes."""
    return json.dumps((plan, key, node, scope, number))


def doubt_reason(note: str | None) -> str:
    return f"it is in doubt ({note or 'its runner died'}). Settle it as happened or not happened."
