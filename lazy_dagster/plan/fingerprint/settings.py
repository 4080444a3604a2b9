"""Which attributes of a library's object are its settings.

The others may be caches, counters, clocks or sessions, which differ in every process.
"""

import inspect
import logging
import re
from collections import deque
from collections.abc import Container, Mapping
from contextlib import suppress
from functools import cache, partial
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from lazy_dagster.plan.fingerprint.deployment import SURELY_SECRET
from lazy_dagster.plan.fingerprint.node import ATOMS
from lazy_dagster.plan.fingerprint.project import Project
from lazy_dagster.plan.fingerprint.state import first_seen

_CACHE = re.compile(r"(^|_)(cache[ds]?|memo(ized)?)(_|$)|^_?last_")
_MOST_SEARCHED = 300
_SHARED = (ModuleType, logging.Logger)  # These lead to all that the process has loaded.


def among(attributes: Mapping[str, Any], kind: type, project: Project) -> dict[str, Any]:
    """Those named after a parameter of the constructor, and those that hold the project's code."""
    given = _named_after_parameters(kind)
    return {
        name: value
        for name, value in attributes.items()
        if not SURELY_SECRET.search(name) and (given.match(name) or _holds_code(value, project))
    }


def before_use(value: Any, now: dict[str, Any]) -> tuple[dict[str, Any], Container[str]]:
    """The attributes, with those that fill as it is used as first seen, and the names of those.

    They are its caches, and what is private and was not set at first.
    """
    kind: type = type(value)
    filling = {
        name: each
        for name, each in now.items()
        if _is_cache(kind, name) or (each is None and name[0] == "_")
    }
    first = first_seen(value, "filling", filling)
    kept = {name: each for name, each in now.items() if name in first or not _is_cache(kind, name)}
    return kept | first, first.keys()


def of_compiled(value: Any) -> dict[str, Any]:
    """The public fields of an object whose class is written in C."""
    found = {}
    for name, field in inspect.getmembers_static(type(value)):
        if name[0] != "_" and isinstance(field, GetSetDescriptorType | MemberDescriptorType):
            with suppress(Exception):  # It is not set, or not for this kind of content.
                found[name] = field.__get__(value)
    return found


@cache
def _is_cache(kind: type, name: str) -> bool:
    """By its name, or because it hides a descriptor that computed it on first use."""
    hidden = type(inspect.getattr_static(kind, name, None))
    is_computed = hasattr(hidden, "__get__") and not hasattr(hidden, "__set__")
    return bool(_CACHE.search(name)) or (is_computed and hidden is not FunctionType)


@cache
def _named_after_parameters(kind: type) -> re.Pattern[str]:
    """`tools` may be kept as `_tools` or `tools_by_name`, and `prompt` as `prompts`."""
    constructors = (inspect.unwrap(vars(base).get("__init__", id)) for base in kind.__mro__)
    codes = [each.__code__ for each in constructors if type(each) is FunctionType]
    names = [n for c in codes for n in c.co_varnames[1 : c.co_argcount + c.co_kwonlyargcount]]
    names += ["kw"] * (kind.__name__.endswith("sessionmaker"))  # It has the engine there.
    choices = "|".join(name.strip("_") for name in names) or "(?!)"
    return re.compile(rf"_*(?:{choices})(?:s|_by_\w+)?$")


def _holds_code(value: Any, project: Project) -> bool:
    queue = deque([value])
    seen: dict[int, Any] = {}
    while queue and len(seen) < _MOST_SEARCHED:
        kind = type(value := queue.popleft())
        if kind in ATOMS or id(value) in seen or issubclass(kind, _SHARED):
            continue
        seen[id(value)] = value
        if kind is FunctionType:
            if project.owns_function(value):
                return True
            queue.append(vars(value).get("__wrapped__"))
        elif issubclass(kind, type):
            continue
        elif kind is MethodType:
            queue.append(value.__func__)
        elif kind is partial:
            queue.append(value.func)
        elif project.owns_class(kind):
            return True
        elif issubclass(kind, dict):
            queue.extend(dict.values(value))
        elif kind in (list, tuple):
            queue.extend(value)
        else:
            queue.extend(getattr(value, "__dict__", {}).values())
    return False
