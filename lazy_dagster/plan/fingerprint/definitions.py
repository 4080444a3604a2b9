"""How functions, classes and modules describe themselves."""

import builtins
import enum
import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from sys import modules
from types import FunctionType, ModuleType
from typing import Any, ForwardRef, Literal, get_args, get_origin

from lazy_dagster.plan.fingerprint.bytecode import Import, reading
from lazy_dagster.plan.fingerprint.names import qualified_name, spelling
from lazy_dagster.plan.fingerprint.node import Node, Part, fixed, held
from lazy_dagster.plan.fingerprint.project import Project
from lazy_dagster.plan.fingerprint.state import cells, contents

DOTTED_NAME = re.compile(r"[^\W\d]\w*(?:\.\w+)*")
_LOCATION = frozenset({"__name__", "__file__", "__package__", "__spec__", "__doc__"})
_METHODS = (FunctionType, classmethod, staticmethod, property, cached_property)
# A class's location, its docstring, and what Python and Pydantic derive from the rest of it.
_DERIVED = re.compile(
    r"__(module|qualname|doc|dict|weakref|firstlineno|static_attributes|slotnames|signature"
    r"|annotat\w+|dataclass_fields|abstractmethods|class_vars|pydantic_\w+|\w*protocol\w*"
    r"|(required|optional|readonly|mutable)_keys)__|_abc_impl"
)


def function(fn: FunctionType, project: Project) -> Node:
    """A function's code and all that it reads. A library's counts by name and what it captures."""
    if not project.owns_function(fn):
        return _library_function(fn, project)
    code = reading(fn.__code__)
    parts = fixed(fn.__defaults__, fn.__kwdefaults__) + _annotations(fn, fn.__globals__, project)
    if vars(fn):
        parts += held(fn, vars(fn))
    for root, captured, attributes in code.reads:
        if isinstance(root, Import):
            parts.append(_resolve((0, None, _imported(root, fn, project)), attributes, project))
        elif captured:
            cell = cells(fn)[root]
            parts.append(_resolve((id(cell), root, contents(cell, None)), attributes, project))
        elif root == "globals":
            parts += members(fn.__globals__)
        else:
            parts += global_(fn.__globals__, root, attributes, project)
    return Node((fn.__name__, code.digest), parts)


def class_(cls: type, project: Project) -> Node:
    """A class with its bases, fields, constants and methods."""
    if not project.owns_class(cls):
        generic = vars(cls).get("__pydantic_generic_metadata__", {})
        return Node(qualified_name(cls), fixed(*generic.get("args", ())))
    parts = fixed(type(cls), *cls.__bases__, *_model(cls))
    parts += _annotations(cls, getattr(modules.get(cls.__module__), "__dict__", {}), project)
    parts += fixed(*sorted(vars(cls).get("__required_keys__", ())))
    own = {name: value for name, value in vars(cls).items() if not _DERIVED.fullmatch(name)}
    if issubclass(cls, enum.Enum):
        own = {**without_enum_internals(own), **cls.__members__}
    methods = {name: value for name, value in own.items() if isinstance(value, _METHODS)}
    constants = {name: value for name, value in own.items() if name not in methods}
    # Fields have an order, but moving a method changes nothing.
    parts += held(cls, constants)
    return Node(cls.__name__, parts, held(cls, dict(sorted(methods.items()))))


def module(value: ModuleType, project: Project) -> Node:
    """A module that is passed around whole, so that any of its members may be used."""
    own = project.owns(vars(value))
    return Node("module", members(vars(value))) if own else Node(("module", value.__name__))


def without_enum_internals(members: dict[str, Any]) -> dict[str, Any]:
    """Drop the `_sunder_` names, among which are caches that fill as an enum is used."""
    return {
        name: value
        for name, value in members.items()
        if name == "_missing_" or not re.fullmatch(r"_[^_]\w*_", name)
    }


