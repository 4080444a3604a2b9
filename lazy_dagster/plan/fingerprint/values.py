"""How captured values describe themselves: by content, where they have any to show."""

import argparse
import contextvars
import copyreg
import dataclasses
import decimal
import enum
import gc
import inspect
import io
import logging
import os
import pickle
import random
import re
import sys
import tempfile
import weakref
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Container, Iterator
from contextlib import suppress
from functools import cached_property, partial, partialmethod
from operator import is_
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, ForwardRef, TypeVar, get_args, get_origin

from blake3 import blake3

from lazy_dagster import codecs
from lazy_dagster.plan.fingerprint import identities, settings
from lazy_dagster.plan.fingerprint.definitions import without_enum_internals
from lazy_dagster.plan.fingerprint.names import PACKAGE, qualified_name
from lazy_dagster.plan.fingerprint.node import ATOMS, Node, Part, fixed, held
from lazy_dagster.plan.fingerprint.project import Project
from lazy_dagster.plan.fingerprint.state import first_seen

_OPAQUE = (
    *(Iterator, io.IOBase, logging.Logger, logging.LoggerAdapter, type(os.environ)),
    *(weakref.WeakKeyDictionary, weakref.WeakValueDictionary, weakref.WeakSet),
    tempfile.TemporaryDirectory,
)
_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
# All that these hold was put there by the project.
_HOLDERS = (SimpleNamespace, argparse.Namespace, ChainMap, UserDict, UserList)
_RESOURCE_MODULES = re.compile(
    r"_?(asyncio|concurrent|contextvars|hashlib|multiprocessing|queue|ssl|thread|threading)\b"
)
_STORES = re.compile(r"(Cache|History|Memory|(?<!Vector)Store)$")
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
    return Node("instance", fixed(kind) + inherited + held(value, _attributes(value)))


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
    if name in ("pydantic.types:SecretStr", "pydantic.types:SecretBytes"):
        return Node(name)
    if name == "pydantic.type_adapter:TypeAdapter" and _has_changing_schema(value):
        return Node(name, fixed(value._type, value._config))
    if name == "rpds:HashTrieMap":  # JSON Schema's validators hold these, which have no order.
        return Node(name, fixed(*sorted(value.items(), key=lambda item: repr(item[0]))))
    if kind.__name__ == "DuckDBPyRelation":
        with suppress(Exception):  # Its connection is closed.
            return Node(name, fixed(value.sql_query()) if value.type == "QUERY_RELATION" else ())
    if name == "mako.template:Template":  # Its compiled module has an address and a time.
        return Node(name, fixed(value.source, value.default_filters, value.strict_undefined))
    if name.startswith("boto3.resources.factory:"):
        return Node(name, fixed(*(getattr(value, each) for each in value.meta.identifiers)))
    if kind is contextvars.ContextVar and (default := _default_of(value)) is not None:
        return Node(name, fixed(default), live=True)
    if name.startswith(("_hashlib:HASH", "_blake2:")):
        return Node(name, fixed(value.name, _digest_so_far(value)), live=True)
    if kind is decimal.Context:  # Its flags tell what has been computed with it.
        (value := value.copy()).clear_flags()
    if isinstance(value, _VIEWS):
        return Node(name, fixed(*gc.get_referents(value)))
    if kind is memoryview:
        return Node(name, fixed(value.format, value.shape, value.tobytes()))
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
        fields, caches = _settled(value, _fields(value, project))
        return Node(name, held(value, fields), caches=caches)
    if hasattr(kind, "__pydantic_fields__"):
        attributes, caches = _settled(value, _attributes(value))
        return Node(name, held(value, attributes), caches=caches)
    if (reduced := _reduced(value)) is None:
        return _unpicklable(name, value, closes, project)
    return _pickled(name, value, reduced)._replace(live=closes or bool(_STORES.search(name)))


def _default_of(variable: contextvars.ContextVar[Any]) -> Any:
    with suppress(LookupError):
        return contextvars.Context().run(variable.get)


def _digest_so_far(hasher: Any) -> Any:
    return hasher.copy().digest(*[16] * hasher.name.startswith("shake"))


def _has_changing_schema(adapter: Any) -> bool:
    """Whether its schema names the module that made it, or is only built on first use."""
    is_built = first_seen(adapter, "built", adapter.pydantic_complete)
    return not is_built or bool(identities.REFERENCE.search(repr(adapter.core_schema)))


def _fields(value: Any, project: Project) -> dict[str, Any]:
    """A dataclass's fields. With a constructor of its own, it may keep more beside them."""
    fields, kind = dataclasses.fields(value), type(value)
    found = {
        field.name: getattr(value, field.name, None) for field in fields if _counts(field, value)
    }
    code = getattr(kind.__init__, "__code__", None)
    if code and code.co_filename != "<string>" and not kind.__module__.startswith(PACKAGE):
        declared = {field.name for field in fields}
        others = {name: each for name, each in _attributes(value).items() if name not in declared}
        given = settings.among(others, kind, project)
        if any(type(each) in (dict, list, FunctionType) and each for each in given.values()):
            found |= given
    return found


