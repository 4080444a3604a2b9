"""Stores the outputs of assets and ops in the registry, and loads their inputs from it."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import dagster as dg
from pydantic import ConfigDict, field_validator

from lazy_dagster.codecs import ArtifactRef, CodecError
from lazy_dagster.journal.freshness import Refs
from lazy_dagster.journal.opening import ref_of
from lazy_dagster.orchestration._dagster import running_step
from lazy_dagster.orchestration.assets.specs import HEAD_METADATA
from lazy_dagster.orchestration.io_manager import provenance
from lazy_dagster.orchestration.io_manager.errors import PartitionError
from lazy_dagster.orchestration.io_manager.inputs import Input
from lazy_dagster.orchestration.io_manager.ranges import divide
from lazy_dagster.orchestration.io_manager.step import code_version, report_range, set_data_version
from lazy_dagster.orchestration.reporting.metadata import ref_metadata
from lazy_dagster.orchestration.resource import REGISTRY_KEY, checked_location
from lazy_dagster.orchestration.secrets import masking_errors
from lazy_dagster.registry import Provenance, Registry

OP_OUTPUTS = "@ops/"
"""How the names of op outputs start. Their partition keys start with the run's id."""

# Every partition of a range lists its inputs, so a longer list would grow as a square.
_MOST_INPUTS_IN_A_RANGE = 400
# What each running step has loaded, by name. Its inputs and outputs may have different managers.
_READ: WeakKeyDictionary[Any, dict[str, Refs]] = WeakKeyDictionary()
# The assets behind those values, also where they came through the ops of a graph.
_BEHIND: WeakKeyDictionary[Any, set[provenance.Read]] = WeakKeyDictionary()


# Dagster copies this docstring into each instance, so an edit changes the fingerprint of a step
# that captures one.
class RegistryIOManager(dg.ConfigurableIOManagerFactory["Manager"]):
    """Keeps assets and op outputs in a registry, exactly and under the hash of their content.

    An asset's head is named by its key, joined with slashes. Annotations choose how a value is
    stored and read. An input's metadata may hold `columns`, `where` and
    `allow_missing_partitions`; an asset's may hold `partition_expr`, the column by which a table
    is split when one run computes many partitions. `location` defaults as in `Registry()`.
    """

    model_config = ConfigDict(extra="forbid")
    location: str | None = None
    _check = field_validator("location", mode="before")(checked_location)

    def create_io_manager(self, context: dg.InitResourceContext) -> "Manager":
        """The IO manager of one run or step."""
        return Manager(Registry(self.location))

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator["Manager"]:
        manager = self.create_io_manager(context)
        with manager.registry:
            yield manager


@dg.io_manager(required_resource_keys={REGISTRY_KEY})
def registry_io_manager(context: dg.InitResourceContext) -> "Manager":
    """`RegistryIOManager` on the registry that the resource "registry" names."""
    return Manager(context.resources.registry)


def stores_in(manager: dg.ResourceDefinition | None, registry: Registry) -> bool:
    """Whether the IO manager with this definition keeps its assets in that same registry."""
    if not issubclass(getattr(manager, "configurable_resource_cls", type), RegistryIOManager):
        return manager is registry_io_manager
    with dg.build_resources({"manager": manager}) as built:
        return bool(built.manager.registry.location == registry.location)


