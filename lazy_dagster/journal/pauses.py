"""What each key waits for, so that no process has to wait."""

import json
import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from blake3 import blake3

from lazy_dagster.journal.checkpoints import Address
from lazy_dagster.journal.passes import mark_failed
from lazy_dagster.journal.record import PassRecord
from lazy_dagster.journal.states import PauseKind
from lazy_dagster.journal.tables import JSON, NOTE, Source, Table, Writer, stored_as
from lazy_dagster.registry import Registry


class Pause(NamedTuple):
    """`id` is that of the approval or effect that it waits on, if it does.

    `wakes` counts the resumes that a sensor has asked for because of `woken_for`.
    """

    plan: str
    key: str
    node: str
    scope: str
    id: str
    owner: str
    kind: PauseKind
    reason: str
    condition: Mapping[str, Any]
    since: float
    deadline: float | None = None
    polls: int = 0
    wakes: int = 0
    woken_for: str | None = None
    woken_at: float | None = None

    @property
    def address(self) -> Address:
        return self.node, self.scope


PAUSES = Table("pauses", Pause, kind=stored_as(PauseKind), reason=NOTE, condition=JSON)
AT = "plan = ? AND key = ? AND node = ? AND scope = ?"


def listed(db: Source, plan: str | None = None, key: str | None = None) -> list[Pause]:
    """The pauses on record, by plan and key."""
    terms = {column: value for column, value in (("plan", plan), ("key", key)) if value}
    for column, value in terms.items():
        if not isinstance(value, str):
            raise TypeError(f"name the {column} with text, not {value!r}")
    where = " AND ".join(f"{column} = ?" for column in terms) or "1 = 1"
    return PAUSES.select(db, f"{where} ORDER BY plan, key, node, scope", *terms.values())


def find(db: Source, plan: str, key: str, address: Address) -> Pause | None:
    return PAUSES.first(db, AT, plan, key, *address)


def hold(record: PassRecord, pause: Pause) -> None:
    """Store a pause of a pass, unless a newer pass has been opened."""
    with record.writing() as tx:
        if record.is_latest(tx):
            save(tx, pause)


def save(tx: Writer, pause: Pause) -> None:
    """Store a pause. If it is the same as before, it keeps its age and its count of wakes."""
    if pause.kind is PauseKind.DOUBT:
        mark_failed(tx, pause.plan, pause.key)
    if earlier := find(tx, pause.plan, pause.key, pause.address):
        PAUSES.delete(tx, AT, *pause[:4])
        if earlier.id == pause.id:
            kept = ("since", "wakes", "woken_for", "woken_at")
            pause = pause._replace(**{field: getattr(earlier, field) for field in kept})
    PAUSES.insert(tx, pause)


def release(tx: Writer, over: list[Pause], more_to_run: bool) -> None:
    """Drop the pauses that a run has got past. If steps remain, one stays to resume them."""
    if more_to_run and over:
        PAUSES.update(tx, AT, *over.pop()[:4], kind=PauseKind.RESUME)
    if over:
        tx.catalog.executemany(f"DELETE FROM pauses WHERE {AT}", [pause[:4] for pause in over])


def count_wakes(registry: Registry, wakes: Iterable[tuple[Pause, str, int]]) -> None:
    """Note for each pause what it has been woken for, and how many times."""
    sql = f"UPDATE pauses SET wakes = ?, woken_for = ?, woken_at = ? WHERE {AT} AND id = ?"
    rows = [(count, cause, time.time(), *pause[:5]) for pause, cause, count in wakes]
    with Writer(registry) as tx:
        tx.catalog.executemany(sql, rows)


def identity(*parts: Any) -> str:
    """A short hash of plain values."""
    return blake3(json.dumps(parts).encode()).hexdigest(8)
