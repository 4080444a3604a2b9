"""The assets and checks that dagster-dbt derives from a manifest, and the op that builds them."""

from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg
from dagster_dbt import DagsterDbtTranslator, DbtProject, dbt_assets
from dagster_dbt.asset_utils import DAGSTER_DBT_UNIQUE_ID_METADATA_KEY as UNIQUE_ID

from lazy_dagster.orchestration.dbt.build import Build, DbtResult
from lazy_dagster.orchestration.dbt.definitions import PROJECT_KEY
from lazy_dagster.orchestration.dbt.graph import asset_name
from lazy_dagster.orchestration.dbt.manifest import load_manifest
from lazy_dagster.orchestration.dbt.project import Project
from lazy_dagster.registry import Registry

Event = dg.MaterializeResult[Any] | dg.AssetCheckResult
Condition = dg.AutomationCondition[Any] | None


class _Translator(DagsterDbtTranslator):
    """Keys are artifact names, which is what joins plans and models in the lineage."""

    def __init__(self, project: Project, condition: Condition) -> None:
        super().__init__()
        self._project, self._condition = project, condition

    def get_asset_key(self, dbt_resource_props: Mapping[str, Any]) -> dg.AssetKey:
        return dg.AssetKey(asset_name(dbt_resource_props).split("/"))

    def get_asset_spec(
        self, manifest: Mapping[str, Any], unique_id: str, project: DbtProject | None
    ) -> dg.AssetSpec:
        spec = super().get_asset_spec(manifest, unique_id, project)
        if unique_id in manifest["sources"]:
            return spec
        return spec.merge_attributes(
            metadata={PROJECT_KEY: str(self._project.folder)}
        ).replace_attributes(
            group_name=spec.group_name or self._project.settings["name"],
            automation_condition=spec.automation_condition or self._condition,
        )


def definitions_of(
    project: Project, registry: Registry | None, condition: Condition
) -> dg.Definitions:
    """See `build_dbt_definitions`."""
    name = project.settings["name"]

    @dbt_assets(
        manifest=load_manifest(project),
        name=f"{name}_dbt_build",
        dagster_dbt_translator=_Translator(project, condition),
    )
    def models(context: dg.AssetExecutionContext) -> Iterator[Event]:
        build = Build(project, registry or Registry(), context.run.run_id, context.log.info)
        yield from _events(context, build)

    job = dg.define_asset_job(f"{name}_dbt", selection=[models])
    return dg.Definitions(assets=[models], jobs=[job])


def _events(context: dg.AssetExecutionContext, build: Build) -> Iterator[Event]:
    assets = {spec.metadata[UNIQUE_ID]: spec.key for spec in context.assets_def.specs}
    models = {id: key for id, key in assets.items() if key in context.selected_asset_keys}
    checks = {
        spec.metadata[UNIQUE_ID]: spec.key
        for spec in context.assets_def.check_specs
        if spec.key in context.selected_asset_check_keys
    }
    results = build.run({*models, *checks})
    # Parents first: Dagster records which version of each one a model was made from.
    for id in sorted(models, key=lambda id: len(build.graph.upstream([id]))):
        if not results[id].failed:
            yield _materialization(models[id], results[id], build.registry)
    for id, key in checks.items():
        if results[id].status != "skipped":
            yield _evaluation(key, results[id])
    if any(results[id].failed for id in (*models, *checks)):
        failures = "\n".join(str(result) for result in results.values() if result.failed)
        raise dg.Failure(f"dbt did not pass everything. What failed is not published.\n{failures}")


def _materialization(key: dg.AssetKey, result: DbtResult, registry: Registry) -> Event:
    metadata: dict[str, Any] = {"seconds": round(result.seconds, 3)}
    if result.ref is None:
        return dg.MaterializeResult(asset_key=key, metadata=metadata)
    summary = registry.summary(result.ref)
    metadata |= {"dagster/row_count": summary.rows, "hash": result.ref.hash}
    if not registry.encrypted:
        metadata["preview"] = dg.MetadataValue.md(summary.markdown())
    version = dg.DataVersion(result.ref.hash)
    return dg.MaterializeResult(asset_key=key, metadata=metadata, data_version=version)


def _evaluation(key: dg.AssetCheckKey, result: DbtResult) -> Event:
    return dg.AssetCheckResult(
        asset_key=key.asset_key,
        check_name=key.name,
        passed=result.passed,
        severity=dg.AssetCheckSeverity.ERROR if result.blocking else dg.AssetCheckSeverity.WARN,
        description=result.message or None,
        metadata={"status": result.status, "dagster_dbt/failed_row_count": result.failures},
    )
