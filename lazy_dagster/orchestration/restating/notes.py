"""What the stale sensor and the restate job remember between ticks and runs.

A note can hold years of partitions. A sensor's cursor is copied into every tick, so the notes are
in the instance's cursor storage instead.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import dagster as dg

from lazy_dagster.journal.pauses import identity
from lazy_dagster.registry import Registry
from lazy_dagster.registry.provenance import sources
from lazy_dagster.registry.provenance.sources import At


def location_of(origin: Any) -> str:
    """The code location in a run's or a sensor's origin. One in this process has none."""
    return origin.location_name if origin else ""


class Notes(NamedTuple):
    """Those of one code location."""

    instance: dg.DagsterInstance
    location: str

    def read(self, name: str, default: Any) -> Any:
        found = self.instance.daemon_cursor_storage.get_cursor_values({self._cursor(name)})
        return next(map(json.loads, found.values()), default)

    def write(self, name: str, value: Any) -> None:
        pair = {self._cursor(name): json.dumps(value)}
        self.instance.daemon_cursor_storage.set_cursor_values(pair)

    def _cursor(self, name: str) -> str:
        return f"lazy_dagster/stale {json.dumps([self.location, name])}"


def stamps(registry: Registry, heads: Iterable[At]) -> dict[At, str]:
    """For each of these stale heads, text that changes when a restatement may come out otherwise.

    It does when a source changes again, or becomes current.
    """
    wanted, by_name = set(heads), defaultdict(set)
    parts: dict[At, list[object]] = defaultdict(list)
    links = [link for link in sources.stale_links(registry.catalog) if link.reader in wanted]
    for name, partition in (link.source for link in links if link.source != sources.NOWHERE):
        by_name[name].add(partition)
    hashes = {
        (name, partition): head.hash
        for name, partitions in by_name.items()
        for partition, head in registry.heads(name, partitions).items()
    }
    for link in sorted(links, key=lambda link: link.source):
        # A mark of the head's own, such as that of a failed restatement, is renewed by every try.
        own = parts[link.reader]
        if link.source != sources.NOWHERE:
            own.append((link.source, hashes.get(link.source), link.mark))
    return {at: identity(at, part) for at, part in parts.items()}
