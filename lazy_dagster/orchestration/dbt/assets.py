"""The assets and checks that dagster-dbt derives from a manifest, and the op that builds them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import dagster as dg
from dagster_dbt import DagsterDbtTranslator, DagsterDbtTranslatorSettings, DbtProject, dbt_assets
from dagster_dbt.asset_utils import DAGSTER_DBT_UNIQUE_ID_METADATA_KEY as UNIQUE_ID
from pydantic import Field

from lazy_dagster.orchestration import _dagster
from lazy_dagster.orchestration.assets.options import AssetOptions
from lazy_dagster.orchestration.assets.stale_check import STALE_CHECK, head_of, stale_check
from lazy_dagster.orchestration.dbt.build import Build
from lazy_dagster.orchestration.dbt.graph import Graph, asset_name, in_registry, meta
from lazy_dagster.orchestration.dbt.manifest import load_manifest
from lazy_dagster.orchestration.dbt.project import PROJECT_KEY, SETTINGS_KEY, DbtError, Project
from lazy_dagster.orchestration.dbt.results import DbtResult
from lazy_dagster.orchestration.reporting.events import EventWriter
from lazy_dagster.orchestration.reporting.metadata import (
    check_metadata,
    escaped,
    redacted,
    ref_metadata,
)
from lazy_dagster.orchestration.reporting.stale import evaluate_stale_checks
from lazy_dagster.orchestration.resource import REGISTRY_KEY, RegistryLike, registry_resource
from lazy_dagster.orchestration.secrets import masking
from lazy_dagster.runtime import CheckReport
from lazy_dagster.runtime.staleness import Stale

Event = dg.MaterializeResult[Any] | dg.AssetCheckResult
Spec = dg.AssetSpec | dg.AssetCheckSpec


class BuildConfig(dg.Config):
    full_refresh: bool = Field(
        default=False,
        description="Make the selected incremental models and seeds anew. They lose the rows that "
        "today's sources no longer give.",
    )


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
        origin = {PROJECT_KEY: str(self._project.folder), SETTINGS_KEY: self._project}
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

    manifest, translator = load_manifest(project), _Translator(project, options or AssetOptions())

    @dbt_assets(
        manifest=manifest,
        name=f"{name}_dbt_build",
        dagster_dbt_translator=translator,
        required_resource_keys={REGISTRY_KEY},
    )
    def models(
        context: dg.AssetExecutionContext, config: BuildConfig
    ) -> Iterator[Event | dg.DagsterEvent]:
        op = context.op_execution_context
        build, selected = (
            _build(op, project),
            {*op.selected_asset_keys, *op.selected_asset_check_keys},
        )
        specs = {id: s for id, s in _by_id(context.assets_def).items() if s.key in selected}
        has_built = False
        try:
            with masking(op):
                refresh = specs.keys() if config.full_refresh else ()
            results = build.run(set(specs), refresh=refresh) if specs else {}
            yield from _events(op, build, specs, results)
            has_built = bool(specs)
        finally:
            writer = EventWriter(op, {"": next(iter(context.assets_def.specs))}, batched=False)
            checks = filter(head_of, context.assets_def.check_specs)
            evaluate_stale_checks(build.registry, writer, checks, [""], not has_built)
        yield from writer.written

    graph, by_id = Graph(manifest), {spec.metadata[UNIQUE_ID]: spec for spec in models.specs}
    readers = (id for id in sorted(graph.published & by_id.keys()) if graph.artifacts([id]))
    checks = (stale_check(by_id[id], asset_name(graph.nodes[id])) for id in readers)
    added = {
        f"{STALE_CHECK}_{n}": c for n, c in enumerate(checks) if c.key not in models.check_keys
    }
    checked = _dagster.with_checks(models, added)
    return dg.Definitions(
        assets=[checked],
        jobs=[dg.define_asset_job(f"{name}_dbt", selection=[checked])],
        resources={REGISTRY_KEY: registry_resource(registry)},
    )


def rebuild(
    context: dg.OpExecutionContext, assets: dg.AssetsDefinition, stale: Sequence[Stale]
) -> Iterator[dg.DagsterEvent]:
    """Build and report a project's stale models in an op that is not theirs, or raise `Failure`."""
    names = {item.name for item in stale}
    build = _build(context, next(iter(assets.specs)).metadata[SETTINGS_KEY])
    graph, every = build.graph, _by_id(assets)
    models = {id: spec for id, spec in every.items() if isinstance(spec, dg.AssetSpec)}
    in_order = sorted(models, key=lambda id: len(graph.upstream([id])))
    writer = EventWriter(context, {id: models[id] for id in in_order}, batched=False)
    try:
        results = build.rebuild(stale)
    except DbtError as error:
        raise dg.Failure(redacted(build.registry, str(error))) from None
    # A published model that was only read keeps its head.
    read = {id for id in graph.published if asset_name(graph.nodes[id]) not in names}
    specs = {id: every[id] for id in every.keys() & results.keys() - read}
    ids: dict[object, str] = {spec.key: id for id, spec in every.items()}
    try:
        for event in _events(context, build, specs, results):
            metadata = dict(event.metadata or {})
            if isinstance(event, dg.MaterializeResult):
                version = event.data_version.value if event.data_version else context.run.run_id
                writer.materialize(ids[event.asset_key], "", version, metadata)
            else:
                assert event.asset_key and event.check_name
                spec = assets.get_spec_for_check_key(
                    dg.AssetCheckKey(event.asset_key, event.check_name)
                )
                about = event.description or ""
                writer.check(spec, "", event.passed, about, metadata, event.severity)
    finally:
        writer.flush(now=True)
        for id in specs.keys() & models.keys():
            if results[id].failed:
                writer.fail(id, "")
    yield from writer.written


def _build(context: dg.OpExecutionContext, project: Project) -> Build:
    build = Build(project, getattr(context.resources, REGISTRY_KEY), context.run.run_id)
    if not build.registry.encrypted:  # DuckDB's errors quote values, and the log is plain text.
        build.log = context.log.info
    return build


def _by_id(assets: dg.AssetsDefinition) -> dict[str, Spec]:
    """The models and tests, by dbt's unique id."""
    specs: list[Spec] = [*assets.specs, *assets.check_specs]
    return {spec.metadata[UNIQUE_ID]: spec for spec in specs if UNIQUE_ID in spec.metadata}


def _events(
    context: dg.OpExecutionContext,
    build: Build,
    specs: Mapping[str, Spec],
    results: Mapping[str, DbtResult],
) -> Iterator[Event]:
    models = {id: spec.key for id, spec in specs.items() if isinstance(spec, dg.AssetSpec)}
    checks = {id: spec.key for id, spec in specs.items() if isinstance(spec, dg.AssetCheckSpec)}
    results = {
        id: replace(r, message=redacted(build.registry, r.message)) for id, r in results.items()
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
            metadata = {"status": result.status, "dagster_dbt/failed_row_count": result.failures}
            report = CheckReport(key.name, result.blocking, result.passed, sample=result.sample)
            yield dg.AssetCheckResult(
                asset_key=key.asset_key,
                check_name=key.name,
                passed=result.passed,
                severity=dg.AssetCheckSeverity("ERROR" if result.blocking else "WARN"),
                description=escaped(result.message) or None,
                metadata=metadata | check_metadata(build.registry, report),
            )
    if any(results[id].failed for id in (*models, *checks)):
        failures = (str(result) for result in results.values() if result.failed)
        raise dg.Failure("\n".join(["These did not pass, and are not published:", *failures]))
