"""Declarations, wiring, build-time checks and fingerprints. Nothing here touches a store."""

from lazy_dagster.plan.errors import PlanError
from lazy_dagster.plan.nodes import Approval, Fallback, Loop, Map, Node, Parallel, Route, Step
from lazy_dagster.plan.outline import Asset, Wiring
from lazy_dagster.plan.policies import AtLeastOnce, AtMostOnce, Check, CheckResult, Retry
from lazy_dagster.plan.sources import (
    MISSING,
    FromArtifact,
    FromAsset,
    from_artifact,
    from_asset,
    from_previous_round,
    from_resource,
    from_start,
    from_step,
)

__all__ = [
    "MISSING",
    "Approval",
    "Asset",
    "AtLeastOnce",
    "AtMostOnce",
    "Check",
    "CheckResult",
    "Fallback",
    "FromArtifact",
    "FromAsset",
    "Loop",
    "Map",
    "Node",
    "Parallel",
    "PlanError",
    "Retry",
    "Route",
    "Step",
    "Wiring",
    "from_artifact",
    "from_asset",
    "from_previous_round",
    "from_resource",
    "from_start",
    "from_step",
]
