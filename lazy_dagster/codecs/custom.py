"""Codecs that users add: two functions between their class and a value that can be stored."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lazy_dagster.codecs.base import CodecError
from lazy_dagster.codecs.leaves import leaf_for_class
from lazy_dagster.codecs.manifest import Node, Reader, Writer, mismatch, tag_of
from lazy_dagster.codecs.shape import Shape

ENTRY_POINT_GROUP = "lazy_dagster.codecs"

_BY_NAME: dict[str, Custom] = {}
_BY_CLASS: dict[type, Custom] = {}


@dataclass(eq=False)
class Custom(Shape):
    """A class with a registered codec. `dumped` is the shape of what `dump` returns."""

    annotation: type
    codec: str
    dump: Callable[[Any], Any]
    load: Callable[[Any], Any]
    dumped: Shape

    def pack(self, value: Any, writer: Writer) -> Node:
        codec = _BY_CLASS.get(type(value))
        if codec is None or not isinstance(value, self.annotation):
            raise mismatch(self.name, value)
        writer.descend()
        dumped = self.dumped.pack(codec.dump(value), writer)
        writer.depth -= 1
        return {"$": "custom", "class": codec.codec, "v": dumped}

    def unpack(self, node: Node, reader: Reader) -> Any:
        codec = _BY_NAME.get(node["class"]) if tag_of(node) == "custom" else None
        if codec is None or not issubclass(codec.annotation, self.annotation):
            raise self.not_stored_as_this(node)
        return codec.load(self.dumped.read(node["v"], reader))


def add(codec: Custom) -> None:
    """Register a codec, unless another one has its class or its name."""
    cls, name = codec.annotation, codec.codec
    if cls.__module__ == "builtins" or leaf_for_class(cls):
        raise CodecError(f"{cls.__name__} already has a built-in codec")
    taken = _BY_NAME.get(name)
    # Compared by name, so that reloading a module or running a notebook cell again works.
    if taken and taken.annotation.__qualname__ != cls.__qualname__:
        raise CodecError(f"the codec name {name!r} is taken by {taken.name}; choose another")
    _BY_NAME[name] = _BY_CLASS[cls] = codec


@functools.cache
def _load_entry_points() -> None:
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINT_GROUP):
        entry.load()()


def named(name: str) -> Custom | None:
    """The codec registered under a name."""
    _load_entry_points()
    return _BY_NAME.get(name)


def for_class(cls: type) -> Custom | None:
    """The codec registered for exactly this class."""
    _load_entry_points()
    return _BY_CLASS.get(cls)
