"""Lists, tuples, sets and mappings."""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any

from lazy_dagster.codecs.base import CodecError
from lazy_dagster.codecs.manifest import Mismatch, Node, Reader, Writer, mismatch, tag_of
from lazy_dagster.codecs.shape import Shape
from lazy_dagster.codecs.summary import clip

SEQUENCES: dict[str, type] = {c.__name__: c for c in (list, tuple, set, frozenset, deque)}
MAPPINGS: dict[str, type] = {c.__name__: c for c in (dict, OrderedDict, defaultdict, Counter)}
_FACTORIES = {c.__name__: c for c in (list, set, dict, int, float, str, bool, tuple, Counter)}


def _check_class(shape: Shape, value: Any, wanted: type, known: dict[str, type]) -> None:
    if not isinstance(value, wanted) or isinstance(value, str | bytes):
        raise mismatch(shape.name, value)
    if known.get(type(value).__name__) is not type(value):
        raise Mismatch(
            f"a {type(value).__name__} would not come back as one when declared {shape.name}; "
            "declare its own class, or convert it"
        )


class Items(Shape):
    """A sequence or set: of any length with one item type, or a tuple with one for each place."""

    def __init__(self, annotation: Any, cls: type, items: Shape | Sequence[Shape]) -> None:
        super().__init__(annotation)
        self.cls, self.items = cls, items

    def children(self) -> Iterable[tuple[str, Shape]]:
        if isinstance(self.items, Shape):
            return [("[*]", self.items)]
        return ((f"[{at}]", shape) for at, shape in enumerate(self.items))

    def _shapes(self, length: int) -> Iterable[Shape]:
        if isinstance(self.items, Shape):
            return repeat(self.items, length)
        if len(self.items) != length:
            raise Mismatch(f"expected {len(self.items)} items, got {length}")
        return self.items

    def pack(self, value: Any, writer: Writer) -> Node:
        cls = type(value)
        if cls is not self.cls:
            _check_class(self, value, self.cls, SEQUENCES)
        writer.descend()
        nodes: list[Node] = []
        try:
            items = self._in_order(value, writer) if cls in (set, frozenset) else value
            for shape, item in zip(self._shapes(len(value)), items, strict=True):
                nodes.append(shape.pack(item, writer))
        except CodecError as error:
            raise error.inside(f"[{len(nodes)}]") from error.__cause__
        writer.depth -= 1
        if cls is list:
            return nodes
        return {"$": cls.__name__, "v": nodes, **({"max": value.maxlen} if cls is deque else {})}

    def _in_order(self, members: Iterable[Any], writer: Writer) -> list[Any]:
        """A set's own order changes from one process to the next."""
        (shape,) = self._shapes(1)
        return sorted(members, key=lambda item: shape.content(item, writer.shape_of, writer.depth))

    def unpack(self, node: Node, reader: Reader) -> Any:
        cls: Any = list if type(node) is list else SEQUENCES.get(tag_of(node) or "")
        if cls is None or (reader.exact and not issubclass(cls, self.cls)):
            raise self.not_stored_as_this(node)
        nodes = node if cls is list else node["v"]
        shapes = self._shapes(len(nodes))
        items: list[Any] = []
        try:
            for shape, item in zip(shapes, nodes, strict=True):
                items.append(shape.read(item, reader))
        except CodecError as error:
            raise error.inside(f"[{len(items)}]") from error.__cause__
        if not issubclass(cls, self.cls):
            return SEQUENCES.get(self.cls.__name__.lower(), list)(items)
        return items if cls is list else deque(items, node["max"]) if cls is deque else cls(items)


class Pairs(Shape):
    """A mapping. One with text keys is a JSON object; any other is a list of pairs."""

    def __init__(self, annotation: Any, cls: type, keys: Shape, values: Shape) -> None:
        super().__init__(annotation)
        self.cls, self.keys, self.values = cls, keys, values

    def children(self) -> Iterable[tuple[str, Shape]]:
        return [("[key]", self.keys), ("[*]", self.values)]

    def value_shape(self, key: Any) -> Shape:
        """The shape of the value under `key`."""
        return self.values

    def pack(self, value: Any, writer: Writer) -> Node:
        cls = type(value)
        if cls is not self.cls:
            _check_class(self, value, self.cls, MAPPINGS)
        writer.descend()
        pairs = []
        plain = cls is dict and "$" not in value
        for key, item in value.items():
            try:
                name = self.keys.pack(key, writer)
                pairs.append([name, self.value_shape(key).pack(item, writer)])
            except CodecError as error:
                raise error.inside(f"[{clip(repr(key))}]") from error.__cause__
            plain = plain and type(name) is str
        writer.depth -= 1
        if plain:
            return dict(pairs)
        node = {"$": cls.__name__, "v": pairs}
        if cls is defaultdict and (factory := value.default_factory) is not None:
            if factory not in _FACTORIES.values():
                raise CodecError("a defaultdict's own factory cannot be stored; pass dict(it)")
            node["factory"] = factory.__name__
        return node

    def unpack(self, node: Node, reader: Reader) -> Any:
        tag = tag_of(node)
        cls: Any = MAPPINGS.get(tag or "dict") if type(node) is dict else None
        if tag == "object" and not reader.exact:
            cls, pairs = dict, node["v"].items()
        elif cls is None or not issubclass(cls, self.cls):
            raise self.not_stored_as_this(node)
        else:
            pairs = node["v"] if tag else node.items()
        items = {}
        for name, item in pairs:
            try:
                key = self.keys.read(name, reader)
                items[key] = self.value_shape(key).read(item, reader)
            except CodecError as error:
                raise error.inside(f"[{clip(repr(name))}]") from error.__cause__
        if cls is defaultdict:
            return defaultdict(_FACTORIES.get(node.get("factory")), items)
        return items if cls is dict else cls(items)
