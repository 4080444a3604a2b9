"""A step with `effect=`: once it has completed, only a person has it repeated or changed."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

from lazy_dagster.codecs import CodecError
from lazy_dagster.journal import claims, contents, effects, passes
from lazy_dagster.journal.commits import Changes
from lazy_dagster.journal.effects import Effect, Inputs
from lazy_dagster.journal.opening import Product
from lazy_dagster.journal.reasons import changed_inputs, listed
from lazy_dagster.journal.record import lock_name
from lazy_dagster.journal.settling import doubt_reason
from lazy_dagster.journal.states import EffectState, Fate, PauseKind
from lazy_dagster.plan.annotations import NoneType
from lazy_dagster.plan.policies import seconds
from lazy_dagster.plan.wired import Call, WiredStep
from lazy_dagster.registry.faults import crash_point
from lazy_dagster.registry.secrets import mask_secrets
from lazy_dagster.runtime.engine.carried_files import require_all_or_none, require_unchanged
from lazy_dagster.runtime.engine.commit import hold
from lazy_dagster.runtime.engine.engine import Engine
from lazy_dagster.runtime.engine.halts import Halt, Paused
from lazy_dagster.runtime.engine.task import Outcome, Start, Task
from lazy_dagster.runtime.errors import NotPerformed, PlanPaused, Signal, StepTimeout, Stop
from lazy_dagster.runtime.nodes.accounting import Accounting
from lazy_dagster.runtime.nodes.attempt import Attempt
from lazy_dagster.runtime.nodes.fates import fate_of
from lazy_dagster.runtime.nodes.left_behind import happened


class EffectRun:
    """One try at an effect. `prepare` makes the step, or a function beside it, ready to be called.

    `hashes` are its arguments by parameter.
    """

    def __init__(
        self,
        engine: Engine,
        task: Task,
        step: WiredStep,
        start: Start,
        hashes: Mapping[str, str],
        prepare: Callable[[Call], Attempt],
    ) -> None:
        self.engine, self.registry, self.frame = engine, engine.registry, task.frame
        self.task, self.step, self.files, self.prepare = task, step, start.files, prepare
        self.accounting = Accounting(engine, task, step, hashes)
        self.at_most_once = self.accounting.at_most_once
        wait = getattr(step.node.effect, "settles_after", None)
        self.settles_after = None if wait is None else seconds(wait)
        self._has_returned = False

    def perform(self) -> Outcome:
        """The effect's value: from its record if it has happened, else from calling it."""
        while not (outcome := self._advance(self.accounting.attempts())):
            pass
        return outcome

    def _advance(self, attempts: list[Effect]) -> Outcome | None:
        """Act on the record as it stands. `None` if that has only changed the record."""
        if (last := effects.last_of(attempts)) is None:
            self._require_identity()
            self._require_not_added_since()
            return self._send_anew(attempts)
        if last.state.is_in_doubt or (last.state is EffectState.STARTED and self.at_most_once):
            self._reconcile(last)
        elif last.state is EffectState.REPEAT:
            if self._change_since(last) == last.disputed:
                return self._send_anew(attempts)
            # The repeat was allowed for other inputs than these.
            self._reassess(last, EffectState.DONE if last.ended_at else EffectState.STARTED)
        elif change := self._change_since(last):
            raise self._dispute(last, change)
        elif last.state is EffectState.STARTED:
            attempt = self._ready()
            return self._send(
                attempt, claims.resend(self.engine.record, self.task.basis, last), last
            )
        else:
            return self._recall(last)
        return None

    def _require_identity(self) -> None:
        """Wiring cannot see an effect inside `ctx.run`, so its identity is checked here."""
        if name := self.frame.unkeyed:
            problem = f"it is an effect, so the Map {name!r} needs key= to tell its items apart."
            raise self.frame.failed(self.task.name, problem, final=True)
        if self.frame.host:
            self.frame.host.before_effect()

    def _require_not_added_since(self) -> None:
        """Adding an effect to a plan must not make a restatement send it for past keys."""
        pass_ = self.engine.record.pass_
        first = pass_.restating and passes.numbered(self.registry, pass_.plan, pass_.key, 1)
        if not first or first.code == pass_.code:
            return
        if not effects.was_in_plan(self.registry, first, self.step.effect_id or ""):
            problem = (
                "this effect may have been added after the key ran, so restating does not send it. "
                "If it is due for this key, run the key."
            )
            raise self.frame.failed(self.task.name, problem, final=True)

    def _change_since(self, effect: Effect) -> Inputs | None:
        """What the effect would be given now, if that is not what it was given."""
        changed = contents.changed(effect.files, self.registry)
        if self.accounting.arguments.match(effect) and not changed:
            return None
        files = {**effect.files, **{path: [hash, ""] for path, hash in changed.items()}}
        # A repeat that was allowed in format 1 names the sources.
        is_old = effect.disputed and effect.disputed.hashes == self.task.hashes and not effect.deed
        return Inputs(self.task.hashes if is_old else self.accounting.arguments.hashes, files)

    def _reassess(self, effect: Effect, state: EffectState, **fields: Any) -> Effect:
        return effects.reassess(self.engine.record, self.task.basis, effect, state, **fields)

    def _pause(self, effect: Effect, kind: PauseKind, reason: str, **condition: float) -> Paused:
        wait = (self.task.address, kind, reason, {"record": effect.stamp, **condition})
        return hold(self.engine.record, self.frame.owner(self.step), *wait, id=effect.id)

    def _dispute(self, effect: Effect, change: Inputs) -> Paused:
        sent = effect.inputs.values()
        new = tuple(label for label, hash in self.task.hashes.items() if hash not in sent)
        what = listed(new or changed_inputs(effect.inputs, change.hashes)) or "a file"
        where = f" as {self._twin_of(effect)}" if effect.is_copy else ""
        reason = f"it {happened(effect)}{where}, and {what} changed since."
        reason += " Decide to keep it or repeat it."
        return self._pause(
            self._reassess(effect, effect.state, disputed=change), PauseKind.CHANGED, reason
        )

    def _question(self, held: Effect) -> Paused:
        if held.twin:
            twin = self._twin_of(held)
            reason = f"it may be the same deed as {twin}, which {happened(twin)}."
            reason += " Decide whether it is the same or different."
            return self._pause(held, PauseKind.DUPLICATE, reason)
        reason = (
            f"{held.note}, so it may have been sent without a record here. Settle it as happened "
            "or not happened, or release the registry."
        )
        return self._pause(held, PauseKind.HELD, reason)

    def _twin_of(self, effect: Effect) -> Effect:
        return effects.by_ids(self.registry, [effect.twin or ""])[effect.twin or ""]

    def _recall(self, effect: Effect) -> Outcome:
        fields = self.accounting.missing_from(effect)
        if not effect.business_id and (id := self._business_id()):
            fields |= {"business_id": id, "twin": effect.twin or effect.id}
        if fields:
            effect = self._reassess(effect, effect.state, **fields)
        self.files.update(effect.files)
        changes = Changes(effect_taken_back=effect.id if effect.released else None)
        where = f" as {self._twin_of(effect)}" if effect.is_copy else ""
        return Outcome(
            self._result(effect), f"the effect has already happened{where}", True, changes
        )

    def _result(self, effect: Effect) -> Product | None:
        if effect.value:
            return self.registry.ref(effect.value)
        problem, declared = "its result is not on record", self.task.type
        if effect.answer:
            from pydantic import TypeAdapter

            try:
                value = TypeAdapter(declared).validate_json(effect.answer)
                return self.registry.stage(value, as_=declared)
            except Exception as error:
                problem = f"the result given does not fit: {error}"
        elif declared is NoneType:
            return self.registry.stage(None)
        elif not self.task.needs_value:
            return None
        reason = f"it has happened, but {problem}. Settle it as happened again, with a value."
        effect = self._reassess(effect, effect.state, form=self._form)
        raise self._pause(effect, PauseKind.DOUBT, reason)

    @cached_property
    def _form(self) -> dict[str, Any] | None:
        """How a person gives the result. There is no schema for a type such as a table."""
        if self.task.type is NoneType:
            return None
        return {"schema": self.step.result_schema, "required": self.task.needs_value}

    def _reconcile(self, effect: Effect) -> None:
        """Ask the receiver about an effect in doubt. If that settles nothing, a person must."""
        if effect.state is EffectState.STARTED:  # It was at-least-once when it was sent.
            effect = self._reassess(effect, EffectState.DOUBT)
        is_own = effect.place == self.accounting.place
        if is_own and not effect.form:
            effect = self._reassess(effect, effect.state, form=self._form)
        later = {}
        if self.step.reconcile and not self._change_since(effect):
            effect, believed_at = self._when_no_is_believed(effect, is_own)
            is_believed = believed_at is not None and time.time() >= believed_at
            attempt = self.prepare(self.step.reconcile)
            attempt.ctx._idempotency_key = effect.idempotency_key
            try:
                if (answer := attempt.result()) is not None and answer is not False:
                    product = attempt.store(None if self.task.type is NoneType else answer)
                    return effects.complete(self.registry, effect, product, self.files, "reconcile")
            except NotPerformed:
                if is_believed:
                    effects.end(self.registry, effect, EffectState.NOT_PERFORMED, by="reconcile")
                    return None
            except (Exception, PlanPaused, Stop) as error:
                self.frame.warn(self.task.name, "reconcile could not tell", error)
            if self.settles_after is not None and not is_believed:
                later = {"at": believed_at or time.time() + max(self.settles_after, 1)}
        reason = (
            doubt_reason(effect)
            if is_own
            else f"it is the deed {effect}, and {doubt_reason(effect)}"
        )
        raise self._pause(effect, PauseKind.DOUBT, reason, **later)

    def _when_no_is_believed(self, effect: Effect, is_own: bool) -> tuple[Effect, float | None]:
        """Never while the call may be running. The first run that sees it ended notes the time."""
        catalog, lock = self.registry.catalog, lock_name(effect.plan, effect.key, self.task.address)
        has_runner = (
            catalog.has_rival(lock) if is_own else effects.is_under_way(self.registry, effect)
        )
        if has_runner or catalog.is_locked(_call_lock(effect)):
            return effect, None
        if effect.fate is Fate.REFUSED:
            return effect, 0.0
        if self.settles_after is None:
            return effect, None
        if effect.ended_at is None:
            effect = self._reassess(effect, effect.state, ended_at=time.time())
        return effect, (effect.ended_at or 0) + self.settles_after

    def _ready(self) -> Attempt:
        require_unchanged(self.registry, self.task.files)
        require_all_or_none(self.task.files)
        self.engine.reads.require_uncorrected()
        return self.prepare(self.step.call)

    def _business_id(self) -> str | None:
        if self.step.once_per is None:
            return None
        return self.accounting.business_id(self.prepare(self.step.once_per).result())

    def _send_anew(self, attempts: list[Effect]) -> Outcome | None:
        id = self._business_id()
        # Whoever has the same business id waits here for this call, and then adopts its record.
        with self.registry.catalog.lock(f"deed {id}") if id else nullcontext():
            attempt = self._ready()
            new = self.accounting.add(attempts, self._reconcile, business_id=id, form=self._form)
            if new and new.state is EffectState.HELD:
                raise self._question(new)
            return self._send(attempt, new, None) if new and not new.twin else None

    def _send(self, attempt: Attempt, effect: Effect, earlier: Effect | None) -> Outcome:
        """`earlier` is the same record, as a send with the same idempotency key left it."""
        attempt.ctx._idempotency_key = effect.idempotency_key
        crash_point("effect.claimed")
        try:
            if attempt.frame.expired:  # A fallback that has not seen this claim may be under way.
                raise NotPerformed("the timeout passed before it could start")
            product = attempt.produce(self._calling(effect))
        except NotPerformed:
            if earlier:  # That one may still have arrived.
                effects.end(self.registry, effect, effect.state, fate=earlier.fate)
            else:
                effects.end(self.registry, effect, EffectState.NOT_PERFORMED, ended_at=time.time())
            raise
        except (Exception, SystemExit, Signal) as error:
            has_returned = self._has_returned or (attempt.isolate and isinstance(error, CodecError))
            fate = Fate.OPEN if has_returned else fate_of(error)
            if self.at_most_once:
                raise self._doubt(effect, error, fate) from None
            fate = max(fate, earlier.fate if earlier else fate, key=list(Fate).index)
            effects.end(self.registry, effect, effect.state, fate=fate)
            if has_returned:  # It has happened, so no fallback may follow.
                raise self.frame.failed(self.task.name, error, final=True) from None
            raise
        crash_point("effect.performed")
        effects.complete(self.registry, effect, product, self.files)
        return Outcome(product)

    @contextmanager
    def _calling(self, effect: Effect) -> Iterator[None]:
        """A call outlives its timeout or an interrupt. Its lock tells other runs when it ends."""
        can_outlive = self.step.reconcile is not None
        with self.registry.catalog.lock(_call_lock(effect)) if can_outlive else nullcontext():
            yield
        self._has_returned = True

    def _doubt(self, effect: Effect, error: BaseException, fate: Fate) -> Halt:
        timed_out = isinstance(error, StepTimeout)
        state = EffectState.TIMED_OUT if timed_out else EffectState.DOUBT
        note, now = mask_secrets(f"{type(error).__name__}: {error}")[:500], time.time()
        effect = effects.end(
            self.registry, effect, state, note=note, fate=fate, ended_at=None if timed_out else now
        )
        reason = doubt_reason(effect)
        if isinstance(error, Signal):
            reason += " Wait, or stop, in a step before the effect."
        failure = self.frame.failed(self.task.name, reason, final=True)
        failure.error.__cause__ = error
        later = {} if self.settles_after is None else {"at": now + self.settles_after}
        failure.pauses = self._pause(effect, PauseKind.DOUBT, reason, **later).pauses
        return failure


def _call_lock(effect: Effect) -> str:
    return f"call {effect.id}"
