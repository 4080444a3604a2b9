"""SQL text for DuckDB: names, constants, and expressions on types however they nest."""

from __future__ import annotations

import glob
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from duckdb.sqltypes import DuckDBPyType

Columns = Mapping[str, "DuckDBPyType"]
Path = tuple[str, ...]
"""The path to a value inside structs, lists and maps."""


def identifier(*path: str) -> str:
    """A quoted name, or several with dots between."""
    return ".".join('"' + part.replace('"', '""') + '"' for part in path)


def literal(text: str) -> str:
    """A string constant."""
    return "'" + text.replace("'", "''") + "'"


def array(values: Sequence[Any], kind: str) -> str:
    """A list constant. One JSON string parses far faster than thousands of SQL constants."""
    text = json.dumps(values, ensure_ascii=False).encode(errors="replace").decode()
    return f"{literal(text)}::JSON::{kind}[]"


def refusal(test: str, value: str, problem: str) -> str:
    """The SQL for `value`, which fails the query in a row for which `test` does not hold."""
    return f"CASE WHEN {test} THEN {value} ELSE error({literal(problem)}) END"


def read_parquet(paths: Iterable[str]) -> str:
    """The call that reads these files. `restored` gives its columns."""
    files = array([glob.escape(path) for path in paths], "VARCHAR")
    # Statistics leave NaN out, so DuckDB would skip rows that a filter wants.
    return f"read_parquet({files}, hive_partitioning = false, can_have_nan = true)"


def _children(kind: DuckDBPyType) -> list[tuple[str, DuckDBPyType]]:
    children = kind.children if kind.id in ("struct", "tuple", "list", "array", "map") else []
    nested = [(name, child) for name, child in children if isinstance(child, type(kind))]
    return [(name or f"element{n}", child) for n, (name, child) in enumerate(nested, 1)]


def parts(kind: DuckDBPyType, path: Path = ()) -> Iterator[tuple[Path, DuckDBPyType]]:
    """A type, and all the types nested in it."""
    yield path, kind
    for name, child in _children(kind):
        yield from parts(child, (*path, name.lower()))


def anywhere(cell: str, kind: DuckDBPyType, path: Path, test: str) -> str:
    """The SQL for whether `test`, with {0} for a value, holds for any at `path` in `cell`."""
    if not path:
        return test.format(cell)
    names, children = zip(*_children(kind), strict=True)
    at = [name.lower() for name in names].index(path[0])
    if kind.id in ("struct", "tuple"):
        return anywhere(f"struct_extract_at({cell}, {at + 1})", children[at], path[1:], test)
    items = f"{('map_keys', 'map_values')[at]}({cell})" if kind.id == "map" else cell
    found = anywhere("item", children[at], path[1:], test)
    return f"list_bool_or(list_transform({items}, lambda item: {found}))"


def rewritten(
    cell: str,
    kind: DuckDBPyType,
    change: Callable[[str, DuckDBPyType, Path], str | None],
    path: Path = (),
    *,
    loosen: bool = False,
) -> str:
    """The SQL for `cell` with each part of it replaced for which `change` gives other SQL.

    An array around such a part becomes a list, and a tuple a struct. With `loosen`, they all do.
    """
    if changed := change(cell, kind, path):
        return changed
    item, children = f"item_{len(path)}", _children(kind)
    is_list, holder = kind.id in ("list", "array"), item if kind.id == "map" else cell
    old = [
        item if is_list else f"struct_extract_at({holder}, {n + 1})" for n in range(len(children))
    ]
    new = [
        rewritten(part, child, change, (*path, name.lower()), loosen=loosen)
        for part, (name, child) in zip(old, children, strict=True)
    ]
    if new == old and not (loosen and kind.id in ("array", "tuple")):
        return cell
    if is_list:
        return f"list_transform({cell}, lambda {item}: {new[0]})"
    fields = (f"{identifier(name)} := {sql}" for (name, _), sql in zip(children, new, strict=True))
    struct = f"struct_pack({', '.join(fields)})"
    if kind.id == "map":
        return f"map_from_entries(list_transform(map_entries({cell}), lambda {item}: {struct}))"
    return f"CASE WHEN {cell} IS NOT NULL THEN {struct} END"


def replaced(rows: str, cells: Mapping[str, str]) -> str:
    """The SELECT `rows`, with other SQL for these columns."""
    changed = [f"{sql} AS {identifier(c)}" for c, sql in cells.items() if sql != identifier(c)]
    return f"SELECT * REPLACE ({', '.join(changed)}) FROM ({rows})" if changed else rows
