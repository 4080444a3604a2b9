"""Which captured values are state: the ones that a plan's own code changes as it runs.

A call log or a cache differs from one run to the next without anybody editing anything. Treating
a constant as state would hide an edit, so only a change that can be traced to its object counts.
"""

import inspect
import sys
import weakref
from collections.abc import Callable, Iterable, MutableMapping, MutableSequence, MutableSet
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

from lazy_dagster.plan.fingerprint import writes
from lazy_dagster.plan.fingerprint.writes import ANY, Route

_CONTAINERS = (MutableMapping, MutableSequence, MutableSet)
_KEYED = frozenset({"pop", "setdefault"})
_MUTATORS = _KEYED | {
    *("add", "append", "appendleft", "clear", "discard", "extend", "extendleft", "insert"),
    *("move_to_end", "popitem", "popleft", "remove", "subtract", "update"),
}
UNKNOWN: Any = object()
T = TypeVar("T")
# By id: the object, kept so that its id is not used again, and what was first seen of it.
_seen: dict[int, tuple[Any, dict[str | None, Any]]] = {}
# The same for objects that take a weak reference, which `forget_unused` need not go through.
_seen_weakly: dict[int, dict[str | None, Any]] = {}


def first_seen(holder: Any, name: str | None, now: T) -> T:
    """The first value of a global or captured variable, or with no name, of `holder` itself.

    That value comes from the source, so an edit to it counts and later changes by steps do not.
    """
    key = id(holder)
    seen: dict[str | None, T]
    if not type(holder).__weakrefoffset__:
        seen = _seen.setdefault(key, (holder, {}))[1]
    elif not (seen := _seen_weakly.setdefault(key, {})):
        weakref.finalize(holder, _seen_weakly.pop, key, None)
    return seen.setdefault(name, now)


def forget_unused() -> None:
    """Drop the objects that nothing else refers to. Lists and dicts take no weak reference."""
    for key, entry in _seen.copy().items():
        if sys.getrefcount(entry[0]) <= 2:  # The entry's own, and this call's.
            _seen.pop(key, None)


@dataclass
class Places:
    """What steps change, by the id of its holder.

    `keys` has the attributes and items of an object, or ANY for all of it. `variables` has the
    first value of each global or captured variable, or UNKNOWN.
    """

    keys: dict[int, set[Any]] = field(default_factory=dict)
    variables: dict[tuple[int, str], Any] = field(default_factory=dict)
    held: list[Any] = field(default_factory=list)  # Keeps those ids from being used again.

    def __len__(self) -> int:
        return len(self.held)

    def add_key(self, holder: Any, key: Any) -> None:
        if key not in (keys := self.keys.setdefault(id(holder), set())):
            keys.add(key)
            self.held.append(holder)

    def add_variable(self, holder: Any, name: str, now: Any) -> None:
        if (id(holder), name) not in self.variables:
            self.variables[id(holder), name] = first_seen(holder, name, now)
            self.held.append(holder)


