"""What each head was made from, and whether that still holds.

A row of `sources` links a head to one that it read, and says whether the link is `stale`. When a
head moves, the same transaction updates the links of all that was made from it. So a reader finds
out with one look-up, however long the history.

Links within one key of one plan are already in each head's `inputs`. They get a row only once they
are stale, so a plan that reads no other head writes nothing here.
"""

import json
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from lazy_dagster.registry.catalog import Reader, Transaction, rows_in
from lazy_dagster.registry.errors import address

At = tuple[str, str]
"""A name and a partition, which is empty for an unpartitioned head."""
NOWHERE: At = ("", "")


class StaleCause(StrEnum):
    """`CODE` is never stored, since only a plan can tell. The worse cause sorts last."""

    BEHIND = "behind"
    CODE = "code"
    CORRECTED = "corrected"

    __repr__ = str.__repr__


class Source(NamedTuple):
    """A head as a step saw it. One that it looked for and went without is not `used`.

    An unused source with no partition stands for every partition that the name may gain.
    """

    name: str
    partition: str
    hash: str | None
    used: bool = True
    is_sibling: bool = False


class Mark(NamedTuple):
    """Why a head is stale: `why` names the head where that began.

    `since` is when it became stale, or its source last changed again.
    """

    cause: StaleCause
    why: str
    since: float


class Link(NamedTuple):
    """`hash` is that of the value which the reader used, if it used one."""

    reader: At
    source: At
    hash: str | None
    mark: Mark | None = None


_SELECT = (
    "SELECT name, partition, source, source_partition, hash, stale, why, since FROM sources WHERE "
)
_SAVE = """INSERT INTO sources VALUES (?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (name, partition, source, source_partition) DO UPDATE SET
    hash = excluded.hash, stale = excluded.stale, why = excluded.why, since = excluded.since"""
_OWN = "name = ? AND partition = ?"
_HEADS = "heads h JOIN revisions r USING (name, partition, revision)"
_IS_LINKED = """SELECT 1 WHERE EXISTS (SELECT 1 FROM sources WHERE source = ?)
    OR EXISTS (SELECT 1 FROM sources WHERE partition = ? AND name IN ({}))"""
_MOST_NAMES_IN_ONE_LOOK = 100


def marks(db: Reader, name: str, partitions: Iterable[str]) -> dict[str, Mark]:
    """The worst mark of each of these partitions that is stale."""
    sql = "SELECT partition, stale, why, since FROM sources WHERE stale IS NOT NULL AND name = ?"
    rows = rows_in(db, f"{sql} AND partition IN ({{}})", partitions, name)
    return {at: Mark(StaleCause(cause), why, since) for at, cause, why, since in sorted(rows)}


def all_marked(db: Reader) -> Iterator[tuple[At, StaleCause, str]]:
    """Each stale head, with the cause and the words of its worst mark."""
    sql = "SELECT name, partition, max(stale || ' ' || why) FROM sources WHERE stale IS NOT NULL"
    for name, partition, mark in db.rows(f"{sql} GROUP BY name, partition"):
        cause, _, why = mark.partition(" ")
        yield (name, partition), StaleCause(cause), why


def stale_among(db: Reader, names: Iterable[str], partition: str) -> set[str]:
    sql = "SELECT name FROM sources WHERE stale IS NOT NULL AND partition = ? AND name IN ({})"
    return {name for (name,) in rows_in(db, sql, names, partition)}


def stale_links(db: Reader, heads: Iterable[At] | None = None) -> list[Link]:
    """Every stale link, or those of some heads."""
    if heads is None:
        return _links(db, "stale IS NOT NULL")
    return [link for at in heads for link in _links(db, f"stale IS NOT NULL AND {_OWN}", *at)]


