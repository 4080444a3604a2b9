"""The record of effects: one row for each attempt, never deleted."""

import json
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from blake3 import blake3

from lazy_dagster.journal import decisions, scopes
from lazy_dagster.journal.checkpoints import FILES, Checkpoint, Files
from lazy_dagster.journal.decisions import Subject
from lazy_dagster.journal.opening import Product, ref_of
from lazy_dagster.journal.record import PassRecord, Superseded, lock_name
from lazy_dagster.journal.states import EFFECT_TRANSITIONS, EffectState, require_transition
from lazy_dagster.journal.tables import (
    JSON,
    NOTE,
    SEALED,
    Codec,
    Source,
    Table,
    Writer,
    stored_as,
    to_json,
)
from lazy_dagster.registry import Registry
from lazy_dagster.registry.catalog import Row


class Inputs(NamedTuple):
    """What an effect is given: hashes by label, and the files that it reads."""

    hashes: Mapping[str, str]
    files: Files


class Effect(NamedTuple):
    """One attempt at the effect with the id `effect`.

    `declared_id` is the id under which the plan knows it: its own, or one made from the name of
    the step that it ran inside. `answer` is its result as a person gave it, in JSON. `disputed`
    holds other inputs that a person is asked about. It is `released` once a person has accepted
    that the plan left it behind. `stamp` changes whenever the row does.
    """

    id: str
    plan: str
    key: str
    effect: str
    scope: str
    attempt: int
    node: str
    declared_id: str
    guarantee: str
    state: EffectState
    idempotency_key: str
    inputs: Mapping[str, str]
    files: Files
    value: str | None = None
    answer: str | None = None
    disputed: Inputs | None = None
    released: bool = False
    note: str | None = None
    run_id: str | None = None
    claimed_at: float = 0.0
    ended_at: float | None = None
    stamp: str = ""

    @property
    def subject(self) -> Subject:
        return Subject(self.id, self.plan, self.key, self.node, self.inputs)

    @property
    def lock(self) -> str:
        return lock_name(self.plan, self.key, (self.node, self.scope))

    @property
    def must_be_accounted_for(self) -> bool:
        """Whether leaving this effect behind needs a person's decision."""
        happened = self.state in (EffectState.DONE, EffectState.REPEAT)
        return (happened or self.state.is_in_doubt) and not self.released


class _Effects(Table[Effect]):
    def decode(self, db: Source, row: Row) -> Effect:
        return super().decode(db, (*row, blake3(json.dumps(row).encode()).hexdigest(8)))


_EFFECTS = _Effects(
    "effects",
    Effect,
    {"declared_id": "anchor", "stamp": None},
    state=stored_as(EffectState),
    inputs=JSON,
    files=FILES,
    answer=SEALED,
    disputed=Codec(
        lambda _, inputs: json.dumps([to_json(inputs.hashes), to_json(inputs.files)]),
        lambda _, text: Inputs(*(json.loads(part or "{}") for part in json.loads(text))),
    ),
    released=stored_as(bool, int),
    note=NOTE,
)
_OF_KEY = "plan = ? AND key = ?"
_IN_SCOPE = f"{_OF_KEY} AND scope >= ? AND scope < ?"


def by_ids(db: Source, ids: Iterable[str]) -> dict[str, Effect]:
    return {effect.id: effect for effect in _EFFECTS.select_in(db, "id IN ({})", ids)}


def last_attempt(db: Source, plan: str, key: str, effect: str, scope: str) -> Effect | None:
    """The latest attempt at an effect that may have happened."""
    return next(iter(_last_attempts(_attempts(db, plan, key, effect, scope))), None)


def of_key(db: Source, plan: str, key: str) -> list[Effect]:
    """The last attempt of each effect of a key."""
    return _last_attempts(_EFFECTS.select(db, _OF_KEY, plan, key))


def under(db: Source, plan: str, key: str, ids: Iterable[str], prefix: str) -> list[Effect]:
    """The last attempts of the effects with these declared ids, in a scope or below it."""
    span = (plan, key, prefix, scopes.upper_bound(prefix))
    return _last_attempts(_EFFECTS.select_in(db, f"{_IN_SCOPE} AND anchor IN ({{}})", ids, *span))


def history(db: Source, plan: str, key: str, prefix: str = "") -> list[Effect]:
    """Every attempt that may have happened whose scope starts with `prefix`, oldest first."""
    span = (plan, key, prefix, scopes.upper_bound(prefix), EffectState.NOT_PERFORMED)
    return _EFFECTS.select(db, f"{_IN_SCOPE} AND state <> ? ORDER BY claimed_at", *span)


