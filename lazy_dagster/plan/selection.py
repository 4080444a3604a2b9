"""The small functions that a route and a map run as hidden, checkpointed steps."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

MAX_ITEMS = 1_000_000


def is_predicate(label: Any) -> bool:
    return callable(label) and not isinstance(label, Enum)


def same_label(label: Any, verdict: Any) -> bool:
    """Equality under which an enum member is also its value, and `True` is not `1`."""
    label, verdict = (v.value if isinstance(v, Enum) else v for v in (label, verdict))
    return isinstance(label, bool) == isinstance(verdict, bool) and bool(label == verdict)


def _holds(predicate: Callable[[Any], Any], verdict: Any) -> bool:
    answer = predicate(verdict)
    if inspect.iscoroutine(answer):  # A coroutine that is not awaited is always true.
        answer.close()
        raise TypeError("a route's predicate cannot be async. Make it the route's selector.")
    return bool(answer)


def _field(value: Any, name: str) -> Any:
    return value[name] if isinstance(value, Mapping) else getattr(value, name)


@dataclass(frozen=True)
class Chooser:
    """Returns the position of the branch that a verdict takes. The default comes last."""

    labels: tuple[Any, ...]
    by: str | None
    has_default: bool

    def __fingerprint__(self) -> Any:
        return self.labels, self.by, self.has_default

    def __call__(self, verdict: Any) -> int:
        verdict = _field(verdict, self.by) if self.by else verdict
        for position, label in enumerate(self.labels):
            if _holds(label, verdict) if is_predicate(label) else same_label(label, verdict):
                return position
        if not self.has_default:
            raise LookupError(
                f"no branch covers {verdict!r:.200}; the branches are {list(self.labels)}. "
                "Add one, or a default=."
            )
        return len(self.labels)


@dataclass(frozen=True)
class Splitter:
    """Returns a map's items by key, in order."""

    key: str | Callable[[Any], Any] | None
    literal: Sequence[Any] = ()

    def __fingerprint__(self) -> Any:
        return self.key, self.literal

    def __call__(self, **given: Any) -> dict[str, Any]:
        items = given.get("items", self.literal)
        if not isinstance(items, list | tuple):
            raise TypeError(f"a Map runs over a list or a tuple, not {type(items).__name__}")
        if len(items) > MAX_ITEMS:
            raise ValueError(f"a Map takes at most {MAX_ITEMS:,} items, not {len(items):,}")
        by_key: dict[str, Any] = {}
        for position, item in enumerate(items):
            key = str(position if self.key is None else self._key_of(item, self.key))
            if key in by_key:
                raise ValueError(f"two items have the key {key!r}. Give key= a unique field.")
            by_key[key] = item
        return by_key

    @staticmethod
    def _key_of(item: Any, key: str | Callable[[Any], Any]) -> Any:
        value = _field(item, key) if isinstance(key, str) else key(item)
        # The key identifies an effect, so its text must be the same in every process.
        parts = value if isinstance(value, tuple) else (value,)
        if not all(isinstance(part, str | int | date | Decimal | UUID | Enum) for part in parts):
            raise TypeError(f"an item's key must be text, an integer, a date or a UUID: {value!r}")
        return value
