"""The registry as its users see it: the core, with SQL and maintenance."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Iterable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, cast
from weakref import WeakKeyDictionary, WeakValueDictionary

from lazy_dagster.registry.backends.location import (
    Location,
    absolute,
    default_location,
    stored_state,
)
from lazy_dagster.registry.core import Core
from lazy_dagster.registry.errors import MissingHead, address
from lazy_dagster.registry.heads.lineage import Edge, walk
from lazy_dagster.registry.heads.revisions import Head, Provenance
from lazy_dagster.registry.heads.store import AsOf, Usage, usage
from lazy_dagster.registry.maintenance.backup import backup
from lazy_dagster.registry.maintenance.retention import Collected, Duration, collect
from lazy_dagster.registry.maintenance.verify import Problem, verify
from lazy_dagster.registry.values.artifacts import Handle, hash_in

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

    from lazy_dagster.registry.query.diff import Diff
    from lazy_dagster.registry.query.references import Params
    from lazy_dagster.registry.query.snapshot import Frozen


class Registry(Core):
    """Immutable values by content hash, and named heads that point at them.

    With no `location` it is at `$LAZY_DAGSTER_HOME`, else `.lazy_dagster/` in the project. A
    location is a folder, or `postgresql://user@host/database?blobs=s3://bucket/prefix`. `key`
    (default `$LAZY_DAGSTER_KEY`) encrypts a new registry and opens an encrypted one. `lease` is how
    many seconds a suspended runner keeps others waiting. `create=False` refuses a location that
    holds no registry. Threads may share a registry, and it survives a fork and pickling.
    """

    def sql(
        self,
        query: str,
        params: Params = None,
        tables: Mapping[str, Handle] | None = None,
        *,
        as_of: AsOf = None,
    ) -> DuckDBPyRelation:
        """A DuckDB relation over the heads as they are now, or were at `as_of`.

        The name `fx/rates` is the view `fx.rates`, with a `partition` column if it is partitioned.
        `catalog.heads`, `catalog.history` and so on describe the registry. `tables` binds values to
        names of your choice. The query can do all that DuckDB can: this is not a sandbox.
        """
        from lazy_dagster.registry.query.session import sql

        return sql(self, query, params, tables or {}, as_of)

    def connect(
        self, names: Iterable[str] | None = None, *, as_of: AsOf = None, catalog: bool = True
    ) -> DuckDBPyConnection:
        """A private DuckDB connection with a view for each name, fixed at this moment's heads."""
        from lazy_dagster.registry.query.session import connect

        return connect(self, names, as_of, catalog)

    def snapshot(
        self,
        path: Location,
        names: Iterable[str] | None = None,
        *,
        as_of: AsOf = None,
        catalog: bool = True,
    ) -> Path:
        """Write, or atomically replace, a DuckDB file with `connect`'s views as plain tables."""
        from lazy_dagster.registry.query.snapshot import snapshot

        return snapshot(self, path, names, as_of, catalog)

    def freeze(
        self,
        names: Iterable[str] | None = None,
        *,
        partitions: Iterable[str] | None = None,
        as_of: AsOf = None,
        export_to: Location | None = None,
        allow_missing: bool = False,
    ) -> Frozen:
        """One consistent set of `.heads`, and `.selects`: per name, SQL that any DuckDB can run.

        `partitions` limits the partitioned names. Encrypted or remote files are copied, as plain
        parquet, to the folder `export_to`. With `allow_missing`, a name with no head has no select.
        """
        from lazy_dagster.registry.query.snapshot import freeze

        return freeze(self, names, partitions, as_of, export_to, allow_missing)

    def diff(
        self,
        name: str,
        partition: str | None = None,
        *,
        old: int | None = None,
        new: int | None = None,
    ) -> Diff:
        """Compare two revisions by schema and rows: by default the head and the value before it."""
        from lazy_dagster.registry.query.diff import diff

        with self.catalog.read() as view:
            after = self.revisions.require(view, name, partition, new)
            if old is None:
                old = self.revisions.previous(view, name, partition, after.revision)
            before = self.revisions.require(view, name, partition, old)
        return diff(self, before, after)

    def lineage(
        self,
        name: str,
        partition: str | None = None,
        *,
        revision: int | None = None,
        downstream: bool = False,
        depth: int | None = None,
    ) -> list[Edge]:
        """What a head was made from, or with `downstream` what was made from it, nearest first."""
        with self.catalog.read() as view:
            start = self.revisions.require(view, name, partition, revision)
            return walk(view, self.revisions, start, downstream, depth)

    def rollback(
        self,
        name: str,
        partition: str | None = None,
        *,
        to: int | None = None,
        expected: int | None = None,
    ) -> Head:
        """Publish the value of revision `to`, by default the one before, as a new revision.

        It also undoes `rm`. `expected` makes it a compare-and-swap, as in `publish`.
        """
        with self.catalog.write() as tx:
            latest = self.revisions.expect(tx, name, partition, expected)
            if to is None:
                to = self.revisions.previous(tx, name, partition, latest.revision)
            old = self.revisions.require(tx, name, partition, to)
            # The head keeps its `order`, or a key older than its last writer could now replace it.
            made = Provenance(
                code=old.provenance.code, inputs=old.provenance.inputs, order=latest.order
            )
            return cast(Head, self.commit(tx, old.ref, name, partition, made))

    def rm(
        self,
        name: str,
        partition: str | None = None,
        *,
        all_partitions: bool = False,
        expected: int | None = None,
    ) -> int:
        """Remove a head, or all of a name's, and return how many. `rollback` undoes it until gc."""
        if all_partitions and (partition is not None or expected is not None):
            raise ValueError("all_partitions=True goes with neither a partition nor expected=.")
        with self.catalog.write() as tx:
            if all_partitions:
                heads = list(self.revisions.many(tx, name, None).values())
            else:
                heads = [self.revisions.require(tx, name, partition, None)]
            if not heads:
                raise MissingHead(f"{address(name, partition)} has no heads. See names().")
            for head in heads:
                rank = Provenance(order=head.provenance.order)
                self.revisions.remove(tx, name, head.partition, rank, expected)
        return len(heads)

    def pin(self, ref: Handle, label: str = "") -> None:
        """Keep a value, and those nested in it, from gc until every label on it is unpinned."""
        with self.catalog.write() as tx:
            self.artifacts.touch(tx, hash_in(ref))
            tx.execute(
                "INSERT INTO pins VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
                (hash_in(ref), label, time.time()),
            )

    def unpin(self, ref: Handle, label: str = "") -> bool:
        """Undo `pin`. False if there was no such pin."""
        with self.catalog.write() as tx:
            query = "DELETE FROM pins WHERE hash = ? AND label = ?"
            return bool(tx.execute(query, (hash_in(ref), label)))

    def pins(self) -> list[tuple[str, str]]:
        """Each pin's hash and label, oldest first."""
        return self.catalog.rows("SELECT hash, label FROM pins ORDER BY pinned_at")

    def du(self, prefix: str = "") -> list[Usage]:
        """The bytes that each name's heads take, and its whole history."""
        with self.catalog.read() as view:
            return usage(view, prefix)

    def verify(self) -> list[Problem]:
        """Read every stored byte and check every reference. An empty list means no damage."""
        return verify(self)

    def backup(self, destination: Location) -> str:
        """Copy the registry, as of one commit, to a new location that `Registry` opens.

        Writers are not blocked. An encrypted registry stays encrypted, under its current key.
        """
        return backup(self, destination)

    def move(self, destination: Location) -> str:
        """Copy a registry in a folder to a new location, whole, and verify it there.

        The folder stays readable but refuses every commit from then on, so that no effect can be
        sent from both. If this is interrupted, run it again.
        """
        from lazy_dagster.registry.maintenance.move import move

        return move(self, destination)

    def gc(
        self,
        *,
        keep: int | None = None,
        keep_for: Duration | None = None,
        grace: Duration = timedelta(days=1),
        dry_run: bool = False,
    ) -> Collected:
        """Delete the values that nothing needs. Durations are timedeltas or seconds.

        A revision's value stays if it is among its head's last `keep`, or was current within
        `keep_for`; with neither rule all history stays. Heads, pins, what runs need, references
        nested in any of those, and whatever was put or replaced within `grace` always stay.
        """
        return collect(self, keep, keep_for, grace, dry_run)

    def rotate_key(self, key: str, *, reencrypt: bool = True) -> None:
        """Make `key` the only key that opens the registry, and encrypt every value afresh.

        Hashes do not change. The replaced files go at the next `gc`. If it is interrupted, run it
        again. `reencrypt=False` is instant, and leaves stored values under their old data keys.
        """
        from lazy_dagster.registry.maintenance.rotation import rotate_key

        rotate_key(self, key, reencrypt)


_defaults: WeakValueDictionary[object, Registry] = WeakValueDictionary()
_state_when_opened: WeakKeyDictionary[Registry, object] = WeakKeyDictionary()
_last_default: deque[Registry] = deque(maxlen=1)  # Stays open between runs.


def default_registry(create: bool = True) -> Registry:
    """What `Registry()` would open, as one object for all the callers that name no registry.

    Results keep their registry, so one for each run would use up descriptors and connections.
    """
    location = absolute(default_location())
    names = [name for name in os.environ if name.startswith(("LAZY_DAGSTER_KEY", "PG", "AWS_"))]
    wanted = (location, *((name, os.environ.get(name)) for name in names))
    registry = _defaults.get(wanted)
    if registry is None or _state_when_opened[registry] != stored_state(location, registry.catalog):
        registry = Registry(location, create=create)
        _state_when_opened[registry] = stored_state(location, registry.catalog)
        _defaults[wanted] = registry
    _last_default.append(registry)
    return registry
