"""A person's verdict on an effect, and which pauses people have answered."""

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.journal import approvals, decisions, effects, holds, passes, pauses
from lazy_dagster.journal.decisions import DecisionError
from lazy_dagster.journal.effects import Effect
from lazy_dagster.journal.pauses import Pause
from lazy_dagster.journal.states import ApprovalState, EffectState, PauseKind
from lazy_dagster.journal.tables import Source, Writer
from lazy_dagster.registry import Registry

Verdict = Literal["happened", "not_happened", "keep", "repeat", "same", "different", "release"]
VERDICTS: Mapping[str, tuple[Verdict, ...]] = {
    PauseKind.DOUBT: ("happened", "not_happened"),
    PauseKind.CHANGED: ("keep", "repeat"),
    PauseKind.ABANDONED: ("keep",),
    PauseKind.DUPLICATE: ("same", "different"),
    PauseKind.HELD: ("happened", "not_happened", "release"),
}
"""The kinds of pause that are about an effect, and what a person may decide for each."""


def answered(db: Source, waits: Sequence[Pause]) -> dict[str, str]:
    """For each of these pauses that has had its answer, by id: what tells that answer apart."""
    requests = approvals.by_ids(db, (p.id for p in waits if p.kind is PauseKind.APPROVAL))
    over = {id: str(r.state) for id, r in requests.items() if r.state is not ApprovalState.PENDING}
    asked = {pause.id: pause.condition["record"] for pause in waits if pause.kind in VERDICTS}
    now = effects.by_ids(db, asked)
    return over | {id: now[id].stamp for id, stamp in asked.items() if now[id].stamp != stamp}


def doubt_reason(effect: Effect) -> str:
    cause = effect.note or "its runner died"
    return f"it is in doubt ({cause}). Settle it as happened or not happened."


def pause_for_doubt(effect: Effect) -> Pause:
    """The pause that a crash left no time to record."""
    return Pause(
        *(effect.plan, effect.key, effect.node, effect.scope, effect.id),
        owner=effect.node,
        kind=PauseKind.DOUBT,
        reason=doubt_reason(effect),
        condition={"record": effect.stamp},
        since=effect.claimed_at,
    )


def settle(
    registry: Registry,
    id: str,
    verdict: Verdict,
    *,
    by: str,
    comment: str = "",
    value: Any = None,
    stamp: str | None = None,
    all_keys: bool = False,
) -> None:
    """Decide about an effect that holds up its key.

    One in doubt `happened` (with its result in `value`, if a later step reads it) or has
    `not_happened`. One whose inputs changed is `keep` as it is, or `repeat` with the new inputs.
    One that the plan left behind can only be kept. One that may be a duplicate is the `same` deed,
    and is not sent, or a `different` one; with `all_keys`, its two plans differ under every key.
    One that a restored registry holds has `happened` or has `not_happened`, or you `release` all.

    `stamp`, from the wait's `condition["record"]`, refuses the verdict if the effect has moved on
    since that wait.
    """
    with Writer(registry) as tx:
        if not (effect := effects.by_ids(tx, [id]).get(id)):
            raise DecisionError(f"no effect has the id {id!r}. List the pending ones.")
        if effects.is_under_way(registry, effect):
            raise DecisionError(f"{effect}: its runner is still alive. Wait for it, or end it.")
        if stamp not in (None, effect.stamp):
            raise DecisionError(f"{effect}: it has changed since you were asked. Look at it again.")
        waits = [pause for pause in pauses.listed(tx, effect.plan, effect.key) if pause.id == id]
        waiting = waits[0].kind if waits and not answered(tx, waits) else None
        kind = PauseKind.DOUBT if effect.state.is_in_doubt else waiting
        allowed = VERDICTS.get(kind or "", ())
        if kind is PauseKind.DOUBT and effect.state is EffectState.DONE:  # It only lacks a value.
            allowed = ("happened",)
        if verdict not in allowed:
            fix = f"decide {' or '.join(allowed)}, not {verdict!r}" if allowed else "it is settled"
            raise DecisionError(f"{effect}: {fix}.")
        if all_keys:
            _tell_plans_apart(tx, effect, verdict)
        if verdict == "release":
            holds.lift(tx, by, comment)
        if not waiting:  # The sensor needs a pause to resume the key.
            pauses.save(tx, pause_for_doubt(effect))
        decisions.record(tx, effect.subject, verdict, by, comment)
        _apply(tx, effect, verdict, value, effect.disputed if kind is PauseKind.CHANGED else None)


def _apply(
    tx: Writer, effect: Effect, verdict: Verdict, value: Any, disputed: effects.Inputs | None
) -> None:
    now = time.time()
    if effect.state is EffectState.HELD and verdict in ("happened", "not_happened"):
        effects.change(tx, effect, effect.state, twin=effect.id)
    match verdict:
        case "happened" if isinstance(value, ArtifactRef):
            tx.registry.commit(tx.catalog, value)
            effects.change(tx, effect, EffectState.DONE, value=value.hash, ended_at=now)
        case "happened":
            effects.change(
                tx, effect, EffectState.DONE, answer=_answer(effect, value), ended_at=now
            )
        case "same":
            effects.change(tx, effect, EffectState.ADOPTED)
            passes.mark_failed(tx, effect.plan, effect.key)
        case "not_happened" | "different":
            effects.change(tx, effect, EffectState.NOT_PERFORMED, ended_at=now)
        case "repeat":
            effects.change(tx, effect, EffectState.REPEAT)
        case "keep" if disputed:
            kept = {"inputs": disputed.hashes, "files": disputed.files, "disputed": None}
            kept["sent"] = effect.sent or effect.inputs
            effects.change(tx, effect, EffectState.DONE, ended_at=effect.ended_at or now, **kept)
        case "keep":
            effects.change(tx, effect, effect.state, released=True)


def _answer(effect: Effect, value: Any) -> str | None:
    """The result that a person gives, as JSON, if it fits the step's type."""
    form = effect.form or {"schema": {}, "required": False}
    if value is None and not form["required"]:
        return None
    if form["schema"] is None:
        raise DecisionError(f"{effect}: its result is no JSON. Pass registry.put(value) as value.")
    missing = "a later step reads its result, so give that as the value"
    where = f"{effect}: {missing if value is None else 'its result'}"
    return json.dumps(decisions.filled_in(where, form["schema"], value))


def _tell_plans_apart(tx: Writer, effect: Effect, verdict: Verdict) -> None:
    """Extend a verdict to every key of two plans, and to the questions that are open already."""
    twin = effects.by_ids(tx, [effect.twin or ""]).get(effect.twin or "")
    if verdict != "different" or not twin or twin.plan == effect.plan:
        raise DecisionError(f"{effect}: only 'different', between two plans, holds for all keys.")
    sql = "INSERT INTO different_plans VALUES (?, ?) ON CONFLICT DO NOTHING"
    tx.catalog.execute(sql, sorted([effect.plan, twin.plan]))
    where = "state = ? AND plan = ? AND twin IN (SELECT id FROM effects WHERE plan = ?)"
    for other in effects.EFFECTS.select(tx, where, EffectState.HELD, effect.plan, twin.plan):
        effects.change(tx, other, EffectState.NOT_PERFORMED, ended_at=time.time())
