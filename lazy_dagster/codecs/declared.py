"""Compiles an annotation into its shape."""

import collections
import dataclasses
import datetime as dt
import enum
import functools
import sys
import types
import typing
from collections import abc
from collections.abc import Callable
from pathlib import PurePath
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from lazy_dagster.codecs import custom
from lazy_dagster.codecs.base import ArtifactRef
from lazy_dagster.codecs.containers import MAPPINGS, SEQUENCES, Items, Pairs
from lazy_dagster.codecs.dynamic import CLOSED, JSON_SCALARS
from lazy_dagster.codecs.leaves import leaf_for_class
from lazy_dagster.codecs.records import Dataclass, Field, Keyed, Row
from lazy_dagster.codecs.shape import NO_CODEC, Refused, Shape
from lazy_dagster.codecs.simple import Either, Member, OneOf, Scalar, Validated, Wrapped
from lazy_dagster.codecs.tables import Table, table_kind

T = TypeVar("T")
_SECRET = "{name} is a secret and is never stored; pass secrets to steps as resources"
_COLLECTIONS = (abc.Sequence, abc.MutableSequence, abc.Set, abc.MutableSet, abc.Collection)
_CODE: Any = (type, Callable, abc.Iterator, abc.Awaitable, abc.AsyncIterable, types.ModuleType)

_shapes: dict[Any, Shape] = {}


def shape_of(annotation: Any) -> Shape:
    """The shape of a declared type. One with no codec gives a shape that says so."""
    try:
        shape = _shapes.get(annotation)
    except TypeError:  # Annotated with something unhashable
        return _compile(annotation)
    if shape is None:
        shape = _shapes[annotation] = _compile(annotation)
    return shape


def register_codec(
    cls: type[T], *, name: str, dump: Callable[[T], Any], load: Callable[[Any], T]
) -> None:
    """Store instances of exactly `cls` as `dump(value)`, and read them back with `load`.

    `dump` returns anything that needs no declared type: scalars, bytes, tables, arrays, files and
    containers of them. `name` is stored with each value, so it must not change. Check the pair
    with `lazy_dagster.testing.codecs.check_codec`.
    """
    custom.add(custom.Custom(cls, name, dump, load, CLOSED))
    _shapes.clear()  # A type that holds this class has another shape now.


def _compile(annotation: Any) -> Shape:
    origin, args = get_origin(annotation), get_args(annotation)
    if annotation is Any or annotation is object:
        return CLOSED
    if annotation is None:
        return shape_of(type(None))
    if origin is Annotated:
        return _annotated(args[0], args[1:])
    if origin in (Union, types.UnionType):
        return Either(annotation, [shape_of(member) for member in args])
    if origin is Literal:
        return OneOf(annotation, args, shape_of)
    if origin in (typing.Required, typing.NotRequired, typing.Final):
        return shape_of(args[0])
    if isinstance(annotation, typing.NewType):
        return shape_of(annotation.__supertype__)
    if isinstance(annotation, TypeVar):
        return shape_of(annotation.__bound__ or Any)
    cls = origin or annotation
    if type(cls).__name__ == "TypeAliasType":
        if cls.__name__ == "JsonValue":
            return CLOSED
        return Wrapped(annotation, lambda: shape_of(_bind(_alias_value(cls), cls, args)))
    if isinstance(cls, type):
        return _builtin(annotation, cls, args) or _users(annotation, cls, args)
    return Refused(annotation, "{name} is not a type that can be resolved here")


def _alias_value(alias: Any) -> Any:
    holder = types.SimpleNamespace(__annotations__={"value": alias.__value__})
    scope = vars(sys.modules[alias.__module__]) | {alias.__name__: alias}
    return typing.get_type_hints(holder, scope, include_extras=True)["value"]


def _annotated(base: Any, notes: tuple[Any, ...], check: bool = True) -> Shape:
    whole: Any = Annotated[(base, *notes)] if notes else base
    if any(type(note).__name__ == "ImportString" for note in notes):
        return Refused(whole, "an ImportString would let stored text choose an import")
    shape = shape_of(base)
    if isinstance(shape, Refused) and shape.problem == NO_CODEC.format(name=shape.name) and notes:
        return _validated(whole) or shape
    # Constraints can be checked again; a validator may not accept its own output.
    flat = [item for note in notes for item in getattr(note, "metadata", [note])]
    limits = [note for note in flat if _is_constraint(note)] if check else []
    return Wrapped(Annotated[(base, *limits)], lambda: shape, checked=True) if limits else shape


def _is_constraint(note: Any) -> bool:
    module, name = type(note).__module__, type(note).__name__
    return module == "annotated_types" or name in ("StringConstraints", "_PydanticGeneralMetadata")


