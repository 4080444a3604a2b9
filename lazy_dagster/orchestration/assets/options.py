"""The one place that says how a plan's assets are named and labelled in Dagster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import dagster as dg

from lazy_dagster.plan.outline import Asset


@dataclass(frozen=True)
class AssetOptions:
    """Settings for every asset of some plans. A `Step`'s own settings take precedence.

    `key_prefix` is `"a/b"` or its parts, and `group` defaults to the plan's name. For rules that
    differ by asset, subclass this and override `key` or `customize`.
    """

    key_prefix: str | Sequence[str] = ()
    group: str | None = None
    owners: Sequence[str] = ()
    tags: Mapping[str, str] = field(default_factory=dict)
    automation_condition: dg.AutomationCondition[Any] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.owners, str):
            raise TypeError(f"owners takes a list: [{self.owners!r}]")

    def key(self, head: str) -> dg.AssetKey:
        """The asset key of a head that a plan publishes, or reads with `from_artifact`."""
        prefix = self.key_prefix.split("/") if isinstance(self.key_prefix, str) else self.key_prefix
        return dg.AssetKey([*filter(None, prefix), *head.split("/")])

    def customize(self, spec: dg.AssetSpec, asset: Asset) -> dg.AssetSpec:
        """Adjust an asset's finished spec. Change anything but its key and partitions."""
        return spec
