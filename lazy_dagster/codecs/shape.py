"""A shape is a declared type, compiled: it checks and packs values, and reads them back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from lazy_dagster.codecs.base import CodecError
from lazy_dagster.codecs.manifest import Mismatch, Node, Reader, ShapeOf, Writer, tag_of

if TYPE_CHECKING:
    from pydantic import TypeAdapter

NO_CODEC = "{name} has no codec; use a model, dataclass or table, or call register_codec for it"


class Shape(ABC):
    """One declared type."""

    problem: str | None = None
    """Why no value of this type can be stored."""
    is_stored_by_name = False
    """Whether a node tells this class from another by its name alone."""

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation

    @cached_property
    def name(self) -> str:
        """The type, as an error message shows it."""
        if isinstance(self.annotation, type):
            return self.annotation.__name__.replace("NoneType", "None")
        return str(self.annotation).replace("typing.", "")

    @abstractmethod
    def pack(self, value: Any, writer: Writer) -> Node:
        """The value's node. Raises `Mismatch` if it is not of this type."""

    @abstractmethod
    def unpack(self, node: Node, reader: Reader) -> Any:
        """The node's value. Raises `Mismatch` if it was not written as this type."""

    def children(self) -> Iterable[tuple[str, Shape]]:
        """The shapes directly inside this one, each with its step of the path."""
        return ()

    def read(self, node: Node, reader: Reader) -> Any:
        """The node's value, converted if it was written as another type."""
        try:
            return self.unpack(node, reader)
        except Mismatch:
            if reader.exact:
                raise
        return self.convert(node, reader)

    def convert(self, node: Node, reader: Reader) -> Any:
        """Let Pydantic make this type from a value that was written as another."""
        assert reader.shape_of
        if problem := self.first_problem():
            raise problem
        with validation(f"the stored {stored_name(node)} cannot be read as {self.name}"):
            plain = reader.shape_of(Any).read(node, reader)
            return self.adapter.validate_python(plain, by_name=True)

    @cached_property
    def adapter(self) -> TypeAdapter[Any]:
        """Pydantic's view of the type."""
        from pydantic import ConfigDict, PydanticUserError, TypeAdapter

        try:
            return TypeAdapter(self.annotation, config=ConfigDict(arbitrary_types_allowed=True))
        except PydanticUserError:  # types such as models have their own configuration
            return TypeAdapter(self.annotation)

    def content(self, value: Any, shape_of: ShapeOf | None = None, depth: int = 0) -> Any:
        """A key that is equal for values that are stored identically, even frames and NaN."""
        writer = Writer(shape_of, depth)
        tree = writer.render(self.pack(value, writer)).partition(b"\n")[0]
        return tree, [part.hash or "" for part in writer.parts]

    def first_problem(self, seen: set[Shape] | None = None) -> CodecError | None:
        """The first place in this type for which there is no codec. A type may hold itself."""
        if self.problem:
            return CodecError(self.problem)
        seen = seen or set()
        seen.add(self)
        for step, child in self.children():
            if child not in seen and (problem := child.first_problem(seen)):
                return problem.inside(step)
        return None

    def not_stored_as_this(self, node: Node) -> Mismatch:
        """The error for a node that was written as another type."""
        return Mismatch(f"the stored {stored_name(node)} is not {self.name}")


class Refused(Shape):
    """A type that has no codec."""

    problem: str

    def __init__(self, annotation: Any, problem: str) -> None:
        super().__init__(annotation)
        self.problem = problem.format(name=self.name)

    def pack(self, value: Any, writer: Writer) -> Node:
        raise CodecError(self.problem)

    def unpack(self, node: Node, reader: Reader) -> Any:
        raise CodecError(self.problem)


def stored_name(node: Node) -> str:
    """What a node holds, as an error message shows it."""
    if tag := tag_of(node):
        return str(node.get("class", tag))
    return "None" if node is None else type(node).__name__


@contextmanager
def validation(doing: str) -> Iterator[None]:
    """Turn Pydantic's error into ours, without the input that it would print."""
    from pydantic import PydanticUserError, ValidationError

    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        path = "".join(f".{step}" for step in first["loc"])
        raise CodecError(f"{doing}: {first['msg']}", path) from None
    except PydanticUserError as error:
        raise CodecError(doing) from error