def _builtin(annotation: Any, cls: type, args: tuple[Any, ...]) -> Shape | None:
    if kind := table_kind(cls):
        return Table(cls, kind)
    if cls is tuple and annotation not in (tuple, typing.Tuple) and ... not in args:  # noqa: UP006
        return Items(annotation, cls, [shape_of(item) for item in args])
    if cls in SEQUENCES.values() or cls in _COLLECTIONS or cls is abc.Iterable:
        return Items(annotation, cls, shape_of(args[0] if args else Any))
    if cls in MAPPINGS.values() or cls in (abc.Mapping, abc.MutableMapping):
        keys, values = (*args, Any, Any)[:2]
        return Pairs(annotation, cls, shape_of(keys), shape_of(values))
    is_path = issubclass(cls, PurePath) and cls.__module__.startswith("pathlib")
    if cls in JSON_SCALARS or cls is ArtifactRef or is_path or leaf_for_class(cls):
        return Scalar(cls)
    return None


def _users(annotation: Any, cls: type, args: tuple[Any, ...]) -> Shape:
    pydantic = {base.__name__ for base in cls.__mro__ if base.__module__.startswith("pydantic.")}
    if any("Secret" in name for name in pydantic):
        return Refused(cls, _SECRET)
    if codec := custom.for_class(cls):
        return codec
    if issubclass(cls, enum.Enum):
        return Member(cls)
    if "BaseModel" in pydantic:
        from lazy_dagster.codecs.models import Model

        return Model(annotation, cls, lambda: _model_fields(cls))
    fields = functools.partial(_class_fields, cls, args)
    if dataclasses.is_dataclass(cls):
        if any(base.__module__ == "builtins" for base in cls.__mro__[:-1]):
            return Refused(annotation, NO_CODEC)  # it holds more than its attributes
        return Dataclass(annotation, cls, fields)
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return Row(annotation, cls, fields)
    if issubclass(cls, dict) and hasattr(cls, "__required_keys__"):
        return Keyed(annotation, fields)
    if "ImportString" in pydantic or issubclass(cls, _CODE):
        return Refused(annotation, "{name} is code or a one-shot iterator, not a value to store")
    return _validated(annotation) or Refused(annotation, NO_CODEC)


def _validated(annotation: Any) -> Shape | None:
    from pydantic import PydanticUserError, TypeAdapter

    shape = Validated(annotation)
    try:
        shape.adapter = TypeAdapter(annotation)
    except PydanticUserError:
        return None
    # Types like AwareDatetime mark a plain value, whose zone JSON would reduce to an offset.
    schema = shape.adapter.core_schema
    if schema["type"] in ("date", "datetime"):
        plain = shape_of(getattr(dt, schema["type"]))
        return Wrapped(annotation, lambda: plain, checked="now_op" not in schema)
    return shape


def _hints(cls: type) -> collections.defaultdict[str, Any]:
    """A class's annotations. Each one that cannot be resolved stays text, which is refused."""
    hints: collections.defaultdict[str, Any] = collections.defaultdict(lambda: Any)
    for base in reversed(cls.__mro__):
        scope = {**vars(sys.modules.get(base.__module__, typing)), cls.__name__: cls}
        for name, hint in getattr(base, "__annotations__", {}).items():
            holder = types.SimpleNamespace(__annotations__={name: hint})
            try:
                hints[name] = typing.get_type_hints(holder, scope, include_extras=True)[name]
            except (NameError, TypeError):
                hints[name] = hint
    return hints


def _bind(hint: Any, generic: Any, args: tuple[Any, ...]) -> Any:
    """Fill in a generic's type variables."""
    variables = getattr(generic, "__parameters__", ()) or getattr(generic, "__type_params__", ())
    bound = dict(zip(variables, args, strict=False))
    if isinstance(hint, TypeVar):
        return bound.get(hint, hint)
    if bound and get_origin(hint) and (free := getattr(hint, "__parameters__", ())):
        return hint[tuple(bound.get(variable, variable) for variable in free)]
    return hint


def _class_fields(cls: Any, args: tuple[Any, ...]) -> dict[str, Field]:
    hints = _hints(cls)

    def field(name: str, shown: bool, required: bool) -> Field:
        return Field(shape_of(_bind(hints[name], cls, args)), shown and name[:1] != "_", required)

    if dataclasses.is_dataclass(cls):
        missing = dataclasses.MISSING
        return {
            f.name: field(f.name, f.repr, f.init and f.default is f.default_factory is missing)
            for f in dataclasses.fields(cls)
        }
    if issubclass(cls, dict):
        # With postponed annotations __required_keys__ does not see Required or NotRequired.
        marks = {typing.Required: True, typing.NotRequired: False}
        required = cls.__required_keys__
        return {
            name: field(name, True, marks.get(get_origin(hints[name]), name in required))
            for name in cls.__annotations__
        }
    return {name: field(name, True, name not in cls._field_defaults) for name in cls._fields}


def _model_fields(cls: Any) -> dict[str, Field]:
    cls.model_rebuild(raise_errors=False)
    fields = {}
    for name, info in cls.model_fields.items():
        shape = _annotated(info.annotation, tuple(info.metadata), check=False)
        if cls.model_config.get("use_enum_values") and not shape.first_problem():
            shape = Either(info.annotation, [shape, CLOSED])  # it holds a member's value
        fields[name] = Field(shape, info.repr and not info.exclude, info.is_required())
    hints = _hints(cls) if cls.__private_attributes__ else {}
    for name in cls.__private_attributes__:
        fields[name] = Field(shape_of(hints[name]), shown=False, required=False)
    return fields
