"""A plan's run config, and what it means for one attempt of one op."""

from dataclasses import dataclass, replace
from typing import Any, get_args

import dagster as dg
from pydantic import TypeAdapter
from pydantic_core import to_json, to_jsonable_python

from lazy_dagster.orchestration._dagster import HIDDEN_TAG_PREFIX
from lazy_dagster.orchestration.specs import PlanSpecs, identifier
from lazy_dagster.plan import MISSING
from lazy_dagster.runtime import Plan, Request
from lazy_dagster.runtime.passes import Mode

_MODE = dg.Enum("PlanMode", [dg.EnumValue(mode) for mode in get_args(Mode)])


def config_key(plan: Plan) -> str:
    """The resource that holds a plan's run config: one place, however many ops the plan has."""
    return f"{identifier(plan.name)}_run"


def run_config(
    plan: Plan,
    *,
    mode: Mode = "auto",
    input: Any = MISSING,
    concurrency: int = 1,
    keys: list[str] | None = None,
) -> dict[str, Any]:
    """Run config for a plan's assets. `keys` names existing launches of an unpartitioned plan."""
    config: dict[str, Any] = {"mode": mode, "concurrency": concurrency}
    if input is not MISSING:
        config["input"] = to_jsonable_python(input, by_alias=True)
    if keys:
        config["keys"] = keys
    return {"resources": {config_key(plan): {"config": config}}}


class PlanConfig(dg.ResourceDefinition):
    """The resource whose value is a plan's run config."""

    def __init__(self, specs: PlanSpecs) -> None:
        about = "auto joins unfinished work or starts over; resume only joins; fresh starts over."
        schema = {
            "mode": dg.Field(_MODE, default_value="auto", description=about),
            "concurrency": dg.Field(int, default_value=1, description="How many keys run at once."),
            "keys": dg.Field([str], is_required=False, description="The launches to resume."),
        }
        if specs.wiring.input is not MISSING:
            schema["input"] = dg.Field(dg.Any, is_required=False, description="The plan's input.")
        super().__init__(
            lambda context: context.resource_config, schema, f"How {specs.plan.name} is run."
        )
        self.specs = specs


@dataclass(frozen=True)
class Launch:
    """What a run asks of a plan. A run shares one launch with its retries and re-executions."""

    id: str
    mode: Mode
    keys: list[Any]
    input: Any
    concurrency: int
    opened: bool = False

    @classmethod
    def of(cls, context: dg.OpExecutionContext, plan: Plan, partitioned: bool) -> "Launch":
        """Only a launch's first op to get here may open a pass. All after it join."""
        config = getattr(context.resources, config_key(plan))
        keys: list[Any] = config.get("keys", [None])
        if partitioned:
            chosen = list(context.partition_keys) if context.has_partitions else []
            if not chosen or set(config.get("keys", chosen)) != set(chosen):
                raise ValueError(f"{plan.name} needs partitions, and takes no other keys.")
            keys = chosen
        id = context.run.root_run_id or context.run.run_id
        launch = cls(id, config["mode"], keys, config.get("input", MISSING), config["concurrency"])
        root = context.instance.get_run_by_id(id)
        opener, _, key = (root.tags.get(_tag(plan.name), "") if root else id).partition(" ")
        if opener != id:
            return launch
        return replace(
            launch, mode="resume", keys=[key] if key else keys, input=MISSING, opened=True
        )

    def open(self, request: Request, instance: dg.DagsterInstance) -> list[str]:
        """Open or join the pass of each key, and note on the launch's first run that it is done."""
        value, unnamed = self.input, self.keys == [None]
        if value is not MISSING:
            value = TypeAdapter(request.wiring.input).validate_json(to_json(value))
        newest = unnamed and self.mode == "resume" and not self.opened
        keys = request.open(self.keys, input=value, launch=None if newest else self.id)
        if not self.opened:
            note = f"{self.id} {keys[0]}" if unnamed else self.id
            instance.add_run_tags(self.id, {_tag(request.wiring.name): note})
        return keys


def _tag(plan: str) -> str:
    return f"{HIDDEN_TAG_PREFIX}opened_{identifier(plan)}"
