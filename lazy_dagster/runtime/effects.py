"""Rule 9: a completed effect is never repeated or changed without a person."""

from __future__ import annotations

import json
import time
import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from lazy_dagster.plan import AtMostOnce
from lazy_dagster.plan.annotations import NoneType
from lazy_dagster.plan.wire_step import host_anchor
from lazy_dagster.plan.wired import Call, WiredStep
from lazy_dagster.registry import Staged
from lazy_dagster.registry.faults import crash_point
from lazy_dagster.runtime import decisions, files, ledger, notes, pauses
from lazy_dagster.runtime.halts import Halt, Paused, Superseded
from lazy_dagster.runtime.ledger import IN_DOUBT, Record
from lazy_dagster.runtime.signals import NotPerformed, PlanPaused, Signal, Stop
from lazy_dagster.runtime.task import Product, Task, differences, digest

if TYPE_CHECKING:
    from lazy_dagster.runtime.steps import Attempt

Prepare = Callable[[Call], "Attempt"]


def perform(
    task: Task, step: WiredStep, prepare: Prepare, problem: Exception | None
) -> Product | None:
    """The effect's value: from its record if it has happened, else from calling it."""
    if problem:  # An input that is unavailable has not changed; it is an error.
        raise problem
    effect = _Effect(task, step, prepare)
    record = effect.governing()
    if record and record.state == "started" and effect.once:
        record = effect.advance(record, state="doubt")  # It was at-least-once when it was sent.
    while record and record.state in IN_DOUBT:  # A rival may have left a new doubt meanwhile.
        record = effect.reconcile(record)
    if record is None:
        _require_identity(task)
        return effect.send(None)
    change = effect.change_since(record)
    if record.state == "repeat":
        if change == record.disputed:
            return effect.send(record)
        # The repeat was allowed for other inputs than these.
        record = effect.advance(record, state="done" if record.ended_at else "started")
    if change:
        raise effect.dispute(record, change)
    return effect.send(record) if record.state == "started" else effect.recall(record)


def _require_identity(task: Task) -> None:
    """Wiring cannot see an effect inside `ctx.run`, so its identity is checked when it comes."""
    frame = task.frame
    if frame.unkeyed:
        problem = (
            f"it is an effect, so the Map {frame.unkeyed!r} needs key= to tell its items apart."
        )
        raise frame.failed(task.name, problem, final=True)
    if frame.host:
        frame.host.before_effect()


