"""What a stored value is made of: the interface between the codecs and the storage.

A value is one *manifest* (JSON; a small value has nothing else) and any number of *parts*
(parquet tables and raw bytes), which the manifest refers to by position.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, Generic, Literal, NamedTuple, Protocol, TypeVar

from blake3 import blake3

from lazy_dagster.codecs.summary import Summary

T_co = TypeVar("T_co", covariant=True)
PartKind = Literal["parquet", "raw"]


class CodecError(ValueError):
    """A value cannot be stored exactly, or cannot be read as the type asked for."""

    def __init__(self, problem: str, path: str = "") -> None:
        super().__init__(problem)
        self.problem = problem
        self.path = path

    def inside(self, step: str) -> CodecError:
        """Add to the error the field, item or column in which the problem lies."""
        self.path = step + self.path
        return self

    def __str__(self) -> str:
        return f"{self.path.lstrip('. ')}: {self.problem}" if self.path else self.problem


@dataclass(frozen=True)
class ArtifactRef(Generic[T_co]):
    """A handle on a stored value. Two handles are equal when their hashes are."""

    hash: str
    codec: str = field(default="", compare=False)
    size: int = field(default=0, compare=False)
    is_table: bool = field(default=False, compare=False)
    inline: bytes | None = field(default=None, compare=False, repr=False)
    """The manifest of a small value with no parts. Never stored with a nested handle."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema as schema

        def from_fields(fields: dict[str, Any]) -> ArtifactRef[Any]:
            return cls(**fields)

        shown = {
            "hash": schema.typed_dict_field(schema.str_schema()),
            "codec": schema.typed_dict_field(schema.str_schema(), required=False),
            "size": schema.typed_dict_field(schema.int_schema(), required=False),
            "is_table": schema.typed_dict_field(schema.bool_schema(), required=False),
        }
        parsed = schema.no_info_after_validator_function(
            from_fields, schema.typed_dict_schema(shown)
        )
        return schema.json_or_python_schema(
            parsed,
            schema.union_schema([schema.is_instance_schema(cls), parsed]),
            serialization=schema.plain_serializer_function_ser_schema(
                lambda ref: {name: getattr(ref, name) for name in shown}, when_used="json"
            ),
        )


class Part(Protocol):
    """A table or a run of bytes that is waiting to be written."""

    @property
    def kind(self) -> PartKind:
        """The file's format."""

    @property
    def hash(self) -> str | None:
        """The hash of the logical content. A stream's is None until it has been written."""

    def write(self, sink: IO[bytes]) -> None:
        """Write the file front to back, leaving `sink` open.

        Only `write`, `tell`, `flush` and `closed` are used. A stream can be written once, any
        other part many times. Skip the call when a part with this hash is already kept.
        """


class Source(Protocol):
    """A part that was written, as the storage returns it."""

    @property
    def path(self) -> str | None:
        """A local file that holds exactly the bytes written, if there is one. It is faster."""

    def open(self) -> IO[bytes]:
        """Open the bytes, seekable, for the caller to close. Used when there is no path."""


class Stored(NamedTuple):
    """What `decode` needs: the manifest, and the parts in the order of `Encoded.parts`."""

    manifest: bytes
    parts: Sequence[Source] = ()


@dataclass
class Encoded:
    """A value that passed its checks. Nothing large is serialised until a part is written.

    Write every part whose hash is None first: `manifest`, `hash` and `summary()` need them.
    The value must not be changed until its parts are written.
    """

    codec: str
    """The kind of value: "json", "bytes", "pandas", "arrow", "polars", "numpy", "file", ..."""
    is_table: bool
    """Whether the value is one table. If so `parts[0]` is its parquet file, fit for SQL."""
    parts: Sequence[Part]
    refs: Sequence[str]
    """The hashes of the `ArtifactRef`s nested in the value."""
    render: Callable[[], bytes] = field(repr=False)
    summary: Callable[[], Summary] = field(repr=False)
    """Builds the bounded description of the value."""

    @property
    def manifest(self) -> bytes:
        """Usually small, but as large as the value when that is long text or a long list."""
        if any(part.hash is None for part in self.parts):
            raise CodecError("a stream has no hash until it is written")
        return self.render()

    @property
    def hash(self) -> str:
        """64 hex digits that depend on the logical content alone."""
        return content_hash(self.manifest, (part.hash or "" for part in self.parts))


def content_hash(manifest: bytes, part_hashes: Iterable[str] = ()) -> str:
    """The hash of a value. A manifest's second line holds layout hints, which do not count."""
    content = manifest.partition(b"\n")[0]
    return blake3(b"%b\n%b" % (content, "".join(part_hashes).encode())).hexdigest()


def open_source(source: Source) -> IO[bytes]:
    """Open a part's bytes by the fastest way that it offers."""
    return open(source.path, "rb") if source.path else source.open()
