"""Which assets can wait. Each of those gets a check, and a check costs an event for every key."""

import sys
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from lazy_dagster.plan import Approval, Wiring
from lazy_dagster.plan.outline import Asset

_SIGNS = {"PlanPaused", "wait_for_file"}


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
            if type(thing) is FunctionType and _SIGNS & set(_names(thing.__code__)):
                return True
            todo.extend(_reached(thing))
    return False


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _reached(thing: Any) -> Iterator[Any]:
    """The helpers that calling this may call. `type` is used, since a proxy may fake its class."""
    kind = type(thing)
    if kind is partial:
        yield thing.func
    elif kind is MethodType:
        yield from (thing.__func__, thing.__self__)
    elif kind is FunctionType:
        yield getattr(thing, "__wrapped__", None)
        if not _is_library(thing.__module__):
            yield from _helpers(thing)
    elif not issubclass(kind, type):
        yield kind
    elif not _is_library(thing.__module__):
        yield from (*vars(thing).values(), *thing.__bases__)


def _helpers(function: FunctionType) -> Iterator[Any]:
    names = set(_names(function.__code__))
    for value in (function.__globals__.get(name) for name in names):
        yield from map(vars(value).get, names) if type(value) is ModuleType else (value,)
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # A variable that has no value yet.
            continue


def _is_library(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    installed = "site-packages" in file and package != "lazy_dagster"
    return installed or package in sys.stdlib_module_names
