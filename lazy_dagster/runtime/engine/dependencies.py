"""The data versions of the assets in a step's `deps=`."""

from collections.abc import Callable
from typing import NamedTuple

from lazy_dagster.journal.checkpoints import UNAVAILABLE, Checkpoint
from lazy_dagster.journal.passes import Pass
from lazy_dagster.plan import FromArtifact, FromAsset
from lazy_dagster.registry.provenance import producers
from lazy_dagster.runtime.engine.artifacts import Found
from lazy_dagster.runtime.engine.settings import Settings
from lazy_dagster.runtime.engine.task import COVERED
from lazy_dagster.runtime.errors import UnknownVersion


class Versions(NamedTuple):
    """Hashes by label. A `problem` fails the step. Unless `is_known`, they are those on record."""

    hashes: dict[str, str]
    problem: Exception | None = None
    is_known: bool = True


def versions_of(
    settings: Settings,
    pass_: Pass,
    source: FromArtifact,
    find: Callable[[], Found],
    seen: Checkpoint | None,
    is_others: bool,
) -> Versions:
    """`seen` is the step's checkpoint. `is_others` says that this run cannot run the step."""
    whole, prefix = f"<dep {source.name}>", f"<dep {source.name} "
    inputs = [(k.removeprefix(COVERED), v) for k, v in seen.inputs.items()] if seen else ()
    recorded = {label: hash for label, hash in inputs if label == whole or label.startswith(prefix)}
    as_before = Versions(recorded, is_known=False)
    is_unasked = isinstance(source, FromAsset) and not settings.load_asset
    if is_unasked and not producers.partitioning_of(settings.registry.catalog, source.name):
        return as_before
    found = find()
    if isinstance(found.problem, UnknownVersion):
        return as_before
    if seen and seen.is_done and not found.problem:
        # A sensor cannot see that only Dagster has a newer version, so it has not selected the
        # step. And a restatement leaves alone what has not made the step stale.
        is_outside = not found.sources
        is_unkeyed = pass_.partition and not any(each.partition for each in found.sources)
        if (is_others and is_outside) or (pass_.restating and (is_outside or is_unkeyed)):
            return Versions(recorded)
    if found.problem:
        return Versions({whole: UNAVAILABLE}, found.problem)
    own = () if found.is_many else (None, pass_.partition)
    return Versions(
        {whole if at in own else f"{prefix}{at}>": r.hash for at, r in found.refs.items()}
    )
