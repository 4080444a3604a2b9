"""The two writes of a run, each described as data: a node's outcome, and the pass's status."""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from lazy_dagster.journal import approvals, checkpoints, effects, freshness, pauses
from lazy_dagster.journal.checkpoints import CHECKPOINTS, Address, Checkpoint
from lazy_dagster.journal.opening import Product
from lazy_dagster.journal.passes import OF_PASS, PASSES, mark_failed
from lazy_dagster.journal.pauses import Pause
from lazy_dagster.journal.record import PassRecord, Superseded
from lazy_dagster.journal.states import PassState, PauseKind
from lazy_dagster.journal.tables import Writer, marks, to_json
from lazy_dagster.registry import Head, Provenance
from lazy_dagster.registry.faults import crash_point
from lazy_dagster.registry.provenance import producers, sources
from lazy_dagster.registry.provenance.sources import Source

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

    `value` is published as `head`, if there is one, which was made from `sources`.
    With no value, the head is withdrawn.
    """

    checkpoint: Checkpoint
    replaces: Checkpoint | None
    basis: Sequence[Checkpoint]
    value: Product | None
    head: str | None
    provenance: Provenance | None
    sources: Sequence[Source]
    changes: Changes
    durable: bool


class Ending(NamedTuple):
    """How a run leaves its pass.

    It leaves the nodes of `others` to other runs. `raised` are the pauses that it met.
    `more_to_run` asks the sensor to go on, and `watch_files` to do so if a file is corrected.
    After a `Stop`, the heads of `skipped` and `stopped` nodes are withdrawn. The latter keep their
    sources, so that a correction can lift the stop. `heads` are all that the plan makes, and
    `doubtful` the steps whose heads this run may have left without a current value.
    Those that a restatement has failed on are `not_restated`: they stay stale until they are made.
    """

    status: PassState
    reason: str | None
    others: Collection[str] = ()
    raised: Collection[Address] = ()
    more_to_run: bool = False
    watch_files: bool = False
    skipped: Mapping[str, str] = {}
    stopped: Mapping[str, Sequence[Source]] = {}
    heads: Collection[str] = ()
    doubtful: Sequence[str] = ()
    not_restated: Collection[str] = ()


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
            tx.registry.commit(tx.catalog, outcome.value, *head, sources=outcome.sources)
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
    status, why_not = ending.status, None
    if ending.doubtful:
        pass_ = record.pass_._replace(status=status)
        why_not = freshness.not_current(record.registry, pass_, ending.doubtful) or None
    with record.writing(durable=status is not PassState.DONE or ending.reason is not None) as tx:
        # A runner that another has overtaken knows too little to say what the key waits for.
        # Readers trust a pass that has ended, so ending it takes knowing every node.
        ignored = () if status.has_ended else ending.others
        if not (record.is_latest(tx) and record.matches_stored(tx, ignored)):
            return
        if status is PassState.FAILED:
            mark_failed(tx, record.pass_.plan, record.pass_.key)
        _withdraw(tx, record, ending.skipped)
        for head, read in ending.stopped.items():  # Their checkpoints stay, to stop a resume too.
            _unpublish(tx, record, head)
            if not tx.registry.revisions.one(tx.catalog, head, record.pass_.partition or None):
                sources.record(tx.catalog, (head, record.pass_.partition), None, None, read)
        for name in ending.not_restated:
            if old := tx.registry.revisions.one(tx.catalog, name, record.pass_.partition or None):
                why = f"restating {name!r} has failed"
                sources.mark_stale(tx.catalog, (name, record.pass_.partition), old.hash, why)
        if ending.heads:
            _disown_others(tx, record, ending.heads)
        if not status.has_ended:
            _update_pauses(tx, record, ending)
        else:
            pauses.PAUSES.delete(tx, "plan = ? AND key = ?", *record.pass_.id[:2])
            if status is PassState.REJECTED:  # A no is about these files, not about corrected ones.
                _watch_files(tx, record)
            if any(row.redo for row in record.rows.copy().values()):
                checkpoints.drop_leftovers(tx, record.pass_)
        # That other nodes are due is no outcome, so it does not unfinish a finished pass.
        where = f"{OF_PASS} AND ended_at IS NULL" if status is PassState.OPEN else OF_PASS
        ended_at = time.time() if status.has_ended else None
        fields: dict[str, object] = {
            "status": status,
            "reason": ending.reason,
            "ended_at": ended_at,
        }
        if why_not or record.pass_.not_current:
            fields["not_current"] = why_not
        if record.pass_.restating and status.has_ended:
            # If it has stopped early, the next correction may have to go on to any step.
            fields |= {"restating": None, "wanted": None}
        PASSES.update(tx, where, *record.pass_.id, **fields)


def confirm(record: PassRecord, name: str, row: Checkpoint, read: Sequence[Source]) -> None:
    """A kept value has turned out to stand on today's sources too."""
    partition = record.pass_.partition
    with Writer(record.registry, durable=False) as tx:
        head = tx.registry.revisions.one(tx.catalog, name, partition or None)
        if head and (head.hash, head.provenance.key) == (row.value, record.pass_.key):
            sources.record(tx.catalog, (name, partition), head.hash, head.hash, read)


