"""Whether the declared types at the two ends of an edge agree."""

import collections.abc as abc
import types
import typing
from functools import partial
from typing import Annotated, Any, ForwardRef, Literal, TypeVar, Union, get_args, get_origin

from typing_extensions import is_protocol, is_typeddict

from lazy_dagster import codecs

_PROMOTIONS: dict[Any, tuple[type, ...]] = {float: (int,), complex: (int, float)}
_Flows = abc.Callable[[Any, Any], bool]


def accepts(wanted: Any, given: Any, assumed: tuple[tuple[Any, Any], ...] = ()) -> bool:
    """Whether a value declared `given` may flow to a parameter declared `wanted`.

    This is a type checker's rule with three differences. Every container is covariant, because
    each step gets its own copy. Any kind of table flows to any other, because the registry
    converts. Any `ArtifactRef` flows to any other, because the reader chooses the type to load.
    """
    wanted, given = _plain(wanted), _plain(given)
    if wanted in (Any, object) or given in (Any, typing.Never, typing.NoReturn) or wanted == given:
        return True
    # A recursive type comes back to a pair that is already being compared.
    if (wanted, given) in assumed:
        return True
    flows = partial(accepts, assumed=(*assumed, (wanted, given)))

    if len(cases := _cases(given)) > 1:
        return all(flows(wanted, case) for case in cases)
    if len(options := _cases(wanted)) > 1:
        by_value = given is bool and flows(wanted, Literal[True, False])
        return by_value or any(flows(option, given) for option in options)
    if get_origin(given) is Literal:
        return flows(wanted, type(get_args(given)[0]))
    return _accepts_class(wanted, given, flows)


def type_name(annotation: Any) -> str:
    """The annotation as its author would write it, without module names."""
    origin, args = get_origin(annotation), get_args(annotation)
    if annotation is None or annotation is types.NoneType:
        return "None"
    if annotation is Ellipsis:
        return "..."
    if isinstance(annotation, list):
        return f"[{', '.join(map(type_name, annotation))}]"
    if isinstance(annotation, ForwardRef):
        return annotation.__forward_arg__
    if origin is Annotated:
        return type_name(args[0])
    if origin is Literal:
        return f"Literal[{', '.join(map(repr, args))}]"
    if origin in (Union, types.UnionType):
        return " | ".join(map(type_name, args))
    if origin is not None and args:
        return f"{type_name(origin)}[{', '.join(map(type_name, args))}]"
    return str(getattr(origin or annotation, "__name__", annotation))


def _accepts_class(wanted: Any, given: Any, flows: _Flows) -> bool:
    if codecs.is_table_type(wanted) and codecs.is_table_type(given):
        return True
    (base, wanted_args), (cls, given_args) = _split(wanted), _split(given)
    if is_typeddict(base):
        if not (is_typeddict(cls) and base.__required_keys__ <= cls.__required_keys__):
            return False
        has = _fields(given)
        return all(flows(kind, has[name]) for name, kind in _fields(wanted).items() if name in has)
    if not (isinstance(base, type) and isinstance(cls, type)):
        return False
    if base is codecs.ArtifactRef:
        return cls is base
    if is_protocol(base) and base not in cls.__mro__:
        # Attributes may exist on instances alone, so only a missing method is certainly a mismatch.
        methods = (name for name, member in vars(base).items() if callable(member))
        return all(hasattr(cls, name) for name in methods if not name.startswith("_"))
    if not (base in cls.__mro__ or issubclass(cls, (base, *_PROMOTIONS.get(base, ())))):
        return False
    if not wanted_args:
        return True
    if base is tuple and wanted_args[-1] is not Ellipsis:
        items = _arguments(given, tuple)
        if not items or items[-1] is Ellipsis:
            return not items
        return len(items) == len(wanted_args) and all(map(flows, wanted_args, items))
    given_args = _arguments(given, base)
    if issubclass(cls, tuple) and (base is tuple or base.__module__ == abc.__name__):
        items = tuple(item for item in given_args if item is not Ellipsis)
        return all(flows(wanted_args[0], item) for item in items)
    return base.__name__ == "Callable" or all(map(flows, wanted_args, given_args))


def _plain(annotation: Any) -> Any:
    """Strip the wrappers that do not change which values belong to a type."""
    origin = get_origin(annotation)
    if annotation is None or annotation == Literal[None]:
        return types.NoneType
    if isinstance(annotation, TypeVar | ForwardRef | str):
        return Any
    if origin in (Annotated, typing.Final):
        return _plain(get_args(annotation)[0])
    if isinstance(annotation, typing.NewType):
        return _plain(annotation.__supertype__)
    if type(alias := origin or annotation).__name__ == "TypeAliasType":
        return _plain(_substitute(alias.__value__, alias.__type_params__, get_args(annotation)))
    return annotation


def _cases(annotation: Any) -> tuple[Any, ...]:
    origin, args = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return tuple(Literal[value] for value in args)
    return args if origin in (Union, types.UnionType) else (annotation,)


def _split(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    """A type's class and arguments. Pydantic keeps those of its generic models elsewhere."""
    generic = getattr(annotation, "__dict__", {}).get("__pydantic_generic_metadata__")
    if generic and generic["origin"]:
        return generic["origin"], generic["args"]
    return get_origin(annotation) or annotation, get_args(annotation)


def _arguments(given: Any, base: type) -> tuple[Any, ...]:
    """The type arguments that `given` passes to its ancestor `base`; none when it does not say."""
    cls, args = _split(given)
    if is_typeddict(cls):
        return str, Union[tuple(_fields(given).values()) or Any]  # noqa: UP007
    if cls is base:
        return args
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return tuple(_fields(given).values())
    if cls in (str, bytes):
        return (str if cls is str else int,)
    if cls.__module__ in ("builtins", "collections", abc.__name__):
        return args
    for parent in vars(cls).get("__orig_bases__", cls.__bases__):
        if isinstance(ancestor := _split(parent)[0], type) and issubclass(ancestor, base):
            return _arguments(_substitute(parent, getattr(cls, "__parameters__", ()), args), base)
    return ()


def _fields(annotation: Any) -> dict[str, Any]:
    cls, args = _split(annotation)
    try:
        hints = typing.get_type_hints(cls)
    except NameError:
        hints = dict.fromkeys(cls.__annotations__, Any)
    parameters = getattr(cls, "__parameters__", ())
    return {name: _substitute(hint, parameters, args) for name, hint in hints.items()}


def _substitute(annotation: Any, parameters: tuple[Any, ...], args: tuple[Any, ...]) -> Any:
    bound = dict(zip(parameters, args, strict=False))
    if isinstance(annotation, TypeVar):
        return bound.get(annotation, Any)
    if get_origin(annotation) and (free := getattr(annotation, "__parameters__", ())):
        return annotation[tuple(bound.get(variable, Any) for variable in free)]
    return annotation
