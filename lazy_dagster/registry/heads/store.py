"""Names: reading heads and their history, and moving them by compare-and-swap."""

import json
import time
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime
from typing import Any, NamedTuple

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.codecs.json_text import dumps
from lazy_dagster.registry.catalog import Reader, Row, Transaction, rows_in
from lazy_dagster.registry.errors import HeadConflict, MissingArtifact, MissingHead, address
from lazy_dagster.registry.heads.revisions import Head, Provenance, Revision, check_address
from lazy_dagster.registry.provenance.sources import Source, record as record_sources
from lazy_dagster.registry.values.artifacts import REF_COLUMNS, Artifacts, missing

_PROVENANCE = "plan, step, key, pass, run_id, code, inputs, key_order, outdated"
_SELECT = (
    f"SELECT r.name, r.partition, r.revision, r.hash, r.created_at, {_PROVENANCE}, {REF_COLUMNS} "
    "FROM {} LEFT JOIN artifacts a ON a.hash = r.hash WHERE "
)
_CURRENT = "heads h JOIN revisions r USING (name, partition, revision)"
_HEADS, _REVISIONS = _SELECT.format(_CURRENT), _SELECT.format("revisions r")
# Hops along the primary key from one name to the next, instead of reading every partition.
_NAMES = """
    WITH RECURSIVE found (name) AS (
        SELECT min(name) FROM heads WHERE name >= ?
        UNION ALL
        SELECT (SELECT min(name) FROM heads WHERE name > found.name) FROM found
        WHERE substr(found.name, 1, ?) = ?)
    SELECT {} FROM found WHERE substr(name, 1, ?) = ?"""
_USAGE = """
    SELECT name, sum(heads), sum(revisions),
        sum(CASE WHEN heads > 0 THEN size ELSE 0 END), sum(size)
    FROM (
        SELECT r.name, count(h.name) AS heads, count(*) AS revisions, max(a.size) AS size
        FROM revisions r JOIN artifacts a ON a.hash = r.hash LEFT JOIN heads h
        ON h.name = r.name AND h.partition = r.partition AND h.revision = r.revision
        WHERE r.name >= ? AND substr(r.name, 1, ?) = ? GROUP BY r.name, r.hash) per_value
    GROUP BY name ORDER BY name"""

AsOf = datetime | str | float | None


class Listing(NamedTuple):
    """A name, how many heads it has, its greatest partition key, and when a head last moved."""

    name: str
    partitions: int
    last_partition: str | None
    updated_at: datetime


class Usage(NamedTuple):
    """A name's stored revisions and their bytes. A value counts once in each name that has it."""

    name: str
    heads: int
    revisions: int
    head_bytes: int
    total_bytes: int


class Latest(NamedTuple):
    """A head's last revision, which may be a removal."""

    revision: int = 0
    hash: str | None = None
    created_at: float = 0.0
    order: float | None = None


