"""Typed, resumable plans as Dagster assets, on a content-addressed registry.

Names load on first use, so importing the package imports no Dagster, pandas, DuckDB or SDK.
"""

from typing import TYPE_CHECKING

from lazy_dagster._exports import exports

if TYPE_CHECKING:
    from lazy_dagster.agents import Agent as Agent, Tool as Tool
    from lazy_dagster.codecs import (
        ArtifactRef as ArtifactRef,
        CodecError as CodecError,
        register_codec as register_codec,
    )
    from lazy_dagster.orchestration import (
        AssetOptions as AssetOptions,
        RegistryIOManager as RegistryIOManager,
        RegistryResource as RegistryResource,
        build_definitions as build_definitions,
    )
    from lazy_dagster.plan import (
        Approval as Approval,
        AtLeastOnce as AtLeastOnce,
        AtMostOnce as AtMostOnce,
        Check as Check,
        CheckResult as CheckResult,
        Fallback as Fallback,
        Idempotent as Idempotent,
        Loop as Loop,
        Map as Map,
        Parallel as Parallel,
        PlanError as PlanError,
        Retry as Retry,
        Route as Route,
        Step as Step,
        from_artifact as from_artifact,
        from_asset as from_asset,
        from_last_run as from_last_run,
        from_previous_round as from_previous_round,
        from_resource as from_resource,
        from_start as from_start,
        from_step as from_step,
    )
    from lazy_dagster.registry import (
        HeadConflict as HeadConflict,
        MissingHead as MissingHead,
        Registry as Registry,
        RegistryError as RegistryError,
    )
    from lazy_dagster.runtime import (
        Context as Context,
        Cost as Cost,
        FileReady as FileReady,
        NotPerformed as NotPerformed,
        Plan as Plan,
        PlanFailed as PlanFailed,
        PlanPaused as PlanPaused,
        Poll as Poll,
        Published as Published,
        Result as Result,
        Sql as Sql,
        Stop as Stop,
        restate as restate,
        stale as stale,
    )
else:
    __getattr__, __dir__ = exports(__name__)