class _Effect:
    def __init__(self, task: Task, step: WiredStep, prepare: Prepare) -> None:
        self.task, self.step, self.prepare = task, step, prepare
        self.frame, self.walk = task.frame, task.frame.walk
        self.registry = self.walk.registry
        self.identity = (*self.walk.pass_.id[:2], step.effect_id or "", self.frame.scope)
        self.once: bool = isinstance(step.node.effect, AtMostOnce)
        self.inputs = json.dumps(task.hashes, sort_keys=True)

    def governing(self) -> Record | None:
        return next(
            iter(ledger.governing(ledger.attempts(self.registry.catalog, *self.identity))), None
        )

    def change_since(self, record: Record) -> str | None:
        """What the effect would be sent now, if that is not what it was sent."""
        read = json.loads(record.files or "{}")
        changed = files.changed(read, self.registry)
        if record.inputs == self.inputs and not changed:
            return None
        now = read | {path: [hash, ""] for path, hash in changed.items()}
        return json.dumps([self.inputs, json.dumps(now) if now else None])

    def advance(self, record: Record, **columns: Any) -> Record:
        with self.registry.catalog.write() as tx:
            self.walk.book.fence(tx, self.task.basis)
            return ledger.advance(tx, record, **columns)

    def dispute(self, record: Record, change: str) -> Paused:
        what = differences(json.loads(record.inputs), self.task.hashes) or "a file"
        happened = "may have happened" if record.state == "started" else "has happened"
        reason = f"it {happened}, and {what} changed since. Decide to keep it or repeat it."
        record = self.advance(record, disputed=change)
        return pauses.on_effect(self.frame, self.step, record, "changed", reason)

    def recall(self, record: Record) -> Product | None:
        task = self.task
        task.performed, task.note = False, "the effect has already happened"
        task.files.update(json.loads(record.files or "{}"))
        if record.released:
            task.also = lambda tx: ledger.update(tx, record.id, released=0)
        if record.value:
            return self.registry.ref(record.value)
        problem = "its result is not on record"
        if record.answer:
            from pydantic import TypeAdapter

            try:
                value = TypeAdapter(task.type).validate_json(self.registry.unseal(record.answer))
                return self.registry.stage(value, as_=task.type)
            except Exception as error:
                problem = f"the result given does not fit: {error}"
        elif task.type is NoneType:
            return self.registry.stage(None)
        elif not task.is_read:
            return None
        reason = f"it has happened, but {problem}. Settle it as happened again, with a value."
        raise pauses.on_effect(self.frame, self.step, record, "doubt", reason)

    def reconcile(self, record: Record) -> Record | None:
        """Ask the receiver about an effect in doubt. If that settles nothing, a person must."""
        reason = ledger.doubt_reason(record.note and self.registry.unseal(record.note))
        if self.step.reconcile and not self.change_since(record):
            # A call that timed out, or whose runner is still alive, may arrive after a "no".
            lock = ledger.lock_name(*self.identity[:2], *self.task.address)
            in_flight = record.state == "timed_out" or self.registry.catalog.has_rival(lock)
            attempt = self.prepare(self.step.reconcile)
            if attempt.ctx:
                attempt.ctx._idempotency_key = record.idempotency_key
            try:
                if (answer := attempt.result()) is not None and answer is not False:
                    product = attempt.store(None if self.task.type is NoneType else answer)
                    self._complete(record, product, decided=True)
                    return self.governing()
            except NotPerformed:
                if not in_flight:
                    with self.registry.catalog.write() as tx:
                        ledger.advance(tx, record, state="not_performed", ended_at=time.time())
                        decisions.record(tx, self.registry, record, "not_happened", "reconcile")
                    return self.governing()
            except (Exception, PlanPaused, Stop) as error:
                self.walk.warn(self.task.name + self.frame.scope, "reconcile could not tell", error)
        raise pauses.on_effect(self.frame, self.step, record, "doubt", reason)

    def send(self, earlier: Record | None) -> Product:
        attempt = self.prepare(self.step.call)
        record = self._claim(earlier)
        if attempt.ctx:
            attempt.ctx._idempotency_key = record.idempotency_key
        crash_point("effect.claimed")
        try:
            if attempt.frame.expired:  # A fallback that has not seen this claim may be under way.
                raise NotPerformed("the timeout passed before it could start")
            product = attempt.produce()
        except NotPerformed:
            if not earlier or earlier.id != record.id:  # An earlier send may still have arrived.
                self._end(record, "not_performed")
            raise
        except (Exception, SystemExit, Signal) as error:
            if self.once:
                raise self._doubt(record, error) from None
            raise
        crash_point("effect.performed")
        self._complete(record, product)
        return product

    def _claim(self, earlier: Record | None) -> Record:
        with self.registry.catalog.write() as tx:
            self.walk.book.fence(tx, self.task.basis)
            attempts = ledger.attempts(tx, *self.identity)
            if ledger.governing(attempts) != ([earlier] if earlier else []):
                raise Superseded("another runner claimed this effect meanwhile. Run the key again.")
            if earlier and earlier.state == "started":
                return earlier
            repeats = sum(attempt.state == "repeat" for attempt in attempts)
            host = self.frame.host
            record = Record(
                uuid.uuid4().hex[:16],
                *self.identity,
                attempt=len(attempts) + 1,
                node=self.task.name,
                anchor=host_anchor(host.name) if host else self.identity[2],
                guarantee="at_most_once" if self.once else "at_least_once",
                state="claimed" if self.once else "started",
                idempotency_key=digest(*self.identity, str(repeats)),
                inputs=self.inputs,
                run_id=self.walk.request.run_id,
                claimed_at=time.time(),
            )
            ledger.insert(tx, record)
        return record

    def _complete(self, record: Record, product: Product, decided: bool = False) -> None:
        """Not fenced: what has happened is recorded, whoever has taken over since."""
        ref = product.ref if isinstance(product, Staged) else product
        read = json.dumps(self.task.files) if self.task.files else None
        with self.registry.catalog.write() as tx:
            self.registry.commit(tx, product)
            ledger.update(
                tx, record.id, state="done", value=ref.hash, files=read, ended_at=time.time()
            )
            if decided:
                decisions.record(tx, self.registry, record, "happened", "reconcile")

    def _end(self, record: Record, state: str, note: str | None = None) -> Record:
        sealed = note and notes.sealed(self.registry, note)
        with self.registry.catalog.write() as tx:
            return ledger.advance(tx, record, state=state, note=sealed, ended_at=time.time())

    def _doubt(self, record: Record, error: BaseException) -> Halt:
        note = f"{type(error).__name__}: {error}"[:500]
        state = "timed_out" if "Timeout" in type(error).__name__ else "doubt"
        record = self._end(record, state, note)
        reason = ledger.doubt_reason(note)
        if isinstance(error, Signal):
            reason += " Wait, or stop, in a step before the effect."
        failure = self.frame.failed(self.task.name, reason, final=True)
        failure.error.__cause__ = error
        failure.pauses = pauses.on_effect(self.frame, self.step, record, "doubt", reason).pauses
        return failure
