"""The records under other plans and keys that may be the same deed as an effect yet to be sent.

`Effect.deed` is made by `deed_of`. `Effect.period` is the partition in one spelling, empty for a
launch without a key, or for a message a hash of the arguments. A record of format 1 has neither,
and is found by its effect's id.
"""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Any, NamedTuple

from lazy_dagster.journal import checkpoints, passes, pauses, scopes
from lazy_dagster.journal.effects import EFFECTS, IN_DOUBT, Effect
from lazy_dagster.journal.passes import Pass
from lazy_dagster.journal.states import EffectState, PassState, PauseKind
from lazy_dagster.journal.tables import Source, marks
from lazy_dagster.registry import Registry

_MAY_HAVE_FAILED = """(state <> 'done' OR EXISTS (
    SELECT 1 FROM passes WHERE passes.plan = effects.plan AND passes.key = effects.key
    AND (status = 'open' OR has_failed = 1)) OR EXISTS (
    SELECT 1 FROM pauses WHERE pauses.plan = effects.plan AND pauses.key = effects.key
    AND kind = 'duplicate'))"""


class Search(NamedTuple):
    """Where to look for twins. A claim looks again, inside its transaction.

    `periods` and `keys` are the spellings of the partition. With no `keys`, any key will do.
    A launch looks `since` some time. If it `is_retry`, a later launch may have done its work.
    Its `doubts` count whatever their age and their function's settings.
    """

    draft: Effect
    periods: Sequence[str]
    keys: Collection[str] = ()
    since: float = 0.0
    is_retry: bool = False
    doubts: Sequence[Effect] = ()

    def run(self, db: Source) -> list[Effect]:
        """The attempts that fit, whatever their state and arguments, newest first.

        Of this key's own, only those that were compared with another matter.
        """
        draft, items = self.draft, scopes.items(self.draft.scope)
        where = f"deed = ? AND period IN ({marks(self.periods)}) AND claimed_at > ?"
        where += " AND (plan <> ? OR key <> ? OR twin IS NOT NULL)"
        where += "" if draft.period or self.is_retry else f" AND {_MAY_HAVE_FAILED}"
        found = EFFECTS.select(db, where, draft.deed, *self.periods, self.since, *draft.place[:2])
        where, values = self._among_old_records()
        where += " AND (plan <> ? OR key <> ?) AND (? = '' OR replace(scope, ?, '') <> scope)"
        last_item = [items[max(items.rfind("["), 0) :]] * 2
        values = (draft.effect, *values, *draft.place[:2], *last_item)
        old = EFFECTS.select(db, f"deed IS NULL AND effect = ? AND {where}", *values)
        found += [each for each in (*old, *self.doubts) if scopes.items(each.scope) == items]
        if draft.business_id:
            found += EFFECTS.select(db, "business_id = ?", draft.business_id)
        return sorted({each.id: each for each in found}.values(), key=lambda e: -e.claimed_at)

    def _among_old_records(self) -> tuple[str, Sequence[Any]]:
        if self.keys:
            return f"key IN ({marks(self.keys)})", list(self.keys)
        if self.draft.period:
            one_hash = min(self.draft.inputs.values())
            return "plan = ? AND inputs LIKE ?", [self.draft.plan, f"%{one_hash}%"]
        return "key LIKE 'launch-%' AND claimed_at > ?", [self.since]


def launches_in_doubt(db: Source, draft: Effect) -> list[Effect]:
    """The unsettled attempts of other launches at this deed, or at this effect of this plan."""
    where = f"{IN_DOUBT} AND key LIKE 'launch-%'"
    where += " AND (deed = ? OR (plan = ? AND effect = ? AND scope = ?))"
    return EFFECTS.select(db, where, draft.deed, draft.plan, draft.effect, draft.scope)


def deed_of(function: str, scope: str) -> str:
    """From a hash of a function, and an item. The items of one function sort together."""
    return f"{function} {scopes.items(scope)}"


def function_of(effect: Effect) -> str:
    return (effect.deed or "").partition(" ")[0]


def of_function(db: Source, draft: Effect) -> list[Effect]:
    """What other plans may have done with the same function in the same period, for any item."""
    span = (function_of(draft), scopes.upper_bound(function_of(draft)))
    where = "period = ? AND deed >= ? AND deed < ? AND plan <> ?"
    found = EFFECTS.select(db, where, draft.period, *span, draft.plan)
    return [each for each in found if each.state.may_have_happened]


def twins(
    registry: Registry, pass_: Pass, found: Sequence[Effect], draft: Effect, is_retry: bool
) -> list[Effect]:
    """Those of `found` that may be the deed of `draft`, if their arguments are the same."""
    own = [each for each in found if (each.plan, each.key) == (draft.plan, draft.key)]
    # A launch's record is settled by any verdict that it is different; others by this effect's own.
    judged = {
        each.twin
        for each in found
        if each.state is EffectState.NOT_PERFORMED
        and (each.place == draft.place or not draft.period)
    }
    # An adopted record and its copies are one deed, and share an idempotency key.
    settled = {each.idempotency_key for each in found if each.id in judged}
    settled |= {each.idempotency_key for each in own if each.state.may_have_happened}
    finished = cache(lambda plan: passes.last_finished_launch(registry, plan, draft.key))

    def counts(other: Effect) -> bool:
        if other in own or other.idempotency_key in settled or not other.state.may_have_happened:
            return False
        if are_different(registry, draft, other):
            return False
        return bool(draft.period) or _launch_counts(registry, pass_, other, finished, is_retry)

    return sorted(filter(counts, found), key=lambda other: other.place[2:] != draft.place[2:])


def are_different(db: Source, one: Effect, other: Effect) -> bool:
    """Whether a person has said that the two plans differ under every key."""
    sql = "SELECT 1 FROM different_plans WHERE plan = ? AND other = ?"
    return one.plan != other.plan and bool(db.catalog.rows(sql, sorted([one.plan, other.plan])))


def _launch_counts(
    registry: Registry, pass_: Pass, other: Effect, finished: Callable[[str], float], is_retry: bool
) -> bool:
    if is_retry and other.claimed_at > pass_.launched_at:
        return True
    is_alive = bool(other.runner and registry.catalog.is_locked(other.runner))
    if other.state.is_in_doubt and not (is_alive and other.state is EffectState.CLAIMED):
        return True
    cutoff = max(finished(other.plan), finished(pass_.plan))
    launch = other.claimed_at > cutoff and passes.latest(registry, other.plan, other.key)
    if not launch or launch.partition or launch.status.has_ended:
        return False
    # One that is asked about a duplicate may well be the rerun of a failed one.
    waits = pauses.listed(registry, launch.plan, launch.key)
    if launch.has_failed or any(wait.kind is PauseKind.DUPLICATE for wait in waits):
        return True
    if is_alive or launch.status is PassState.PAUSED:
        return False
    rows = checkpoints.of_pass(registry, launch, top_level=True)
    # It has died, unless it was only asked for the steps that it has finished.
    return not all((row := rows.get((name, ""))) and row.is_done for name in launch.wanted or [""])
