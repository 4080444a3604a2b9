"""A throw-away registry that reads like a real one at a past moment, and never writes to it."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from typing import Any, cast

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.registry import Head, Registry
from lazy_dagster.registry.backends.base import BlobStore
from lazy_dagster.registry.backends.location import open_backend
from lazy_dagster.registry.catalog import Row, Transaction, rows_in
from lazy_dagster.registry.heads.store import names
from lazy_dagster.registry.schema import migrate, settings
from lazy_dagster.registry.values.artifacts import Handle, hash_in

# The tables that describe a value, and the column of each that has its hash.
_VALUE_TABLES = {"artifacts": "hash", "parts": "artifact", "links": "artifact"}


def _borrowing(method: str, wanted: Callable[..., object]) -> Any:
    """A method of `Registry` that first borrows what its arguments say it will read."""

    def borrow_then_call(self: "Scratch", *args: Any, **options: Any) -> Any:
        wanted(self, *args, **options)
        return getattr(Registry, method)(self, *args, **options)

    return borrow_then_call


class Scratch(Registry):
    """Holds `real`'s values, and its heads as they were at `as_of`.

    It copies catalog rows when they are first asked for and reads files where they are, so its
    cost does not grow with the real registry. It is encrypted alike, and deleted with its object.
    """

    def __init__(self, real: Registry, as_of: float) -> None:
        folder = tempfile.mkdtemp(prefix="lazy-dagster-replay-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        with closing(open_backend(folder, real.arguments["lease"]).catalog) as catalog:
            migrate(catalog, settings(real.catalog))
        self.__setstate__({"real": real, "as_of": as_of, "folder": folder})

    def __getstate__(self) -> dict[str, Any]:
        return {"real": self.real, "as_of": self.as_of, "folder": self.location}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.real: Registry = state["real"]
        self.as_of: float = state["as_of"]
        Registry.__init__(self, state["folder"], key=self.real.arguments["key"])
        layered = cast(BlobStore, _Layered(self.blobs, self.real.blobs))
        self.blobs = self.artifacts.parts.blobs = layered

    def borrow(self, handles: Iterable[Handle]) -> None:
        """Make these values readable here, with those nested in them."""
        wanted = {hash_in(handle) for handle in handles}
        here = "SELECT hash FROM artifacts WHERE hash IN ({})"
        while wanted := wanted - {hash for (hash,) in rows_in(self.catalog, here, wanted)}:
            found = {}
            for table, column in _VALUE_TABLES.items():
                sql = f"SELECT * FROM {table} WHERE {column} IN ({{}})"
                found[table] = list(rows_in(self.real.catalog, sql, wanted))
            if found["artifacts"]:
                with self.catalog.write(durable=False) as tx:
                    for table, rows in found.items():
                        _insert(tx, table, rows)
            wanted = {target for _, target in found["links"]}

    def _borrow_name(self, name: str, partitions: Sequence[str] | None = None) -> None:
        """Copy a name's history, but not for a partition that has one here already."""
        sql = "SELECT * FROM revisions WHERE name = ? AND created_at <= ?"
        db, given = self.real.catalog, (name, self.as_of)
        if partitions is None:
            rows = db.rows(sql, given)
        else:
            rows = list(rows_in(db, f"{sql} AND partition IN ({{}})", partitions, *given))
        self.borrow(row[3] for row in rows if row[3])
        with self.catalog.write(durable=False) as tx:
            known = set(tx.rows("SELECT name, partition FROM revisions WHERE name = ?", (name,)))
            new = sorted((row for row in rows if row[:2] not in known), key=lambda row: row[2])
            _insert(tx, "revisions", new)
            last = {row[1]: row for row in new}
            _insert(tx, "heads", [(*row[:3], row[4]) for row in last.values() if row[3]])

    def _value(self, ref: Handle, *_: Any, **__: Any) -> None:
        self.borrow([ref])

    def _one(self, name: str, partition: str | None = None, **_: Any) -> None:
        self._borrow_name(name, [partition or ""])

    def _all(self, *_: Any, **__: Any) -> None:
        self._matching(lambda name: True)

    def _prefixed(self, prefix: str = "") -> None:
        self._matching(lambda name: name.startswith(prefix))

    def _queried(self, query: str, params: Any = None, tables: Any = None, **_: Any) -> None:
        self.borrow((tables or {}).values())
        text = query.lower().replace('""', '"')
        self._matching(lambda n: "catalog" in text or n.rpartition("/")[2].lower() in text)

    def _matching(self, test: Callable[[str], bool]) -> None:
        for name in filter(test, names(self.real.catalog, "", self.as_of)):
            self._borrow_name(name)

    get, summary = _borrowing("get", _value), _borrowing("summary", _value)
    head, load = _borrowing("head", _one), _borrowing("load", _one)
    history = _borrowing("history", _one)
    names, ls = _borrowing("names", _prefixed), _borrowing("ls", _prefixed)
    connect, freeze = _borrowing("connect", _all), _borrowing("freeze", _all)
    snapshot, sql = _borrowing("snapshot", _all), _borrowing("sql", _queried)

    def heads(self, name: str, partitions: Iterable[str] | None = None) -> dict[str, Head]:
        keys = partitions if partitions is None or isinstance(partitions, str) else list(partitions)
        self._borrow_name(name, keys)
        return super().heads(name, keys)

    def publish(self, name: str, value: Any, *, partition: str | None = None, **how: Any) -> Head:
        self._one(name, partition)
        self.borrow([value] if isinstance(value, ArtifactRef) else ())
        return super().publish(name, value, partition=partition, **how)

    def ref(self, hash: str) -> ArtifactRef[Any]:
        self.borrow([hash])
        return super().ref(hash)


def _insert(tx: Transaction, table: str, rows: Sequence[Row]) -> None:
    """Copy whole rows of another catalog, leaving those that are here."""
    if rows:
        marks = ", ".join("?" * len(rows[0]))
        tx.executemany(f"INSERT INTO {table} VALUES ({marks}) ON CONFLICT DO NOTHING", rows)


class _Layered:
    """A blob store that reads from `below` whatever `above` lacks. All else goes to `above`."""

    def __init__(self, above: BlobStore, below: BlobStore) -> None:
        self._above, self._below = above, below

    def __getattr__(self, method: str) -> Any:
        if method not in ("open", "path", "stat", "untouched"):
            return getattr(self._above, method)

        def read(name: str) -> Any:
            return getattr(self._above if self._above.stat(name) else self._below, method)(name)

        return read
