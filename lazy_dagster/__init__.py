"""Typed, resumable plans as Dagster assets, on a content-addressed registry.

Names load on first use, so importing the package imports no Dagster, pandas, DuckDB or SDK.
"""

from importlib import import_module
from typing import Any

_LAYERS = {
    "codecs": "ArtifactRef",
    "registry": "HeadConflict Registry",
    "plan": """Approval AtLeastOnce AtMostOnce Check CheckResult Fallback Loop Map Parallel
        PlanError Retry Route Step from_artifact from_asset from_previous_round from_start
        from_step""",
    "runtime": "Context NotPerformed Plan PlanFailed PlanPaused Poll Published Result Sql Stop",
    "agents": "Agent Tool",
    "orchestration": "RegistryIOManager build_definitions",
}
_HOMES = {name: layer for layer, names in _LAYERS.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
