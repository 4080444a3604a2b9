"""A module's Dagster definitions. Importing this imports Dagster, so few commands do."""

import os
from contextlib import chdir
from pathlib import Path
from types import ModuleType

import dagster as dg

from lazy_dagster.cli.errors import CliError
from lazy_dagster.cli.importing import load, users_code
from lazy_dagster.cli.workspace import code_locations, dg_folder
from lazy_dagster.orchestration.config import plans_in
from lazy_dagster.orchestration.deployment import Deployment
from lazy_dagster.orchestration.registry_guard import RegistryGuard
from lazy_dagster.orchestration.resource import REGISTRY_KEY, RegistryResource
from lazy_dagster.plan import FromAsset
from lazy_dagster.registry import Registry

_FOLDER = "lazy_dagster/working_directory"


def in_workspace_file(workspace: Path) -> list[dg.Definitions]:
    """Those of its code locations. In a `dg` project, paths are relative to where `dg dev` runs."""
    with chdir(folder := dg_folder() or Path.cwd()):
        places = code_locations(workspace)
        found = [d for p in places for d in in_module(load(p.source, p.folder), p.attribute)]
    origin = dg.Definitions(metadata={_FOLDER: str(folder)})
    return [dg.Definitions.merge(each, origin) for each in found]


def registry_of(definitions: dg.Definitions, create: bool = False) -> Registry:
    """The one that these definitions use."""
    folder = definitions.metadata.get(_FOLDER)
    with chdir(str(folder.value) if folder else Path.cwd()):
        return _open_registry(definitions, create)


def _open_registry(definitions: dg.Definitions, create: bool) -> Registry:
    resource = (definitions.resources or {}).get(REGISTRY_KEY)
    if resource is None:
        return Registry(create=create)
    if isinstance(resource, RegistryResource):
        place = resource.location
        return Registry(place.get_value() if isinstance(place, dg.EnvVar) else place, create=create)
    with dg.build_resources({REGISTRY_KEY: resource}) as built:
        registry: Registry = getattr(built, REGISTRY_KEY)
        return registry  # A closed registry reopens when it is used.


def in_module(module: ModuleType, attribute: str | None) -> list[dg.Definitions]:
    """As Dagster finds them: the attribute, else a `@definitions` function, else `Definitions`."""
    if attribute and not hasattr(module, attribute):
        raise CliError(f"{module.__name__} has no attribute {attribute!r}. See workspace.yaml.")
    candidates = [getattr(module, attribute)] if attribute else vars(module).values()
    lazy = type(dg.definitions(lambda: dg.Definitions()))
    found = {id(each): each for each in candidates if isinstance(each, dg.Definitions | lazy)}
    with users_code(f"Loading the definitions of {module.__name__}"):
        loaded = [each() for each in found.values() if callable(each)]
    return loaded or [each for each in found.values() if isinstance(each, dg.Definitions)]


def guard_for(deployment: Deployment, registry: Registry) -> RegistryGuard:
    """The guard that the plan's ops have, on the instance at `$DAGSTER_HOME`."""
    plans = plans_in(deployment.definitions.resolve_asset_graph())
    specs = next(each for each in plans if each.plan.name == deployment.plan.name)
    with users_code("Opening the Dagster instance at $DAGSTER_HOME"):
        return RegistryGuard(dg.DagsterInstance.get(), registry, specs)


def instance_for(deployment: Deployment) -> dg.DagsterInstance | None:
    """The instance at `$DAGSTER_HOME`, if the plan's keys or inputs are kept there."""
    partitions = deployment.partitions_def
    dimensions = [d.partitions_def for d in getattr(partitions, "partitions_defs", ())]
    dynamic = any(isinstance(p, dg.DynamicPartitionsDefinition) for p in (partitions, *dimensions))
    sources = (source for a in deployment.plan.wiring.assets.values() for source in a.external)
    if os.environ.get("DAGSTER_HOME"):
        needed = dynamic or any(isinstance(source, FromAsset) for source in sources)
        return dg.DagsterInstance.get() if needed else None
    if dynamic:
        raise CliError(f"{deployment.plan.name} has dynamic partitions. Set DAGSTER_HOME.")
    return None
