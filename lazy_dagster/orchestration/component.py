"""A Dagster component, so that a plan is deployed from YAML and `dg` knows about it."""

import json
import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import dagster as dg
from pydantic import BaseModel, Field

from lazy_dagster.orchestration._dagster import core_models
from lazy_dagster.orchestration.assets.options import AssetOptions
from lazy_dagster.orchestration.dbt.component import DbtComponent as DbtComponent  # For `dg`.
from lazy_dagster.orchestration.definitions import build_definitions
from lazy_dagster.runtime import Plan

_STARTER = '''\
from lazy_dagster import Context, Plan, Step


def numbers(ctx: Context) -> list[int]:
    """Replace these steps with your own."""
    return list(range(len(ctx.key)))


def total(numbers: list[int]) -> int:
    return sum(numbers)


plan = Plan({name}, Step(numbers), Step(total))
'''


class PlanParams(BaseModel):
    plan: str | None = Field(None, description="An existing plan, as module:name.")


class PlanScaffolder(dg.Scaffolder[PlanParams]):
    """Points at an existing plan, or writes a small one beside the YAML."""

    @classmethod
    def get_scaffold_params(cls) -> type[PlanParams]:
        return PlanParams

    def scaffold(self, request: dg.ScaffoldRequest[PlanParams]) -> None:
        dg.scaffold_component(request, {"plan": request.params.plan or ".plan:plan"})
        if not request.params.plan:
            name = json.dumps(request.target_path.name.replace("-", "_"))
            with (request.target_path / "plan.py").open("x") as file:
                file.write(_STARTER.format(name=name))


def _partitions(context: dg.ResolutionContext, given: Any) -> Any:
    return given if isinstance(given, str) else core_models.resolve_partitions_def(context, given)


_PARTITIONS = dg.Resolver(
    _partitions,
    model_field_type=core_models.HourlyPartitionsDefinitionModel
    | core_models.DailyPartitionsDefinitionModel
    | core_models.WeeklyPartitionsDefinitionModel
    | core_models.TimeWindowPartitionsDefinitionModel
    | core_models.StaticPartitionsDefinitionModel
    | str,
    description="As for any asset; or module:name, for a definition made in Python.",
)
_CONDITION = dg.Resolver.default(model_field_type=str, description="For every asset of the plan.")


@dg.scaffold_with(PlanScaffolder)
@dataclass
class PlanComponent(dg.Component, dg.Resolvable):
    """A lazy_dagster plan as assets, with its checks, job, resume sensor and decision job.

    `plan` is `module:name`; a module that starts with a dot is found beside the YAML file. The
    other attributes are the arguments of `build_definitions` and `AssetOptions`.
    """

    plan: str
    partitions_def: Annotated[Any, _PARTITIONS] = None
    registry: str | None = None
    ops: Literal["plan", "step"] = "plan"
    schedule: str | bool = False
    sensor: bool = True
    require_name: bool = True
    key_prefix: str = ""
    group: str | None = None
    owners: Sequence[str] = ()
    tags: Mapping[str, str] = field(default_factory=dict)
    automation_condition: Annotated[Any, _CONDITION] = None
    restate: Literal["manual", "auto"] = "manual"

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        partitions = self.partitions_def
        if isinstance(partitions, str):
            partitions = _imported(context, partitions, dg.PartitionsDefinition)
        return build_definitions(
            _imported(context, self.plan, Plan),
            partitions_def=partitions,
            registry=self.registry,
            ops=self.ops,
            options=AssetOptions(
                self.key_prefix, self.group, self.owners, self.tags, self.automation_condition
            ),
            schedule=self.schedule,
            sensor=self.sensor,
            require_name=self.require_name,
            restate=self.restate,
        )


def _imported(context: dg.ComponentLoadContext, name: str, kind: type) -> Any:
    package = context.defs_relative_module_name(context.path) if name.startswith(".") else ""
    found = pkgutil.resolve_name(package + name)
    if not isinstance(found, kind):
        raise TypeError(
            f"{name!r} is a {type(found).__name__}. Name a {kind.__name__} as module:name."
        )
    return found
