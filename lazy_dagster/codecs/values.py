"""Encode a value under its declared type, and decode it under the type that its reader declares."""

from collections.abc import Mapping, Sequence
from typing import Any

from lazy_dagster.codecs.base import CodecError, Encoded, PartKind, Source, Stored, open_source
from lazy_dagster.codecs.declared import shape_of
from lazy_dagster.codecs.dynamic import EXACT, OPEN, Undeclared
from lazy_dagster.codecs.manifest import Node, Writer, parse, tag_of, to_text
from lazy_dagster.codecs.preview import plain, preview
from lazy_dagster.codecs.raw import copy_and_hash
from lazy_dagster.codecs.shape import Shape, stored_name
from lazy_dagster.codecs.summary import Summary
from lazy_dagster.codecs.tables import Kind, Table, read_as, stored_kind

_OWN_CODEC = {"bytes", "file", "numpy"}


def _shape(as_: Any) -> Shape:
    if as_ is Undeclared:
        return EXACT
    return OPEN if as_ is Any or as_ is object else shape_of(as_)


def encode(value: Any, as_: Any = Any) -> Encoded:
    """Check `value` against its declared type and prepare it for storage.

    Raises `CodecError`, naming the field or column, unless `decode(..., as_)` would return
    exactly this value. With no declared type, models and enums are taken, and the reader names
    their class. Under an `Any` *inside* a declared type (`dict[str, Any]`) they are refused.
    """
    writer = Writer(_shape)
    node = _shape(as_).pack(value, writer)
    cls, tag = type(value), tag_of(node)
    is_table = tag is not None and stored_kind(node) is not None
    codec = tag.partition(".")[0] if tag and (is_table or tag in _OWN_CODEC) else "json"
    return Encoded(
        node["class"] if tag == "custom" else codec,
        is_table,
        writer.parts,
        writer.refs,
        lambda: writer.render(node),
        lambda: _summarise(cls, node, writer),
    )


def _summarise(cls: type, node: Node, writer: Writer) -> Summary:
    if stored_kind(node):
        from lazy_dagster.codecs.tables.summarise import summarise

        return summarise(cls, node, writer.parts[node["part"]])
    return Summary("None" if node is None else cls.__name__, preview=preview(node))


def decode(
    stored: Stored, as_: Any = None, *, columns: Sequence[Any] | None = None, where: Any = None
) -> Any:
    """A fresh, writable value. With no `as_`, models come back as plain data.

    A table can be read as any kind of table. `columns` and `where` are for tables and are pushed
    down to the file; `where` is `[("rate", ">", 1), ...]` or a `pyarrow.compute.Expression`.
    Raises `CodecError` if the value does not fit `as_`. Errors from a damaged part (`OSError`,
    `pyarrow.ArrowInvalid`) or from its `Source` pass through.
    """
    node, reader = parse(stored, _shape)
    shape = OPEN if as_ is None else _shape(as_)
    if columns is None and where is None:
        return shape.read(node, reader)
    from lazy_dagster.codecs.tables.scan import Scan

    kind = _stored_table_kind(node)
    if shape not in (OPEN, EXACT):
        kind = _table_shape(shape).kind
    return read_as(kind, Scan(node, reader, columns, where))


def _stored_table_kind(node: Node) -> Kind:
    if kind := stored_kind(node):
        return kind
    raise CodecError(f"the stored {stored_name(node)} is not a table: it has no rows or columns")


def _table_shape(shape: Shape) -> Table:
    """The table in a declared type, which may be optional."""
    for candidate in [shape, *(child for step, child in shape.children() if not step)]:
        if isinstance(candidate, Table):
            return candidate
    raise CodecError(f"{shape.name} is not a kind of table: it has no rows or columns")


def decode_many(
    tables: Mapping[str, Stored],
    as_: Any,
    *,
    columns: Sequence[Any] | None = None,
    where: Any = None,
    label: str = "partition",
) -> Any:
    """Zero or more tables as one of kind `as_`, united by name, with their keys in `label`."""
    from lazy_dagster.codecs.tables.scan import Scan
    from lazy_dagster.codecs.tables.unite import Union

    scans = {}
    for key, stored in tables.items():
        node, reader = parse(stored, _shape)
        try:
            _stored_table_kind(node)
            scans[key] = Scan(node, reader, None, where)
        except CodecError as error:
            raise error.inside(f"{label} {key!r}") from None
    return read_as(_table_shape(shape_of(as_)).kind, Union(scans, columns, label))


def plain_data(manifest: bytes) -> Any:
    """A value as the data of ordinary JSON: models are dicts, dates and decimals are text."""
    return plain(parse(Stored(manifest))[0])


def plain_json(manifest: bytes) -> str:
    """`plain_data` as JSON text."""
    return to_text(plain_data(manifest))


def unnamed_levels(stored: Stored) -> list[str]:
    """The columns that SQL sees for those levels of a frame's index that have no name."""
    node, _ = parse(stored)
    levels = zip(node["columns"][: node["levels"]], node["index"]["names"], strict=False)
    return [column for column, name in levels if name is None]


def mixed_columns(stored: Stored) -> list[str]:
    """A frame's columns whose cells share no type, so that SQL sees them as text."""
    node, _ = parse(stored)
    columns = list(zip(node["columns"], node.get("notes", ()), strict=False))[node.get("levels") :]
    marks = {name: notes.get("by_row", ()) for name, notes in columns if isinstance(notes, dict)}
    # A categorical keeps its codes if SQL's values do not tell its labels apart.
    return [name for name, by_row in marks.items() if "json" in by_row or "codes" in by_row]


def part_hash(kind: PartKind, source: Source) -> str:
    """Compute `Part.hash` again from the written file, in bounded memory."""
    if kind == "raw":
        with open_source(source) as file:
            return copy_and_hash(file)
    from lazy_dagster.codecs.tables.parquet import hash_file

    return hash_file(source)


def unsupported(annotation: Any) -> str | None:
    """Why a declared type has no codec, naming the field; None if it has one."""
    problem = shape_of(annotation).first_problem()
    return str(problem) if problem else None


def is_table_type(annotation: Any) -> bool:
    """Whether a declared type is one of the kinds of table."""
    return isinstance(shape_of(annotation), Table)
