"""How captured values describe themselves: by content, where they have any to show."""

import copyreg
import dataclasses
import enum
import inspect
import io
import logging
import os
import pickle
import random
import sys
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial, partialmethod
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, ForwardRef, TypeVar, get_args, get_origin

from blake3 import blake3

from lazy_dagster import codecs
from lazy_dagster.plan.fingerprint.definitions import without_enum_internals
from lazy_dagster.plan.fingerprint.names import PACKAGE, qualified_name
from lazy_dagster.plan.fingerprint.node import ATOMS, Node, Part, fixed, held
from lazy_dagster.plan.fingerprint.project import Project

_OPAQUE = (
    *(Iterator, io.IOBase, logging.Logger, logging.LoggerAdapter, type(os.environ)),
    *(weakref.WeakKeyDictionary, weakref.WeakValueDictionary, weakref.WeakSet),
)
# Wrappers from the standard library, and the attributes that hold what they wrap.
_WRAPPERS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    partial: ("func", "args", "keywords"),
    partialmethod: ("func", "args", "keywords"),
    property: ("fget", "fset", "fdel"),
    cached_property: ("func",),
    classmethod: ("__func__",),
    staticmethod: ("__func__",),
    ForwardRef: ("__forward_arg__",),
    TypeVar: ("__name__", "__bound__", "__constraints__"),
}


def describe(value: Any, project: Project) -> Node:
    """Describe anything but a function, a class, a module or a set."""
    kind = type(value)
    if kind in (list, tuple, dict):
        return Node(kind.__name__, _contents(value))
    if hasattr(kind, "__fingerprint__"):
        return Node("custom", fixed(value.__fingerprint__()))
    if kind in _WRAPPERS:
        return Node(kind.__name__, fixed(*(getattr(value, name) for name in _WRAPPERS[kind])))
    if isinstance(value, PurePath):
        return Node(("path", project.relative(value)))
    if isinstance(value, enum.Enum):
        extra = without_enum_internals(vars(value))
        return Node("member", fixed(kind, value.name, value.value) + held(value, extra))
    if not project.owns_class(kind):
        return _library_value(value, project)
    # What a subclass of `dict` or `Decimal` inherits is not among its attributes.
    inherited = _contents(value) or _inherited(value, project)
    return Node("instance", fixed(kind) + inherited + _attributes(value))


def _library_value(value: Any, project: Project) -> Node:
    kind = type(value)
    name = qualified_name(kind)
    if origin := get_origin(value):
        return Node("generic", fixed(origin, *get_args(value)))
    if kind.__name__ in ("TypeAliasType", "NewType"):
        meaning = value.__supertype__ if kind.__name__ == "NewType" else value.__value__
        return Node((kind.__name__, value.__name__), fixed(meaning))
    if kind is BuiltinFunctionType:
        owner = None if isinstance(value.__self__, ModuleType) else value.__self__
        return Node(qualified_name(value), fixed(owner))
    if name == "pydantic.fields:FieldInfo":
        field = value.asdict()
        given = {key: each for key, each in field["attributes"].items() if each is not None}
        return Node(name, fixed(field["annotation"], field["metadata"], given))
    if wrapped := inspect.getattr_static(value, "__wrapped__", None):
        return Node(name, fixed(wrapped))
    if (data := _data(value)) is not None:
        return Node(name, fixed(*data))
    if isinstance(value, dict | list | tuple | deque | MappingProxyType):
        return Node(name, fixed(getattr(value, "default_factory", None)) + _contents(value))
    if isinstance(value, random.Random) or name.startswith("numpy.random"):
        return Node(name, fixed(_seed(value)), live=True)
    closes = any(hasattr(kind, each) for each in ("close", "aclose", "__enter__", "__aenter__"))
    ours = closes and name.startswith((f"{PACKAGE}.", f"{PACKAGE}:"))
    if ours or isinstance(value, _OPAQUE) or name.startswith("unittest.mock"):
        return Node(name)
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.compare]
        return Node(name, held(value, {each: getattr(value, each, None) for each in names}))
    if hasattr(kind, "__pydantic_fields__"):
        return Node(name, _attributes(value))
    return Node(name, _reduced(value, project), live=closes)


def _contents(value: Any) -> list[Part]:
    if isinstance(value, dict | MappingProxyType):
        return [
            part
            for key, item in list(value.items())
            for part in ([(id(value), key, item)] if type(key) in ATOMS else fixed(key, item))
        ]
    if isinstance(value, tuple):
        return fixed(*tuple.__iter__(value))  # Dagster's records forbid iteration.
    return fixed(*value) if isinstance(value, list | deque) else []


def _inherited(value: Any, project: Project) -> list[Part]:
    if isinstance(value, set | frozenset):
        return fixed(frozenset(value))
    if isinstance(value, BaseException):
        return fixed(value.args)
    if (data := _data(value)) is not None:
        return fixed(*data)
    with suppress(Exception):  # An object that holds a resource may refuse.
        return fixed(*value.__reduce_ex__(4)[1])
    return []