class Heads:
    """The part of a registry that holds names: heads and their revisions."""

    def __init__(self, artifacts: Artifacts) -> None:
        self._artifacts = artifacts

    def one(self, db: Reader, name: str, partition: str | None) -> Head | None:
        """The current head, if there is one."""
        check_address(name, partition)
        rows = db.rows(_HEADS + "h.name = ? AND h.partition = ?", (name, partition or ""))
        return _stored(self._revision(rows[0])) if rows else None

    def many(
        self, db: Reader, name: str, partitions: Iterable[str] | None, as_of: AsOf = None
    ) -> dict[str, Head]:
        """The heads of a name by partition key: in the order asked for, or all in key order."""
        check_address(name, None)
        query = _SELECT.format(current(as_of)) + "h.name = ?"
        if partitions is None:
            rows = db.rows(f"{query} ORDER BY h.partition", (name,))
            return {row[1]: _stored(self._revision(row)) for row in rows}
        if isinstance(partitions, str):
            raise TypeError(f"partitions is a list of keys. Did you mean [{partitions!r}]?")
        keys = list(partitions)
        for key in keys:
            check_address(name, key)
        query += " AND h.partition IN ({})"
        found = {row[1]: row for row in rows_in(db, query, keys, name)}
        return {key: _stored(self._revision(found[key])) for key in keys if key in found}

    def where(self, db: Reader, condition: str, *params: Any) -> list[Revision]:
        """The revisions `r` that meet a SQL condition, oldest first."""
        query = f"{_REVISIONS}{condition} ORDER BY r.name, r.partition, r.revision"
        return [self._revision(row) for row in db.rows(query, params)]

    def history(self, db: Reader, name: str, partition: str | None, **equal: Any) -> list[Revision]:
        """The revisions of a head, oldest first: all, or those whose columns have these values."""
        check_address(name, partition)
        equal |= {"name": name, "partition": partition or ""}
        return self.where(db, " AND ".join(f"r.{column} = ?" for column in equal), *equal.values())

    def find(self, db: Reader, name: str, partition: str | None, **equal: Any) -> Head | None:
        """The first of that `history`, whose value must still be there."""
        return next(map(_stored, self.history(db, name, partition, **equal)), None)

    def require(self, db: Reader, name: str, partition: str | None, revision: int | None) -> Head:
        """The current head or the given revision, or an error that says what there is instead."""
        if revision is not None:
            if head := self.find(db, name, partition, revision=revision):
                return head
            problem = f"has no revision {revision}. See its history()."
            raise MissingHead(f"{address(name, partition)} {problem}")
        if head := self.one(db, name, partition):
            return head
        keys = db.rows("SELECT min(partition), max(partition) FROM heads WHERE name = ?", (name,))
        first, last = keys[0]
        if last is None:
            problem = "has no value. Nothing is published under that name; see names()."
        elif not last:
            problem = "has no value. That name is unpartitioned: leave out partition=."
        else:
            problem = f"has no value. Its partition keys run from {first!r} to {last!r}."
        raise MissingHead(f"{address(name, partition)} {problem}")

    def previous(self, db: Reader, name: str, partition: str | None, revision: int) -> int:
        """The last revision before this one that had a value."""
        [(found,)] = db.rows(
            "SELECT max(revision) FROM revisions "
            "WHERE name = ? AND partition = ? AND revision < ? AND hash IS NOT NULL",
            (name, partition or "", revision),
        )
        if found is None:
            raise MissingHead(f"{address(name, partition)} has no earlier revision.")
        return int(found)

    def move(
        self,
        tx: Transaction,
        name: str,
        partition: str | None,
        ref: ArtifactRef[Any],
        provenance: Provenance | None,
        expected: int | None,
        token: str | None = None,
        sources: Sequence[Source] | None = (),
    ) -> Head | None:
        """Point a head at a recorded value and return the head as it then is.

        `sources` are the heads that the value was made from. With `None` they stay as they are.
        """
        at = (name, partition or "")
        latest = self.expect(tx, name, partition, expected)
        made = provenance or Provenance(order=latest.order)  # By hand: it keeps its order.
        if made.order is not None and latest.order is not None and latest.order > made.order:
            return self.one(tx, name, partition)
        if latest.hash == ref.hash:
            revision, created_at = latest.revision, latest.created_at
            tx.execute(
                f"UPDATE revisions SET ({_PROVENANCE}) = (?, ?, ?, ?, ?, ?, ?, ?, ?) "
                "WHERE name = ? AND partition = ? AND revision = ?",
                (*_columns(made), *at, revision),
            )
        else:
            revision, created_at = _append(tx, at, latest, ref.hash, token, made)
            tx.execute(
                "INSERT INTO heads VALUES (?, ?, ?, ?) ON CONFLICT (name, partition) DO UPDATE "
                "SET revision = excluded.revision, created_at = excluded.created_at",
                (*at, revision, created_at),
            )
        if sources is not None:
            record_sources(tx, at, ref.hash, latest.hash, sources)
        return Head(name, partition or None, revision, ref, made, moment(created_at), ref.hash)

    def remove(
        self,
        tx: Transaction,
        name: str,
        partition: str | None,
        provenance: Provenance,
        expected: int | None = None,
    ) -> None:
        """End a head with a revision that has no value, so that its numbers are never reused."""
        at = (name, partition or "")
        latest = self.expect(tx, name, partition, expected)
        if latest.hash is not None:
            _append(tx, at, latest, None, None, provenance)
            tx.execute("DELETE FROM heads WHERE name = ? AND partition = ?", at)
            record_sources(tx, at, None, latest.hash, ())

    def erase(self, tx: Transaction, addresses: Sequence[tuple[str, str]]) -> None:
        """Delete heads with their history. Only for a name and partition that is never reused."""
        for table in ("heads", "revisions"):
            tx.executemany(f"DELETE FROM {table} WHERE name = ? AND partition = ?", addresses)

    def expect(
        self, tx: Transaction, name: str, partition: str | None, expected: int | None
    ) -> Latest:
        """The last revision, or `HeadConflict` if the head is not at `expected`."""
        check_address(name, partition)
        rows = tx.rows(
            "SELECT revision, hash, created_at, key_order FROM revisions "
            "WHERE name = ? AND partition = ? ORDER BY revision DESC LIMIT 1",
            (name, partition or ""),
        )
        latest = Latest(*rows[0]) if rows else Latest()
        actual = latest.revision if latest.hash else 0
        if expected is not None and expected != actual:
            raise HeadConflict(name, partition, expected, actual)
        return latest

    def _revision(self, row: Row) -> Revision:
        name, partition, revision, digest, created_at = row[:5]
        plan, step, key, pass_, run_id, code, inputs, order, outdated = row[5:14]
        inputs = json.loads(inputs) if inputs else {}
        made = Provenance(plan, step, key, pass_, run_id, code, inputs, order, outdated)
        at, when = (name, partition or None, revision), moment(created_at)
        if row[14] is None:
            return Revision(*at, None, made, when, digest)
        return Head(*at, self._artifacts.ref_from(digest, row[14:]), made, when, digest)


