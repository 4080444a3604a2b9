"""Why a node runs, or has no value. Code looks at the cause; only people read the sentence."""

from collections import Counter
from collections.abc import Mapping
from enum import auto
from typing import NamedTuple

from lazy_dagster.journal.states import Stored


class Cause(Stored):
    NOT_RUN = auto()
    NOT_REACHED = auto()
    NEW_PASS = auto()
    FAILED = auto()
    PAUSED = auto()
    BLOCKED = auto()
    ANSWERED = auto()
    ANCESTOR = auto()
    VALUE_NEEDED = auto()
    INPUT_CHANGED = auto()
    CODE_CHANGED = auto()
    FILE_CHANGED = auto()
    HEAD_MOVED = auto()
    CHECKS_CHANGED = auto()
    UNCHANGED = auto()
    STALE_SOURCE = auto()


_SENTENCES = {
    Cause.NOT_RUN: "it has not run",
    Cause.NOT_REACHED: "it was not reached",
    Cause.NEW_PASS: "this is a new pass",
    Cause.FAILED: "it failed",
    Cause.PAUSED: "it was paused",
    Cause.BLOCKED: "a check failed",
    Cause.ANSWERED: "answered; it goes on when the key is resumed",
    Cause.ANCESTOR: "waits for {}",
    Cause.VALUE_NEEDED: "a later step now reads its result",
    Cause.INPUT_CHANGED: "input {} changed",
    Cause.CODE_CHANGED: "its code changed",
    Cause.FILE_CHANGED: "file {} changed",
    Cause.HEAD_MOVED: "its head was moved by hand",
    Cause.CHECKS_CHANGED: "its checks changed",
    Cause.UNCHANGED: "its inputs and code are unchanged",
    Cause.STALE_SOURCE: "it reads a stale value",
}


class Reason(NamedTuple):
    """A cause, with the inputs, files or nodes that it is about."""

    cause: Cause
    names: tuple[str, ...] = ()

    def __str__(self) -> str:
        return _SENTENCES[self.cause].format(listed(self.names))


def changed_inputs(old: Mapping[str, str], new: Mapping[str, str]) -> tuple[str, ...]:
    """The labels whose hashes differ, or that only one side has."""
    return tuple(label for label in {**new, **old} if old.get(label) != new.get(label))


def is_among(new: Mapping[str, str], old: Mapping[str, str]) -> bool:
    """Whether `old` has each of these hashes: under its label, or under one that is gone."""
    renamed = Counter(hash for label, hash in new.items() if label not in old)
    gone = Counter(hash for label, hash in old.items() if label not in new)
    return renamed <= gone and all(old.get(label, hash) == hash for label, hash in new.items())


def listed(names: tuple[str, ...]) -> str:
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return ", ".join(map(repr, names[:3])) + more
