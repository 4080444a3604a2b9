"""The value that each piece of state had when this process first saw it.

That value comes from the source, so an edit to it counts and later changes by steps do not.
"""

import sys
from typing import Any, TypeVar

T = TypeVar("T")

# By id: the object, kept so that its id is not used again, and what was first seen of it.
_seen: dict[int, tuple[Any, dict[str | None, Any]]] = {}


def first_seen(holder: Any, name: str | None, now: T) -> T:
    """The first value of a global or captured variable, or with no name, of `holder` itself."""
    seen: dict[str | None, T] = _seen.setdefault(id(holder), (holder, {}))[1]
    return seen.setdefault(name, now)


def forget_unused() -> None:
    """Drop the objects that nothing else refers to. Lists and dicts take no weak reference."""
    for key, entry in _seen.copy().items():
        if sys.getrefcount(entry[0]) <= 2:  # The entry's own, and this call's.
            _seen.pop(key, None)