def current(as_of: AsOf) -> str:
    """A FROM clause with the heads `h` and their revisions `r`, now or at an earlier time."""
    if as_of is None:
        return _CURRENT
    return (
        "(SELECT name, partition, max(revision) AS revision FROM revisions "
        f"WHERE {until(as_of)} GROUP BY name, partition) h JOIN revisions r ON r.name = h.name "
        "AND r.partition = h.partition AND r.revision = h.revision AND r.hash IS NOT NULL"
    )


def until(as_of: AsOf) -> str:
    """The SQL condition that a revision had been made by then. A naive time is local."""
    if as_of is None:
        return "TRUE"
    when = datetime.fromisoformat(as_of) if isinstance(as_of, str) else as_of
    if isinstance(when, date) and not isinstance(when, datetime):
        raise TypeError(f"as_of is a moment, not a day. Give a time too: '{when}T23:59:59Z'.")
    seconds = when.timestamp() if isinstance(when, datetime) else float(when)
    return f"created_at <= {seconds + 5e-7:.7f}"  # Half a microsecond absorbs rounding.


def names(db: Reader, prefix: str, as_of: AsOf = None) -> list[str]:
    """The names that have a head and start with `prefix`, in order."""
    if as_of is None:
        return [name for (name,) in _each_name(db, "name", prefix)]
    rows = db.rows(f"SELECT DISTINCT h.name FROM {current(as_of)} ORDER BY h.name")
    return [name for (name,) in rows if name.startswith(prefix)]


def listing(db: Reader, prefix: str) -> list[Listing]:
    """A line about each of `names(prefix)`."""
    measures = ("count(*)", "max(partition)", "max(created_at)")
    columns = ", ".join(f"(SELECT {m} FROM heads WHERE heads.name = found.name)" for m in measures)
    return [
        Listing(name, count, last or None, moment(updated_at))
        for name, count, last, updated_at in _each_name(db, f"name, {columns}", prefix)
    ]


def usage(db: Reader, prefix: str) -> list[Usage]:
    """See `Registry.du`."""
    rows = db.rows(_USAGE, (prefix, len(prefix), prefix))
    return [Usage(name, *map(int, figures)) for name, *figures in rows]


def moment(seconds: float) -> datetime:
    """A catalog time as a UTC datetime."""
    return datetime.fromtimestamp(seconds, UTC)


def _each_name(db: Reader, columns: str, prefix: str) -> list[Row]:
    return db.rows(_NAMES.format(columns), (prefix, len(prefix), prefix, len(prefix), prefix))


def _append(
    tx: Transaction,
    at: tuple[str, str],
    latest: Latest,
    digest: str | None,
    token: str | None,
    made: Provenance,
) -> tuple[int, float]:
    # Whole microseconds survive a datetime, and history stays in order if the clock steps back.
    created_at = max(time.time_ns() // 1000, round(latest.created_at * 1e6) + 1) / 1e6
    tx.execute(
        "INSERT INTO revisions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (*at, latest.revision + 1, digest, created_at, token, *_columns(made)),
    )
    return latest.revision + 1, created_at


def _columns(made: Provenance) -> Row:
    inputs = dumps(dict(made.inputs)) if made.inputs else None
    where = (made.plan, made.step, made.key, made.pass_, made.run_id)
    return *where, made.code, inputs, made.order, made.outdated


def _stored(found: Revision) -> Head:
    if isinstance(found, Head):
        return found
    where = f"revision {found.revision} of {address(found.name, found.partition)}"
    if found.hash is None:
        raise MissingHead(f"There is no value at {where}: that revision removed the head.")
    raise MissingArtifact(f"The value at {where} is gone. {missing(found.hash)}")
