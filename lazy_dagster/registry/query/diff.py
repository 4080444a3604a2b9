"""How two values differ, in their columns and in their rows."""

from dataclasses import dataclass, field

from duckdb import DuckDBPyRelation

from lazy_dagster.registry.core import Core
from lazy_dagster.registry.heads.revisions import Head
from lazy_dagster.registry.query.session import Session
from lazy_dagster.registry.query.text import identifier
from lazy_dagster.registry.query.widening import stars, types_of

# Compared as numbers when a column moves between them, and as text for other changes of type.
_NUMBERS = {"TINYINT", "SMALLINT", "INTEGER", "BIGINT", "FLOAT", "DOUBLE", "DECIMAL"}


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


def diff(registry: Core, old: Head, new: Head) -> Diff:
    """Compare the values of two revisions."""
    with registry.catalog.read() as view:
        session = Session(registry, view, None)
        for side, head in (("older", old), ("newer", new)):
            session.define((side,), session.selects.of_values(head.name, {"": head.ref}))
    connection = session.connection
    types = {side: types_of(connection.sql(f"FROM {side}")) for side in ("older", "newer")}
    star = stars(types)
    before, after = ({c: str(kind) for c, kind in each.items()} for each in types.values())
    shared = [column for column in after if column in before]
    changed = {c: (before[c], after[c]) for c in shared if before[c] != after[c]}

    def compared(column: str) -> str:
        name = identifier(column)
        if {kind.partition("(")[0] for kind in changed.get(column, ())} <= _NUMBERS:
            return name
        return f"{name}::VARCHAR AS {name}"

    def only_in(side: str, other: str) -> DuckDBPyRelation:
        if not shared:
            return connection.sql(f"FROM {side}")
        select = f"SELECT {', '.join(map(compared, shared))} FROM"
        sides = (f"{select} (SELECT {star[each]} FROM {each})" for each in (side, other))
        return connection.sql(" EXCEPT ALL ".join(sides))

    added, removed = only_in("newer", "older"), only_in("older", "newer")
    return Diff(
        old,
        new,
        {column: kind for column, kind in after.items() if column not in before},
        {column: kind for column, kind in before.items() if column not in after},
        changed,
        len(added),
        len(removed),
        added,
        removed,
    )
