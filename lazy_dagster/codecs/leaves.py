"""Finds the `Leaf` for a class or a tag. A library's leaves are imported on first use."""

import importlib
from collections.abc import Iterable

from lazy_dagster.codecs import raw, scalars
from lazy_dagster.codecs.base import CodecError
from lazy_dagster.codecs.manifest import Leaf

# By a class's top-level module or a tag's first word. Nothing else is ever imported for a value.
_MODULES = {
    "numpy": "arrays",
    "pandas": "frames.frame",
    "pyarrow": "tables.arrow",
    "arrow": "tables.arrow",
    "polars": "tables.polars",
    "duckdb": "tables.relation",
    "_duckdb": "tables.relation",
}

BY_CLASS: dict[type, Leaf] = {}
_BY_TAG: dict[str, Leaf] = {}


def _add(leaves: Iterable[Leaf]) -> None:
    for leaf in leaves:
        _BY_TAG[leaf.tag] = leaf
        BY_CLASS.update(dict.fromkeys(leaf.classes, leaf))


def _load(dotted: str) -> None:
    if module := _MODULES.get(dotted.partition(".")[0]):
        _add(importlib.import_module(f"{__package__}.{module}").LEAVES)


def leaf_for_class(cls: type) -> Leaf | None:
    """The leaf that stores exactly this class."""
    if cls not in BY_CLASS:
        _load(cls.__module__)
    return BY_CLASS.get(cls)


def leaf_for_tag(tag: str) -> Leaf:
    """The leaf that wrote this tag."""
    if tag not in _BY_TAG:
        _load(tag)
    if tag not in _BY_TAG:
        raise CodecError(f"stored as {tag!r}, which this version cannot read; upgrade lazy-dagster")
    return _BY_TAG[tag]


_add((*scalars.LEAVES, *raw.LEAVES))
