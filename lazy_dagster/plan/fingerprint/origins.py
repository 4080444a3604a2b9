"""What state was when this process first saw it.

That is what the source says, so an edit to it counts, and what steps do to it later does not.
"""

import sys
from typing import Any

from lazy_dagster.plan.fingerprint.node import Node

# By id: the object, kept so that its id is not used again, and what was first seen of it.
_seen: dict[int, tuple[Any, dict[str | None, Any]]] = {}


def of_variable(holder: Any, name: str, now: Any) -> Any:
    """The first value of a variable in a module's globals or a closure's cell."""
    return _firsts(holder).setdefault(name, now)


def of_object(value: Any, now: Node) -> Node:
    """The first description of an object."""
    first: Node = _firsts(value).setdefault(None, now)
    return first


def forget_unused() -> None:
    """Let go of what nothing else refers to. Lists and dicts take no weak reference."""
    for key, entry in _seen.copy().items():
        if sys.getrefcount(entry[0]) <= 2:  # The entry's own, and this call's.
            _seen.pop(key, None)


def _firsts(holder: Any) -> dict[str | None, Any]:
    return _seen.setdefault(id(holder), (holder, {}))[1]
