"""Which assets can wait. Each of those gets a check, and a check costs an event for every key."""

import gc
import sys
from collections.abc import Iterator
from functools import cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from lazy_dagster.plan import Approval, Wiring
from lazy_dagster.plan.outline import Asset
from lazy_dagster.runtime import Context, PlanPaused

_SIGNS = {"PlanPaused", "wait_for_file"}
_HOLDERS = (partial, MethodType, staticmethod, classmethod, type(cache(len)), dict, list, tuple)
_MOST_HELD = 200  # A longer collection is data.


def can_wait(wiring: Wiring, asset: Asset) -> bool:
    """Whether it holds an approval or an effect, or its code names a way to pause."""
    inside = [node for node in wiring.nodes[asset.name].walk() if node.owner == asset.name]
    gated = any(isinstance(n.node, Approval) or getattr(n.node, "effect", None) for n in inside)
    todo: list[Any] = [call.fn for node in inside for call in node.calls]
    if gated or any(getattr(target, "gates", False) for target in todo):
        return True
    seen: dict[int, Any] = {}
    while todo:
        if id(thing := todo.pop()) not in seen:
            seen[id(thing)] = thing
            if _is_sign(thing):
                return True
            todo.extend(_reached(thing))
    return False


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_sign(thing: Any) -> bool:
    if type(thing) is FunctionType:
        return not _SIGNS.isdisjoint(_names(thing.__code__))
    return issubclass(type(thing), type) and PlanPaused in thing.__mro__


def _reached(thing: Any) -> Iterator[Any]:
    """The helpers that calling this may call. `type` is used, since a proxy may fake its class."""
    kind = type(thing)
    if kind is FunctionType:
        yield getattr(thing, "__wrapped__", None)
        if not _is_library(thing.__module__):
            yield from _helpers(thing)
    elif issubclass(kind, type):
        if thing is not Context and not _is_library(thing.__module__):
            yield from (*vars(thing).values(), *thing.__bases__)
    elif kind in _HOLDERS or not _is_library(kind.__module__):
        yield from (kind, *gc.get_referents(thing)[:_MOST_HELD])


def _helpers(function: FunctionType) -> Iterator[Any]:
    names = set(_names(function.__code__))
    for value in (function.__globals__.get(name) for name in names):
        yield from map(vars(value).get, names) if type(value) is ModuleType else (value,)
    # A resource is known only by the annotation of its parameter.
    yield from (function.__defaults__, function.__kwdefaults__, function.__annotations__)
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # A variable that has no value yet.
            continue


def _is_library(module: str | None) -> bool:
    """Whether a module is installed and shows no sign of being written for plans."""
    names = getattr(sys.modules.get(module or ""), "__dict__", {})
    if "PlanPaused" in names or "lazy_dagster" in names or names.get("Context") is Context:
        return False
    package = (module or "").partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    installed = "site-packages" in file and package != "lazy_dagster"
    return installed or package in sys.stdlib_module_names
