"""Find the plans in some definitions, with what it takes to run them outside a Dagster run."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import dagster as dg

from lazy_dagster.orchestration.config import plans_beside, plans_in
from lazy_dagster.orchestration.ops.loading import AssetLoader, partitions_in
from lazy_dagster.orchestration.resource import REGISTRY_KEY, with_dependencies
from lazy_dagster.orchestration.secrets import remember_env_vars
from lazy_dagster.registry import Registry
from lazy_dagster.runtime import Plan
from lazy_dagster.runtime.partitions.calendars import Partitions, calendar_of


@dataclass(frozen=True)
class Deployment:
    """A plan as some definitions run it."""

    plan: Plan
    partitions_def: Partitions | None
    definitions: dg.Definitions

    @contextmanager
    def options(
        self,
        instance: dg.DagsterInstance | None = None,
        *,
        registry: Registry | None = None,
        resources: Collection[str] | None = None,
    ) -> Iterator[dict[str, Any]]:
        """The `registry` of a `Request`, and the options that come from the definitions.

        Dynamic partitions, and assets that Dagster's default IO manager keeps, need the `instance`.
        `registry` replaces that of the definitions. `resources` names the only ones to start.
        """
        repository = self.definitions.get_repository_def()
        beside = plans_beside(self.plan, repository.asset_graph)
        offered: dict[str, Any] = dict(repository.get_top_level_resources())
        remember_env_vars(offered)
        if registry:
            offered[REGISTRY_KEY] = dg.ResourceDefinition.hardcoded_resource(registry)
        if resources is None:
            resources = {name for a in self.plan.wiring.assets.values() for name in a.resources}
        chosen = with_dependencies(offered, [REGISTRY_KEY, *resources])
        with (
            dg.build_resources(chosen, instance) as built,
            repository.get_asset_value_loader(instance) as values,
        ):
            opened = getattr(built, REGISTRY_KEY)
            yield {
                "registry": opened,
                "partitions": self.partitions_def and calendar_of(self.partitions_def, instance),
                "resources": {name: getattr(built, name) for name in resources},
                "load_asset": AssetLoader(
                    opened, repository.asset_graph, offered, values.load_asset_value, instance
                ),
                "asset_partitions": partitions_in(repository.asset_graph, instance),
                "beside": beside,
            }


def deployments(definitions: dg.Definitions) -> list[Deployment]:
    """Every plan in the definitions, by name, however they were put together."""
    found = plans_in(definitions.resolve_asset_graph())
    return [Deployment(specs.plan, specs.partitions, definitions) for specs in found]