def unresolved(db: Source, plan: str | None, key: str | None) -> list[Effect]:
    """Every attempt that is under way or in doubt, or only those of a plan or a key."""
    where = "state IN ('claimed', 'doubt', 'timed_out')"  # Spelt as the index `effects_open` is.
    where += " AND plan = coalesce(?, plan) AND key = coalesce(?, key)"
    return _EFFECTS.select(db, f"{where} ORDER BY plan, key, node, scope", plan, key)


def is_under_way(registry: Registry, effect: Effect) -> bool:
    return effect.state is EffectState.CLAIMED and registry.catalog.is_locked(effect.lock)


def claim(
    record: PassRecord,
    basis: Sequence[Checkpoint],
    earlier: Effect | None,
    *,
    effect: str,
    scope: str,
    node: str,
    declared_id: str,
    at_most_once: bool,
    inputs: Mapping[str, str],
    run_id: str | None,
) -> Effect:
    """Record that an effect is about to be sent, if its last attempt is still `earlier`."""
    identity = (record.pass_.plan, record.pass_.key, effect, scope)
    with record.writing() as tx:
        record.fence(tx, basis)
        attempts = _attempts(tx, *identity)
        if _last_attempts(attempts) != ([earlier] if earlier else []):
            raise Superseded("another runner claimed this effect meanwhile. Run the key again.")
        if earlier and earlier.state is EffectState.STARTED:
            return earlier
        repeats = sum(attempt.state is EffectState.REPEAT for attempt in attempts)
        named = "\0".join([*identity, str(repeats)]).encode(errors="surrogatepass")
        new = Effect(
            uuid.uuid4().hex[:16],
            *identity,
            attempt=len(attempts) + 1,
            node=node,
            declared_id=declared_id,
            guarantee="at_most_once" if at_most_once else "at_least_once",
            state=EffectState.CLAIMED if at_most_once else EffectState.STARTED,
            idempotency_key=blake3(named).hexdigest(16),
            inputs=inputs,
            files={},
            run_id=run_id,
            claimed_at=time.time(),
        )
        _EFFECTS.insert(tx, new)
        return by_ids(tx, [new.id])[new.id]


def complete(
    registry: Registry, effect: Effect, value: Product, files: Files, by: str | None = None
) -> None:
    """Record that it has happened. This is not fenced: it holds whoever has taken over since."""
    with Writer(registry) as tx:
        registry.commit(tx.catalog, value)
        result = {"value": ref_of(value).hash, "files": files, "ended_at": time.time()}
        change(tx, effect, EffectState.DONE, **result)
        if by:
            decisions.record(tx, effect.subject, "happened", by)


def end(
    registry: Registry,
    effect: Effect,
    state: EffectState,
    note: str | None = None,
    by: str | None = None,
) -> Effect:
    """Record that an attempt has ended with no result. `by` found that it was not performed."""
    with Writer(registry) as tx:
        if by:
            decisions.record(tx, effect.subject, "not_happened", by)
        ending = {"note": note or effect.note, "ended_at": time.time()}
        return _change_if_unchanged(tx, effect, state, **ending)


def reassess(
    record: PassRecord,
    basis: Sequence[Checkpoint],
    effect: Effect,
    state: EffectState,
    disputed: Inputs | None,
) -> Effect:
    """Record what a run makes of an earlier attempt: a doubt, a dispute, or a lapsed repeat."""
    with record.writing() as tx:
        record.fence(tx, basis)
        return _change_if_unchanged(tx, effect, state, disputed=disputed)


def change(tx: Writer, effect: Effect, state: EffectState, **fields: Any) -> None:
    require_transition(EFFECT_TRANSITIONS, effect.state, state)
    _EFFECTS.update(tx, "id = ?", effect.id, state=state, **fields)


def take_back(tx: Writer, id: str) -> None:
    """The plan has come to an effect again that it had left behind."""
    _EFFECTS.update(tx, "id = ?", id, released=False)


def _change_if_unchanged(tx: Writer, effect: Effect, state: EffectState, **fields: Any) -> Effect:
    """If someone else was first, the result has the old stamp, so a pause on it ends at once."""
    if by_ids(tx, [effect.id])[effect.id].stamp != effect.stamp:
        return effect._replace(state=state, **fields)
    change(tx, effect, state, **fields)
    return by_ids(tx, [effect.id])[effect.id]


def _attempts(db: Source, *identity: str) -> list[Effect]:
    return _EFFECTS.select(db, f"{_OF_KEY} AND effect = ? AND scope = ?", *identity)


def _last_attempts(attempts: Iterable[Effect]) -> list[Effect]:
    possible = (attempt for attempt in attempts if attempt.state is not EffectState.NOT_PERFORMED)
    ordered = sorted(possible, key=lambda attempt: attempt.attempt)
    return list({(attempt.effect, attempt.scope): attempt for attempt in ordered}.values())
