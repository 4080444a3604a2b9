"""Classes with named fields: what they share, and dataclasses, named tuples and typed dicts.

An instance is stored as its state and rebuilt from it. Validators, serialisers and aliases are
for the outside world: they ran when the instance was made, and do not run a second time.
"""

import dataclasses
from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from lazy_dagster.codecs.base import CodecError
from lazy_dagster.codecs.containers import Pairs
from lazy_dagster.codecs.dynamic import CLOSED, OPEN
from lazy_dagster.codecs.manifest import Mismatch, Node, Reader, Writer, mismatch, tag_of
from lazy_dagster.codecs.shape import Shape, stored_name, validation


@dataclass(frozen=True, slots=True)
class Field:
    """One attribute of a record."""

    shape: Shape
    shown: bool = True
    """False for private attributes and fields kept out of `repr`: stored, but never previewed."""
    required: bool = True


UNDECLARED = Field(CLOSED, required=False)


class Record(Shape):
    """A class whose instances are their attributes."""

    is_stored_by_name = True
    undeclared = Field(CLOSED, shown=False, required=False)
    """How to store an attribute that the class does not declare."""

    def __init__(self, annotation: Any, cls: type, fields: Callable[[], dict[str, Field]]) -> None:
        super().__init__(annotation)
        self.cls: Any = cls
        self.name = cls.__name__.partition("[")[0]
        self.fields = cache(fields)  # Compiled on first use: a class may refer to itself.

    def children(self) -> Iterable[tuple[str, Shape]]:
        # A private attribute may well be left at None, whatever its type.
        return ((f".{name}", f.shape) for name, f in self.fields().items() if name[0] != "_")

    @abstractmethod
    def state(self, value: Any) -> dict[str, Any]:
        """The attributes of an instance."""

    @abstractmethod
    def build(self, state: dict[str, Any], node: Node) -> Any:
        """An instance with these attributes, and defaults for the fields added since."""

    def is_instance(self, value: Any) -> bool:
        """Whether the value is of this class and no subclass."""
        return type(value) is self.cls

    def pack(self, value: Any, writer: Writer) -> Node:
        if not self.is_instance(value):
            if not isinstance(value, self.cls):
                raise mismatch(self.name, value)
            sub = type(value).__name__
            raise Mismatch(f"a {sub} would come back as a {self.name}; declare {self.name} | {sub}")
        writer.descend()
        fields, state = self.fields(), self.state(value)
        shown: dict[str, Node] = {}
        hidden: dict[str, Node] = {}
        for name, item in state.items():
            field = fields.get(name, self.undeclared)
            # `x: str = None` is common, and nothing validates a default.
            unset = item is None and not field.required
            try:
                node = None if unset else field.shape.pack(item, writer)
            except CodecError as error:
                raise error.inside(f".{name}") from error.__cause__
            (shown if field.shown else hidden)[name] = node
        self._require(state, "is not set")
        writer.depth -= 1
        node = {"$": "object", "class": self.name, "v": shown}
        return {**node, "hidden": hidden} if hidden else node

    def _require(self, state: dict[str, Any], problem: str) -> None:
        if not state.keys() >= self._required:
            raise CodecError(problem, f".{min(self._required - state.keys())}")

    @cached_property
    def _required(self) -> set[str]:
        return {name for name, field in self.fields().items() if field.required}

    def _read_state(self, node: Node, reader: Reader) -> dict[str, Any]:
        state = {}
        nodes = {**node["v"], **node["hidden"]} if "hidden" in node else node["v"]
        for name, item in nodes.items():
            field = self.fields().get(name, UNDECLARED)
            try:
                unset = item is None and not field.required
                state[name] = None if unset else field.shape.read(item, reader)
            except CodecError as error:
                raise error.inside(f".{name}") from error.__cause__
        return state

    def unpack(self, node: Node, reader: Reader) -> Any:
        if tag_of(node) != "object" or node["class"] != self.name:
            raise self.not_stored_as_this(node)
        state = self._read_state(node, reader)
        self._require(state, f"the stored {self.name} has no such field; give it a default")
        return self.build(state, node)

    def convert(self, node: Node, reader: Reader) -> Any:
        assert reader.shape_of
        if tag_of(node) != "object":
            return super().convert(node, reader)
        heirs = [cls for cls in _subclasses(self.cls) if cls.__name__ == node["class"]]
        if len(heirs) == 1:
            return reader.shape_of(heirs[0]).read(node, reader)
        if problem := self.first_problem():
            raise problem
        state = self._read_state(node, reader)
        state = {name: item for name, item in state.items() if not name.startswith("_")}
        before = {name: _content(item, reader) for name, item in state.items()}
        doing = f"the stored {stored_name(node)} cannot be read as {self.name}"
        with validation(doing):
            value = self.adapter.validate_python(state, by_name=True, by_alias=False)
        for name, item in self.state(value).items():
            if name in before and _content(item, reader) != before[name]:
                raise CodecError(f"{doing}: a validator would change it again", f".{name}")
        return value


