"""Declarations, wiring, build-time checks and fingerprints. Nothing here touches a store."""

from lazy_dagster._exports import public_names
from lazy_dagster.plan.errors import PlanError as PlanError
from lazy_dagster.plan.nodes import (
    Approval as Approval,
    Fallback as Fallback,
    Loop as Loop,
    Map as Map,
    Node as Node,
    Parallel as Parallel,
    Route as Route,
    Step as Step,
)
from lazy_dagster.plan.outline import Asset as Asset, Wiring as Wiring
from lazy_dagster.plan.policies import (
    AtLeastOnce as AtLeastOnce,
    AtMostOnce as AtMostOnce,
    Check as Check,
    CheckResult as CheckResult,
    Idempotent as Idempotent,
    Retry as Retry,
)
from lazy_dagster.plan.sources import (
    MISSING as MISSING,
    FromArtifact as FromArtifact,
    FromAsset as FromAsset,
    from_artifact as from_artifact,
    from_asset as from_asset,
    from_last_run as from_last_run,
    from_previous_round as from_previous_round,
    from_resource as from_resource,
    from_start as from_start,
    from_step as from_step,
)

__all__ = public_names(globals())
