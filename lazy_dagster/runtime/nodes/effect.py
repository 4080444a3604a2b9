"""A step with `effect=`: once it has completed, only a person has it repeated or changed."""

from collections.abc import Callable

from lazy_dagster.journal import effects
from lazy_dagster.journal.commits import Changes
from lazy_dagster.journal.effects import Effect, Inputs
from lazy_dagster.journal.opening import Product
from lazy_dagster.journal.reasons import changed_inputs, listed
from lazy_dagster.journal.record import lock_name
from lazy_dagster.journal.settling import doubt_reason
from lazy_dagster.journal.states import EffectState, PauseKind
from lazy_dagster.plan import AtMostOnce
from lazy_dagster.plan.annotations import NoneType
from lazy_dagster.plan.wire_step import inner_effects_id
from lazy_dagster.plan.wired import Call, WiredStep
from lazy_dagster.registry.faults import crash_point
from lazy_dagster.runtime import files
from lazy_dagster.runtime.engine.engine import Engine
from lazy_dagster.runtime.engine.halts import Halt, Paused
from lazy_dagster.runtime.engine.task import Outcome, Start, Task
from lazy_dagster.runtime.errors import NotPerformed, PlanPaused, Signal, Stop
from lazy_dagster.runtime.nodes.attempt import Attempt
from lazy_dagster.runtime.nodes.left_behind import pause_on


