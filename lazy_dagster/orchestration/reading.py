"""How an ordinary asset that names a plan's asset as an input gets its value."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args, get_origin

import dagster as dg

from lazy_dagster.orchestration.resource import REGISTRY_KEY
from lazy_dagster.orchestration.specs import HEAD_METADATA
from lazy_dagster.plan.annotations import is_handle
from lazy_dagster.plan.compat import type_name
from lazy_dagster.registry import Registry
from lazy_dagster.runtime import ArtifactUnavailable, artifacts

READER_KEY = "plan_reader"


class PlanReader(dg.IOManager):
    """Loads only what the plan's latest pass vouches for: never a key that paused or failed.

    The annotation fixes the shape. Several partitions come as a `dict[str, T]`, a `list[T]` or a
    table. With `metadata={"allow_missing": True}` an input leaves out keys with no value.
    """

    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        raise TypeError("only its plan writes this. To store an asset, use RegistryIOManager.")

    def load_input(self, context: dg.InputContext) -> Any:
        assert context.upstream_output
        declared = context.upstream_output.definition_metadata
        name = declared[HEAD_METADATA]
        keys: list[Any] = (
            [*context.asset_partition_keys] if context.has_asset_partitions else [None]
        )
        found, stale = artifacts.current(self._registry, name, keys)
        wanted = context.dagster_type.typing_type
        gaps_allowed = (context.definition_metadata or {}).get("allow_missing", False)
        if stale or (len(found) < len(keys) and not gaps_allowed):
            missing = ", ".join([str(key) for key in keys if key not in found][:20])
            why = next(iter(stale.values()), "it was never produced, or the plan left it out")
            raise ArtifactUnavailable(f"{name!r} has no current value for {missing}: {why}.")
        if keys == [None] or (len(keys) == 1 and not _holds_many(wanted, declared["type"])):
            if not (ref := found.get(keys[0])):
                return None
            return (
                ref
                if is_handle(wanted)
                else self._registry.get(ref, None if wanted is Any else wanted)
            )
        window = {str(key): found[key] for key in keys if key in found}
        return self._registry.gather(window, dict[str, Any] if wanted is Any else wanted)


def _holds_many(wanted: Any, produced: str) -> bool:
    """Whether an annotation is a container of the asset's values, not the type of one."""
    origin = get_origin(wanted)
    if origin not in (dict, Mapping, list, Sequence):
        return False
    return type_name(get_args(wanted)[-1]) == produced or not produced.startswith(origin.__name__)


@dg.io_manager(required_resource_keys={REGISTRY_KEY}, description="Reads a plan's assets.")
def plan_reader(context: dg.InitResourceContext) -> PlanReader:
    return PlanReader(context.resources.registry)
