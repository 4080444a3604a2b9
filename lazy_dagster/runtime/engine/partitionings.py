"""Which partitions of a name a key reads, given how each side is partitioned."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from lazy_dagster.journal.freshness import Partition
from lazy_dagster.plan import FromArtifact
from lazy_dagster.plan.annotations import holds_many
from lazy_dagster.registry import Registry
from lazy_dagster.registry.provenance import producers
from lazy_dagster.registry.provenance.producers import KEYED, UNPARTITIONED
from lazy_dagster.runtime.calendar import IsoCalendar
from lazy_dagster.runtime.errors import ArtifactUnavailable

_KEYS_SAMPLED = 5


class AssetPartitions(NamedTuple):
    """The partitions definition, or `None`, of each name in some Dagster definitions."""

    by_name: Mapping[str, Any]
    instance: Any = None


class Wanted(NamedTuple):
    """`partitions` arrive as one value unless `is_many`. `is_all` includes those yet to come."""

    partitions: list[Partition]
    is_many: bool
    is_all: bool = False


class Partitionings:
    """For one request. `own` is the definition of its keys, if it was given one."""

    def __init__(self, own_name: str, own: Any, declared: AssetPartitions | None) -> None:
        self._own_name, self._own = own_name, own
        self._declared = declared or AssetPartitions({})
        self._known: dict[str, Any] = {}

    def of(self, registry: Registry, name: str) -> Any:
        """A definition, `KEYED` or `UNPARTITIONED`. `None` if nothing is known of the name yet."""
        if name in self._declared.by_name:
            return self._declared.by_name[name] or UNPARTITIONED
        if self._known.get(name) is None:
            self._known[name] = stored_partitioning(registry, name)
        return self._known[name]

    def wanted(
        self, registry: Registry, source: FromArtifact, keys: list[str] | None, kind: Any
    ) -> Wanted:
        """What a parameter of the type `kind` takes of a name for these keys, or for a launch."""
        is_window, theirs = source.window is not None, self.of(registry, source.name)
        same = Wanted([None] if keys is None else [*keys], is_window)
        if theirs is None or (theirs == UNPARTITIONED and (keys is None or is_window)):
            return same
        if theirs == UNPARTITIONED:
            # Until a name became unpartitioned, its keys had values of their own.
            return same if keys and registry.head(source.name, keys[0]) else Wanted([None], False)
        is_all = theirs == KEYED and keys is None and source.mapping is None
        if is_all and registry.head(source.name):
            if holds_many(kind) and (why := producers.why_ambiguous(registry.catalog, source.name)):
                raise ArtifactUnavailable(why)
            return same
        if is_all:
            found = Wanted([key for key in registry.heads(source.name) if key], True, True)
        else:
            found = self._mapped(registry, source, theirs, keys, kind) or same
        if found.is_many and not holds_many(kind):
            from lazy_dagster.runtime.partitions.mapping import too_many

            raise TypeError(too_many(source.name))
        return found

    def _mapped(
        self,
        registry: Registry,
        source: FromArtifact,
        theirs: Any,
        keys: list[str] | None,
        kind: Any,
    ) -> Wanted | None:
        """`None` for the keys of the same name."""
        ours = None if keys is None else self._own or self.of(registry, self._own_name) or KEYED
        sample = []
        if theirs == KEYED:
            sample = producers.last_keys(registry.catalog, source.name, _KEYS_SAMPLED)
        if keys == [] or (theirs == ours and theirs != KEYED and source.mapping is None):
            return None
        if isinstance(ours, str) and theirs == KEYED and source.mapping is None:
            periods = {IsoCalendar.period(key) for key in (*(keys or ()), *sample)}
            if periods != {"daily", "hourly"}:
                return None
        from lazy_dagster.runtime.partitions import mapping

        if theirs == KEYED:
            theirs = mapping.guess(sample, None if isinstance(ours, str) else ours)
        if isinstance(ours, str):
            ours = mapping.guess(keys or (), theirs)
        if theirs is None or (keys and ours is None):
            if source.mapping is not None:
                raise ValueError(
                    f"mapping= needs the partitions of this plan and of {source.name!r}. "
                    "Run both with partitions=."
                )
            return None
        chosen = mapping.default_mapping(theirs, ours) if source.mapping is None else source.mapping
        if chosen is None:
            return None
        where = (theirs, ours, keys or [], self._declared.instance)
        found = mapping.mapped_keys(chosen, *where, is_default=source.mapping is None)
        is_one = mapping.gives_one(chosen, theirs, ours)
        if is_one is None:
            is_one = len(found) <= 1 and not holds_many(kind)
        is_all = keys is None and not mapping.is_fixed(chosen)
        return Wanted([*found], source.window is not None or not is_one, is_all)


def stored_partitioning(registry: Registry, name: str) -> Any:
    """See `Partitionings.of`."""
    text = producers.partitioning_of(registry.catalog, name)
    if text in (None, KEYED, UNPARTITIONED):
        return text
    from lazy_dagster.runtime.partitions.stored import from_text

    return from_text(text)