def _library_function(fn: FunctionType, project: Project) -> Node:
    inner = inspect.unwrap(fn)
    published = type(inner) is FunctionType and "<locals>" not in inner.__code__.co_qualname
    if published and not project.owns_function(inner) and "<" not in fn.__qualname__:
        return Node(qualified_name(fn))
    parts = [(id(cell), name, contents(cell, None)) for name, cell in cells(fn).items()]
    parts += fixed(fn.__defaults__, fn.__kwdefaults__, vars(fn).get("__wrapped__"))
    if inner is fn:
        parts += fixed(*fn.__annotations__.values())
    return Node(spelling(fn.__globals__.get("__name__"), fn.__code__.co_qualname), parts)


def is_module(value: Any) -> bool:
    # `isinstance` would ask a lazy proxy for its class, and so load it.
    return issubclass(type(value), ModuleType)


def members(namespace: dict[str, Any]) -> list[Part]:
    """All that a module holds."""
    # Which submodules a package shows depends on what else the process has imported.
    return [
        (id(namespace), name, value)
        for name, value in sorted(namespace.items())
        if not name.startswith("__") and not is_module(value)
    ]


def global_(
    namespace: dict[str, Any], name: str, attributes: tuple[str, ...], project: Project
) -> list[Part]:
    """A global, or the member of the project's module that `attributes` lead to."""
    if name not in namespace or name in _LOCATION:
        return []
    return [_resolve((id(namespace), name, namespace[name]), attributes, project)]


def _resolve(part: Part, attributes: tuple[str, ...], project: Project) -> Part:
    """Follow `module.name` to the one member that is used."""
    for name in attributes:
        value = part[2]
        if not (is_module(value) and project.owns(value.__dict__)):
            break
        part = id(vars(value)), name, None if name in _LOCATION else _member(value, name)
    return part


def _member(module: ModuleType, name: str) -> Any:
    try:
        return getattr(module, name)
    except Exception:  # A module's `__getattr__` may raise anything; the step will report it.
        return None


def _imported(statement: Import, fn: FunctionType, project: Project) -> ModuleType | None:
    """Import a module of the project now, as the function will. A library stays unloaded."""
    name, level, names = statement
    if not level and not project.owns_package(name.partition(".")[0]):
        return None
    try:
        return builtins.__import__(name, fn.__globals__, None, names, level)
    except Exception:
        # The step meets the same error if it gets that far, and reports it in its place.
        return None


def _annotations(owner: Any, namespace: dict[str, Any], project: Project) -> list[Part]:
    try:
        found = inspect.get_annotations(owner) if isinstance(owner, type) else owner.__annotations__
    except NameError:  # Python 3.14 evaluates annotations on demand.
        return fixed(getattr(owner, "__annotate__", None))
    parts: list[Part] = []
    for name, annotation in found.items():
        parts.append((0, name, annotation))
        if type(annotation) is not type:
            for dotted in _quoted_names(annotation):
                root, *attributes = dotted.split(".")
                parts += global_(namespace, root, tuple(attributes), project)
    return parts


def _quoted_names(annotation: Any) -> Iterator[str]:
    if isinstance(annotation, ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        yield from DOTTED_NAME.findall(re.sub(r"Literal\[[^]]*]", "", annotation))
    elif hasattr(annotation, "__metadata__"):
        yield from _quoted_names(annotation.__origin__)
    elif get_origin(annotation) is not Literal:
        for argument in get_args(annotation):
            yield from _quoted_names(argument)


def _model(cls: Any) -> Iterator[Any]:
    """The fields and validators that Pydantic has moved out of a class's namespace."""
    if "__pydantic_decorators__" not in vars(cls):
        return
    if not cls.__pydantic_complete__ and hasattr(cls, "model_rebuild"):
        # First use would do this, and change the fields after they were hashed.
        cls.model_rebuild(raise_errors=False, _parent_namespace_depth=0)
    for name, field in getattr(cls, "__pydantic_fields__", {}).items():
        yield name, field
    decorators = cls.__pydantic_decorators__
    for kind in ("field_validators", "model_validators", "field_serializers", "model_serializers"):
        for name, decorator in getattr(decorators, kind).items():
            yield name, decorator.func, decorator.info
    for name, decorator in decorators.computed_fields.items():
        yield name, decorator.info.alias
