"""Rule 7: record what a key waits for, so that no process has to wait."""

import json
import time
from collections.abc import Collection
from datetime import datetime
from typing import Any, NamedTuple

from blake3 import blake3

from lazy_dagster.plan.policies import seconds
from lazy_dagster.plan.wired import Wired
from lazy_dagster.registry.catalog import Reader, Transaction
from lazy_dagster.runtime import conditions, notes
from lazy_dagster.runtime.frame import Frame
from lazy_dagster.runtime.halts import Address, Halt, Paused
from lazy_dagster.runtime.ledger import Record
from lazy_dagster.runtime.signals import PlanPaused, StepTimeout

# Two kinds of row serve the sensor alone: files whose correction should resume the key, and a
# pause that is over although the steps after it have yet to run.
WATCH, RESUME = "watch", "resume"


class Pause(NamedTuple):
    """A row of `pauses`. `id` is that of the approval or effect that it waits on, if it does."""

    plan: str
    key: str
    node: str
    scope: str
    id: str
    owner: str
    kind: str
    reason: str
    condition: str
    since: float
    deadline: float | None = None
    polls: int = 0
    wakes: int = 0
    woken_for: str | None = None
    woken_at: float | None = None


_COLUMNS = ", ".join(Pause._fields)
AT = "plan = ? AND key = ? AND node = ? AND scope = ?"


def listed(db: Reader, plan: str | None = None, key: str | None = None) -> list[Pause]:
    """The pauses on record, by plan and key."""
    terms = {column: value for column, value in (("plan", plan), ("key", key)) if value}
    for column, value in terms.items():
        if not isinstance(value, str):
            raise TypeError(f"name the {column} with text, not {value!r}")
    where = " AND ".join(f"{column} = ?" for column in terms) or "1 = 1"
    sql = f"SELECT {_COLUMNS} FROM pauses WHERE {where} ORDER BY plan, key, node, scope"
    return list(map(Pause._make, db.rows(sql, tuple(terms.values()))))


def save(tx: Transaction, pause: Pause) -> None:
    """Store a pause. If it is the same as before, it keeps its age and its count of wakes."""
    earlier = _find(tx, *pause[:4])
    if earlier and earlier.id == pause.id:
        kept = ("since", "wakes", "woken_for", "woken_at")
        pause = pause._replace(**{column: getattr(earlier, column) for column in kept})
    tx.execute(f"DELETE FROM pauses WHERE {AT}", pause[:4])
    tx.execute(f"INSERT INTO pauses ({_COLUMNS}) VALUES ({', '.join('?' * len(pause))})", pause)


def hold(
    frame: Frame,
    node: Wired,
    address: Address,
    kind: str,
    reason: str,
    condition: dict[str, Any],
    **columns: Any,
) -> Paused:
    """Record a pause of this pass and return the halt that carries it."""
    walk = frame.walk
    text = json.dumps(condition, sort_keys=True)
    columns = {"id": identity(walk.pass_.id, address, text), "since": time.time(), **columns}
    columns |= {"owner": frame.owner(node), "reason": notes.sealed(walk.registry, reason)}
    pause = Pause(*walk.pass_.id[:2], *address, kind=kind, condition=text, **columns)
    with walk.registry.catalog.write() as tx:
        if walk.book.is_current(tx):
            save(tx, pause)
    return Paused(reason, [address])


def on_effect(frame: Frame, node: Wired, record: Record, kind: str, reason: str) -> Paused:
    """Pause `node` until a person, or a late runner, changes the effect's record."""
    address = record.node, record.scope
    paused = hold(frame, node, address, kind, reason, {"record": record.stamp}, id=record.id)
    if record.node != node.name:
        paused.reason = f"effect {record.node + record.scope!r}: {reason}"
    return paused


def wait(frame: Frame, node: Wired, name: str, signal: PlanPaused) -> Halt:
    """Turn a step's `PlanPaused` into a pause, or into a failure once its deadline has passed."""
    walk, address = frame.walk, (name, frame.scope)
    earlier = _find(walk.registry.catalog, *walk.pass_.id[:2], *address)
    since, polls = (earlier.since, earlier.polls + 1) if earlier else (time.time(), 0)
    limit = signal.deadline
    deadline = None
    if limit is not None:
        deadline = limit.timestamp() if isinstance(limit, datetime) else since + seconds(limit)
        if time.time() >= deadline:
            return frame.failed(name, StepTimeout(f"its deadline passed while {signal.reason}"))
    try:
        kind, condition = conditions.stored(signal.until, walk.pass_.partition, polls)
    except TypeError as error:
        return frame.failed(name, error)
    columns = {"since": since, "deadline": deadline, "polls": polls}
    return hold(frame, node, address, kind, str(signal.reason), condition, **columns)


def release(
    tx: Transaction, old: Collection[Pause], raised: Collection[Address], more_to_run: bool
) -> None:
    """Drop the pauses that a run has got past. If steps remain, one stays to resume them."""
    over = [pause for pause in old if (pause.node, pause.scope) not in raised]
    if more_to_run and over:
        tx.execute(f"UPDATE pauses SET kind = ? WHERE {AT}", (RESUME, *over.pop()[:4]))
    tx.executemany(f"DELETE FROM pauses WHERE {AT}", [pause[:4] for pause in over])


def identity(*parts: Any) -> str:
    return blake3(json.dumps(parts).encode()).hexdigest(8)


def _find(db: Reader, *address: str) -> Pause | None:
    rows = db.rows(f"SELECT {_COLUMNS} FROM pauses WHERE {AT}", address)
    return next(map(Pause._make, rows), None)
