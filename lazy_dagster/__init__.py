"""Typed, resumable plans as Dagster assets, on a content-addressed registry.

Names load on first use, so importing the package imports no Dagster, pandas, DuckDB or SDK.
"""

from typing import TYPE_CHECKING

from lazy_dagster._lazy import exports

if TYPE_CHECKING:
    from lazy_dagster.agents import Agent, Tool
    from lazy_dagster.codecs import ArtifactRef, CodecError, register_codec
    from lazy_dagster.orchestration import (
        AssetOptions,
        RegistryIOManager,
        RegistryResource,
        build_definitions,
    )
    from lazy_dagster.plan import (
        Approval,
        AtLeastOnce,
        AtMostOnce,
        Check,
        CheckResult,
        Fallback,
        Loop,
        Map,
        Parallel,
        PlanError,
        Retry,
        Route,
        Step,
        from_artifact,
        from_asset,
        from_previous_round,
        from_resource,
        from_start,
        from_step,
    )
    from lazy_dagster.registry import HeadConflict, MissingHead, Registry, RegistryError
    from lazy_dagster.runtime import (
        Context,
        Cost,
        FileReady,
        NotPerformed,
        Plan,
        PlanFailed,
        PlanPaused,
        Poll,
        Published,
        Result,
        Sql,
        Stop,
    )
else:
    __getattr__ = exports(
        __name__,
        {
            "codecs": "ArtifactRef CodecError register_codec",
            "registry": "HeadConflict MissingHead Registry RegistryError",
            "plan": "Approval AtLeastOnce AtMostOnce Check CheckResult Fallback Loop Map "
            "Parallel PlanError Retry Route Step from_artifact from_asset "
            "from_previous_round from_resource from_start from_step",
            "runtime": "Context Cost FileReady NotPerformed Plan PlanFailed PlanPaused Poll "
            "Published Result Sql Stop",
            "agents": "Agent Tool",
            "orchestration": "AssetOptions RegistryIOManager RegistryResource build_definitions",
        },
    )

__all__ = [
    "Agent",
    "Approval",
    "ArtifactRef",
    "AssetOptions",
    "AtLeastOnce",
    "AtMostOnce",
    "Check",
    "CheckResult",
    "CodecError",
    "Context",
    "Cost",
    "Fallback",
    "FileReady",
    "HeadConflict",
    "Loop",
    "Map",
    "MissingHead",
    "NotPerformed",
    "Parallel",
    "Plan",
    "PlanError",
    "PlanFailed",
    "PlanPaused",
    "Poll",
    "Published",
    "Registry",
    "RegistryError",
    "RegistryIOManager",
    "RegistryResource",
    "Result",
    "Retry",
    "Route",
    "Sql",
    "Step",
    "Stop",
    "Tool",
    "build_definitions",
    "from_artifact",
    "from_asset",
    "from_previous_round",
    "from_resource",
    "from_start",
    "from_step",
    "register_codec",
]


def __dir__() -> list[str]:
    return __all__
