"""What an effect's function is, whatever its code: its name, and what it was configured with.

Only settings that cannot be changed in place count, and an object's text attributes. Anything
else may be a counter or a cache, and would make one function look like two, so that its
duplicate went unnoticed.
"""

import dis
import inspect
import re
import sys
from collections.abc import Iterable, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import FunctionType, MethodType
from typing import Any

from lazy_dagster.plan.fingerprint.state import cells, contents

_PLAIN = (str, bytes, int, float, Decimal, date, time, timedelta, Enum, type(None))
_SECRET = re.compile("key|token|secret|passw|credential", re.IGNORECASE)
_DEEPEST = 6


def describe(target: Any, resources: Mapping[str, Any]) -> str:
    """Equal for two steps that would do the same deed if they were given the same arguments."""
    return repr(
        (
            _setting(target, _DEEPEST),
            sorted(repr(_setting(each, _DEEPEST)) for each in resources.values()),
        )
    )


def _setting(value: Any, depth: int) -> Any:
    kind, depth = type(value), depth - 1
    if issubclass(kind, _PLAIN):
        return value
    if issubclass(kind, PurePath):  # Its folder may be that of one release.
        return value.name
    if not depth:
        return None
    if kind in (tuple, frozenset):
        settings = [repr(_setting(each, depth)) for each in value]
        return settings if kind is tuple else sorted(settings)
    if kind is partial:
        return _setting((value.func, value.args), depth + 1), _named(value.keywords.items(), depth)
    if kind is MethodType:
        return _setting((value.__func__, value.__self__), depth + 1)
    if kind is FunctionType:
        return _function(inspect.unwrap(value), depth)
    attributes = getattr(value, "__dict__", {})
    is_frozen = getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)
    if is_frozen or hasattr(kind, "__pydantic_fields__"):
        fields = getattr(kind, "__pydantic_fields__", None) or kind.__dataclass_fields__
        return kind.__qualname__, _named(((n, getattr(value, n, None)) for n in fields), depth)
    texts = ((name, each) for name, each in attributes.items() if type(each) is str)
    return None if kind in (list, dict, set) else (kind.__qualname__, _named(texts, depth))


def _function(fn: Any, depth: int) -> Any:
    if type(fn) is not FunctionType:
        return _setting(fn, depth)
    module = fn.__module__ or ""
    if module == "__main__":  # The same file is a script today, and imported tomorrow.
        module = PurePath(getattr(sys.modules[module], "__file__", module)).stem
    assigned = {i.argval for i in dis.get_instructions(fn) if i.opname == "STORE_DEREF"}
    captured = [(n, contents(cell, None)) for n, cell in cells(fn).items() if n not in assigned]
    return module.rpartition(".")[2], fn.__qualname__, _named(captured, depth)


def _named(settings: Iterable[tuple[str, Any]], depth: int) -> list[str]:
    """Without their names, which are code, and without secrets, which are rotated."""
    found = (_setting(each, depth) for name, each in settings if not _SECRET.search(name))
    return sorted(repr(each) for each in found if each is not None)
