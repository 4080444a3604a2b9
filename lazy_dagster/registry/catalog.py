"""The interface to the database that holds a registry's catalog.

All SQL that uses it is in the subset that SQLite 3.40 and PostgreSQL share, with `?`
placeholders. Text must compare by code point (`COLLATE "C"` in PostgreSQL).
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

Row = tuple[Any, ...]
_PARAMETERS_PER_QUERY = 10_000


class Reader(Protocol):
    """Anything that answers queries: the catalog itself or an open transaction."""

    def rows(self, sql: str, params: Sequence[Any] = ()) -> list[Row]:
        """Run a query and return all of its rows."""


class View(Reader, Protocol):
    """A state of the catalog that does not change between queries."""

    def stream(self, sql: str, params: Sequence[Any] = ()) -> Iterator[Row]:
        """Run a query and yield its rows in bounded memory. Other queries may run meanwhile."""


class Transaction(View, Protocol):
    """An open write transaction. It sees its own changes."""

    def execute(self, sql: str, params: Sequence[Any] = ()) -> int:
        """Run a statement and return how many rows it changed."""

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        """Run a statement once for each row of parameters."""


class Catalog(Reader, Protocol):
    """A database connection that threads share and that survives a fork."""

    clustered: str
    """What to add to `CREATE TABLE` to keep rows in their primary key's index, if anything."""

    def write(self, durable: bool = True) -> AbstractContextManager[Transaction]:
        """Open the one write transaction that all processes take turns at.

        It rolls back on an error. With `durable=False` a power cut may lose it, whole.
        Leaving it raises `CommitUnknown` if the commit's outcome could not be learnt.
        """

    def read(self) -> AbstractContextManager[View]:
        """Open a view in which every query sees the same commits. It blocks no writer."""

    def lock(
        self, name: str, on_wait: Callable[[], object] | None = None
    ) -> AbstractContextManager[bool]:
        """Hold `name` against other threads and processes, calling `on_wait` once if it is taken.

        A dead holder frees it at once. It is taken over from one that has sent no heartbeat for the
        lease, so the caller must still fence its commits. Entering gives True after a takeover.
        """

    def is_locked(self, name: str) -> bool:
        """Whether any thread or process holds `name` now, or may be reconnecting to hold it."""

    def has_rival(self, name: str) -> bool:
        """For a holder of `name`: whether another holder may still be working, because one of the
        two took the lock over from the other.
        """

    def tables(self) -> list[str]:
        """The names of the tables that exist."""

    def triggers(self, db: Reader) -> dict[str, str]:
        """The statement that made each of the registry's own triggers, by name."""

    def damage(self) -> list[str]:
        """What the database's own integrity check finds, if it has one."""

    def close(self) -> None:
        """Close the connections. Using the catalog again reopens them."""


def rows_in(db: Reader, sql: str, values: Iterable[Any], *params: Any) -> Iterator[Row]:
    """Run a query whose `IN ({})` takes any number of `values`, after its other `params`."""
    wanted = list(dict.fromkeys(values))
    for start in range(0, len(wanted), _PARAMETERS_PER_QUERY):
        batch = wanted[start : start + _PARAMETERS_PER_QUERY]
        yield from db.rows(sql.format(", ".join("?" * len(batch))), (*params, *batch))
