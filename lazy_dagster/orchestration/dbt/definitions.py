"""A dbt project as Dagster definitions, and the way back from definitions to the project."""

from pathlib import Path

import dagster as dg

from lazy_dagster.orchestration.assets.options import AssetOptions
from lazy_dagster.orchestration.dbt.project import PROJECT_KEY, TARGET_KEY, Folder, Project
from lazy_dagster.orchestration.resource import RegistryLike


def build_dbt_definitions(
    project_dir: Folder,
    *,
    registry: RegistryLike = None,
    target: str | None = None,
    options: AssetOptions | None = None,
) -> dg.Definitions:
    """An asset `project/model` for each model, a check for each test, and a job `project_dbt`.

    The assets are unpartitioned and read every partition of their sources, so a backfill starts
    dbt once. The project is parsed now, unless it has not changed since it last was. Give the
    same `registry` and `options` as to `build_definitions`, and merge the two results.
    """
    project = Project(project_dir, target)

    from lazy_dagster.orchestration.dbt.assets import definitions_of

    return definitions_of(project, registry, options)


def dbt_projects(definitions: dg.Definitions) -> list[Path]:
    """The folder of each dbt project in these definitions."""
    return sorted({folder for folder, _ in dbt_targets(definitions)})


def dbt_targets(definitions: dg.Definitions) -> list[tuple[Path, str]]:
    """The folder of each dbt project, with the target that these definitions build."""
    described = (spec.metadata for spec in definitions.resolve_all_asset_specs())
    return sorted({(Path(m[PROJECT_KEY]), m[TARGET_KEY]) for m in described if PROJECT_KEY in m})
