"""All that imports Dagster. It only translates: the runtime decides what runs.

`definitions` puts the pieces together. `assets` describes a plan, `ops` runs it, and `reporting`
turns results into events. Names load on first use.
"""

from typing import TYPE_CHECKING

from lazy_dagster._exports import exports

if TYPE_CHECKING:
    from lazy_dagster.orchestration.assets.options import AssetOptions as AssetOptions
    from lazy_dagster.orchestration.config import run_config as run_config
    from lazy_dagster.orchestration.decisions import (
        build_decision_job as build_decision_job,
        decision_config as decision_config,
    )
    from lazy_dagster.orchestration.definitions import (
        build_definitions as build_definitions,
        build_resources as build_resources,
    )
    from lazy_dagster.orchestration.deployment import (
        Deployment as Deployment,
        deployments as deployments,
    )
    from lazy_dagster.orchestration.inbox import build_inbox_definitions as build_inbox_definitions
    from lazy_dagster.orchestration.io_manager import RegistryIOManager as RegistryIOManager
    from lazy_dagster.orchestration.jobs import (
        build_job as build_job,
        build_schedule as build_schedule,
    )
    from lazy_dagster.orchestration.ops.build import build_assets as build_assets
    from lazy_dagster.orchestration.reporting.metadata import ref_metadata as ref_metadata
    from lazy_dagster.orchestration.resource import RegistryResource as RegistryResource
    from lazy_dagster.orchestration.retention import build_gc_definitions as build_gc_definitions
    from lazy_dagster.orchestration.sensor import build_sensor as build_sensor
else:
    __getattr__, __dir__ = exports(__name__)
