"""Before an effect is sent: account for every record that may be the same deed.

It ends in a claim to send, in a copy of the record that is this deed, or in a question.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from enum import Enum
from functools import cached_property
from typing import Any
from uuid import UUID

from lazy_dagster.journal import claims, duplicates, effects, passes
from lazy_dagster.journal.duplicates import Search
from lazy_dagster.journal.effects import Effect
from lazy_dagster.journal.states import EffectState
from lazy_dagster.plan import AtMostOnce, deeds
from lazy_dagster.plan.wire_step import inner_effects_id
from lazy_dagster.plan.wired import WiredStep
from lazy_dagster.runtime.calendar import period_of, spellings
from lazy_dagster.runtime.engine.engine import Engine
from lazy_dagster.runtime.engine.task import Task, digest
from lazy_dagster.runtime.nodes.effect_arguments import EffectArguments
from lazy_dagster.runtime.nodes.twins import Twins

_BUSINESS_ID = (str, int, date, UUID, Enum)


class Accounting:
    """`hashes` are the step's arguments by parameter."""

    def __init__(
        self, engine: Engine, task: Task, step: WiredStep, hashes: Mapping[str, str]
    ) -> None:
        self.engine, self.registry, self.frame = engine, engine.registry, task.frame
        self.task, self.step = task, step
        self.arguments = EffectArguments(task, step, hashes)
        self.at_most_once = isinstance(step.node.effect, AtMostOnce)
        self.place = (engine.wiring.name, task.frame.key, step.effect_id or "", task.frame.scope)

    def attempts(self) -> list[Effect]:
        return effects.attempts(self.registry, *self.place)

    def business_id(self, value: Any) -> str:
        """A hash of the effect's id and of what `once_per` gave. 7 and "7" are one invoice."""
        parts = value if isinstance(value, tuple | list) else (value,)
        for part in parts or (None,):
            if type(part) is bool or not isinstance(part, _BUSINESS_ID) or not str(part).strip():
                raise ValueError(
                    "once_per must give text, a whole number, a date, a UUID or a tuple of those, "
                    f"and none of them empty: not {type(part).__name__ if part else repr(part)}"
                )
        return self.registry.cipher.disguise(
            digest(self.place[2], *(str(part).strip() for part in parts))
        )

    def add(
        self, attempts: Sequence[Effect], resolve: Callable[[Effect], None], **fields: Any
    ) -> Effect | None:
        """Record the next attempt, or give `None` if something has changed meanwhile.

        `resolve` is given a record that is this deed but in doubt, to settle it or to pause.
        """
        draft = self._draft._replace(**fields)
        is_retry = self._is_retry(attempts)
        search = self._search(draft, is_retry)
        found = search.run(self.registry)
        if same := self._same_deed(draft, attempts, found):
            is_unfinished = same.state is EffectState.STARTED and self.at_most_once
            if same.state.is_in_doubt or is_unfinished:
                resolve(same)
                return None
            draft = _copy(draft, same)
        elif not effects.last_of(attempts) and (
            twin := self._twin(draft, attempts, found, is_retry)
        ):
            draft = draft._replace(state=EffectState.HELD, twin=twin.id)
        known = (self.engine.wiring.shapes, self.engine.wiring.nodes, self.frame.settings.began)
        claim = claims.Claim(draft, attempts, search, found, *known)
        return claims.add(self.engine.record, self.task.basis, claim)

    def missing_from(self, effect: Effect) -> dict[str, Any]:
        """The fields by which other keys find a record, where the plan has changed them since."""
        draft = self._draft
        if effect.deed is None:
            return {name: getattr(draft, name) for name in ("deed", "module", "period", "inputs")}
        now = {"deed": draft.deed, "module": draft.module}
        return {} if [effect.deed, effect.module] == [*now.values()] else now

    def _same_deed(
        self, draft: Effect, attempts: Sequence[Effect], found: Sequence[Effect]
    ) -> Effect | None:
        """The record that a person, or the business id, says is this very deed."""
        if attempts and attempts[-1].state is EffectState.ADOPTED:
            return self._successor(attempts[-1])
        holders = [
            other
            for other in found
            if draft.business_id
            and other.business_id == draft.business_id
            and other.state.may_have_happened
            and other.place != draft.place
        ]
        earlier = effects.last_of(attempts)
        if alike := [other for other in holders if self.arguments.match(other)]:
            return min(
                alike, key=lambda other: (other.state is not EffectState.DONE, other.is_copy)
            )
        # With other arguments it is adopted, and then disputed like any effect that has changed.
        return min(holders, key=lambda other: other.is_copy) if holders and not earlier else None

    def _twin(
        self, draft: Effect, attempts: Sequence[Effect], found: Sequence[Effect], is_retry: bool
    ) -> Effect | None:
        # A question stays open until it is answered, whatever has finished since.
        for asked in attempts[-1:]:
            is_open = asked.state is EffectState.HELD and asked.twin
            if is_open and self.arguments.match(asked) and (twin := self._successor(asked)):
                return twin
        twins = Twins(self.engine, self.task, self.step, self.arguments, draft, self._is_message)
        return twins.first(attempts, found, is_retry)

    def _successor(self, question: Effect) -> Effect | None:
        """Its twin, or the attempt that has taken the twin's place if that was not performed."""
        twin = effects.by_ids(self.registry, [question.twin or ""])[question.twin or ""]
        if twin.state.may_have_happened:
            return twin
        return effects.last_of(effects.attempts(self.registry, *twin.place))

    def _is_retry(self, attempts: Sequence[Effect]) -> bool:
        """Whether an earlier run of this key has failed, or has tried this effect."""
        sends = (each for each in attempts if each.twin is None)
        has_tried = any(each.runner != self.frame.settings.runner for each in sends)
        return has_tried or self.engine.record.pass_.has_failed

    def _search(self, draft: Effect, is_retry: bool) -> Search:
        pass_, period = self.engine.record.pass_, draft.period or ""
        if self._is_message:
            return Search(draft, [period])
        if pass_.partition:
            # A week or a month is also what its first day means to a run without a calendar.
            periods = {period} if ":" in period else {period, period_of(pass_.key)}
            return Search(draft, list(periods), {pass_.key, *spellings(pass_.key, period)})
        since = passes.last_finished_launch(self.registry, pass_.plan, pass_.key)
        doubts = duplicates.launches_in_doubt(self.registry, draft)
        # Far enough back to find any verdict on those doubts.
        starts = [since, *(doubt.claimed_at for doubt in doubts), *[pass_.launched_at] * is_retry]
        return Search(draft, [""], since=min(starts), is_retry=is_retry, doubts=doubts)

    @property
    def _is_message(self) -> bool:
        return (
            self.engine.wiring.root.node.keys_are_messages
            and self.at_most_once
            and bool(self.arguments.hashes)
        )

    @cached_property
    def _draft(self) -> Effect:
        frame, settings, id = self.frame, self.frame.settings, self.place[2]
        period = settings.period(frame.key) if self.engine.partition else ""
        if self._is_message:
            period = f"message {digest(*sorted(self.arguments.hashes_without_defaults()))}"
        return Effect(
            "",
            *self.place,
            attempt=0,
            node=self.task.name,
            declared_id=inner_effects_id(frame.host.name) if frame.host else id,
            guarantee="at_most_once" if self.at_most_once else "at_least_once",
            state=EffectState.CLAIMED if self.at_most_once else EffectState.STARTED,
            idempotency_key="",
            inputs=self.arguments.hashes,
            files=self.task.files,
            run_id=settings.run_id,
            deed=duplicates.deed_of(settings.function(self.step), frame.scope),
            module=deeds.module_of(self.step.node.target),
            period=period,
            runner=settings.runner,
        )


def _copy(draft: Effect, same: Effect) -> Effect:
    """This effect's own record of a deed that was done, or begun, under another name."""
    is_complete = bool(same.value or same.answer) or same.state is EffectState.DONE
    return draft._replace(
        state=EffectState.DONE if is_complete else EffectState.STARTED,
        idempotency_key=same.idempotency_key,
        inputs=same.inputs,
        sent=same.sent,
        value=same.value,
        answer=same.answer,
        ended_at=time.time() if is_complete else None,
        twin=same.id,
    )
