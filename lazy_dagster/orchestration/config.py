"""A plan's run config, and what it means for one attempt of one op."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, get_args

import dagster as dg
from pydantic import TypeAdapter
from pydantic_core import to_json, to_jsonable_python

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.journal import passes
from lazy_dagster.journal.opening import Mode
from lazy_dagster.orchestration.assets.specs import PlanSpecs, identifier
from lazy_dagster.plan import MISSING
from lazy_dagster.registry import Registry
from lazy_dagster.runtime import Plan

_MODE = dg.Enum("PlanMode", [dg.EnumValue(mode) for mode in get_args(Mode)])


def config_key(plan: Plan) -> str:
    """The resource that holds a plan's run config: one place, however many ops the plan has."""
    return f"{identifier(plan.name)}_run"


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
) -> dict[str, Any]:
    """Run config for a plan's assets.

    `input` is a value that JSON can carry, or the `ArtifactRef` of any other, or of a secret one.
    `keys` names existing launches of an unpartitioned plan.
    """
    config: dict[str, Any] = {"mode": mode, "concurrency": concurrency}
    if isinstance(input, ArtifactRef):
        config["input_hash"] = input.hash
    elif input is not MISSING:
        config["input"] = to_jsonable_python(input, by_alias=True)
    if keys:
        config["keys"] = keys
    return {"resources": {config_key(plan): {"config": config}}}


def keys_in_runs(plan: Plan, runs: Iterable[Any]) -> set[str]:
    """The `keys` in the run config of these runs."""
    resources = (run.run_config.get("resources", {}).get(config_key(plan), {}) for run in runs)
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
            schema["input"] = dg.Field(dg.Any, is_required=False, description="The plan's input.")
            stored = "In its place, the hash of a value in the registry."
            schema["input_hash"] = dg.Field(str, is_required=False, description=stored)
        super().__init__(
            lambda context: context.resource_config, schema, f"How {specs.plan.name} is run."
        )
        self.specs = specs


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
