"""The states that the journal stores, and the transitions between them."""

from collections.abc import Iterable, Mapping
from enum import StrEnum, auto
from typing import TypeVar


class Stored(StrEnum):
    """An enum that is stored, and shown, as its name in lower case."""

    __repr__ = str.__repr__


class PassState(Stored):
    """How the last run left a pass. Any state may follow any other."""

    OPEN = auto()
    PAUSED = auto()
    FAILED = auto()
    REJECTED = auto()
    DONE = auto()

    @property
    def has_ended(self) -> bool:
        return self in (PassState.DONE, PassState.REJECTED)


class Restating(Stored):
    """What a restatement brings up to date. For `DATA`, an edit alone runs no step again."""

    DATA = auto()
    CODE = auto()


class CheckpointState(Stored):
    """The outcome of a node's last run. `BLOCKED` means that a blocking check failed."""

    DONE = auto()
    STOPPED = auto()
    REJECTED = auto()
    PAUSED = auto()
    BLOCKED = auto()
    FAILED = auto()


class PauseKind(Stored):
    """What a key waits for.

    The last two serve only the sensor. `WATCH` lists files whose correction should resume the key,
    and `RESUME` is a pause that is over although the steps after it have yet to run.
    """

    FILE = auto()
    ARTIFACT = auto()
    TIME = auto()
    POLL = auto()
    APPROVAL = auto()
    DOUBT = auto()
    CHANGED = auto()
    ABANDONED = auto()
    DUPLICATE = auto()
    HELD = auto()
    WATCH = auto()
    RESUME = auto()


class ApprovalState(Stored):
    """A request is `VOID` once the values that it covers have changed, or it has been reopened."""

    PENDING = auto()
    APPROVED = auto()
    REJECTED = auto()
    EXPIRED = auto()
    VOID = auto()


class EffectState(Stored):
    """How far one attempt at an effect has got. docs/concepts.md explains each state."""

    HELD = auto()
    ADOPTED = auto()
    CLAIMED = auto()
    STARTED = auto()
    DOUBT = auto()
    TIMED_OUT = auto()
    DONE = auto()
    REPEAT = auto()
    NOT_PERFORMED = auto()

    @property
    def is_in_doubt(self) -> bool:
        return self in (EffectState.CLAIMED, EffectState.DOUBT, EffectState.TIMED_OUT)

    @property
    def may_have_happened(self) -> bool:
        return self not in (EffectState.HELD, EffectState.ADOPTED, EffectState.NOT_PERFORMED)


class Fate(Stored):
    """What the errors of an attempt say about its request, from the best news to the worst."""

    REFUSED = auto()
    UNKNOWN = auto()
    OPEN = auto()


class BatchState(Stored):
    """A model call on its way through a Message Batch."""

    QUEUED = auto()
    CLAIMED = auto()
    SUBMITTED = auto()
    ENDED = auto()


_A, _E = ApprovalState, EffectState
APPROVAL_TRANSITIONS = {
    _A.PENDING: {_A.APPROVED, _A.REJECTED, _A.EXPIRED, _A.VOID},
    _A.APPROVED: {_A.VOID},
    _A.REJECTED: {_A.VOID},
    _A.EXPIRED: {_A.VOID},
}
EFFECT_TRANSITIONS = {
    _E.HELD: {_E.ADOPTED, _E.DONE, _E.NOT_PERFORMED},
    _E.ADOPTED: {_E.NOT_PERFORMED},
    _E.CLAIMED: {_E.DONE, _E.DOUBT, _E.TIMED_OUT, _E.NOT_PERFORMED},
    _E.STARTED: {_E.DONE, _E.DOUBT, _E.TIMED_OUT, _E.NOT_PERFORMED, _E.REPEAT},
    _E.DOUBT: {_E.DONE, _E.NOT_PERFORMED},
    _E.TIMED_OUT: {_E.DONE, _E.NOT_PERFORMED},
    _E.DONE: {_E.REPEAT},
    _E.REPEAT: {_E.DONE, _E.STARTED},
    _E.NOT_PERFORMED: {_E.DONE},  # A late runner reports that it happened after all.
}

State = TypeVar("State", bound=str)
WORST_FIRST = (
    *("failed", "blocked", "paused", "open", "due"),
    *("rejected", "stopped", "ran", "kept", "done", "skipped"),
)
"""The states of keys and nodes. What still needs attention comes before what has ended."""


def require_transition(allowed: Mapping[State, set[State]], old: State, new: State) -> None:
    if new != old and new not in allowed.get(old, ()):
        raise RuntimeError(f"a record in the state {old!r} cannot become {new!r}")


def worst(states: Iterable[State]) -> State:
    """The state of a key or a node whose parts have these states."""
    return min(states, key=WORST_FIRST.index)
