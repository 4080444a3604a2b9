"""The one job of a code location that restates what is stale."""

from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg

from lazy_dagster.orchestration import _dagster
from lazy_dagster.orchestration.config import plans_in
from lazy_dagster.orchestration.reporting.stale import JOB_NAME
from lazy_dagster.orchestration.resource import REGISTRY_KEY
from lazy_dagster.orchestration.restating.run import restate_in_op
from lazy_dagster.orchestration.secrets import masking

OP_NAME = "restate_stale_values"


class _RestateJob(_dagster.UnresolvedAssetJobDefinition):
    """Dagster resolves it once all definitions are merged, so it sees every plan and resource.

    Dagster keeps one of the jobs that are the same object, so this one is never copied.
    """

    def with_metadata(self, metadata: Any) -> "_RestateJob":
        return self

    def resolve(
        self,
        asset_graph: Any,
        default_executor_def: dg.ExecutorDefinition | None = None,
        resource_defs: Mapping[str, dg.ResourceDefinition] | None = None,
    ) -> dg.JobDefinition:
        names = [specs.plan.name for specs in plans_in(asset_graph)]
        schema = {
            "code": dg.Field(bool, default_value=False, description="Also run edited steps."),
            "dry_run": dg.Field(bool, default_value=False, description="Only list what is stale."),
            "plans": dg.Field([str], is_required=False, description=f"Some of {names}."),
        }

        @dg.op(
            name=OP_NAME,
            config_schema=schema,
            out=dg.Out(dg.Nothing),
            required_resource_keys={REGISTRY_KEY},
        )
        def restate(context: dg.OpExecutionContext) -> Iterator[Any]:
            with masking(context):
                yield from restate_in_op(context, asset_graph)

        @dg.job(
            name=JOB_NAME,
            description="Brings the stale steps of every plan, and stale dbt models, up to date.",
            resource_defs=resource_defs,
            executor_def=dg.in_process_executor,
        )
        def job() -> None:
            restate()

        return job


restate_job = _RestateJob(JOB_NAME, dg.AssetSelection.assets())
