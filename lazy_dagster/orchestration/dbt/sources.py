"""The heads that one build reads, whether it may, and what its models record of them."""

from collections.abc import Iterable
from contextlib import closing
from functools import partial
from pathlib import Path

from lazy_dagster.journal import freshness
from lazy_dagster.orchestration.io_manager.errors import listed
from lazy_dagster.registry import Head, Registry
from lazy_dagster.registry.provenance import producers
from lazy_dagster.registry.provenance.sources import At, Source
from lazy_dagster.registry.query.selects import Selects
from lazy_dagster.registry.query.session import new_connection
from lazy_dagster.registry.query.snapshot import _plain


class Pinned:
    """The `heads` of some names as of one commit, and `selects`: SQL for each name that has any.

    Heads that are left from a time when a name was partitioned otherwise are no part of it.
    """

    def __init__(
        self, registry: Registry, names: set[str], partitions: Iterable[str] | None, scratch: Path
    ) -> None:
        self._registry = registry
        self.heads: dict[str, dict[str, Head]] = {}
        self.selects: dict[str, str] = {}
        keys = None if partitions is None else list(partitions)
        path_of = partial(_plain, registry, export_to=scratch)
        with registry.catalog.read() as view, closing(new_connection(registry.encrypted)) as duck:
            selects = Selects(view, registry.artifacts, duck, path_of)
            for name in names:
                is_whole = producers.partitioning_of(view, name) == producers.UNPARTITIONED
                heads = registry.revisions.many(view, name, [""] if is_whole else keys)
                self.heads[name] = {key: head for key, head in heads.items() if key or is_whole}
                if refs := {key: head.ref for key, head in self.heads[name].items()}:
                    self.selects[name] = selects.of_values(name, refs)

    def problem(self, name: str, allow_stale: bool) -> str | None:
        """Why a source cannot be read: a head that a step would refuse is refused for dbt too."""
        if not (keys := [key or None for key in self.heads[name]]):
            return f"Nothing is published as {name}. Produce it first."
        whole, first = (
            self._registry.head(name),
            min(h.created_at for h in self.heads[name].values()),
        )
        is_later = whole and whole.created_at > first  # An older one is from before it had keys.
        if is_later and (why := producers.why_ambiguous(self._registry.catalog, name)):
            return why
        _, refused = freshness.current(self._registry, name, keys, allow_stale)
        if not refused:
            return None
        where = "" if None in refused else f" for {listed(list(refused))}"
        why = freshness.explain(refused, refused, "Produce it first.")
        return f"{name} has no current value{where}{why}"

    def hashes(self, names: Iterable[str]) -> dict[At, str]:
        return {(n, key): head.hash for n in sorted(names) for key, head in self.heads[n].items()}


def sources_of(hashes: dict[At, str]) -> list[Source]:
    """A model reads every partition of a name, so it also wants those to come."""
    to_come = {Source(name, "", None, used=False) for name, key in hashes if key}
    return [*(Source(*at, hash) for at, hash in hashes.items()), *to_come]


def label(at: At) -> str:
    """How a model's provenance names a head that it read."""
    return f"<{at[0]} {at[1]}>" if at[1] else f"<{at[0]}>"
