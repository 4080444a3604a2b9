"""Whether a check would pass anything once `python -O` has removed its `assert` statements."""

import inspect
import re
from types import FunctionType
from typing import Any

from lazy_dagster.plan.fingerprint.bytecode import gives_value
from lazy_dagster.plan.fingerprint.project import Project
from lazy_dagster.plan.fingerprint.walk import Search


def relies_on_assert(check: Any) -> bool:
    """It does if it, or a helper in the project, has one, or if it has no other way to say no."""
    project = Project(check)

    def asserts(thing: Any) -> bool:
        is_own = type(thing) is FunctionType and project.owns_function(thing)
        return is_own and _has(thing, "assert")

    fn = inspect.unwrap(getattr(check, "func", check))
    is_silent = type(fn) is FunctionType and not (gives_value(fn.__code__) or _has(fn, "raise"))
    return is_silent or Search(asserts).finds(check)


def _has(fn: FunctionType, statement: str) -> bool:
    try:
        return bool(re.search(rf"(^|[:;])\s*{statement}\b", inspect.getsource(fn), re.MULTILINE))
    except OSError:  # It has no source.
        return False
