"""The assets and checks that dagster-dbt derives from a manifest, and the op that builds them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import dagster as dg
from dagster_dbt import DagsterDbtTranslator, DagsterDbtTranslatorSettings, DbtProject, dbt_assets
from dagster_dbt.asset_utils import DAGSTER_DBT_UNIQUE_ID_METADATA_KEY as UNIQUE_ID

from lazy_dagster.orchestration.assets.options import AssetOptions
from lazy_dagster.orchestration.dbt.build import Build
from lazy_dagster.orchestration.dbt.graph import Graph, asset_name, in_registry, meta
from lazy_dagster.orchestration.dbt.manifest import load_manifest
from lazy_dagster.orchestration.dbt.project import PROJECT_KEY, TARGET_KEY, Project
from lazy_dagster.orchestration.reporting.metadata import escaped, redacted, ref_metadata
from lazy_dagster.orchestration.resource import REGISTRY_KEY, RegistryLike, registry_resource
from lazy_dagster.orchestration.secrets import masking
from lazy_dagster.registry import Registry

Event = dg.MaterializeResult[Any] | dg.AssetCheckResult


class _Translator(DagsterDbtTranslator):
    """Keys are those of artifacts, which is what joins plans and models in the lineage."""

    def __init__(self, project: Project, options: AssetOptions) -> None:
        super().__init__(DagsterDbtTranslatorSettings(enable_source_tests_as_checks=True))
        self._project, self._options = project, options

    def get_asset_key(self, dbt_resource_props: Mapping[str, Any]) -> dg.AssetKey:
        node = dbt_resource_props
        has_key = "asset_key" in meta(node).get("dagster", {})
        if node["resource_type"] == "source" and (has_key or not in_registry(node)):
            return dg.AssetKey(asset_name(node).split("/"))
        return self._options.key(asset_name(node))

    def get_asset_spec(
        self, manifest: Mapping[str, Any], unique_id: str, project: DbtProject | None
    ) -> dg.AssetSpec:
        spec, options = super().get_asset_spec(manifest, unique_id, project), self._options
        if unique_id in manifest["sources"]:
            return spec
        origin = {PROJECT_KEY: str(self._project.folder), TARGET_KEY: self._project.target}
        return spec.replace_attributes(
            metadata={**spec.metadata, **origin},
            group_name=spec.group_name or options.group or self._project.settings["name"],
            owners=spec.owners or options.owners,
            tags={**options.tags, **spec.tags},
            automation_condition=spec.automation_condition or options.automation_condition,
        )

    def get_asset_check_spec(
        self,
        asset_spec: dg.AssetSpec,
        manifest: Mapping[str, Any],
        unique_id: str,
        project: DbtProject | None,
    ) -> dg.AssetCheckSpec | None:
        """A source's test goes on the first model that it holds back.

        On the plan's own asset, it would start dbt in every run of that asset.
        """
        spec = super().get_asset_check_spec(asset_spec, manifest, unique_id, project)
        sources = manifest["sources"].keys() & manifest["parent_map"][unique_id]
        keys = {self.get_asset_key(manifest["sources"][id]): id for id in sources}
        if spec is None or spec.asset_key not in keys:
            return spec
        graph = Graph(manifest)
        reader = self.get_asset_key(graph.nodes[graph.first_reader(keys[spec.asset_key])])
        return spec.replace_key(dg.AssetCheckKey(reader, spec.name))


def definitions_of(
    project: Project, registry: RegistryLike, options: AssetOptions | None
) -> dg.Definitions:
    """See `build_dbt_definitions`."""
    name = project.settings["name"]

    @dbt_assets(
        manifest=load_manifest(project),
        name=f"{name}_dbt_build",
        dagster_dbt_translator=_Translator(project, options or AssetOptions()),
        required_resource_keys={REGISTRY_KEY},
    )
    def models(context: dg.AssetExecutionContext) -> Iterator[Event]:
        opened: Registry = getattr(context.resources, REGISTRY_KEY)
        build = Build(project, opened, context.run.run_id)
        if not opened.encrypted:  # DuckDB's errors quote values, and the run's log is plain text.
            build.log = context.log.info
        with masking(context.op_execution_context):
            yield from _events(context, build)

    return dg.Definitions(
        assets=[models],
        jobs=[dg.define_asset_job(f"{name}_dbt", selection=[models])],
        resources={REGISTRY_KEY: registry_resource(registry)},
    )


def _events(context: dg.AssetExecutionContext, build: Build) -> Iterator[Event]:
    assets = {spec.metadata[UNIQUE_ID]: spec.key for spec in context.assets_def.specs}
    models = {id: key for id, key in assets.items() if key in context.selected_asset_keys}
    checks = {
        spec.metadata[UNIQUE_ID]: spec.key
        for spec in context.assets_def.check_specs
        if spec.key in context.selected_asset_check_keys
    }
    results = {
        id: replace(result, message=redacted(build.registry, result.message))
        for id, result in build.run({*models, *checks}).items()
    }
    # Parents first: Dagster records which version of each one a model was made from.
    for id in sorted(models, key=lambda id: len(build.graph.upstream([id]))):
        if not (result := results[id]).failed:
            if not result.passed:
                context.log.warning(str(result))
            metadata = ref_metadata(build.registry, result.ref) if result.ref else {}
            yield dg.MaterializeResult(
                asset_key=models[id],
                metadata=metadata | {"seconds": round(result.seconds, 3)},
                data_version=dg.DataVersion(result.ref.hash) if result.ref else None,
            )
    for id, key in checks.items():
        if (result := results[id]).status != "skipped":
            yield dg.AssetCheckResult(
                asset_key=key.asset_key,
                check_name=key.name,
                passed=result.passed,
                severity=dg.AssetCheckSeverity("ERROR" if result.blocking else "WARN"),
                description=escaped(result.message) or None,
                metadata={"status": result.status, "dagster_dbt/failed_row_count": result.failures},
            )
    if any(results[id].failed for id in (*models, *checks)):
        failures = (str(result) for result in results.values() if result.failed)
        raise dg.Failure("\n".join(["These did not pass, and are not published:", *failures]))
