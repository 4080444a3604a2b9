"""The check that warns of a stale value. A sensor evaluates it, so it costs a run no event."""

import warnings
from collections.abc import Mapping
from typing import Any

import dagster as dg

from lazy_dagster.orchestration import _dagster
from lazy_dagster.orchestration.assets.specs import HEAD_METADATA, identifier

STALE_CHECK = "not_stale"
_OUTPUT = "no_output__"
_ABOUT = "Warns while this value is out of date, and says why. Until it first is, it does not run."


class StaleChecked(dg.AssetsDefinition):
    """Assets whose stale checks are no outputs of their op.

    A run that planned such a check would show it as skipped, or as failed if any one key failed.
    """

    def __init__(self, **attributes: Any) -> None:
        with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
            super().__init__(**attributes)
        outputs = self.node_check_specs_by_output_name
        _dagster.unplan_checks(self, [name for name in outputs if name.startswith(_OUTPUT)])

    @staticmethod
    def dagster_internal_init(**attributes: Any) -> dg.AssetsDefinition:
        """Dagster may put two subsets of a plan in one job, and two graphs cannot share a name."""
        graph = attributes["node_def"]
        if isinstance(graph, dg.GraphDefinition) and graph.is_subselected:
            chosen = {*attributes["selected_asset_keys"], *attributes["selected_asset_check_keys"]}
            checks = attributes["check_specs_by_output_name"].items()
            outputs = {**attributes["keys_by_output_name"], **{n: c.key for n, c in checks}}
            first = min((n for n, key in outputs.items() if key in chosen), default=graph.name)
            _dagster.rename(graph, identifier(first).replace("asset__", "") + "_subset")
        return StaleChecked(**attributes)


def with_stale_checks(
    assets: dg.AssetsDefinition, heads: Mapping[dg.AssetKey, str]
) -> dg.AssetsDefinition:
    """Give the check to each asset in `heads`, which has its name in the registry."""
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        specs = [
            dg.AssetCheckSpec(
                STALE_CHECK,
                asset=key,
                description=_ABOUT,
                metadata={HEAD_METADATA: head},
                partitions_def=assets.specs_by_key[key].partitions_def,
            )
            for key, head in heads.items()
            if dg.AssetCheckKey(key, STALE_CHECK) not in assets.check_keys
        ]
    checks = {**assets.check_specs_by_output_name}
    checks |= {_OUTPUT + spec.asset_key.to_string(): spec for spec in specs}
    changes = {"check_specs_by_output_name": checks, "selected_asset_check_keys": None}
    attributes = {**assets.get_attributes_dict(), **changes, "selected_asset_keys": None}
    return StaleChecked(**attributes)


def stale_checks_in(graph: Any) -> dict[str, dg.AssetKey]:
    """The assets that have the check, by their names in the registry."""
    specs = (graph.get_check_spec(key) for key in graph.asset_check_keys if key.name == STALE_CHECK)
    return {s.metadata[HEAD_METADATA]: s.asset_key for s in specs if HEAD_METADATA in s.metadata}
