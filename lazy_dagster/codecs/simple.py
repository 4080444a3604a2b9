"""Declared types with no fields of their own: scalars, literals, enums, unions, constraints."""

import datetime as dt
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path, PurePath
from typing import Any

from lazy_dagster.codecs.base import CodecError
from lazy_dagster.codecs.containers import MAPPINGS, SEQUENCES
from lazy_dagster.codecs.dynamic import CLOSED, JSON_SCALARS, NAMED_BY_READER, OPEN
from lazy_dagster.codecs.leaves import leaf_for_class, leaf_for_tag
from lazy_dagster.codecs.manifest import Mismatch, Node, Reader, ShapeOf, Writer, mismatch, tag_of
from lazy_dagster.codecs.shape import Refused, Shape, validation

_ALSO_TAKES: dict[type, tuple[type, ...]] = {float: (int,), complex: (int, float)}
_NOT_LEAVES = {*SEQUENCES, *MAPPINGS, *NAMED_BY_READER, "custom"}


def _from_numpy(value: Any) -> Any:
    """A NumPy number as the declared Python type, so that `frame.x.sum()` fits `-> int`."""
    is_scalar = type(value).__module__ == "numpy" and getattr(value, "shape", None) == ()
    return value.item() if is_scalar and value.dtype.kind in "biufcU" else value


class Scalar(Shape):
    """A class that has a leaf."""

    def __init__(self, cls: type) -> None:
        super().__init__(cls)
        self.classes = (cls, *_ALSO_TAKES.get(cls, ()))
        self.is_json = cls in JSON_SCALARS

    def _fits(self, value: Any) -> bool:
        if self.annotation is dt.date:
            return type(value) is dt.date
        return isinstance(value, self.classes)

    def pack(self, value: Any, writer: Writer) -> Node:
        if self.is_json and type(value) is self.annotation:
            return value
        if self.annotation.__module__ == "builtins":
            value = _from_numpy(value)
        if not self._fits(value):
            raise mismatch(self.name, value)
        if isinstance(value, Path) and not issubclass(self.annotation, Path):
            value = PurePath(value)  # declared as a location, so the file is not wanted
        if type(value) not in JSON_SCALARS and not leaf_for_class(type(value)):
            raise Mismatch(
                f"a {type(value).__name__} would come back as a plain {self.name}; "
                "declare its own class, or convert it"
            )
        return CLOSED.pack(value, writer)

    def unpack(self, node: Node, reader: Reader) -> Any:
        if type(node) is self.annotation:
            return node
        tag = tag_of(node)
        if tag is None and isinstance(node, self.classes):
            return node
        # The tag is looked at first, so that no table is read only to find that it is not None.
        if tag and tag not in _NOT_LEAVES:
            leaf = leaf_for_tag(tag)
            if any(issubclass(cls, self.classes) for cls in leaf.classes):
                value = leaf.unpack(node, reader)
                if self._fits(value):
                    return value
        raise self.not_stored_as_this(node)


class Member(Shape):
    """An enum, stored by its members' values."""

    is_stored_by_name = True

    def pack(self, value: Any, writer: Writer) -> Node:
        if type(value) is not self.annotation:
            raise mismatch(self.name, value)
        return {"$": "enum", "class": self.name, "v": CLOSED.pack(value.value, writer)}

    def unpack(self, node: Node, reader: Reader) -> Any:
        if tag_of(node) != "enum" or node["class"] != self.name:
            raise self.not_stored_as_this(node)
        try:
            return self.annotation(CLOSED.read(node["v"], reader))
        except ValueError:
            raise CodecError(f"{self.name} no longer has the stored member") from None


class OneOf(Shape):
    """A `Literal`."""

    def __init__(self, annotation: Any, choices: Sequence[Any], shape_of: ShapeOf) -> None:
        super().__init__(annotation)
        self.choices = [(choice, OPEN.pack(choice, Writer(shape_of))) for choice in choices]

    def pack(self, value: Any, writer: Writer) -> Node:
        value = _from_numpy(value)
        for choice, node in self.choices:
            if type(value) is type(choice) and value == choice:
                return node
        raise Mismatch(f"expected {self.name}, got another {type(value).__name__}")

    def unpack(self, node: Node, reader: Reader) -> Any:
        for choice, stored in self.choices:
            if type(node) is type(stored) and node == stored:
                return choice
        raise self.not_stored_as_this(node)


