"""Checking that everything the catalog refers to can be read."""

from collections.abc import Iterator
from typing import NamedTuple

from lazy_dagster.registry.core import Core
from lazy_dagster.registry.errors import CorruptArtifact, MissingArtifact, address
from lazy_dagster.registry.heads.store import current

_BATCH = 1000
_DANGLING = {
    "pin": "SELECT hash, label FROM pins",
    "value": "SELECT target AS hash, artifact AS label FROM links",
}


class Problem(NamedTuple):
    """A fault in a value (`hash` is empty for the catalog itself), and the heads that have it."""

    hash: str
    message: str
    heads: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.message + (
            f" It is the value of {', '.join(self.heads)}." if self.heads else ""
        )


def verify(registry: Core) -> list[Problem]:
    """See `Registry.verify`."""
    if damage := registry.catalog.damage():
        return [
            Problem("", f"The catalog is damaged: {line}. Restore a backup.") for line in damage
        ]
    faults = dict(_damaged_values(registry))
    absent = "NOT EXISTS (SELECT 1 FROM artifacts a WHERE a.hash = r.hash)"
    with registry.catalog.read() as view:
        for (digest,) in view.stream(f"SELECT r.hash FROM {current(None)} WHERE {absent}"):
            faults[digest] = f"The value {digest} is missing, but a head points at it."
        for kind, query in _DANGLING.items():
            for digest, label in view.stream(f"SELECT hash, label FROM ({query}) r WHERE {absent}"):
                faults[digest] = (
                    f"The value {digest} is missing, but the {kind} {label!r} needs it."
                )
        heads: dict[str, list[str]] = {digest: [] for digest in faults}
        if faults:
            query = f"SELECT r.hash, h.name, h.partition FROM {current(None)}"
            for digest, name, partition in view.stream(query):
                if digest in heads:
                    heads[digest].append(address(name, partition))
    return [Problem(digest, message, tuple(heads[digest])) for digest, message in faults.items()]


def _damaged_values(registry: Core) -> Iterator[tuple[str, str]]:
    after = ""
    query = "SELECT hash FROM artifacts WHERE hash > ? ORDER BY hash LIMIT ?"
    while batch := registry.catalog.rows(query, (after, _BATCH)):
        for (digest,) in batch:
            # A second look tells damage from a value that was collected or rewritten meanwhile.
            if _fault(registry, digest) and (fault := _fault(registry, digest)):
                yield digest, fault
        after = batch[-1][0]


def _fault(registry: Core, digest: str) -> str | None:
    artifacts = registry.artifacts
    try:
        artifacts.open(artifacts.records(registry.catalog, [digest])[digest])
        artifacts.summary(digest)
    except CorruptArtifact as error:
        return str(error)
    except MissingArtifact:
        pass
    return None