def _content(value: Any, reader: Reader) -> Any:
    # Pydantic may widen an int to a float, which changes nothing.
    is_number = isinstance(value, int | float) and value == value
    return value if is_number else OPEN.content(value, reader.shape_of)


def _subclasses(cls: type) -> set[type]:
    return {sub for child in cls.__subclasses__() for sub in (child, *_subclasses(child))}


class Dataclass(Record):
    """A dataclass, with whatever else its `__post_init__` set."""

    def state(self, value: Any) -> dict[str, Any]:
        state = {name: getattr(value, name) for name in self.fields() if hasattr(value, name)}
        for name, item in sorted(getattr(value, "__dict__", {}).items()):
            cached = isinstance(getattr(self.cls, name, None), cached_property)
            if name not in state and not cached and not name.startswith("__"):
                state[name] = item
        return state

    def build(self, state: dict[str, Any], node: Node) -> Any:
        value = object.__new__(self.cls)
        for field in dataclasses.fields(self.cls):
            if field.name not in state and field.default is not dataclasses.MISSING:
                state[field.name] = field.default
            elif field.name not in state and field.default_factory is not dataclasses.MISSING:
                state[field.name] = field.default_factory()
        for name, item in state.items():
            if name in self.fields():
                object.__setattr__(value, name, item)
            elif hasattr(value, "__dict__"):
                value.__dict__[name] = item
        return value


class Row(Record):
    """A named tuple."""

    def state(self, value: Any) -> dict[str, Any]:
        return dict(zip(self.fields(), value, strict=True))

    def build(self, state: dict[str, Any], node: Node) -> Any:
        state = self.cls._field_defaults | state
        return self.cls._make(state[name] for name in self.fields())


class Keyed(Pairs):
    """A `TypedDict`: stored as the dict that it is."""

    def __init__(self, annotation: Any, fields: Callable[[], dict[str, Field]]) -> None:
        super().__init__(annotation, dict, CLOSED, CLOSED)
        self.fields = cache(fields)  # Compiled on first use: a class may refer to itself.

    def children(self) -> Iterable[tuple[str, Shape]]:
        return ((f"[{name!r}]", field.shape) for name, field in self.fields().items())

    def value_shape(self, key: Any) -> Shape:
        return self.fields().get(key, UNDECLARED).shape

    def _complete(self, value: dict[str, Any]) -> dict[str, Any]:
        for name, field in self.fields().items():
            if field.required and name not in value:
                raise Mismatch(f"{self.name} requires this key", f"[{name!r}]")
        return value

    def pack(self, value: Any, writer: Writer) -> Node:
        return super().pack(self._complete(value) if isinstance(value, dict) else value, writer)

    def unpack(self, node: Node, reader: Reader) -> Any:
        return self._complete(super().unpack(node, reader))