def _counts(field: dataclasses.Field[Any], value: Any) -> bool:
    is_unset = "counts_if_set" in field.metadata and getattr(value, field.name) is field.default
    return field.compare and not is_unset


def _contents(value: Any) -> list[Part]:
    if isinstance(value, dict | MappingProxyType):
        holder = id(value)
        parts = [
            part
            for key, item in list(value.items())
            for part in ([(holder, key, item)] if type(key) in ATOMS else fixed(key, item))
        ]
        return identities.out_of_schema(value, parts)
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
        return fixed(*_reduce(value)[1])
    return []


def _attributes(value: Any) -> dict[str, Any]:
    kind = type(value)
    found = dict(getattr(value, "__dict__", ()))
    for base in kind.__mro__:
        if "__slots__" in vars(base):
            for name, slot in vars(base).items():
                if inspect.ismemberdescriptor(slot):
                    with suppress(AttributeError):
                        found[name] = slot.__get__(value)
    found |= found.pop("__pydantic_private__", None) or {}
    return {
        name: each
        for name, each in sorted(found.items())
        if name not in ("__doc__", "__module__", "__pydantic_fields_set__")
        and not isinstance(getattr(kind, name, None), cached_property)
    }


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


def _reduce(value: Any) -> Any:
    reducer = copyreg.dispatch_table.get(type(value))
    return reducer(value) if reducer else value.__reduce_ex__(4)


def _reduced(value: Any) -> Any:
    """What pickle would keep of a library's object; `None` if it holds a lock, socket or such.

    It is asked once: a cache that has filled since may hold what cannot be pickled.
    """
    may_fill = hasattr(value, "__dict__") and not isinstance(value, _HOLDERS)
    pickled = first_seen(value, "pickled", [False]) if may_fill else [False]
    try:
        if not pickled[0]:
            _Probe().dump(value)
            pickled[0] = True
        return _reduce(value)
    except Exception:
        return None


def _pickled(name: str, value: Any, reduced: Any) -> Node:
    if isinstance(reduced, str):
        return Node(name, fixed(reduced))
    maker, args, state, items, pairs = (*reduced, None, None, None)[:5]
    if isinstance(value, set | frozenset):  # Pickle lists the members in the order of their hashes.
        args = (frozenset(value),)
    elif isinstance(value, str):
        args = tuple(map(identities.out_of_text, args))
    parts = fixed(maker, args, list(items or ()), list(pairs or ()))
    own = getattr(value, "__dict__", ())
    if state is own:
        attributes, caches = _settled(value, _attributes(value))
        return Node(name, parts + held(value, dict(sorted(attributes.items()))), caches=caches)
    if own and type(state) is dict and all(type(key) is str for key in state):
        settled, _ = _settled(value, state)
        is_same = len(settled) == len(state) and all(map(is_, settled.values(), state.values()))
        state = state if is_same else settled
    return Node(name, parts + fixed(state))


def _settled(value: Any, attributes: dict[str, Any]) -> tuple[dict[str, Any], Container[str]]:
    """A library's attributes as they are in every process, and the names of the live ones."""
    if isinstance(value, _HOLDERS) or type(value).__module__.startswith(PACKAGE):
        return attributes, ()
    return settings.before_use(value, identities.out_of_attributes(value, attributes))


def _unpicklable(name: str, value: Any, closes: bool, project: Project) -> Node:
    """What can be read of it. A client's settings cannot be told apart from its counters."""
    attributes = getattr(value, "__dict__", {})
    own = [
        fn for fn in attributes.values() if type(fn) is FunctionType and project.owns_function(fn)
    ]
    address = _address(value)
    parts = fixed(address, *own)
    if isinstance(value, _HOLDERS):
        return Node(name, parts + held(value, _attributes(value)))
    if closes or address or _RESOURCE_MODULES.match(name):
        return Node(name, parts)
    found = settings.among(_attributes(value), type(value), project)
    return Node(name, parts + held(value, settings.of_compiled(value) | found), live=True)


class _Probe(pickle.Pickler):
    """Tries to pickle an object, with code left out and the bytes thrown away."""

    def __init__(self) -> None:
        super().__init__(self, protocol=5, buffer_callback=lambda buffer: None)

    def write(self, data: Any) -> None:
        pass

    def persistent_id(self, obj: Any) -> int | None:
        code = isinstance(obj, FunctionType | type | ModuleType | MappingProxyType)
        return 0 if code or hasattr(type(obj), "__fingerprint__") else None
