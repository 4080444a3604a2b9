"""Loads an asset's partitions as the one value that a parameter declares."""

from collections.abc import Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import dagster as dg

from lazy_dagster.codecs import ArtifactRef, Undeclared, is_table_type
from lazy_dagster.journal import freshness
from lazy_dagster.journal.freshness import Refs
from lazy_dagster.orchestration._dagster import running_step
from lazy_dagster.orchestration.io_manager.errors import PartitionError, listed
from lazy_dagster.orchestration.io_manager.provenance import mark_unmade
from lazy_dagster.orchestration.io_manager.shapes import reads_one
from lazy_dagster.orchestration.io_manager.step import (
    input_type,
    own_keys,
    reads_itself,
    takes_new_partitions,
)
from lazy_dagster.registry import MissingHead, Registry
from lazy_dagster.registry.provenance.sources import Source

_COLLECTIONS = frozenset({"dict", "OrderedDict", "defaultdict", "Counter", "list", "tuple", "None"})


class Input:
    """One input of an op. `refs` holds what was found, by key; `sources` has the gaps too."""

    def __init__(self, registry: Registry, context: dg.InputContext, name: str) -> None:
        self.registry, self.context, self.name = registry, context, name
        self.refs: Refs = {}
        self.sources: list[Source] = []
        self._declared: Any = Undeclared if (kind := input_type(context)) is Any else kind
        self._options = context.definition_metadata or {}
        self._narrowing = {name: self._options.get(name) for name in ("columns", "where")}

    def load_output(self, output: dg.OutputContext) -> Any:
        """What an op gave in one run."""
        partition = "/".join(output.get_identifier())
        head = self.registry.head(self.name, partition)
        if head is None:
            raise MissingHead(
                f"The op output {partition} is not in {self.registry.location}: it was never "
                "stored there, or has been collected. Run the job again from that op."
            )
        self.refs = {partition: head.ref}
        return self._one(head.ref)

    def load_asset(self) -> Any:
        """The asset's value, or those of its mapped partitions."""
        context = self.context
        keys: Sequence[str | None] = [None]
        if context.has_asset_partitions:
            keys = context.asset_partition_keys
        elif not context.has_asset_key:  # An op in a graph reads what the graph gives as an asset.
            keys = own_keys(running_step(context)) or keys
        one = reads_one(context, len(keys)) if context.has_asset_partitions else len(keys) == 1
        self._find(keys, one)
        wanted = _without_none(self._declared)
        container = (get_origin(wanted) or wanted) in (dict, Mapping, list, Sequence)
        if one and not self.refs and not (container and wanted is self._declared):
            return None
        if one and self.refs and not (container and keys != [None] and self._is_keyed(wanted)):
            return self._one(self.refs[keys[0]])
        if wanted is Undeclared:
            wanted = dict[str, Undeclared]
        elif not (container or is_table_type(wanted)):
            if len(keys) == 1:
                return self._one(self.refs[keys[0]]) if self.refs else None
            kind = context.dagster_type.display_name
            raise PartitionError(
                f"this input takes {len(keys)} partitions, which do not make one "
                f"{kind}. Annotate it as dict[str, {kind}] or list[{kind}]."
            )
        refs = {str(key): self.refs[key] for key in keys if key in self.refs}
        return self.registry.gather(refs, wanted, **self._narrowing)

    def _find(self, keys: Sequence[str | None], one: bool) -> None:
        step, allow_stale = running_step(self.context), bool(self._options.get("allow_stale"))
        # An asset that depends on itself must not build on the values that its range replaces.
        replaced = set(own_keys(step) if reads_itself(self.context) else ())
        keys = [key for key in keys if key not in replaced]
        self.refs, stale = lookup = freshness.current(self.registry, self.name, keys, allow_stale)
        is_all = takes_new_partitions(self.context)
        self.sources = freshness.sources_of(self.name, keys, lookup, is_all)
        if is_all:
            self.sources += freshness.unread(self.registry, self.name, keys)
        missing = [key for key in keys if key not in self.refs]
        if self._options.get("allow_missing_partitions") and keys != [None]:
            # A gap in history may be allowed; today's failure or a rerun is no such gap.
            today = set(own_keys(step))
            missing = [
                k for k in missing if k in stale and (one or k in today or not stale[k].is_gap)
            ]
        if missing:
            if step and any(stale[key].is_stale for key in missing if key in stale):
                mark_unmade(self.registry, step, f"it could not be made from a stale {self.name!r}")
            where = "" if keys == [None] else f" for {listed(missing)}"
            allow = ', or give the input metadata={"allow_missing_partitions": True}'
            is_absent = where and stale.keys().isdisjoint(missing)
            why = freshness.explain(
                stale, missing, f"Materialise it first{allow if is_absent else ''}."
            )
            raise MissingHead(
                f"{self.name!r} has no current value{where} in {self.registry.location}{why}"
            )

    def _one(self, ref: ArtifactRef[Any]) -> Any:
        wanted = self._declared
        if _without_none(wanted) is ArtifactRef:
            return ref
        if wanted is not _without_none(wanted) and self.registry.summary(ref).type == "None":
            return None
        return self.registry.get(ref, wanted, **self._narrowing)

    def _is_keyed(self, wanted: Any) -> bool:
        """Whether `dict[str, T]` or `list[T]` means "by partition": the one partition is a T."""
        (ref,) = self.refs.values()
        stored = self.registry.summary(ref).type
        items = get_args(wanted)[-1:]
        if stored in _COLLECTIONS:
            return items == (ArtifactRef,)
        return ref.is_table or bool(items and items[0] is not Any)


def _without_none(declared: Any) -> Any:
    if get_origin(declared) not in (Union, UnionType):
        return declared
    others = [option for option in get_args(declared) if option is not NoneType]
    return others[0] if len(others) == 1 else declared