class EffectRun:
    """One try at an effect. `prepare` makes the step, or its `reconcile`, ready to be called."""

    def __init__(
        self,
        engine: Engine,
        task: Task,
        step: WiredStep,
        start: Start,
        prepare: Callable[[Call], Attempt],
    ) -> None:
        self.engine, self.registry, self.frame = engine, engine.registry, task.frame
        self.task, self.step, self.files, self.prepare = task, step, start.files, prepare
        self.at_most_once = isinstance(step.node.effect, AtMostOnce)

    def perform(self) -> Outcome:
        """The effect's value: from its record if it has happened, else from calling it."""
        last = self._last_attempt()
        if last and last.state is EffectState.STARTED and self.at_most_once:
            last = self._reassess(last, EffectState.DOUBT)  # It was at-least-once when it was sent.
        while last and last.state.is_in_doubt:  # A rival may have left a new doubt meanwhile.
            last = self._reconcile(last)
        if last is None:
            self._require_identity()
            return self._send(None)
        change = self._change_since(last)
        if last.state is EffectState.REPEAT:
            if change == last.disputed:
                return self._send(last)
            # The repeat was allowed for other inputs than these.
            last = self._reassess(last, EffectState.DONE if last.ended_at else EffectState.STARTED)
        if change:
            raise self._dispute(last, change)
        return self._send(last) if last.state is EffectState.STARTED else self._recall(last)

    def _last_attempt(self) -> Effect | None:
        where = (self.engine.wiring.name, self.frame.key, self.step.effect_id or "")
        return effects.last_attempt(self.registry, *where, self.frame.scope)

    def _require_identity(self) -> None:
        """Wiring cannot see an effect inside `ctx.run`, so its identity is checked here."""
        if name := self.frame.unkeyed:
            problem = f"it is an effect, so the Map {name!r} needs key= to tell its items apart."
            raise self.frame.failed(self.task.name, problem, final=True)
        if self.frame.host:
            self.frame.host.before_effect()

    def _change_since(self, effect: Effect) -> Inputs | None:
        """What the effect would be given now, if that is not what it was given."""
        changed = files.changed(effect.files, self.registry)
        if effect.inputs == self.task.hashes and not changed:
            return None
        return Inputs(
            self.task.hashes, {**effect.files, **{p: [h, ""] for p, h in changed.items()}}
        )

    def _reassess(self, effect: Effect, state: EffectState, change: Inputs | None = None) -> Effect:
        record, basis = self.engine.record, self.task.basis
        return effects.reassess(record, basis, effect, state, change or effect.disputed)

    def _pause(self, effect: Effect, kind: PauseKind, reason: str) -> Paused:
        return pause_on(self.engine, self.frame, self.step, effect, kind, reason)

    def _dispute(self, effect: Effect, change: Inputs) -> Paused:
        what = listed(changed_inputs(effect.inputs, change.hashes)) or "a file"
        happened = "may have happened" if effect.state is EffectState.STARTED else "has happened"
        reason = f"it {happened}, and {what} changed since. Decide to keep it or repeat it."
        return self._pause(self._reassess(effect, effect.state, change), PauseKind.CHANGED, reason)

    def _recall(self, effect: Effect) -> Outcome:
        self.files.update(effect.files)
        changes = Changes(effect_taken_back=effect.id if effect.released else None)
        return Outcome(self._result(effect), "the effect has already happened", True, changes)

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
        raise self._pause(effect, PauseKind.DOUBT, reason)

    def _reconcile(self, effect: Effect) -> Effect | None:
        """Ask the receiver about an effect in doubt. If that settles nothing, a person must."""
        if self.step.reconcile and not self._change_since(effect):
            # A call that timed out, or whose runner is still alive, may arrive after a "no".
            has_rival = self.registry.catalog.has_rival
            lock = lock_name(effect.plan, effect.key, self.task.address)
            in_flight = effect.state is EffectState.TIMED_OUT or has_rival(lock)
            attempt = self.prepare(self.step.reconcile)
            if attempt.ctx:
                attempt.ctx._idempotency_key = effect.idempotency_key
            try:
                if (answer := attempt.result()) is not None and answer is not False:
                    product = attempt.store(None if self.task.type is NoneType else answer)
                    effects.complete(self.registry, effect, product, self.files, by="reconcile")
                    return self._last_attempt()
            except NotPerformed:
                if not in_flight:
                    effects.end(self.registry, effect, EffectState.NOT_PERFORMED, by="reconcile")
                    return self._last_attempt()
            except (Exception, PlanPaused, Stop) as error:
                self.frame.warn(self.task.name, "reconcile could not tell", error)
        raise self._pause(effect, PauseKind.DOUBT, doubt_reason(effect))

    def _send(self, earlier: Effect | None) -> Outcome:
        attempt, frame, id = self.prepare(self.step.call), self.frame, self.step.effect_id or ""
        effect = effects.claim(
            *(self.engine.record, self.task.basis, earlier),
            effect=id,
            scope=frame.scope,
            node=self.task.name,
            declared_id=inner_effects_id(frame.host.name) if frame.host else id,
            at_most_once=self.at_most_once,
            inputs=self.task.hashes,
            run_id=frame.settings.run_id,
        )
        if attempt.ctx:
            attempt.ctx._idempotency_key = effect.idempotency_key
        crash_point("effect.claimed")
        try:
            if attempt.frame.expired:  # A fallback that has not seen this claim may be under way.
                raise NotPerformed("the timeout passed before it could start")
            product = attempt.produce()
        except NotPerformed:
            if not earlier or earlier.id != effect.id:  # An earlier send may still have arrived.
                effects.end(self.registry, effect, EffectState.NOT_PERFORMED)
            raise
        except (Exception, SystemExit, Signal) as error:
            if self.at_most_once:
                raise self._doubt(effect, error) from None
            raise
        crash_point("effect.performed")
        effects.complete(self.registry, effect, product, self.files)
        return Outcome(product)

    def _doubt(self, effect: Effect, error: BaseException) -> Halt:
        timed_out = "Timeout" in type(error).__name__
        state = EffectState.TIMED_OUT if timed_out else EffectState.DOUBT
        effect = effects.end(self.registry, effect, state, f"{type(error).__name__}: {error}"[:500])
        reason = doubt_reason(effect)
        if isinstance(error, Signal):
            reason += " Wait, or stop, in a step before the effect."
        failure = self.frame.failed(self.task.name, reason, final=True)
        failure.error.__cause__ = error
        failure.pauses = self._pause(effect, PauseKind.DOUBT, reason).pauses
        return failure