def record(
    tx: Transaction, at: At, hash: str | None, before: str | None, sources: Sequence[Source]
) -> None:
    """A head that had the hash `before` now has `hash`, made from `sources`. Either may be none.

    Each source is looked at again, so a head that was made from a value which has been corrected
    meanwhile is stale from the start.
    """
    is_replaced = before is not None and hash is not None and before != hash
    if not is_replaced and _is_alone(tx, at, sources):
        return
    old = {link.source: link for link in _links(tx, _OWN, *at)}
    new = {link.source: link for link in _checked(tx, at, sources)}
    gone = [(*at, *source) for source in old if source not in new]
    if gone:
        tx.executemany(
            f"DELETE FROM sources WHERE {_OWN} AND source = ? AND source_partition = ?", gone
        )
    _save(tx, (link for source, link in new.items() if old.get(source) != link))
    was, now = worst(old.values()), worst(new.values())
    # The siblings that read a stale head have rows already.
    with_siblings = bool(hash and not was and (is_replaced or now))
    _spread(tx, at, hash, now, with_siblings, is_replaced)


def mark_stale(tx: Transaction, at: At, hash: str | None, why: str) -> None:
    """Mark a head for a reason of its own. That lasts until it is made again."""
    mark = Mark(StaleCause.CORRECTED, why, time.time())
    _save(tx, [Link(at, NOWHERE, None, mark)])
    _spread(tx, at, hash, mark, False)


def worst(links: Iterable[Link]) -> Mark | None:
    return max((link.mark for link in links if link.mark), default=None)


def follows(reader: At, source: At) -> bool:
    """An unpartitioned source that moves on does not outdate the partitions that have read it."""
    return reader != source and bool(source[1] or not reader[1])


class Readers:
    """Finds the links to a head. It remembers what it has read, so use it for one walk only."""

    def __init__(self, db: Reader) -> None:
        self._db = db
        self._producers: dict[str, list[tuple[str, str]]] = {}
        self._inputs: dict[tuple[str, str], list[tuple[str, str]]] = {}

    def of(self, at: At, with_siblings: bool = True) -> list[Link]:
        name, partition = at
        stored = _links(self._db, "source = ? AND source_partition IN (?, '')", name, partition)
        found = {link.reader: link for link in stored if link.source == at}
        for link in stored:
            if link.hash is None:  # Its reader takes any new partition.
                found.setdefault(link.reader, Link(link.reader, at, None))
        for link in self._siblings(at) if with_siblings else ():
            found.setdefault(link.reader, link)
        return list(found.values())

    def _siblings(self, at: At) -> Iterator[Link]:
        name, partition = at
        if name not in self._producers:
            sql = "SELECT plan, step FROM producers WHERE name = ? AND plan <> ''"
            self._producers[name] = self._db.rows(sql, (name,))
        for plan, step in self._producers[name]:
            if (plan, partition) not in self._inputs:
                self._inputs[plan, partition] = self._db.rows(
                    f"""SELECT r.name, r.inputs FROM {_HEADS} WHERE h.partition = ? AND r.plan = ?
                    AND h.name IN (SELECT name FROM producers WHERE plan = ?)""",
                    (partition, plan, plan),
                )
            label = json.dumps(step)
            for reader, inputs in self._inputs[plan, partition]:
                if label in (inputs or "") and (hash := json.loads(inputs).get(step)):
                    yield Link((reader, partition), at, hash)


def _is_alone(db: Reader, at: At, sources: Sequence[Source]) -> bool:
    """Whether the head needs no row and has none, and nothing else has one about it."""
    names = [source.name for source in sources if source.is_sibling]
    if len(names) < len(sources) or len(names) > _MOST_NAMES_IN_ONE_LOOK:
        return False
    return not db.rows(_IS_LINKED.format("?" + ", ?" * len(names)), (*at, at[0], *names))


def _checked(db: Reader, at: At, sources: Sequence[Source]) -> Iterator[Link]:
    """The links of a head to its sources, as those are now."""
    by_name: dict[str, dict[str, Source]] = defaultdict(dict)
    for source in sources:
        if follows(at, (source.name, source.partition)):
            by_name[source.name][source.partition] = source
    for name, seen in by_name.items():
        sql = f"SELECT h.partition, r.hash FROM {_HEADS} WHERE h.name = ?"
        if "" in seen and not seen[""].used:
            hashes: dict[str, str] = dict(db.rows(sql, (name,)))
            if len(seen) > 1:  # A reader of partitions has no use for a leftover whole value.
                hashes.pop("", None)
            seen |= {new: Source(name, new, None, False) for new in hashes if new not in seen}
        else:
            hashes = dict(rows_in(db, f"{sql} AND h.partition IN ({{}})", seen, name))
        inherited = marks(db, name, seen)
        for partition, source in seen.items():
            hash = hashes.get(partition)
            link = Link(at, (name, partition), source.hash if source.used else None)
            is_same_gap = not source.used and hash == source.hash
            mark = None if is_same_gap else _judge(link, hash, inherited.get(partition))
            if not source.is_sibling or (mark and hash):
                yield link._replace(mark=mark)


