"""All that imports Dagster. It only translates: the runtime decides what runs.

`definitions` puts the pieces together. `specs` and `assets` declare a plan, `execution` is the body
of its ops, and `reporting` turns results into events. Names load on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lazy_dagster.orchestration.assets import build_assets
    from lazy_dagster.orchestration.config import run_config
    from lazy_dagster.orchestration.decisions import build_decision_job, decision_config
    from lazy_dagster.orchestration.definitions import build_definitions, build_resources
    from lazy_dagster.orchestration.deployment import Deployment, deployments
    from lazy_dagster.orchestration.io_manager import RegistryIOManager
    from lazy_dagster.orchestration.jobs import build_job, build_schedule
    from lazy_dagster.orchestration.metadata import ref_metadata
    from lazy_dagster.orchestration.options import AssetOptions
    from lazy_dagster.orchestration.resource import RegistryResource
    from lazy_dagster.orchestration.retention import build_gc_definitions
    from lazy_dagster.orchestration.sensor import build_sensor

__all__ = [
    "AssetOptions",
    "Deployment",
    "RegistryIOManager",
    "RegistryResource",
    "build_assets",
    "build_decision_job",
    "build_definitions",
    "build_gc_definitions",
    "build_job",
    "build_resources",
    "build_schedule",
    "build_sensor",
    "decision_config",
    "deployments",
    "ref_metadata",
    "run_config",
]

_MODULES = {
    "AssetOptions": "options",
    "Deployment": "deployment",
    "RegistryIOManager": "io_manager",
    "RegistryResource": "resource",
    "build_assets": "assets",
    "build_decision_job": "decisions",
    "build_definitions": "definitions",
    "build_gc_definitions": "retention",
    "build_job": "jobs",
    "build_resources": "definitions",
    "build_schedule": "jobs",
    "build_sensor": "sensor",
    "decision_config": "decisions",
    "deployments": "deployment",
    "ref_metadata": "metadata",
    "run_config": "config",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
