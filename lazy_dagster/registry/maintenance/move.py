"""Moving a local registry permanently.

Two writable registries with the same history could each send the same unsent payment. So the source
refuses commits before anything is copied, and accepts them again only if no copy was made.
"""

import json
import os
from contextlib import closing

from lazy_dagster.registry.backends.base import Backend
from lazy_dagster.registry.backends.local.catalog import SqliteCatalog
from lazy_dagster.registry.backends.location import Location, open_backend
from lazy_dagster.registry.core import Core
from lazy_dagster.registry.errors import CommitUnknown, CorruptArtifact, RegistryError
from lazy_dagster.registry.maintenance.backup import copy_into, occupied
from lazy_dagster.registry.maintenance.verify import verify
from lazy_dagster.registry.schema import SET, settings, table_columns

_TRIGGERS = {
    f"moved_{table}_{change}": f"BEFORE {change} ON {table}"
    for table in table_columns()
    for change in ("insert", "update", "delete")
}


def move(registry: Core, destination: Location) -> str:
    """See `Registry.move`."""
    source = registry.catalog
    if not isinstance(source, SqliteCatalog):
        raise RegistryError("Only a registry in a folder can be moved. See backup().")
    target = open_backend(destination, registry.arguments["lease"])
    with closing(target.catalog):
        if not _is_retired(source):
            if target.has_registry():
                raise occupied(target)
            _require_sound(registry, "Nothing was moved.")
            _retire(source, target)
        ticket = settings(source)["move"]
        if (promised := json.loads(ticket))["identity"] != target.identity:
            raise RegistryError(f"{registry.location} has moved to {promised['to']} already.")
        if not _holds(target, ticket):
            _copy(registry, source, target, ticket)
    with Core(**{**registry.arguments, "location": target.location}) as moved:
        _require_sound(moved, f"{registry.location} still has the value, to put again.")
    return target.location


def _copy(registry: Core, source: SqliteCatalog, target: Backend, ticket: str) -> None:
    # Of two processes that move it at once, one must not unlock it while the other copies.
    with source.lock("registry move"):
        if not _is_retired(source) or settings(source)["move"] != ticket:
            raise RegistryError(f"Another attempt to move {registry.location} failed. Try again.")
        try:
            if not _holds(target, ticket):
                copy_into(registry, target)
        except (CommitUnknown, CorruptArtifact):  # The copy is, or may be, there.
            raise
        except Exception:
            if not _holds(target, ticket):
                with source.write() as tx:
                    for name in _TRIGGERS:
                        tx.execute(f"DROP TRIGGER {name}")
            raise


def _retire(source: SqliteCatalog, target: Backend) -> None:
    """Triggers, because they also stop the processes that have the registry open already."""
    reason = f"the registry has moved to {target.location}. Set LAZY_DAGSTER_HOME to that"
    refuse = "SELECT RAISE(ABORT, '{}')".format(reason.replace("'", "''"))
    ticket = {"to": target.location, "identity": target.identity, "id": os.urandom(8).hex()}
    with source.write() as tx:
        # A runner that starts after this cannot claim an effect; one at work may be sending one.
        if source.has_runners():
            raise RegistryError("A run is using the registry. Nothing was moved. Let it finish.")
        tx.execute(SET, ("move", json.dumps(ticket)))
        for name, event in _TRIGGERS.items():
            tx.execute(f"CREATE TRIGGER {name} {event} BEGIN {refuse}; END")


def _is_retired(source: SqliteCatalog) -> bool:
    return bool(source.triggers(source))


def _holds(target: Backend, ticket: str) -> bool:
    return target.has_registry() and settings(target.catalog).get("move") == ticket


def _require_sound(registry: Core, advice: str) -> None:
    if problems := verify(registry):
        raise CorruptArtifact(
            f"{registry.location} has {len(problems)} problems. The first: {problems[0]} {advice}"
        )
