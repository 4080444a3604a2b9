"""The two writes of a run, each described as data: a node's outcome, and the pass's status."""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from lazy_dagster.journal import approvals, checkpoints, effects, pauses
from lazy_dagster.journal.checkpoints import CHECKPOINTS, Address, Checkpoint
from lazy_dagster.journal.opening import Product
from lazy_dagster.journal.passes import OF_PASS, PASSES, mark_failed
from lazy_dagster.journal.pauses import Pause
from lazy_dagster.journal.record import PassRecord, Superseded
from lazy_dagster.journal.states import PassState, PauseKind
from lazy_dagster.journal.tables import Writer, marks, to_json
from lazy_dagster.registry import Provenance
from lazy_dagster.registry.faults import crash_point

_UPSERT = (
    f"INSERT INTO checkpoints (plan, key, pass, {CHECKPOINTS.columns}) "
    f"VALUES (?, ?, ?, {marks(Checkpoint._fields)}) "
    "ON CONFLICT (plan, key, pass, node, scope) DO UPDATE SET "
    + ", ".join(f"{column} = excluded.{column}" for column in Checkpoint._fields[2:])
    + " WHERE checkpoints.token = ? OR checkpoints.state IN ('failed', 'paused')"
)


class Changes(NamedTuple):
    """What else an outcome changes. `withdrawn` maps nodes that lose their value to their heads."""

    withdrawn: Mapping[str, str] = {}
    expired_approval: str | None = None
    effect_taken_back: str | None = None


class Commit(NamedTuple):
    """A node's outcome. It is refused unless it still `replaces` that and its `basis` holds.

    `value` is published as `head`, if there is one. With no value, the head is withdrawn.
    """

    checkpoint: Checkpoint
    replaces: Checkpoint | None
    basis: Sequence[Checkpoint]
    value: Product | None
    head: str | None
    provenance: Provenance | None
    changes: Changes
    durable: bool


class Ending(NamedTuple):
    """How a run leaves its pass.

    It leaves the nodes of `others` to other runs. `raised` are the pauses that it met.
    `more_to_run` asks the sensor to go on, and `watch_files` to do so if a file is corrected.
    After a `Stop`, the heads of `skipped` and `stopped` nodes are withdrawn.
    """

    status: PassState
    reason: str | None
    others: Collection[str] = ()
    raised: Collection[Address] = ()
    more_to_run: bool = False
    watch_files: bool = False
    skipped: Mapping[str, str] = {}
    stopped: Collection[str] = ()


def commit(record: PassRecord, outcome: Commit) -> None:
    """Write a value, its head and its checkpoint in one transaction, or raise `Superseded`."""
    row, old, changes = outcome.checkpoint, outcome.replaces, outcome.changes
    crash_point("checkpoint.before")
    with record.writing(outcome.durable) as tx:
        pass_ = record.pass_
        record.fence(tx, outcome.basis)
        cells = (*pass_.id, *CHECKPOINTS.encode(tx, row), old.token if old else "")
        if not tx.catalog.execute(_UPSERT, cells):
            raise Superseded("another runner finished it first.")
        if pass_.ended_at or (old and not old.redo):
            record.mark_unfinished(tx)
        if outcome.value is not None:
            head = (outcome.head, pass_.partition or None, outcome.provenance)
            tx.registry.commit(tx.catalog, outcome.value, *head)
        elif outcome.head:
            _unpublish(tx, record, outcome.head)
        _withdraw(tx, record, changes.withdrawn)
        if changes.expired_approval:
            approvals.expire(tx, changes.expired_approval)
        if changes.effect_taken_back:
            effects.take_back(tx, changes.effect_taken_back)
    crash_point("checkpoint.after")
    record.rows[row.address] = row


def finish(record: PassRecord, ending: Ending) -> None:
    """Record how a run leaves its pass. A finished pass needs no sync: its outcomes have one."""
    status = ending.status
    with record.writing(durable=status is not PassState.DONE or ending.reason is not None) as tx:
        # A runner that another has overtaken knows too little to say what the key waits for.
        # Readers trust a pass that has ended, so ending it takes knowing every node.
        ignored = () if status.has_ended else ending.others
        if not (record.is_latest(tx) and record.matches_stored(tx, ignored)):
            return
        if status is PassState.FAILED:
            mark_failed(tx, record.pass_.plan, record.pass_.key)
        _withdraw(tx, record, ending.skipped)
        for head in ending.stopped:  # Their checkpoints stay, to stop a resume too.
            _unpublish(tx, record, head)
        if not status.has_ended:
            _update_pauses(tx, record, ending)
        else:
            pauses.PAUSES.delete(tx, "plan = ? AND key = ?", *record.pass_.id[:2])
            if any(row.redo for row in record.rows.copy().values()):
                checkpoints.drop_leftovers(tx, record.pass_)
        # That other nodes are due is no outcome, so it does not unfinish a finished pass.
        where = f"{OF_PASS} AND ended_at IS NULL" if status is PassState.OPEN else OF_PASS
        ended_at = time.time() if status.has_ended else None
        fields = {"status": status, "reason": ending.reason, "ended_at": ended_at}
        PASSES.update(tx, where, *record.pass_.id, **fields)


def _update_pauses(tx: Writer, record: PassRecord, ending: Ending) -> None:
    pass_ = record.pass_
    old = pauses.listed(tx, pass_.plan, pass_.key)
    waits = [pause for pause in old if pause.kind is not PauseKind.WATCH]
    ours = [p for p in waits if p.owner not in ending.others or p.kind is PauseKind.RESUME]
    over = [pause for pause in ours if pause.address not in ending.raised]
    pauses.release(tx, over, ending.more_to_run and len(ours) == len(waits))
    rows = (row for row in record.rows.copy().values() if not row.redo)
    read = {path: file for row in rows for path, file in row.files.items()}
    if read and ending.watch_files:
        id = pauses.identity(pass_.id, to_json(read))
        watch = (id, "", PauseKind.WATCH, "", read, time.time())
        pauses.save(tx, Pause(pass_.plan, pass_.key, "<files>", "", *watch))
    else:
        pauses.release(tx, [p for p in old if p.kind is PauseKind.WATCH], more_to_run=False)


def _withdraw(tx: Writer, record: PassRecord, heads: Mapping[str, str]) -> None:
    for node, head in heads.items():
        record.erase(tx, [(node, "")])
        _unpublish(tx, record, head)


def _unpublish(tx: Writer, record: PassRecord, name: str) -> None:
    """Remove a head that this key, or an older launch of this plan, published."""
    pass_, registry = record.pass_, tx.registry
    head = registry.revisions.one(tx.catalog, name, pass_.partition or None)
    made = head and head.provenance
    if made and made.plan == pass_.plan and (made.order or 0) <= pass_.launched_at:
        registry.retract(tx.catalog, name, pass_.partition or None, made.key or "")
