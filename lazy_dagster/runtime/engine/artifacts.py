"""Find the heads that a `from_artifact` or a `from_asset` reads."""

import difflib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lazy_dagster.journal import freshness
from lazy_dagster.journal.freshness import Lookup, Partition, Refs, sources_of
from lazy_dagster.journal.passes import Pass
from lazy_dagster.plan import FromArtifact, FromAsset
from lazy_dagster.plan.annotations import NoneType, one_partition
from lazy_dagster.plan.compat import accepts, type_name
from lazy_dagster.registry import Registry
from lazy_dagster.registry.provenance.sources import Source
from lazy_dagster.runtime.engine.partitionings import Wanted
from lazy_dagster.runtime.engine.settings import Settings
from lazy_dagster.runtime.errors import ArtifactUnavailable, StaleSource

Current = Callable[[str, Sequence[Partition], bool], Lookup]
"""Looks up some partitions of a name. The flag says that they arrive as a window does."""


class Found(NamedTuple):
    """The values by partition, and the heads that were looked at. A `problem` fails the reader."""

    refs: Refs
    is_many: bool = False
    sources: Sequence[Source] = ()
    problem: Exception | None = None


def find(
    settings: Settings,
    registry: Registry,
    pass_: Pass,
    source: FromArtifact,
    kind: Any,
    current: Current,
    pinned: Callable[[], Refs | None] = lambda: None,
) -> Found:
    """What `current` says of the partitions that a parameter of the type `kind` reads.

    `pinned` may give an unpartitioned value in place of today's.
    """
    try:
        partitions, is_many, is_all = _wanted(settings, registry, pass_, source, kind)
        if partitions == [None] and (earlier := pinned()) is not None:
            return Found(earlier)
        loaded, name = None, source.name
        if settings.load_asset and type(source) is FromAsset:
            loaded = settings.load_asset(source, partitions, one_partition(kind, is_many))
        lookup: Lookup
        if isinstance(loaded, dict):
            lookup, sources = (loaded, {}), []
        else:
            name = loaded or name
            lookup = current(name, partitions, is_many)
            sources = sources_of(name, partitions, lookup, is_all)
            sources += freshness.unread(registry, name, partitions) if is_all else ()
    except Exception as problem:
        return Found({}, problem=problem)
    refs = {partition: lookup[0][partition] for partition in partitions if partition in lookup[0]}
    why = _why_unavailable(source, name, Wanted(partitions, is_many, is_all), lookup, kind)
    # `allow_missing` would hide a slip for ever. Own names and assets are checked when built.
    is_checked = type(source) is FromAsset or name.startswith(f"{pass_.plan}/")
    if not (any(lookup) or is_checked) and (meant := _misspelling_of(registry, name)):
        why = f"{name!r} has no value at all. Did you mean {meant!r}?"
    error = (
        StaleSource if any(each.is_stale for each in lookup[1].values()) else ArtifactUnavailable
    )
    return Found(refs, is_many, sources, error(why) if why else None)


def label(pass_: Pass, source: FromArtifact, partition: Partition, is_many: bool) -> str:
    """The name under which a checkpoint records that it read one partition."""
    is_own = not is_many and partition in (None, pass_.partition)
    return f"<{source.name}>" if is_own else f"<{source.name} {partition}>"


def _wanted(
    settings: Settings, registry: Registry, pass_: Pass, source: FromArtifact, kind: Any
) -> Wanted:
    chosen = source.partition
    key = chosen(pass_.key) if callable(chosen) else chosen or pass_.partition or None
    keys = None if key is None else [key]
    if source.window is not None:
        if key is None:
            problem = f"a window of {source.name!r} needs a partitioned plan. Run it with a key."
            raise ValueError(problem)
        keys = settings.preceding(key, source.window)
    if chosen or (source.name in settings.wiring.heads and source.mapping is None):
        return Wanted([None] if keys is None else [*keys], source.window is not None)
    return settings.partitionings.wanted(registry, source, keys, kind)


def _why_unavailable(
    source: FromArtifact, name: str, wanted: Wanted, lookup: Lookup, kind: Any
) -> str | None:
    found, refused = lookup
    missing = [partition for partition in wanted.partitions if partition not in found]
    if source.allow_missing:
        # A failed day is a gap in a window. Neither today's failure nor a rerun passes for one.
        missing = [
            p for p in missing if p in refused and not (wanted.is_many and refused[p].is_gap)
        ]
        if not (missing or found or wanted.is_many or accepts(kind, NoneType)):
            return f"{name!r} is missing. Declare its parameter {type_name(kind)} | None."
    elif not (wanted.partitions or wanted.is_many):
        return f"{name!r} has no partition that this key maps to."
    if not missing:
        return None
    keys = ", ".join(key for key in missing[:20] if key)
    more = f" and {len(missing) - 20} more" if len(missing) > 20 else ""
    advice = "Produce it first."
    if wanted.is_all:
        advice = (
            "An unpartitioned plan reads every partition. Produce those too, or read it with "
            "allow_missing=True or a mapping=."
        )
    why = freshness.explain(refused, missing, advice)
    return f"{name!r} has no current value{keys and ' for '}{keys}{more}{why}"


def _misspelling_of(registry: Registry, name: str) -> str | None:
    """The name that was probably meant, if this one has no head. Numbered names are no slips."""
    names = registry.names()
    if name in names:
        return None
    no_digits = str.maketrans("", "", "0123456789")
    others = [other for other in names if other.translate(no_digits) != name.translate(no_digits)]
    # About one letter wrong, missing or out of place, however long the name is.
    close = difflib.get_close_matches(name, others, n=1, cutoff=max(1 - 1.1 / len(name), 0.8))
    return close[0] if close else None