class State:
    """Follows calls, and adds what they change to `places`."""

    def __init__(self, is_own: Callable[[FunctionType], bool], places: Places) -> None:
        self.places = places
        self._is_own = is_own
        self._entered: dict[tuple[Any, ...], object] = {}

    def enter(self, callee: Any, args: Iterable[Any] = (), keywords: Any = ()) -> None:
        """Note what a call changes, given those of its arguments that are captured values."""
        kind = type(callee)
        if kind is FunctionType:
            self._enter_function(callee, args, dict(keywords))
        elif kind is MethodType:
            self.enter(callee.__func__, (callee.__self__, *args), keywords)
        elif issubclass(kind, partial):
            self.enter(callee.func, (*callee.args, *args), {**callee.keywords, **dict(keywords)})
        elif type(method := inspect.getattr_static(kind, "__call__", None)) is FunctionType:
            self.enter(method, (callee, *args), keywords)

    def _enter_function(self, fn: Any, args: Iterable[Any], keywords: dict[str, Any]) -> None:
        # Of a library's functions, only those made by a decorator or a factory capture anything.
        if not (fn.__closure__ or self._is_own(fn)):
            return
        code = fn.__code__
        found = writes.find(code)
        if not (found.places or found.calls):
            return
        args = tuple(args)
        names = code.co_varnames[: code.co_argcount]
        bound = dict(zip(reversed(names), reversed(fn.__defaults__ or ()), strict=False))
        bound |= (fn.__kwdefaults__ or {}) | dict(zip(names, args, strict=False)) | keywords
        visit = (id(fn), *map(id, args), *map(id, bound.values()))
        if visit in self._entered:
            return
        self._entered[visit] = bound, args  # Keeps those ids from being used again.

        if args and "__wrapped__" in vars(fn):
            self.enter(fn.__wrapped__, args, keywords)
        for place in found.places:
            self._assign(place, fn, bound)
        for call in found.calls:
            self._call(call, fn, bound)

    def _assign(self, place: Route, fn: FunctionType, bound: dict[str, Any]) -> None:
        kind, key = place[-1]
        if kind == "global":
            self.places.add_variable(fn.__globals__, key, fn.__globals__.get(key, UNKNOWN))
        elif kind == "captured":
            self.places.add_variable(cells(fn)[key], key, contents(cells(fn)[key], UNKNOWN))
        for holder in _follow(place[:-1], fn, bound):
            if kind == "item":
                self._change(holder, key)
            elif type(holder) is ModuleType:
                self.places.add_variable(vars(holder), key, vars(holder).get(key, UNKNOWN))
            else:
                self.places.add_key(holder, key)

    def _call(self, call: writes.Call, fn: FunctionType, bound: dict[str, Any]) -> None:
        def value(route: Route) -> Any:
            values = _follow(route, fn, bound)
            return values[0] if len(values) == 1 else UNKNOWN

        kind, name = call.callee[-1]
        if kind == "attribute" and name in _MUTATORS:
            key = writes.key_of(call.args[0]) if name in _KEYED and call.args else ANY
            for holder in _follow(call.callee[:-1], fn, bound):
                self._change(holder, key)
        for callee in _follow(call.callee, fn, bound):
            if not isinstance(callee, type):
                keywords = ((name, value(route)) for name, route in call.keywords)
                self.enter(callee, map(value, call.args), keywords)

    def _change(self, holder: Any, key: Any) -> None:
        if issubclass(type(holder), _CONTAINERS):
            self.places.add_key(holder, key if issubclass(type(holder), dict) else ANY)


def cells(fn: FunctionType) -> dict[str, Any]:
    """The cells of a function's closure, by name."""
    return dict(zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True))


def contents(cell: Any, default: Any) -> Any:
    """What a cell holds, or `default` if its variable is not assigned yet."""
    try:
        return cell.cell_contents
    except ValueError:
        return default


def _follow(route: Route, fn: FunctionType, bound: dict[str, Any]) -> list[Any]:
    """The objects that a route may lead to. This runs none of the user's code."""
    if not writes.is_traced(route):
        return []
    (kind, name), *hops = route
    if kind == "captured":
        values = [contents(cells(fn)[name], UNKNOWN)]
    else:
        values = [(fn.__globals__ if kind == "global" else bound).get(name, UNKNOWN)]
    for kind, key in hops:
        holders = (value for value in values if value is not UNKNOWN)
        if kind == "attribute":
            values = [_attribute(holder, key) for holder in holders]
        else:
            values = [item for holder in holders for item in _items(holder, key)]
    return [value for value in values if value is not UNKNOWN]


def _attribute(holder: Any, name: str) -> Any:
    if type(holder) is ModuleType:
        return vars(holder).get(name, UNKNOWN)
    found = inspect.getattr_static(holder, name, UNKNOWN)
    is_class = issubclass(type(holder), type)
    if type(found) in (classmethod, staticmethod):
        return found.__get__(None, holder if is_class else type(holder))
    if is_class or found is not inspect.getattr_static(type(holder), name, None):
        return found
    if type(found) is FunctionType or inspect.ismemberdescriptor(found):
        try:
            return found.__get__(holder)
        except AttributeError:
            return UNKNOWN
    return found


def _items(holder: Any, key: Any) -> list[Any]:
    if issubclass(type(holder), dict):
        return list(dict.values(holder)) if key is ANY else [dict.get(holder, key, UNKNOWN)]
    if type(holder) in (list, tuple):
        return list(holder if key is ANY else holder[key:][:1] if isinstance(key, int) else ())
    return []
