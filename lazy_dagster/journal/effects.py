"""The record of effects: one row for each attempt, never deleted."""

import json
import time
import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from blake3 import blake3

from lazy_dagster.journal import decisions, scopes
from lazy_dagster.journal.checkpoints import FILES, Checkpoint, Files
from lazy_dagster.journal.decisions import Subject
from lazy_dagster.journal.opening import Product, ref_of
from lazy_dagster.journal.passes import Pass
from lazy_dagster.journal.record import PassRecord, lock_name
from lazy_dagster.journal.states import EFFECT_TRANSITIONS, EffectState, Fate, require_transition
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
    """What an effect is given: hashes by parameter, and the files that it reads."""

    hashes: Mapping[str, str]
    files: Files


class Effect(NamedTuple):
    """One attempt at the effect with the id `effect`.

    `declared_id` is the id under which the plan knows it: its own, or one made from the name of
    the step that it ran inside. `answer` is its result as a person gave it, in JSON. `disputed`
    holds other inputs that a person is asked about. It is `released` once a person has accepted
    that the plan left it behind. `stamp` changes whenever a field before `deed` does.

    `deed`, `module` and `period` find the records that may be the same deed. `twin` is the
    one that it was asked about or has adopted, or itself if it was settled on its own. `runner`
    names a lock that its run held. `form` says how a person gives its result. Once a person has
    kept it for other `inputs`, `sent` has those that it was sent with.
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
    deed: str | None = None
    module: str | None = None
    period: str | None = None
    business_id: str | None = None
    twin: str | None = None
    fate: Fate = Fate.OPEN
    runner: str | None = None
    form: Mapping[str, Any] | None = None
    sent: Mapping[str, str] | None = None
    stamp: str = ""

    def __str__(self) -> str:
        return f"{self.plan}/{self.node}{self.scope} [{self.key}]"

    @property
    def place(self) -> tuple[str, str, str, str]:
        """What all the attempts at one effect share."""
        return self.plan, self.key, self.effect, self.scope

    @property
    def is_copy(self) -> bool:
        return self.twin not in (None, self.id)

    @property
    def subject(self) -> Subject:
        return Subject(self.id, self.plan, self.key, self.node, self.inputs)

    @property
    def lock(self) -> str:
        return lock_name(self.plan, self.key, (self.node, self.scope))

    @property
    def must_be_accounted_for(self) -> bool:
        """Whether leaving this effect behind needs a person's decision."""
        return self.state.may_have_happened and not self.released


class _Effects(Table[Effect]):
    def decode(self, db: Source, row: Row) -> Effect:
        stamp = blake3(json.dumps(row[: Effect._fields.index("deed")]).encode()).hexdigest(8)
        return super().decode(db, (*row, stamp))


EFFECTS = _Effects(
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
    fate=stored_as(Fate)._replace(null=Fate.OPEN),
    form=JSON,
    sent=JSON,
)
IN_DOUBT = "state IN ('claimed', 'doubt', 'timed_out')"  # Spelt as the index `effects_open` is.
_OF_KEY = "plan = ? AND key = ?"
_IN_SCOPE = f"{_OF_KEY} AND scope >= ? AND scope < ?"


def by_ids(db: Source, ids: Iterable[str]) -> dict[str, Effect]:
    return {effect.id: effect for effect in EFFECTS.select_in(db, "id IN ({})", ids)}


def attempts(db: Source, *place: str) -> list[Effect]:
    """Every attempt at the effect in one `Effect.place`, oldest first."""
    return EFFECTS.select(db, f"{_OF_KEY} AND effect = ? AND scope = ? ORDER BY attempt", *place)


def last_of(some: Iterable[Effect]) -> Effect | None:
    """The latest of one effect's attempts that may have happened."""
    return next(iter(_last_attempts(some)), None)


def was_in_plan(db: Source, first: Pass, effect: str) -> bool:
    """Whether the plan had an effect when a key first ran, going by what that code has sent."""
    sql = """SELECT 1 FROM effects WHERE plan = ? AND effect = ? AND (key = ? OR claimed_at <= (
        SELECT max(ended_at) FROM passes WHERE plan = ? AND coalesce(code, '') = ?)) LIMIT 1"""
    return bool(db.catalog.rows(sql, (first.plan, effect, first.key, first.plan, first.code or "")))


def of_key(db: Source, plan: str, key: str) -> list[Effect]:
    """The last attempt of each effect of a key."""
    return _last_attempts(EFFECTS.select(db, _OF_KEY, plan, key))


