"""Questions that wiring asks about a declared type."""

import enum
from collections.abc import Mapping, Sequence
from types import NoneType as NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from lazy_dagster.codecs import ArtifactRef, is_table_type
from lazy_dagster.plan.sources import MISSING


def bare(annotation: Any) -> Any:
    """The type behind `Annotated`, an alias or a plain `None`."""
    if get_origin(annotation) is Annotated:
        return bare(get_args(annotation)[0])
    if type(annotation).__name__ == "TypeAliasType":
        return bare(annotation.__value__)
    return NoneType if annotation is None else annotation


def members(annotation: Any) -> tuple[Any, ...]:
    """The alternatives of a union; any other type alone."""
    annotation = bare(annotation)
    if get_origin(annotation) in (Union, UnionType):
        return tuple(member for arg in get_args(annotation) for member in members(arg))
    return (annotation,)


def union(annotations: Sequence[Any]) -> Any:
    return Any if not annotations or Any in annotations else Union[tuple(annotations)]  # noqa: UP007


def is_handle(annotation: Any) -> bool:
    """Whether it is `ArtifactRef[T]`, optional or not."""
    wanted = [member for member in members(annotation) if member is not NoneType]
    return len(wanted) == 1 and (get_origin(wanted[0]) or wanted[0]) is ArtifactRef


def referent(annotation: Any) -> Any:
    """`T` for `ArtifactRef[T]`: wiring treats a handle as the value that it refers to."""
    if not is_handle(annotation):
        return NoneType if annotation is None else annotation
    return union([m if m is NoneType else (*get_args(m), Any)[0] for m in members(annotation)])


def is_resource(annotation: Any) -> bool:
    """Whether Dagster would take a parameter of this type for a resource."""
    if get_origin(annotation) is Annotated and "resource_param" in get_args(annotation)[1:]:
        return True
    return _derives_from(annotation, "ConfigurableResourceFactory", "ResourceDefinition")


def is_config(annotation: Any) -> bool:
    return _derives_from(annotation, "Config") and not is_resource(annotation)


def _derives_from(annotation: Any, *names: str) -> bool:
    """Whether it is one of these classes of Dagster's, which this does not import."""
    return any(
        base.__module__.startswith("dagster") and base.__name__ in names
        for base in getattr(bare(annotation), "__mro__", ())
    )


def item_type(annotation: Any) -> Any:
    """The type of a sequence's items, or `MISSING` if it is not a sequence of items."""
    annotation = bare(annotation)
    if annotation is Any:
        return Any
    if (get_origin(annotation) or annotation) not in (list, tuple, Sequence):
        return MISSING
    return union([arg for arg in get_args(annotation) if arg is not ...])


def is_window(annotation: Any) -> bool:
    """Whether it can hold any number of partitions."""
    annotation = bare(annotation)
    origin = get_origin(annotation) or annotation
    return origin in (dict, Mapping, list, Sequence) or is_table_type(annotation)


def without_none(annotation: Any) -> Any:
    present = [member for member in members(annotation) if member not in (None, NoneType)]
    return present[0] if len(present) == 1 else annotation


def holds_many(annotation: Any) -> bool:
    return is_window(without_none(annotation))


def one_partition(annotation: Any, is_many: bool) -> Any:
    """The type of one partition's value, given that of the parameter."""
    wanted = without_none(annotation)
    if is_many and not is_table_type(wanted):
        wanted = (get_args(wanted) or (Any,))[-1]
    return referent(wanted) if is_handle(wanted) else wanted


def field_type(annotation: Any, name: str) -> Any:
    """The type of a field: `Any` if the type does not say, `MISSING` if it has no such field."""
    owner = bare(annotation)
    if not isinstance(owner, type) or owner in (Any, dict) or hasattr(owner, name):
        fields = {*getattr(owner, "__dataclass_fields__", ()), *getattr(owner, "_fields", ())}
        return get_type_hints(owner)[name] if name in fields else Any
    if name in getattr(owner, "model_fields", ()):
        return owner.model_fields[name].annotation  # type: ignore[attr-defined]
    return get_type_hints(owner).get(name, MISSING)


def labels(annotation: Any) -> list[Any] | None:
    """Every value of a `Literal`, an `Enum` or `bool`; `None` for any other type."""
    found: list[Any] = []
    for member in members(annotation):
        if get_origin(member) is Literal:
            found += get_args(member)
        elif member is bool:
            found += [True, False]
        elif member is NoneType:
            found.append(None)
        elif isinstance(member, enum.EnumType):
            found += member
        else:
            return None
    return found


def load_type(wanted: Any, given: Any) -> Any:
    """The type to read a value as: its producer's, unless that is vague or a table is wanted."""
    if wanted is given or wanted in (Any, object):
        return given
    vague = _mentions(given, lambda part: part in (Any, object, dict, list, tuple, set))
    return wanted if vague or _mentions(wanted, is_table_type) else given


def _mentions(annotation: Any, test: Any) -> bool:
    annotation = bare(annotation)
    if get_origin(annotation) is Literal:
        return False
    inside = (arg for arg in get_args(annotation) if arg is not ...)
    return bool(test(annotation)) or any(_mentions(arg, test) for arg in inside)