def _attributes(value: Any) -> list[Part]:
    kind = type(value)
    found = dict(getattr(value, "__dict__", ()))
    for base in kind.__mro__:
        if "__slots__" in vars(base):
            for name, slot in vars(base).items():
                if inspect.ismemberdescriptor(slot):
                    with suppress(AttributeError):
                        found[name] = slot.__get__(value)
    found |= found.pop("__pydantic_private__", None) or {}
    kept = {
        name: each
        for name, each in sorted(found.items())
        if name not in ("__doc__", "__module__", "__pydantic_fields_set__")
        and not isinstance(getattr(kind, name, None), cached_property)
    }
    return held(value, kept)


def _data(value: Any) -> tuple[Any, ...] | None:
    """The content of a table or an array, whose layout in memory must not count."""
    numpy, pandas = sys.modules.get("numpy"), sys.modules.get("pandas")
    if numpy and isinstance(value, numpy.ndarray):
        if value.dtype.hasobject or type(value) is not numpy.ndarray:
            return str(value.dtype), value.shape, value.tolist()
        return str(value.dtype), value.shape, blake3(value.tobytes()).digest()
    if pandas and isinstance(value, pandas.DataFrame):
        columns = (value.iloc[:, position].array for position in range(value.shape[1]))
        return value.index, value.columns, value.attrs, *columns
    if pandas and isinstance(value, pandas.Series):
        return value.index, value.name, value.array
    if pandas and isinstance(value, pandas.Index):
        levels = (value.get_level_values(level).array for level in range(value.nlevels))
        return tuple(value.names), getattr(value, "freqstr", None), *levels
    if pandas and isinstance(value, pandas.Categorical):
        return value.categories, value.ordered, value.codes
    if pandas and isinstance(value, pandas.api.extensions.ExtensionArray):
        plain = isinstance(value, pandas.arrays.NumpyExtensionArray)
        times = getattr(value, "asi8", None)
        content = times if times is not None else value.to_numpy(None if plain else object)
        return str(value.dtype), content
    kind = type(value)
    if kind.__module__.startswith(("pyarrow", "polars")) and codecs.is_table_type(kind):
        with suppress(codecs.CodecError):
            return (codecs.encode(value).hash,)
    return None


def _seed(rng: Any) -> Any:
    """What decides a random generator's draws, unless it is known to come from the system."""
    shared = getattr(sys.modules.get("numpy.random.mtrand"), "_rand", None)
    if rng is shared or rng is vars(random)["_inst"] or isinstance(rng, random.SystemRandom):
        return None
    if isinstance(rng, random.Random):
        return rng.getstate()
    if hasattr(rng, "get_state"):
        return rng.get_state(legacy=False)
    bits = getattr(rng, "bit_generator", rng)
    sequence = getattr(bits, "seed_seq", bits)
    if not hasattr(sequence, "entropy"):
        return getattr(bits, "state", None)
    # NumPy draws 128 bits when it is given no seed.
    drawn = isinstance(sequence.entropy, int) and sequence.entropy.bit_length() > 96
    return type(bits), None if drawn else sequence.entropy, sequence.spawn_key


def _address(client: Any) -> str | None:
    """Where an HTTP client or a database engine points."""
    for name in ("base_url", "url"):
        with suppress(Exception):
            address = getattr(client, name)
            if isinstance(address, str) or type(address).__name__ == "URL":
                return str(address)
    return None


def _reduced(value: Any, project: Project) -> list[Part]:
    """What pickle would keep of a library's object; little if it holds a lock, socket or such."""
    attributes = getattr(value, "__dict__", {}).values()
    own = [fn for fn in attributes if type(fn) is FunctionType and project.owns_function(fn)]
    try:
        _Probe().dump(value)
        reducer = copyreg.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:
        # A client's other settings cannot be told apart from its counters.
        return fixed(_address(value), *own)
    if isinstance(reduced, str):
        return fixed(reduced)
    maker, args, state, items, pairs = (*reduced, None, None, None)[:5]
    is_attributes = state is getattr(value, "__dict__", ())
    rest = _attributes(value) if is_attributes else fixed(state)
    return fixed(maker, args, list(items or ()), list(pairs or ())) + rest


class _Probe(pickle.Pickler):
    """Tries to pickle an object, with code left out and the bytes thrown away."""

    def __init__(self) -> None:
        super().__init__(self, protocol=5, buffer_callback=lambda buffer: None)

    def write(self, data: Any) -> None:
        pass

    def persistent_id(self, obj: Any) -> int | None:
        code = isinstance(obj, FunctionType | type | ModuleType | MappingProxyType)
        return 0 if code or hasattr(type(obj), "__fingerprint__") else None
