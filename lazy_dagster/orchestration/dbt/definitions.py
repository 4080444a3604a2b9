"""A dbt project as Dagster definitions, and the way back from definitions to the project."""

from pathlib import Path

import dagster as dg

from lazy_dagster.orchestration.assets.options import AssetOptions
from lazy_dagster.orchestration.dbt.project import SETTINGS_KEY, Folder, Project, Vars
from lazy_dagster.orchestration.resource import RegistryLike


def build_dbt_definitions(
    project_dir: Folder,
    *,
    registry: RegistryLike = None,
    target: str | None = None,
    vars: Vars | None = None,
    options: AssetOptions | None = None,
) -> dg.Definitions:
    """An asset `project/model` for each model, a check for each test, and a job `project_dbt`.

    The assets are unpartitioned and read every partition of their sources, so a backfill starts
    dbt once. The project is parsed now, unless it has not changed since it last was. Give the
    same `registry` and `options` as to `build_definitions`, and merge the two results. Every build
    has the same `vars`, including those that restate or check the models.
    """
    project = Project(project_dir, target, vars)

    from lazy_dagster.orchestration.dbt.assets import definitions_of

    return definitions_of(project, registry, options)


def dbt_projects(definitions: dg.Definitions) -> list[Path]:
    """The folder of each dbt project in these definitions."""
    return sorted({project.folder for project in projects_in(definitions)})


def projects_in(definitions: dg.Definitions) -> list[Project]:
    """Each dbt project, with the target and vars that these definitions build it with."""
    described = (spec.metadata for spec in definitions.resolve_all_asset_specs())
    projects = dict.fromkeys(m[SETTINGS_KEY] for m in described if SETTINGS_KEY in m)
    return sorted(projects, key=lambda project: (project.folder, project.target))
