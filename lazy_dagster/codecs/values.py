"""The way in and out: encode a value under its declared type, decode it under the reader's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from lazy_dagster.codecs.base import Encoded, PartKind, Source, Stored


def encode(value: Any, as_: Any = Any) -> Encoded:
    """Check `value` against its declared type and prepare it for storage.

    Raises `CodecError`, naming the field or column, unless `decode(..., as_)` would return
    exactly this value. With no declared type, models and enums are taken, and the reader names
    their class. Under an `Any` *inside* a declared type (`dict[str, Any]`) they are refused.
    """
    raise NotImplementedError


def decode(
    stored: Stored, as_: Any = None, *, columns: Sequence[Any] | None = None, where: Any = None
) -> Any:
    """A fresh, writable value. With no `as_`, models come back as plain data.

    A table can be read as any kind of table. `columns` and `where` are for tables and are pushed
    down to the file; `where` is `[("rate", ">", 1), ...]` or a `pyarrow.compute.Expression`.
    Raises `CodecError` if the value does not fit `as_`. Errors from a damaged part (`OSError`,
    `pyarrow.ArrowInvalid`) or from its `Source` pass through.
    """
    raise NotImplementedError


def decode_many(
    tables: Mapping[str, Stored],
    as_: Any,
    *,
    columns: Sequence[Any] | None = None,
    where: Any = None,
    label: str = "partition",
) -> Any:
    """Zero or more tables as one of kind `as_`, united by name, with their keys in `label`."""
    raise NotImplementedError


def plain_json(manifest: bytes) -> str:
    """A value as ordinary JSON for SQL and display: models are objects, dates are text."""
    raise NotImplementedError


def part_hash(kind: PartKind, source: Source) -> str:
    """Compute `Part.hash` again from the written file, in bounded memory."""
    raise NotImplementedError


def unsupported(annotation: Any) -> str | None:
    """Why a declared type has no codec, naming the field; None if it has one."""
    raise NotImplementedError


def is_table_type(annotation: Any) -> bool:
    """Whether a declared type is one of the kinds of table."""
    raise NotImplementedError
