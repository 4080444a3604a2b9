"""The manifest: a JSON tree in which all that JSON lacks is an object tagged by its "$" key."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from lazy_dagster.codecs.base import CodecError, Part, Source, Stored
from lazy_dagster.codecs.json_text import json_writer

Node = Any
ShapeOf = Callable[[Any], Any]
"""Compiles a type that is known only from the value: the class of an `Any`, or a subclass."""
MAX_DEPTH = 100

_dumps = json_writer(ensure_ascii=False, separators=(",", ":"))
_loads = json.JSONDecoder().raw_decode


class Mismatch(CodecError):
    """The value is not of this type; another member of a union may still take it."""


def mismatch(expected: str, value: Any) -> Mismatch:
    """The error for a value of the wrong type. It never shows the value, which may be secret."""
    found = "None" if value is None else type(value).__name__
    return Mismatch(f"expected {expected}, got {found}")


def tag_of(node: Node) -> str | None:
    """The tag of a node, or None for plain JSON."""
    return node.get("$") if type(node) is dict else None


@dataclass(slots=True)
class Writer:
    """Collects what a value needs beside its tree. Without `shape_of` it takes no user's model."""

    shape_of: ShapeOf | None = None
    depth: int = 0
    parts: list[Part] = field(default_factory=list)
    refs: list[str] = field(default_factory=list)
    hints: list[Any] = field(default_factory=list)

    def add_part(self, part: Part) -> int:
        """Keep a part, and return its position."""
        self.parts.append(part)
        return len(self.parts) - 1

    def add_hint(self, hint: Any) -> int:
        """Keep a detail of layout that is no part of the hash, and return its position."""
        self.hints.append(hint)
        return len(self.hints) - 1

    def descend(self) -> None:
        """Enter a container. The caller lowers `depth` again when it is done."""
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise CodecError(f"nested more than {MAX_DEPTH} deep, or holds itself")

    def mark(self) -> tuple[int, int, int, int]:
        """The present state, for `rewind`."""
        return len(self.parts), len(self.refs), len(self.hints), self.depth

    def rewind(self, mark: tuple[int, int, int, int]) -> None:
        """Undo what was collected since that state was taken."""
        del self.parts[mark[0] :], self.refs[mark[1] :], self.hints[mark[2] :]
        self.depth = mark[3]

    def render(self, node: Node) -> bytes:
        """The manifest: the tree on one line, then any hints."""
        text = f"{_dumps(node)}\n{_dumps(self.hints)}" if self.hints else _dumps(node)
        return text.encode(errors="surrogatepass")


@dataclass(slots=True)
class Reader:
    """What a tree's nodes refer to."""

    parts: Sequence[Source] = ()
    hints: Sequence[Any] = ()
    shape_of: ShapeOf | None = None
    exact: bool = False
    """Set while a union looks for the member that the value was written as: convert nothing."""


def parse(stored: Stored, shape_of: ShapeOf | None = None) -> tuple[Node, Reader]:
    """The tree of a stored value, and the reader for its nodes."""
    text = str(stored.manifest, "utf-8", "surrogatepass")
    node, end = _loads(text)
    hints = _loads(text, end + 1)[0] if end < len(text) else ()
    return node, Reader(stored.parts, hints, shape_of)


def to_text(node: Node) -> str:
    """A node as JSON text that is valid UTF-8."""
    return _dumps(node).encode(errors="backslashreplace").decode()


@dataclass(frozen=True, slots=True)
class Leaf:
    """How the instances of some classes, subclasses excluded, become a node and come back."""

    tag: str
    classes: tuple[type, ...]
    pack: Callable[[Any, Writer], Node]
    unpack: Callable[[Node, Reader], Any]


def text_leaf(tag: str, *classes: type, load: Any = None, dump: Any = str) -> Leaf:
    """A leaf whose value is one piece of plain JSON, which by default its class reads."""
    load = load or classes[0]
    return Leaf(tag, classes, lambda v, _: {"$": tag, "v": dump(v)}, lambda n, _: load(n["v"]))