def _disown_others(tx: Writer, record: PassRecord, made: Collection[str]) -> None:
    """Mark the heads of this key that the plan no longer makes."""
    pass_ = record.pass_
    for name, step in producers.of_plan(tx.catalog, pass_.plan).items():
        if name not in made:
            head = tx.registry.revisions.one(tx.catalog, name, pass_.partition or None)
            if head and _is_own(record, head):
                why = f"{pass_.plan} no longer has the step {step!r} that made {name!r}"
                sources.mark_stale(tx.catalog, (name, pass_.partition), head.hash, why)


def _update_pauses(tx: Writer, record: PassRecord, ending: Ending) -> None:
    pass_ = record.pass_
    old = pauses.listed(tx, pass_.plan, pass_.key)
    waits = [pause for pause in old if pause.kind is not PauseKind.WATCH]
    ours = [p for p in waits if p.owner not in ending.others or p.kind is PauseKind.RESUME]
    over = [pause for pause in ours if pause.address not in ending.raised]
    pauses.release(tx, over, ending.more_to_run and len(ours) == len(waits))
    if not (ending.watch_files and _watch_files(tx, record)):
        pauses.release(tx, [p for p in old if p.kind is PauseKind.WATCH], more_to_run=False)


def _watch_files(tx: Writer, record: PassRecord) -> bool:
    """Have the sensor resume the key if a file that it read changes. False if it read none."""
    pass_ = record.pass_
    rows = (row for row in record.rows.copy().values() if not row.redo)
    if read := {path: file for row in rows for path, file in row.files.items()}:
        id = pauses.identity(pass_.id, to_json(read))
        watch = (id, "", PauseKind.WATCH, "", read, time.time())
        pauses.save(tx, Pause(pass_.plan, pass_.key, "<files>", "", *watch))
    return bool(read)


def _withdraw(tx: Writer, record: PassRecord, heads: Mapping[str, str]) -> None:
    for node, head in heads.items():
        record.erase(tx, [(node, "")])
        _unpublish(tx, record, head)


def _unpublish(tx: Writer, record: PassRecord, name: str) -> None:
    """Remove a head that this key, or an older launch of this plan, published."""
    pass_, registry = record.pass_, tx.registry
    head = registry.revisions.one(tx.catalog, name, pass_.partition or None)
    if head and _is_own(record, head):
        registry.retract(tx.catalog, name, pass_.partition or None, head.provenance.key or "")
    elif not head:  # A step that had stopped keeps its sources without one.
        sources.record(tx.catalog, (name, pass_.partition), None, None, ())


def _is_own(record: PassRecord, head: Head) -> bool:
    made = head.provenance
    return made.plan == record.pass_.plan and (made.order or 0) <= record.pass_.launched_at
