"""Garbage collection: which values stay, and the order in which the rest are deleted."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from numbers import Real
from typing import NamedTuple

from lazy_dagster.registry.backends.base import Blob
from lazy_dagster.registry.backends.local.write_lock import POLL
from lazy_dagster.registry.catalog import View, rows_in
from lazy_dagster.registry.core import Core
from lazy_dagster.registry.faults import crash_point
from lazy_dagster.registry.values.parts import FILE_NAME, hash_of

Duration = timedelta | float
UPKEEP = "registry upkeep"
"""The lock that keeps gc, backup and key rotation from overlapping."""

# A file that the catalog has never named may be about to be committed, whatever the grace.
_SHORTEST_WAIT_FOR_A_COMMIT = 3600.0
_FILES_PER_TRANSACTION = 200

_LIVE_PASSES = """
    SELECT plan, key, pass, input FROM passes p WHERE status <> 'done'
    OR pass = (SELECT max(pass) FROM passes WHERE plan = p.plan AND key = p.key)"""
# Each gives a hash and a JSON object of hashes; either may be NULL.
_HELD_BY_RUNS = (
    f"SELECT input, NULL FROM ({_LIVE_PASSES}) live",
    f"SELECT value, inputs FROM checkpoints JOIN ({_LIVE_PASSES}) live USING (plan, key, pass)",
    "SELECT NULL, covers FROM approvals",
    "SELECT value, inputs FROM effects",
    "SELECT NULL, sent FROM effects WHERE sent IS NOT NULL",
)
# A revision goes once it is `keep` or more behind its head and was replaced before a cutoff.
_KEPT_REVISIONS = """
    SELECT r.hash FROM revisions r LEFT JOIN revisions later
    ON later.name = r.name AND later.partition = r.partition AND later.revision = r.revision + 1
    WHERE r.hash IS NOT NULL AND (later.revision IS NULL OR later.created_at > ? OR NOT EXISTS (
        SELECT 1 FROM revisions
        WHERE name = r.name AND partition = r.partition AND revision = r.revision + ?))"""


class Collected(NamedTuple):
    """What gc removed, or would remove: values, and the files and bytes in the blob store."""

    artifacts: int
    files: int
    bytes: int


class _Rule(NamedTuple):
    keep: int
    replaced_before: float
    put_before: float


def collect(
    registry: Core, keep: int | None, keep_for: Duration | None, grace: Duration, dry_run: bool
) -> Collected:
    """See `Registry.gc`."""
    if keep is not None and keep < 1:
        raise ValueError(f"keep counts the head, so it is at least 1, not {keep}.")
    wait = _seconds("grace", grace)
    history = 0.0 if keep_for is None else _seconds("keep_for", keep_for)
    with registry.catalog.lock(UPKEEP):
        now = time.time()
        keeps_all = keep is None and keep_for is None
        rule = _Rule(keep or 1, 0.0 if keeps_all else now - max(wait, history), now - wait)
        freed: set[str] = set()
        needed: set[str] = set()
        with registry.catalog.read() as view:
            doomed = _unneeded(view, rule)
            for artifact, file in view.stream("SELECT artifact, file FROM parts"):
                (freed if artifact in doomed else needed).add(file)
        if doomed and not dry_run:
            doomed = _forget(registry, rule)
        crash_point("gc.before_files")
        abandoned_before = now - max(wait, _SHORTEST_WAIT_FOR_A_COMMIT)
        garbage = [
            blob
            for blob in registry.blobs.scan()
            if blob.name not in needed
            and FILE_NAME.fullmatch(blob.name)
            and blob.written_at < (rule.put_before if blob.name in freed else abandoned_before)
        ]
        if not dry_run:
            garbage = list(_delete_files(registry, garbage))
            registry.blobs.discard_uploads(abandoned_before)
    return Collected(len(doomed), len(garbage), sum(blob.size for blob in garbage))


def _unneeded(view: View, rule: _Rule) -> set[str]:
    query = f"""SELECT hash FROM artifacts WHERE put_at <= ?
        EXCEPT SELECT hash FROM pins EXCEPT {_KEPT_REVISIONS}"""
    doomed = {
        row[0] for row in view.stream(query, (rule.put_before, rule.replaced_before, rule.keep))
    }
    if not doomed:
        return doomed
    for query in _HELD_BY_RUNS:
        for digest, labelled in view.stream(query):
            doomed.discard(digest)
            doomed.difference_update(json.loads(labelled).values() if labelled else ())

    nested = defaultdict(list)
    for artifact, target in view.stream("SELECT artifact, target FROM links"):
        if target in doomed:
            nested[artifact].append(target)
    kept = [artifact for artifact in nested if artifact not in doomed]
    while kept:
        for target in nested.pop(kept.pop(), ()):
            doomed.discard(target)
            kept.append(target)
    return doomed


def _forget(registry: Core, rule: _Rule) -> set[str]:
    with registry.catalog.write() as tx:
        # Decided again with writers shut out: a commit since the first look may need a value.
        doomed = _unneeded(tx, rule)
        hashes = [(digest,) for digest in sorted(doomed)]
        tx.executemany("DELETE FROM artifacts WHERE hash = ?", hashes)
        tx.executemany("DELETE FROM parts WHERE artifact = ?", hashes)
        tx.executemany("DELETE FROM links WHERE artifact = ?", hashes)
    return doomed


def _delete_files(registry: Core, garbage: list[Blob]) -> Iterator[Blob]:
    blobs = registry.blobs
    for start in range(0, len(garbage), _FILES_PER_TRANSACTION):
        batch = garbage[start : start + _FILES_PER_TRANSACTION]
        # A commit checks its files inside a write transaction too, so one of us sees the other.
        with registry.catalog.write() as tx:
            hashes = [hash_of(blob.name) for blob in batch]
            query = "SELECT file FROM parts WHERE hash IN ({})"
            needed = {file for (file,) in rows_in(tx, query, hashes)}
            deleted = [blob for blob in batch if blob.name not in needed]
            if blobs.shared:
                insert = "INSERT INTO collected VALUES (?) ON CONFLICT DO NOTHING"
                tx.executemany(insert, [(blob.name,) for blob in deleted])
            else:
                # A file that has been written again since the scan is about to be committed.
                deleted = [blob for blob in deleted if blobs.stat(blob.name) == blob]
                for blob in deleted:
                    blobs.delete(blob.name)
        if blobs.shared:  # These deletes may be late, but no commit can name the files any more.
            for blob in deleted:
                blobs.delete(blob.name)
        yield from deleted
        let_writers_in()


def let_writers_in() -> None:
    """Pause between the transactions of a long job, so that every waiting writer tries the lock."""
    time.sleep(4 * POLL)


def _seconds(name: str, duration: Duration) -> float:
    seconds: object = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not (isinstance(seconds, Real) and float(seconds) >= 0):
        raise ValueError(f"{name} is a timedelta or a number of seconds, not {duration!r}.")
    return float(seconds)
