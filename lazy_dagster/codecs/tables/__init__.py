"""Tables. Whatever its kind, a table is one parquet part, and can be read as any other kind."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from lazy_dagster.codecs.base import CodecError
from lazy_dagster.codecs.leaves import leaf_for_class
from lazy_dagster.codecs.manifest import Mismatch, Node, Reader, Writer, mismatch, tag_of
from lazy_dagster.codecs.shape import Shape, stored_name

if TYPE_CHECKING:
    from lazy_dagster.codecs.tables.scan import Rows

# Library and class, then the tag that it is stored under, and the module and function that read it.
_KINDS = {
    ("pandas", "DataFrame"): ("pandas", "frames.frame", "read_frame"),
    ("pandas", "Series"): ("pandas.series", "frames.frame", "read_series"),
    ("pyarrow", "Table"): ("arrow", "tables.arrow", "read_table"),
    ("pyarrow", "RecordBatch"): ("arrow", "tables.arrow", "read_batch"),
    ("pyarrow", "RecordBatchReader"): ("arrow", "tables.arrow", "read_stream"),
    ("polars", "DataFrame"): ("polars", "tables.polars", "read_frame"),
    ("polars", "LazyFrame"): ("polars", "tables.polars", "read_lazy"),
    ("polars", "Series"): ("polars.series", "tables.polars", "read_series"),
    ("duckdb", "DuckDBPyRelation"): ("arrow", "tables.relation", "read_relation"),
}
_DEFAULTS = {kind[0]: kind for kind in reversed(_KINDS.values())}

Kind = tuple[str, str, str]


def plain_class(cls: type) -> type:
    """For one of pandera's types, which only label a table with its schema, that table's class."""
    return next(base for base in cls.__mro__ if not base.__module__.startswith("pandera."))


def table_kind(cls: type) -> Kind | None:
    """The kind of table that a class is, without importing anything."""
    cls = plain_class(cls)
    return _KINDS.get((cls.__module__.partition(".")[0].lstrip("_"), cls.__name__))


def stored_kind(node: Node) -> Kind | None:
    """The kind that a node comes back as when the reader names none; None if it is no table."""
    return _DEFAULTS.get(tag_of(node) or "")


def read_as(kind: Kind, rows: Rows) -> Any:
    """Stored rows as one kind of table."""
    module = importlib.import_module(f"lazy_dagster.codecs.{kind[1]}")
    return getattr(module, kind[2])(rows)


class Table(Shape):
    """A declared kind of table."""

    def __init__(self, cls: type, kind: Kind) -> None:
        super().__init__(cls := plain_class(cls))
        self.kind = kind
        self.name = f"{cls.__module__.partition('.')[0].lstrip('_')}.{cls.__name__}"

    def pack(self, value: Any, writer: Writer) -> Node:
        if not isinstance(value, self.annotation):
            found = type(value)
            if table_kind(found):
                raise Mismatch(f"expected {self.name}, got {Table(found, self.kind).name}")
            raise mismatch(self.name, value)
        leaf = leaf_for_class(plain_class(type(value)))
        if leaf is None:
            raise Mismatch(
                f"a {type(value).__name__} would come back as a plain {self.name}; "
                "convert it, or call register_codec for it"
            )
        return leaf.pack(value, writer)

    def unpack(self, node: Node, reader: Reader) -> Any:
        if tag_of(node) != self.kind[0]:
            raise self.not_stored_as_this(node)
        return self.convert(node, reader)

    def convert(self, node: Node, reader: Reader) -> Any:
        from lazy_dagster.codecs.tables.scan import Scan

        if stored_kind(node) is None:
            raise CodecError(f"the stored {stored_name(node)} is not a table")
        return read_as(self.kind, Scan(node, reader))
