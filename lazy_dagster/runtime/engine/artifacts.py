"""Find the heads that a `from_artifact` or a `from_asset` reads."""

import difflib
from collections.abc import Callable, Sequence
from typing import Any

from lazy_dagster.journal import passes
from lazy_dagster.journal.freshness import Lookup, Partition, Refs
from lazy_dagster.journal.passes import Pass
from lazy_dagster.plan import FromArtifact, FromAsset
from lazy_dagster.registry import Registry
from lazy_dagster.runtime.engine.settings import Settings
from lazy_dagster.runtime.errors import ArtifactUnavailable


def find(
    settings: Settings,
    pass_: Pass,
    source: FromArtifact,
    wanted: Any,
    current: Callable[[str, Sequence[Partition]], Lookup],
) -> Refs:
    """The values by partition, from what `current` says of a name, or `ArtifactUnavailable`."""
    registry, name, chosen = settings.registry, source.name, source.partition
    partition = chosen(pass_.key) if callable(chosen) else chosen or pass_.partition or None
    partitions: list[Partition] = [partition]
    if source.window is not None:
        if partition is None:
            raise ValueError(f"a window of {name!r} needs a partitioned plan. Run it with a key.")
        partitions = list(settings.preceding(partition, source.window))
    is_asset, load_asset = type(source) is FromAsset, settings.load_asset
    loaded = load_asset(source, partitions, wanted) if load_asset and is_asset else None
    name = loaded if isinstance(loaded, str) else name
    found, refused = (loaded, {}) if isinstance(loaded, dict) else current(name, partitions)
    if not (found or refused or isinstance(loaded, dict)):
        if (
            source.window is None
            and chosen is None
            and partition
            and _is_unpartitioned(registry, name)
        ):
            partitions = [None]
            found, refused = current(name, partitions)
        # `allow_missing` would hide a slip for ever. Own names and assets are checked when built.
        is_checked = is_asset or name.startswith(f"{pass_.plan}/")
        if not (found or refused or is_checked) and (meant := _misspelling_of(registry, name)):
            raise ArtifactUnavailable(f"{name!r} has no value at all. Did you mean {meant!r}?")
    missing = [partition for partition in partitions if partition not in found]
    if source.allow_missing:
        # A failed day is a gap in a window. Neither today's failure nor a rerun passes for one.
        single = source.window is None
        missing = [p for p in missing if p in refused and (single or refused[p].being_redone)]
    if missing:
        keys = ", ".join(key for key in missing[:20] if key)
        more = f" and {len(missing) - 20} more" if len(missing) > 20 else ""
        why = next((f" ({refused[key]})" for key in missing if key in refused), "")
        raise ArtifactUnavailable(
            f"{name!r} has no current value{keys and ' for '}{keys}{more}{why}. Produce it first."
        )
    return {partition: found[partition] for partition in partitions if partition in found}


def label(pass_: Pass, source: FromArtifact, partition: Partition) -> str:
    """The name under which a checkpoint records that it read one partition."""
    is_own = source.window is None and partition in (None, pass_.partition)
    return f"<{source.name}>" if is_own else f"<{source.name} {partition}>"


def _is_unpartitioned(registry: Registry, name: str) -> bool:
    """Whether a name has one value for all keys, or belongs to a plan that is launched so."""
    return bool(registry.head(name) or passes.latest(registry, name.partition("/")[0], None))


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
