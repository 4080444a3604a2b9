"""The transaction that comes before an effect is sent, held back or adopted."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from blake3 import blake3

from lazy_dagster.journal import approvals, effects, holds
from lazy_dagster.journal.checkpoints import Checkpoint
from lazy_dagster.journal.duplicates import Search
from lazy_dagster.journal.effects import Effect
from lazy_dagster.journal.record import PassRecord, Superseded
from lazy_dagster.journal.states import EffectState, Fate


class Claim(NamedTuple):
    """A new attempt, and what it was decided from: the effect's `attempts` and what was `found`.

    `declared` has the ids of the effects, and `nodes` the names, that the plan knows. A runner with
    other code may have worked on the key `since` this one began.
    """

    draft: Effect
    attempts: Sequence[Effect]
    search: Search
    found: Sequence[Effect]
    declared: Collection[str]
    nodes: Collection[str]
    since: float


def add(record: PassRecord, basis: Sequence[Checkpoint], claim: Claim) -> Effect | None:
    """Record an attempt. `None` if the journal has changed since, so that it is decided anew.

    An attempt that would be sent comes back as `HELD` while the registry holds its effects,
    unless a person has said that it has not happened, which makes the last attempt its own twin.
    """
    draft, attempts = claim.draft, claim.attempts
    with record.writing() as tx:
        record.fence(tx, basis)
        if effects.attempts(tx, *draft.place) != attempts:
            return None
        if not {each.id for each in claim.search.run(tx)} <= {each.id for each in claim.found}:
            return None
        for other in effects.undeclared(tx, draft.plan, draft.key, claim.declared):
            if other.must_be_accounted_for:
                raise Superseded(f"a runner with other code has sent {other}. Run the key again.")
        for request in approvals.of_other_gates(
            tx, draft.plan, draft.key, claim.nodes, claim.since
        ):
            raise Superseded(f"a runner with other code waits at {request}. Run the key with that.")
        if not draft.idempotency_key:
            draft = draft._replace(idempotency_key=_idempotency_key(claim))
            is_cleared = bool(attempts) and attempts[-1].twin == attempts[-1].id
            if not (is_cleared or draft.twin) and (why := holds.reason(tx, draft.plan)):
                draft = draft._replace(state=EffectState.HELD, note=why)
        for question in attempts:
            if question.state in (EffectState.HELD, EffectState.ADOPTED):
                if (question.state, question.twin, question.inputs) == (
                    draft.state,
                    draft.twin,
                    draft.inputs,
                ):
                    return question
                effects.change(tx, question, EffectState.NOT_PERFORMED, twin=None)
        record.mark_running(tx)
        return effects.add(tx, draft, len(attempts) + 1)


def resend(record: PassRecord, basis: Sequence[Checkpoint], started: Effect) -> Effect:
    """Record that an at-least-once effect is sent again, with the same idempotency key."""
    with record.writing() as tx:
        record.fence(tx, basis)
        if effects.last_of(effects.attempts(tx, *started.place)) != started:
            raise Superseded("another runner claimed this effect meanwhile. Run the key again.")
        effects.change(tx, started, started.state, fate=Fate.OPEN, released=False)
        return effects.by_ids(tx, [started.id])[started.id]


def _idempotency_key(claim: Claim) -> str:
    """It changes only when a person has an effect repeated."""
    if business_id := claim.draft.business_id:
        same = (e for e in [*claim.found, *claim.attempts] if e.business_id == business_id)
        used = {each.idempotency_key for each in same if each.state.may_have_happened}
        parts = [business_id, str(len(used))]
    else:
        repeats = sum(attempt.state is EffectState.REPEAT for attempt in claim.attempts)
        parts = [*claim.draft.place, str(repeats)]
    return blake3("\0".join(parts).encode(errors="surrogatepass")).hexdigest(16)
