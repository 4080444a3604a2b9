"""How two values differ, in their columns and in their rows."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from duckdb import DuckDBPyRelation, InvalidInputException
from duckdb.sqltypes import DuckDBPyType

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.codecs.manifest import parse
from lazy_dagster.codecs.tables.column_types import MIXED, TOO_WIDE, Casts, casts_of
from lazy_dagster.codecs.tables.sql_types import Columns, Path, identifier, replaced, rewritten
from lazy_dagster.codecs.tables.wide_decimals import Wide, wide_in_file
from lazy_dagster.codecs.values import unnamed_levels
from lazy_dagster.registry.core import Core
from lazy_dagster.registry.heads.revisions import Head
from lazy_dagster.registry.query.session import Session
from lazy_dagster.registry.query.widening import NUMBERS, blank_in, types_of, widenings


@dataclass(frozen=True)
class Diff:
    """From `old` to `new`. Columns map to their SQL types.

    Rows are compared on the columns that both have, in any order and counting repeats. A changed
    row is one removed and one added. `added` and `removed` are DuckDB relations of those rows.
    """

    old: Head
    new: Head
    columns_added: dict[str, str]
    columns_removed: dict[str, str]
    types_changed: dict[str, tuple[str, str]]
    rows_added: int
    rows_removed: int
    added: DuckDBPyRelation = field(repr=False, compare=False)
    removed: DuckDBPyRelation = field(repr=False, compare=False)

    def __bool__(self) -> bool:
        """Whether the values differ at all, if only in the order of their rows."""
        return self.old.hash != self.new.hash


def data_columns(registry: Core, ref: ArtifactRef[Any], types: dict[str, str]) -> dict[str, str]:
    """A value's columns and types, without the row numbers that a filter leaves in a frame."""
    if ref.codec != "pandas":
        return types
    with registry.artifacts.reading({"": ref}, whole=False) as stored:
        numbers = [name for name in unnamed_levels(stored[""]) if types[name] == "BIGINT"]
    return {name: kind for name, kind in types.items() if name not in numbers} or types


def wide_decimals(registry: Core, ref: ArtifactRef[Any]) -> Wide:
    """The decimals of over 38 digits in a value, which a plain read gives as text."""
    if not ref.is_table:
        return {}
    with registry.artifacts.reading({"": ref}, whole=False) as stored:
        return wide_in_file(stored[""].parts[0])


def refused_as_text(registry: Core, ref: ArtifactRef[Any]) -> Casts:
    """The casts that refuse the numbers which a plain read gives as text, as a query does."""
    if not ref.is_table:
        return {}
    with registry.artifacts.reading({"": ref}, whole=False) as stored:
        mixed = {at: MIXED for at, cast in casts_of(*parse(stored[""])).items() if cast == MIXED}
    return mixed | dict.fromkeys(wide_decimals(registry, ref), TOO_WIDE)


def type_names(types: Columns, wide: Wide) -> dict[str, str]:
    """The types of a plain read, in which a column of wide decimals is named as a decimal."""
    own = {c: f"DECIMAL({k.precision},{k.scale})" for (c, path), k in wide.items() if not path}
    return {column: own.get(column, str(kind)) for column, kind in types.items()}


def _shortest(
    own: Wide, both: Wide, column: str, cell: str, kind: DuckDBPyType, path: Path
) -> str | None:
    """A wide decimal, or a number that is compared with one, as text that shows no scale."""
    if (column, path) not in (both if kind.id in NUMBERS else own):
        return None
    return _digits(cell)


def _digits(number: str) -> str:
    """A number as text that is the same for every type that holds it."""
    text = f"({number})::VARCHAR"
    sign, power = f"regexp_extract({text}, '^-?')", f"split_part({text}, 'e', 2)::INTEGER"
    digits = f"regexp_replace({text}, 'e.*|[-.]', '', 'g')"
    text = rf"""CASE
        WHEN {text} LIKE '%e-%' THEN {sign} || '0.' || repeat('0', -1 - {power}) || {digits}
        WHEN {text} LIKE '%e+%' THEN {sign} || rpad({digits}, {power} + 1, '0')
        ELSE regexp_replace({text}, '^(-?)\.', '\10.') END"""
    return rf"regexp_replace({text}, '\.0*$|(\.\d*[1-9])0+$', '\1')"


def diff(registry: Core, old: Head, new: Head) -> Diff:
    """Compare the values of two revisions."""
    heads, names = {"older": old, "newer": new}, {}
    wide = {side: wide_decimals(registry, head.ref) for side, head in heads.items()}
    both = wide["older"] | wide["newer"]
    with registry.catalog.read() as view:
        session = Session(registry, view, None)
        connection = session.connection
        for side, head in heads.items():
            select = session.selects.of_values(head.name, {"": head.ref}, plain=True)
            own = types_of(connection.sql(select))
            names[side] = type_names(own, wide[side])
            shortest = partial(_shortest, wide[side], both)
            texts = {c: rewritten(identifier(c), own[c], partial(shortest, c)) for c in own}
            session.define((side,), replaced(select, texts))
    types = {side: types_of(connection.sql(f"FROM {side}")) for side in heads}
    before, after = (data_columns(registry, head.ref, names[side]) for side, head in heads.items())
    shared = [column for column in after if column in before]
    changed = {c: (before[c], after[c]) for c in shared if before[c] != after[c]}
    widened = widenings(
        types, lambda side, places: blank_in(connection.sql(f"FROM {side}"), places)
    )

    def only_in(side: str, other: str, as_text: set[str]) -> DuckDBPyRelation:
        if not shared:
            return connection.sql(f"FROM {side}")
        cells = (
            f"{identifier(c)}{'::VARCHAR' * (c in as_text)} AS {identifier(c)}" for c in shared
        )
        select = f"SELECT {', '.join(cells)} FROM"
        sides = (f"{select} ({replaced(f'FROM {each}', widened[each])})" for each in (side, other))
        return connection.sql(" EXCEPT ALL ".join(sides))

    # Compared as numbers when a column moves between them, and as text for other changes of type.
    as_text = {c for c in changed if not {found[c].id for found in types.values()} <= NUMBERS}
    try:
        rows_added = len(added := only_in("newer", "older", as_text))
    except InvalidInputException:  # No one type holds both sides' values, so text must do.
        as_text = set(changed)
        widened = {
            side: {c: _digits(identifier(c)) for c in changed if kinds[c].id in NUMBERS}
            for side, kinds in types.items()
        }
        rows_added = len(added := only_in("newer", "older", as_text))
    removed = only_in("older", "newer", as_text)
    return Diff(
        old,
        new,
        {column: kind for column, kind in after.items() if column not in before},
        {column: kind for column, kind in before.items() if column not in after},
        changed,
        rows_added,
        len(removed),
        added,
        removed,
    )
