"""A registry that may have forgotten what it sent holds its effects until a person releases it."""

import time

from lazy_dagster.journal import decisions, effects
from lazy_dagster.journal.decisions import DecisionError, Subject
from lazy_dagster.journal.states import EffectState
from lazy_dagster.journal.tables import Source, Writer, marks
from lazy_dagster.registry import Registry
from lazy_dagster.registry.schema import HOLD, SET


def reason(db: Source, plan: str) -> str | None:
    """Why the effects of a plan are held, if they are."""
    sql = "SELECT value FROM settings WHERE name IN (?, ?)"
    return next((why for (why,) in db.catalog.rows(sql, (HOLD, f"{HOLD} {plan}"))), None)


def last_claimed(db: Source, plan: str, key: str | None = None) -> effects.Effect | None:
    """The newest attempt of a plan, or of one key, that may have been sent."""
    unsent = [state for state in EffectState if not state.may_have_happened]
    terms = {"plan = ?": plan} if key is None else {"plan = ?": plan, "key = ?": key}
    where = f"{' AND '.join(terms)} AND state NOT IN ({marks(unsent)}) ORDER BY claimed_at DESC"
    return effects.EFFECTS.first(db, where, *terms.values(), *unsent)


def place(registry: Registry, plan: str, why: str) -> None:
    with Writer(registry) as tx:
        tx.catalog.execute(SET, (f"{HOLD} {plan}", why))


def release(registry: Registry, *, by: str, comment: str = "") -> int:
    """Let a held registry send effects again, and give the number that were waiting for that.

    First settle as `happened` each effect that was sent without this registry's knowledge.
    """
    with Writer(registry) as tx:
        return lift(tx, by, comment)


def lift(tx: Writer, by: str, comment: str) -> int:
    if not tx.catalog.execute("DELETE FROM settings WHERE name LIKE ?", (f"{HOLD}%",)):
        raise DecisionError("this registry is not holding its effects.")
    decisions.record(tx, Subject(HOLD, "", "", "", {}), "release", by, comment)
    waiting = effects.EFFECTS.select(tx, "state = ? AND twin IS NULL", EffectState.HELD)
    for effect in waiting:
        effects.change(tx, effect, EffectState.NOT_PERFORMED, ended_at=time.time())
    return len(waiting)
