"""All that imports Dagster. It only translates: the runtime decides what runs.

`definitions` puts the pieces together. `assets` describes a plan, `ops` runs it, and `reporting`
turns results into events. Names load on first use.
"""

from typing import TYPE_CHECKING

from lazy_dagster._lazy import exports

if TYPE_CHECKING:
    from lazy_dagster.orchestration.assets.options import AssetOptions
    from lazy_dagster.orchestration.config import run_config
    from lazy_dagster.orchestration.decisions import build_decision_job, decision_config
    from lazy_dagster.orchestration.definitions import build_definitions, build_resources
    from lazy_dagster.orchestration.deployment import Deployment, deployments
    from lazy_dagster.orchestration.inbox import build_inbox_definitions
    from lazy_dagster.orchestration.io_manager import RegistryIOManager
    from lazy_dagster.orchestration.jobs import build_job, build_schedule
    from lazy_dagster.orchestration.ops.build import build_assets
    from lazy_dagster.orchestration.reporting.metadata import ref_metadata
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
    "build_inbox_definitions",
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
    "ops.build": "build_assets",
    "config": "run_config",
    "decisions": "build_decision_job decision_config",
    "definitions": "build_definitions build_resources",
    "deployment": "Deployment deployments",
    "inbox": "build_inbox_definitions",
    "io_manager": "RegistryIOManager",
    "jobs": "build_job build_schedule",
    "reporting.metadata": "ref_metadata",
    "assets.options": "AssetOptions",
    "resource": "RegistryResource",
    "retention": "build_gc_definitions",
    "sensor": "build_sensor",
}

if not TYPE_CHECKING:
    __getattr__ = exports(__name__, _MODULES)