def _judge(link: Link, hash: str | None, inherited: Mark | None) -> Mark | None:
    """The mark of a link whose source now has this hash, and is itself marked as `inherited`."""
    source, now = _named(link.source), time.time()
    if link.hash is None:
        return Mark(StaleCause.BEHIND, f"{source} has arrived", now) if hash else None
    if link.hash == hash:
        return inherited and inherited._replace(since=now)
    what = "has changed" if hash else "has been removed"
    if link.source[1]:
        return Mark(StaleCause.CORRECTED, f"{source} {what}", now)
    # An unpartitioned source moves on, but not away from a correction that its old value missed.
    return max(
        filter(None, [Mark(StaleCause.BEHIND, f"{source} {what}", now), link.mark, inherited])
    )


def _spread(
    tx: Transaction,
    origin: At,
    hash: str | None,
    mark: Mark | None,
    with_siblings: bool,
    is_replaced: bool = False,
) -> None:
    """Judge the links to a head again, and go on from each reader whose own cause changes."""
    readers, queue = Readers(tx), deque([(origin, hash, mark, with_siblings)])
    causes: dict[At, StaleCause | None] = {}
    while queue:
        at, hash, mark, with_siblings = queue.popleft()
        changed = []
        # Plans that read each other would otherwise keep each other stale for ever.
        for link in (link for link in readers.of(at, with_siblings) if link.reader != origin):
            new = _judge(link, hash, mark)
            if _cause(new) == _cause(link.mark):
                if link.mark and is_replaced and at == origin:
                    changed.append(link._replace(mark=link.mark._replace(since=time.time())))
                continue
            changed.append(link._replace(mark=new))
            if new and causes.get(link.reader) is new.cause:
                continue
            own, others = _state(tx, link)
            was, now = (max(filter(None, [others, m]), default=None) for m in (link.mark, new))
            causes[link.reader] = _cause(now)
            if own and _cause(was) != _cause(now):
                queue.append((link.reader, own, now, was is None))
        _save(tx, changed)


def _state(db: Reader, link: Link) -> tuple[str | None, Mark | None]:
    """The hash of a link's reader, and the worst mark of its other links."""
    rows = db.rows(
        f"""SELECT r.hash, s.stale, s.why, s.since FROM {_HEADS} LEFT JOIN (
            SELECT stale, why, since FROM sources WHERE stale IS NOT NULL AND {_OWN}
            AND (source <> ? OR source_partition <> ?) ORDER BY stale DESC LIMIT 1) s ON 1 = 1
        WHERE h.name = ? AND h.partition = ?""",
        (*link.reader, *link.source, *link.reader),
    )
    for hash, cause, why, since in rows:
        return hash, cause and Mark(StaleCause(cause), why, since)
    return None, None


def _cause(mark: Mark | None) -> StaleCause | None:
    return mark.cause if mark else None


def _links(db: Reader, where: str, *params: str) -> list[Link]:
    return [
        Link(row[:2], row[2:4], row[4], row[5] and Mark(StaleCause(row[5]), *row[6:]))
        for row in db.rows(_SELECT + where, params)
    ]


def _save(tx: Transaction, links: Iterable[Link]) -> None:
    rows = [
        (*reader, *source, hash, *((str(mark.cause), *mark[1:]) if mark else (None,) * 3))
        for reader, source, hash, mark in links
    ]
    if rows:
        tx.executemany(_SAVE, rows)


def _named(at: At) -> str:
    return address(at[0], at[1] or None)