def under(db: Source, plan: str, key: str, ids: Iterable[str], prefix: str) -> list[Effect]:
    """The last attempts of the effects with these declared ids, in a scope or below it."""
    span = (plan, key, prefix, scopes.upper_bound(prefix))
    return _last_attempts(EFFECTS.select_in(db, f"{_IN_SCOPE} AND anchor IN ({{}})", ids, *span))


def history(db: Source, plan: str, key: str, prefix: str = "") -> list[Effect]:
    """Every attempt that may have happened whose scope starts with `prefix`, oldest first."""
    span = (plan, key, prefix, scopes.upper_bound(prefix))
    found = EFFECTS.select(db, f"{_IN_SCOPE} ORDER BY claimed_at", *span)
    return [effect for effect in found if effect.state.may_have_happened]


def undeclared(db: Source, plan: str, key: str, declared: Collection[str]) -> list[Effect]:
    """The last attempts of a key's effects whose declared id is none of these."""
    ids = [id for id in EFFECTS.distinct(db, "declared_id", plan, key) if id not in declared]
    return under(db, plan, key, ids, "")


def unresolved(db: Source, plan: str | None, key: str | None) -> list[Effect]:
    """Every attempt that is under way or in doubt, or only those of a plan or a key."""
    where = f"{IN_DOUBT} AND plan = coalesce(?, plan) AND key = coalesce(?, key)"
    return EFFECTS.select(db, f"{where} ORDER BY plan, key, node, scope", plan, key)


def is_under_way(registry: Registry, effect: Effect) -> bool:
    return effect.state is EffectState.CLAIMED and registry.catalog.is_locked(effect.lock)


def add(tx: Writer, draft: Effect, attempt: int) -> Effect:
    new = draft._replace(id=uuid.uuid4().hex[:16], attempt=attempt, claimed_at=time.time())
    EFFECTS.insert(tx, new)
    return by_ids(tx, [new.id])[new.id]


def complete(
    registry: Registry, effect: Effect, value: Product, files: Files, by: str | None = None
) -> None:
    """Record that it has happened. This is not fenced: it holds whoever has taken over since."""
    with Writer(registry) as tx:
        registry.commit(tx.catalog, value)
        result: dict[str, Any] = {
            "value": ref_of(value).hash,
            "files": files,
            "ended_at": time.time(),
        }
        result["form"] = None
        change(tx, effect, EffectState.DONE, **result)
        if by:
            decisions.record(tx, effect.subject, "happened", by)


def end(
    registry: Registry, effect: Effect, state: EffectState, by: str | None = None, **fields: Any
) -> Effect:
    """Record that a call has given no result. `by` found that it was not performed."""
    with Writer(registry) as tx:
        if by:
            decisions.record(tx, effect.subject, "not_happened", by)
        return _change_if_unchanged(tx, effect, state, **fields)


def reassess(
    record: PassRecord,
    basis: Sequence[Checkpoint],
    effect: Effect,
    state: EffectState,
    **fields: Any,
) -> Effect:
    """Record what a run makes of an earlier attempt: a doubt, a dispute, or a lapsed repeat."""
    with record.writing() as tx:
        record.fence(tx, basis)
        return _change_if_unchanged(tx, effect, state, **fields)


def change(tx: Writer, effect: Effect, state: EffectState, **fields: Any) -> None:
    require_transition(EFFECT_TRANSITIONS, effect.state, state)
    EFFECTS.update(tx, "id = ?", effect.id, state=state, **fields)


def take_back(tx: Writer, id: str) -> None:
    """The plan has come to an effect again that it had left behind."""
    EFFECTS.update(tx, "id = ?", id, released=False)


def _change_if_unchanged(tx: Writer, effect: Effect, state: EffectState, **fields: Any) -> Effect:
    """If someone else was first, the result has the old stamp, so a pause on it ends at once."""
    if by_ids(tx, [effect.id])[effect.id].stamp != effect.stamp:
        return effect._replace(state=state, **fields)
    change(tx, effect, state, **fields)
    return by_ids(tx, [effect.id])[effect.id]


def _last_attempts(some: Iterable[Effect]) -> list[Effect]:
    possible = (attempt for attempt in some if attempt.state.may_have_happened)
    ordered = sorted(possible, key=lambda attempt: attempt.attempt)
    return list({(attempt.effect, attempt.scope): attempt for attempt in ordered}.values())