class Manager(dg.IOManager):
    """`RegistryIOManager` at run time."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry

    def load_input(self, context: dg.InputContext) -> Any:
        """The upstream value, as the type that the input declares."""
        upstream: Any = context.upstream_output
        is_asset = context.has_asset_key or upstream.has_asset_key
        name = _head_name(context, upstream) if is_asset else _op_output_name(upstream)
        source = Input(self.registry, context, name)
        with _errors_naming(name, context):
            value = source.load_asset() if is_asset else source.load_output(upstream)
        if step := running_step(context):
            _READ.setdefault(step, {}).setdefault(name, {}).update(source.refs)
            behind = _BEHIND.setdefault(step, set())
            if is_asset:
                asset = (context if context.has_asset_key else upstream).asset_key
                behind.add(provenance.Read(asset, tuple(source.sources)))
            elif step.assets_def:
                behind.update(provenance.reads_behind(self.registry, name, *source.refs))
        return value

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        """Publish the value. The partitions of a range move together or not at all."""
        is_asset = context.has_asset_key
        name = "/".join(context.asset_key.path) if is_asset else _op_output_name(context)
        with _errors_naming(name, context):
            staged = {
                key: value if isinstance(value, ArtifactRef) else self.registry.stage(value, as_)
                for key, value, as_ in divide(context, obj)
            }
        refs = {key: ref_of(value) for key, value in staged.items()}
        self._commit(context, name, staged, refs)
        if obj is None:
            return  # The asset's work was done elsewhere, so a hash of None would hide changes.
        if len(refs) > 1:
            versions: Any = {key: ref.hash for key, ref in refs.items()}
            described: Any = {key: ref_metadata(self.registry, ref) for key, ref in refs.items()}
            report_range(context, versions, described)
            return
        (ref,) = refs.values()
        ours = ref_metadata(self.registry, ref)
        context.add_output_metadata({k: ours[k] for k in ours if k not in context.output_metadata})
        if is_asset:
            set_data_version(context, ref.hash)

    def _commit(
        self, context: dg.OutputContext, name: str, staged: dict[str | None, Any], refs: Refs
    ) -> None:
        step, made = running_step(context), self._provenance(context, list(staged))
        reads: Collection[provenance.Read] = (
            _BEHIND.get(step, ()) if step and step.assets_def else ()
        )
        sources, passed_on = {}, None
        if step and context.has_asset_key:
            provenance.declare(self.registry, step, name, context.asset_key)
            hashes = {key: ref.hash for key, ref in refs.items()}
            sources = provenance.sources_by_key(step, context.asset_key, reads, hashes)
        elif reads:
            passed_on = provenance.stage_reads(self.registry, reads)
        with self.registry.catalog.write() as tx:
            for key, value in staged.items():
                self.registry.commit(tx, value, name, key, made[key], sources=sources.get(key, ()))
                if passed_on:
                    self.registry.commit(tx, passed_on, name + provenance.READS_SUFFIX, key)

    def _provenance(
        self, context: dg.OutputContext, keys: list[str | None]
    ) -> dict[str | None, Provenance]:
        step = running_step(context)
        if step is None:
            return dict.fromkeys(keys, Provenance())
        shared: dict[str, str] = {}
        keyed: dict[str, Refs] = {}
        for name, refs in _READ.get(step, {}).items():
            if len(keys) > 1 and (refs.keys() == set(keys) or len(refs) > _MOST_INPUTS_IN_A_RANGE):
                keyed[name] = refs
            else:
                shared |= {_label(name, key): ref.hash for key, ref in refs.items()}
        return {
            key: Provenance(
                step=context.step_key,
                run_id=context.run_id,
                code=code_version(context),
                inputs=shared | {_label(n, key): r[key].hash for n, r in keyed.items() if key in r},
            )
            for key in keys
        }


def _head_name(context: dg.InputContext, upstream: Any) -> str:
    """A plan's asset names its head, which a key prefix does not change."""
    declared = upstream and (upstream.definition_metadata or {}).get(HEAD_METADATA)
    return declared or "/".join((context if context.has_asset_key else upstream).asset_key.path)


def _op_output_name(output: dg.OutputContext) -> str:
    return f"{OP_OUTPUTS}{output.step_key.partition('[')[0]}.{output.name}"


def _label(name: str, partition: str | None) -> str:
    return f"<{name} {partition}>" if partition else f"<{name}>"


@contextmanager
def _errors_naming(name: str, context: dg.InputContext | dg.OutputContext) -> Iterator[None]:
    with masking_errors(running_step(context)):
        try:
            yield
        except (CodecError, PartitionError) as error:
            raise type(error)(f"{name}: {error}") from error
