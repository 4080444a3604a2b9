"""A plan's run config, and what it means for one attempt of one op."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any, get_args

import dagster as dg
from pydantic import TypeAdapter
from pydantic_core import to_json, to_jsonable_python

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.journal import passes
from lazy_dagster.journal.opening import Mode
from lazy_dagster.orchestration.assets.specs import PlanSpecs, identifier
from lazy_dagster.orchestration.input_schema import input_schema
from lazy_dagster.plan import MISSING
from lazy_dagster.registry import Registry
from lazy_dagster.runtime import Plan
from lazy_dagster.runtime.step_config import as_data

_MODE = dg.Enum("PlanMode", [dg.EnumValue(mode) for mode in get_args(Mode)])


def config_key(plan: Plan) -> str:
    """The resource that holds a plan's run config: one place, however many ops the plan has."""
    return f"{identifier(plan.name)}_run"


def names_of(plan: Plan) -> list[str]:
    """A plan's name, and then its former one if it has been renamed."""
    return [plan.name, *filter(None, [plan.wiring.root.node.was])]


def with_present_name(config: Mapping[str, Any], plan: Plan) -> dict[str, Any]:
    """The config of a run that may be older than the plan's name."""
    config = dict(config)
    for old in names_of(plan)[1:]:
        for section, new in (("resources", config_key(plan)), ("ops", op_name(plan))):
            former = identifier(old) + new.removeprefix(identifier(plan.name))
            if entries := config.get(section):
                config[section] = {new if k == former else k: v for k, v in entries.items()}
    return config


def op_name(plan: Plan) -> str:
    """The op that runs a plan, or the graph of its ops."""
    return f"{identifier(plan.name)}_steps"


def run_config(
    plan: Plan,
    *,
    mode: Mode = "auto",
    input: Any = MISSING,
    concurrency: int = 1,
    keys: list[str] | None = None,
    config: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Run config for a plan's assets.

    `input` is a value that JSON can carry, or the `ArtifactRef` of any other, or of a secret one.
    `keys` names existing launches of an unpartitioned plan. `config` is that of `Plan.run`.
    """
    own: dict[str, Any] = {"mode": mode, "concurrency": concurrency}
    if isinstance(input, ArtifactRef):
        own["input_hash"] = input.hash
    elif input is not MISSING:
        own["input"] = to_jsonable_python(input, by_alias=True)
    if keys:
        own["keys"] = keys
    if config:
        own["steps"] = as_data(plan.wiring, config)
    return {"resources": {config_key(plan): {"config": own}}}


def steps_config(config: Mapping[str, Any], plan: Plan) -> dict[str, Any]:
    """What a run's config, as it was written, gives each of a plan's steps."""
    own = ((config.get("resources") or {}).get(config_key(plan)) or {}).get("config") or {}
    names = {old: new for new, old in plan.wiring.former_names.items()}
    return {names.get(name, name): data or {} for name, data in (own.get("steps") or {}).items()}


def keys_in_runs(plan: Plan, runs: Iterable[Any]) -> set[str]:
    """The `keys` in the run config of these runs."""
    configs = (with_present_name(run.run_config, plan) for run in runs)
    resources = (config.get("resources", {}).get(config_key(plan), {}) for config in configs)
    return {key for resource in resources for key in resource.get("config", {}).get("keys", ())}


def own_config(
    config: Mapping[str, Any], plan: Plan, resources: Mapping[str, dg.ResourceDefinition]
) -> dict[str, Any]:
    """What of a run's config can change what a plan's steps do: that of resources and of its op."""
    plans = {config_key(plan), *(n for n, r in resources.items() if isinstance(r, PlanConfig))}
    own: dict[str, Any] = {}
    for section in ("resources", "ops"):
        for name, given in (config.get(section) or {}).items():
            matters = name not in plans if section == "resources" else name == op_name(plan)
            if matters and given and given.get("config") not in (None, {}):
                own.setdefault(section, {})[name] = given
    return own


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
            typed = input_schema(specs.wiring.input)
            schema["input"] = dg.Field(typed, is_required=False, description="The plan's input.")
            stored = "In its place, the hash of a value in the registry."
            schema["input_hash"] = dg.Field(str, is_required=False, description=stored)
        if configs := specs.wiring.configs:
            # None is required, since a resume has the launch's and a run may not select the step.
            steps = {
                name: dg.Field(kind.to_config_schema().as_field().config_type, is_required=False)
                for name, kind in configs.items()
            }
            schema["steps"] = dg.Field(steps, is_required=False, description="Each step's Config.")
        super().__init__(
            lambda context: context.resource_config, schema, f"How {specs.plan.name} is run."
        )
        self.specs = specs


def plans_in(asset_graph: Any) -> list[PlanSpecs]:
    """Every plan in the asset graph of some definitions, by name."""
    resources = (r for assets in asset_graph.assets_defs for r in assets.resource_defs.values())
    found = {resource.specs for resource in resources if isinstance(resource, PlanConfig)}
    return sorted((specs.within(asset_graph) for specs in found), key=lambda specs: specs.plan.name)


def plans_beside(plan: Plan, asset_graph: Any) -> list[Plan]:
    """The other plans of the definitions. Call it before a renamed plan takes over any record."""
    others = [specs.plan for specs in plans_in(asset_graph) if specs.plan.name != plan.name]
    require_former_name_free(plan, others)
    return others


def require_former_name_free(plan: Plan, others: Iterable[Plan]) -> None:
    for old, other in product(names_of(plan)[1:], others):
        if other is not plan and old in names_of(other):
            clash = "is still in the definitions" if old == other.name else "says so too"
            raise ValueError(
                f"{plan.name} has was={old!r}, but the plan {other.name!r} {clash}. Only one plan "
                "can have those records: remove the other plan, or was=."
            )


def launch_id(run: dg.DagsterRun) -> str:
    """A run shares one launch with its retries and re-executions."""
    return run.root_run_id or run.run_id


def keys_to_run(context: dg.OpExecutionContext, specs: PlanSpecs) -> Sequence[str | None]:
    """A run's partitions, the launches that its config names, or `None` for a launch of its own."""
    name, config = specs.plan.name, getattr(context.resources, config_key(specs.plan))
    if specs.partitions:
        keys = list(context.partition_keys) if context.has_partitions else []
        if not keys or set(config.get("keys", keys)) != set(keys):
            raise ValueError(f"{name} needs partitions, and takes no other keys.")
        return keys
    if "keys" not in config:
        return [None]
    for key in config["keys"] or [""]:  # A mistyped key would be a new one, with new effects.
        if not (key and passes.latest(context.resources.registry, name, key)):
            raise ValueError(
                f"{name} has no launch {key!r}. In `keys`, name launches that have run, or leave "
                "it out."
            )
    return list(config["keys"])


def input_of(config: dict[str, Any], plan: Plan, registry: Registry) -> Any:
    if "input_hash" in config:
        return registry.ref(config["input_hash"])
    if "input" in config:
        return TypeAdapter(plan.wiring.input).validate_json(to_json(config["input"]))
    return MISSING
