"""A Dagster component, so that a dbt project over the registry is deployed from YAML."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

import dagster as dg
from pydantic import BaseModel, Field

from lazy_dagster.orchestration.assets.options import AssetOptions
from lazy_dagster.orchestration.dbt.definitions import build_dbt_definitions

_CONDITION = dg.Resolver.default(model_field_type=str, description="For every model.")


class DbtParams(BaseModel):
    project: str = Field(description="The dbt project's folder, from the root of the dg project.")


class DbtScaffolder(dg.Scaffolder[DbtParams]):
    """Points at an existing dbt project."""

    @classmethod
    def get_scaffold_params(cls) -> type[DbtParams]:
        return DbtParams

    def scaffold(self, request: dg.ScaffoldRequest[DbtParams]) -> None:
        dg.scaffold_component(request, {"project": request.params.project})


@dg.scaffold_with(DbtScaffolder)
@dataclass
class DbtComponent(dg.Component, dg.Resolvable):
    """A dbt-duckdb project that reads and publishes lazy_dagster artifacts, as assets and checks.

    `project` is its folder, relative to the root of the dg project. The other attributes are the
    arguments of `build_dbt_definitions` and `AssetOptions`.
    """

    project: str
    registry: str | None = None
    target: str | None = None
    vars: dict[str, Any] | None = None
    key_prefix: str = ""
    group: str | None = None
    owners: Sequence[str] = ()
    tags: Mapping[str, str] = field(default_factory=dict)
    automation_condition: Annotated[Any, _CONDITION] = None

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return build_dbt_definitions(
            context.project_root / self.project,
            registry=self.registry,
            target=self.target,
            vars=self.vars,
            options=AssetOptions(
                self.key_prefix, self.group, self.owners, self.tags, self.automation_condition
            ),
        )
