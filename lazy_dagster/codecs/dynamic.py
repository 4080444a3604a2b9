"""`Any`: the value's own class says how it is stored."""

from collections.abc import Collection, Mapping
from typing import Any

from lazy_dagster.codecs import custom
from lazy_dagster.codecs.base import CodecError
from lazy_dagster.codecs.containers import MAPPINGS, SEQUENCES, Items, Pairs
from lazy_dagster.codecs.leaves import BY_CLASS, leaf_for_class, leaf_for_tag
from lazy_dagster.codecs.manifest import Node, Reader, Writer, tag_of
from lazy_dagster.codecs.shape import NO_CODEC, Refused, Shape, stored_name

JSON_SCALARS = frozenset({str, float, bool, type(None)})
NAMED_BY_READER = frozenset({"object", "enum", "instance"})


class Anything(Shape):
    """Any value. Instances of users' classes are taken only where a reader can name the class."""

    def __init__(self, takes_classes: bool, gives_plain_data: bool = True) -> None:
        super().__init__(Any)
        self.takes_classes, self.gives_plain_data = takes_classes, gives_plain_data
        self._items, pairs = Items(Any, Collection, self), Pairs(Any, Mapping, self, self)
        self._by_tag: dict[str | None, Shape] = {
            **dict.fromkeys(SEQUENCES, self._items),
            **dict.fromkeys([None, *MAPPINGS], pairs),
        }
        self._by_class: dict[type, Shape] = {
            **{cls: Items(cls, cls, self) for cls in SEQUENCES.values()},
            **{cls: Pairs(cls, cls, self, self) for cls in MAPPINGS.values()},
        }

    def pack(self, value: Any, writer: Writer) -> Node:
        cls = type(value)
        if cls in JSON_SCALARS:
            return value
        if leaf := BY_CLASS.get(cls):
            return leaf.pack(value, writer)
        if container := self._by_class.get(cls):
            return container.pack(value, writer)
        if leaf := leaf_for_class(cls):
            return leaf.pack(value, writer)
        if cls is object:
            raise CodecError("a bare object has no codec")
        if writer.shape_of:
            shape = writer.shape_of(cls)
        else:
            shape = custom.for_class(cls) or Refused(cls, NO_CODEC)
        if not (self.takes_classes or shape.problem or isinstance(shape, custom.Custom)):
            raise CodecError(
                f"a {cls.__name__} would come back as plain data, because no declared type "
                f"names its class here; declare {cls.__name__} in place of Any, or convert it"
            )
        return shape.pack(value, writer)

    def unpack(self, node: Node, reader: Reader) -> Any:
        if type(node) is not dict:
            return self._items.unpack(node, reader) if type(node) is list else node
        tag = tag_of(node)
        if container := self._by_tag.get(tag):
            return container.unpack(node, reader)
        if tag == "custom":
            if codec := custom.named(node["class"]):
                return codec.unpack(node, reader)
            if not self.takes_classes:
                raise CodecError(f"stored by the codec {node['class']!r}; register it first")
        elif tag not in NAMED_BY_READER:
            return leaf_for_tag(node["$"]).unpack(node, reader)
        if reader.exact:
            raise self.not_stored_as_this(node)
        if not self.gives_plain_data:
            raise CodecError(
                f"the stored {stored_name(node)} comes back only to a reader that names its "
                "class; annotate the parameter"
            )
        if tag == "object":
            return self._by_tag[None].unpack(node, reader)
        return self.unpack(node["v"], reader)


OPEN = Anything(takes_classes=True)
"""For a value with no declared type."""
CLOSED = Anything(takes_classes=False)
"""For an `Any` inside a declared type, which is all that its reader will know."""
EXACT = Anything(takes_classes=False, gives_plain_data=False)
"""For a reader that declares no type, and must not be handed a model as a dict."""


class Undeclared:
    """As `as_`: the value exactly as it was written, or an error if that needs its class."""
