"""What an effect's function is, whatever its code: its name, and what it was configured with.

Of a dict or an object that can be changed, little but the text that it was given counts. The rest
may be a counter or a session, which would make one function look like two and hide its duplicate.
"""

import dis
import inspect
import re
import sys
from collections.abc import Container, Iterable
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property, partial
from pathlib import PurePath
from types import FunctionType, MethodType
from typing import Any

from lazy_dagster.plan.fingerprint import Memo, fingerprint
from lazy_dagster.plan.fingerprint.project import Project
from lazy_dagster.plan.fingerprint.state import cells, contents

_PLAIN = (str, bytes, int, float, Decimal, date, time, timedelta, Enum, type(None))
_SECRET = re.compile(r"(^|api|access|private|auth)_?key$|token|secret|passw|credential", re.I)
_TUNING = re.compile(r"timeout|retr(y|ies)|attempts|delay|backoff|batch_size|pool_|verbose|debug")
_DEEPEST = 6


def describe(target: Any, resources: Iterable[Any]) -> str:
    """Equal for two steps that would do the same deed if they were given the same arguments."""
    settings = _Settings(target)
    return repr(
        (settings.of(target, _DEEPEST), settings.named((("", r) for r in resources), _DEEPEST))
    )


def module_of(target: Any) -> str:
    """The last name of a function's module. A file may be a script today, and imported tomorrow."""
    module = getattr(getattr(target, "func", target), "__module__", None) or ""
    if module == "__main__":
        return PurePath(getattr(sys.modules[module], "__file__", module)).stem
    return module.rpartition(".")[2]


class _Settings:
    def __init__(self, target: Any) -> None:
        self._target = target
        self._deployment = Memo().deployment(Project(target).folders())

    @cached_property
    def _changed(self) -> Container[int]:
        """The ids of the objects that the function changes."""
        fingerprint(self._target, memo=(memo := Memo()))
        return memo.places.keys

    def of(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if issubclass(kind, _PLAIN):
            return self._deployment.removed_from(value)
        if issubclass(kind, PurePath):  # Its folder may be that of one release.
            return value.name
        if (depth := depth - 1) == 0:
            return None
        if kind in (tuple, frozenset):
            settings = [repr(self.of(each, depth)) for each in value]
            return settings if kind is tuple else sorted(settings)
        if kind is partial:
            args = tuple(map(self._frozen, value.args))
            keywords = [(name, self._frozen(each)) for name, each in value.keywords.items()]
            return self.of((value.func, args), depth + 1), self.named(keywords, depth)
        if kind is MethodType:
            return self.of((value.__func__, value.__self__), depth + 1)
        if kind is FunctionType:
            return self._function(inspect.unwrap(value), depth)
        if kind is dict:
            texts = [(str(name), each) for name, each in list(value.items()) if type(each) is str]
            return self.named(texts, depth) if texts and id(value) not in self._changed else None
        if kind in (list, set):
            return None
        plain = (str, int) if callable(value) and id(value) not in self._changed else (str,)
        return kind.__qualname__, self.named(_fields(value, plain), depth)

    def named(self, settings: Iterable[tuple[str, Any]], depth: int) -> list[str]:
        """Without their names, secrets and tuning, which a deploy changes for the same deed."""
        kept = (each for n, each in settings if not (_SECRET.search(n) or _TUNING.search(n)))
        found = (self.of(each, depth) for each in kept)
        return sorted(repr(each) for each in found if each is not None)

    def _frozen(self, argument: Any) -> Any:
        """A list that is passed to a partial is a setting, unless the function changes it."""
        is_list = type(argument) is list and all(isinstance(each, _PLAIN) for each in argument)
        return (
            tuple(argument)
            if is_list and argument and id(argument) not in self._changed
            else argument
        )

    def _function(self, fn: Any, depth: int) -> Any:
        if type(fn) is not FunctionType:
            return self.of(fn, depth)
        assigned = {i.argval for i in dis.get_instructions(fn) if i.opname == "STORE_DEREF"}
        captured = [(n, contents(cell, None)) for n, cell in cells(fn).items() if n not in assigned]
        if "<locals>" in fn.__qualname__:  # A factory may bind a value as a default.
            captured += [
                (p.name, p.default)
                for p in inspect.signature(fn).parameters.values()
                if p.default is not p.empty
            ]
        return fn.__qualname__, self.named(captured, depth)


def _fields(value: Any, plain: Container[type]) -> list[tuple[str, Any]]:
    """A model's or a frozen dataclass's fields, or else its constructor's `plain` arguments."""
    kind = type(value)
    is_frozen = getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)
    if names := getattr(kind, "__pydantic_fields__", None) or (
        is_frozen and kind.__dataclass_fields__
    ):
        fields = [(name, getattr(value, name, None), names[name].default) for name in names]
        # A default is code. Leaving it out lets a class gain a field.
        return [
            (n, each)
            for n, each, default in fields
            if not (isinstance(each, _PLAIN) and each == default)
        ]
    code = getattr(kind.__init__, "__code__", None)
    given = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()
    attributes = getattr(value, "__dict__", {}).items()
    return [
        (name, each)
        for name, each in attributes
        if type(each) in plain and name.lstrip("_") in given
    ]