class Either(Shape):
    """A union. A value comes back as the member it was written as."""

    def __init__(self, annotation: Any, members: Sequence[Shape]) -> None:
        super().__init__(annotation)
        # None is the cheapest to try, and a member that has no codec must hide no other.
        self.members = sorted(members, key=lambda m: (m.name != "None", type(m) is Refused))

    def children(self) -> Iterable[tuple[str, Shape]]:
        return (("", member) for member in self.members)

    @cached_property
    def problem(self) -> str | None:  # type: ignore[override]
        """Classes are told apart by name, so two members must not use one name differently."""
        owners: dict[str, Any] = {}
        todo = list(self.members)
        for shape in todo:
            if isinstance(shape.annotation, type) and shape.is_stored_by_name:
                if owners.setdefault(shape.name, shape.annotation) is not shape.annotation:
                    return f"two classes in this union are named {shape.name}; rename one"
            else:
                todo.extend(child for _, child in shape.children() if child not in todo)
        return None

    def pack(self, value: Any, writer: Writer) -> Node:
        if self.problem:
            raise CodecError(self.problem)
        mark = writer.mark()
        errors: list[CodecError] = []
        for member in self.members:
            try:
                return member.pack(value, writer)
            except CodecError as error:
                errors.append(error)
                writer.rewind(mark)
        # The member that matched deepest has the most useful error.
        telling = [e for e in errors if e.path or not e.problem.startswith("expected ")]
        raise max(telling, key=lambda e: len(e.path)) if telling else mismatch(self.name, value)

    def unpack(self, node: Node, reader: Reader) -> Any:
        exact = replace(reader, exact=True)
        for member in self.members:
            try:
                return member.unpack(node, exact)
            except Mismatch:
                continue
        raise self.not_stored_as_this(node)

    def convert(self, node: Node, reader: Reader) -> Any:
        stored = node.get("class") if tag_of(node) else None
        errors = []
        for member in [m for m in self.members if m.name == stored] or self.members:
            try:
                return member.read(node, reader)
            except CodecError as error:
                errors.append(error)
        raise errors[-1]


class Wrapped(Shape):
    """A type that wraps another: an alias, which may refer to itself, or a constraint."""

    def __init__(self, annotation: Any, inner: Callable[[], Shape], checked: bool = False) -> None:
        super().__init__(annotation)
        self.inner, self.checked = cache(inner), checked

    def children(self) -> Iterable[tuple[str, Shape]]:
        return [("", self.inner())]

    def pack(self, value: Any, writer: Writer) -> Node:
        node = self.inner().pack(value, writer)
        if self.checked:
            with validation("breaks a declared constraint"):
                self.adapter.validate_python(value)
        return node

    def unpack(self, node: Node, reader: Reader) -> Any:
        return self.inner().read(node, reader)


class Validated(Shape):
    """Any other type that Pydantic can write as JSON. Each value is read back as a check."""

    def pack(self, value: Any, writer: Writer) -> Node:
        try:
            text = self.adapter.dump_json(value, round_trip=True, warnings="error")
            back = self.adapter.validate_json(text)
        except (ValueError, TypeError, AttributeError):
            raise mismatch(f"{self.name} in a form that survives JSON", value) from None
        same_state = hasattr(value, "__dict__") and vars(value) == getattr(back, "__dict__", None)
        compares = any("__eq__" in vars(base) for base in type(value).__mro__[:-1])
        if type(back) is not type(value) or not (back == value if compares else same_state):
            raise Mismatch(f"this {type(value).__name__} changes on its way through {self.name}")
        data = CLOSED.pack(json.loads(text), writer)
        return {"$": "instance", "class": type(value).__name__, "v": data}

    def unpack(self, node: Node, reader: Reader) -> Any:
        if tag_of(node) == "instance":
            try:
                value = self.adapter.validate_json(json.dumps(CLOSED.read(node["v"], reader)))
            except ValueError:
                raise self.not_stored_as_this(node) from None
            if type(value).__name__ == node["class"]:
                return value
        raise self.not_stored_as_this(node)
