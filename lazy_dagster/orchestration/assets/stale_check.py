"""The check that warns of a stale value. A sensor evaluates it, so a backfill need not."""

import warnings
from typing import Any

import dagster as dg

STALE_CHECK = "not_stale"
_HEAD = "lazy_dagster/checked_head"
_ABOUT = "Warns while this value is out of date, and says why. A run that succeeds skips it."


def stale_check(asset: dg.AssetSpec, head: str) -> dg.AssetCheckSpec:
    """`head` is the asset's name in the registry."""
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        return dg.AssetCheckSpec(
            STALE_CHECK,
            asset=asset.key,
            description=_ABOUT,
            metadata={_HEAD: head},
            partitions_def=asset.partitions_def,
        )


def head_of(check: dg.AssetCheckSpec) -> str | None:
    """What a stale check is about. Any other check gives `None`."""
    return check.metadata.get(_HEAD)


def stale_checks_in(graph: Any) -> dict[str, dg.AssetKey]:
    """The assets that have the check, by their names in the registry."""
    specs = (graph.get_check_spec(key) for key in graph.asset_check_keys if key.name == STALE_CHECK)
    return {head: spec.asset_key for spec in specs if (head := head_of(spec))}
