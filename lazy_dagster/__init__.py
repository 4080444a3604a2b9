"""Typed, resumable plans as Dagster assets, on a content-addressed registry.

Names load on first use, so importing the package imports no Dagster, pandas, DuckDB or SDK.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lazy_dagster.agents import Agent, Tool
    from lazy_dagster.codecs import ArtifactRef, CodecError, register_codec
    from lazy_dagster.orchestration import RegistryIOManager, build_definitions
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
    from lazy_dagster.registry import HeadConflict, Registry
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

__all__ = [
    "Agent",
    "Approval",
    "ArtifactRef",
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
    "NotPerformed",
    "Parallel",
    "Plan",
    "PlanError",
    "PlanFailed",
    "PlanPaused",
    "Poll",
    "Published",
    "Registry",
    "RegistryIOManager",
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

# The two top layers are costly to import, so their names are listed; the rest are searched.
_COSTLY = {
    "Agent": "agents",
    "Tool": "agents",
    "RegistryIOManager": "orchestration",
    "build_definitions": "orchestration",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        layers = [_COSTLY[name]] if name in _COSTLY else ["codecs", "registry", "plan", "runtime"]
        for layer in layers if name in __all__ else ():
            module = import_module(f"{__name__}.{layer}")
            if name in module.__all__:
                return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
