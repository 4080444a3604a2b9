"""Find a call's inputs by hash, and load them only when it has to run."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from functools import partial
from typing import Any

from lazy_dagster.plan import FromArtifact, FromAsset
from lazy_dagster.plan.annotations import is_handle, load_type
from lazy_dagster.plan.wired import Call, Read, Wired, WiredApproval
from lazy_dagster.runtime import artifacts
from lazy_dagster.runtime.artifacts import ArtifactUnavailable, Found, Stale
from lazy_dagster.runtime.checkpoints import Value
from lazy_dagster.runtime.frame import Frame
from lazy_dagster.runtime.walk import Walk


class Arguments:
    """The inputs of some reads. If an artifact is unavailable, `load` raises why."""

    def __init__(self, frame: Frame, node: Wired, reads: Iterable[Read]) -> None:
        self._walk = frame.walk
        self.inputs: dict[str, Value] = {}
        self.problem: Exception | None = None
        self._loaders: dict[str, Callable[[], Any]] = {}
        for read in reads:
            if isinstance(read.source, FromArtifact):
                self._external(read, read.source, pin=isinstance(node, WiredApproval))
            elif read.recalled and read.source not in frame.values:
                self._loaders[read.param] = partial(deepcopy, read.default)
            else:
                value = self.inputs[read.source] = frame.need(node, read.source)
                self._loaders[read.param] = partial(load, frame.walk, value, read.type)

    def load(self, call: Call, context: object) -> dict[str, Any]:
        """A private copy of each value, with the context and the resources."""
        if self.problem:
            raise self.problem
        arguments = {read.param: self._loaders[read.param]() for read in call.reads}
        return arguments | surroundings(self._walk, call, context)

    def _external(self, read: Read, source: FromArtifact, pin: bool) -> None:
        registry, pinned = self._walk.registry, self._walk.pinned
        try:
            found = pinned[source] if source in pinned else _find(self._walk, source, read.type)
        except Exception as problem:
            found = problem
        if pin:
            found = pinned.setdefault(source, found)
        if isinstance(found, Exception):
            self.problem = self.problem or found
            self.inputs[f"<{source.name}>"] = Value("unavailable")
            return
        for partition, ref in found.items():
            own = source.window is None and partition in (None, self._walk.partition)
            label = f"<{source.name}>" if own else f"<{source.name} {partition}>"
            self.inputs[label] = Value(ref.hash, ref=ref)
        if source.window is not None:
            window = {partition or "": ref for partition, ref in found.items()}
            self._loaders[read.param] = partial(registry.gather, window, read.type)
        elif found:
            (ref,) = found.values()
            self._loaders[read.param] = partial(
                load, self._walk, Value(ref.hash, ref=ref), read.type
            )
        else:
            self._loaders[read.param] = type(None)


def load(walk: Walk, value: Value, wanted: Any = Any) -> Any:
    """A fresh copy of a value, or its handle if that is what is wanted."""
    ref = value.ref or walk.registry.ref(value.hash)
    if wanted is not value.type and is_handle(wanted):
        return ref
    as_ = load_type(wanted, value.type)
    return walk.registry.get(ref, as_=None if as_ is Any else as_)


def surroundings(walk: Walk, call: Call, context: object) -> dict[str, Any]:
    """The arguments of a call that are not data."""
    given = walk.request.resources
    if missing := [name for name in call.resources.values() if name not in given]:
        raise LookupError(f"it needs the resource {missing[0]!r}. Pass it in resources=.")
    resources = {param: given[name] for param, name in call.resources.items()}
    return resources | dict.fromkeys(call.contexts, context)


def _find(walk: Walk, source: FromArtifact, wanted: Any) -> Found:
    registry, name = walk.registry, source.name
    chosen = source.partition
    partition = chosen(walk.pass_.key) if callable(chosen) else chosen or walk.partition
    partitions: list[str | None] = [partition]
    if source.window is not None:
        if partition is None:
            raise ValueError(f"a window of {name!r} needs a partitioned plan. Run it with a key.")
        partitions = list(walk.request.preceding(partition, source.window))
    load_asset = walk.request.load_asset
    found = (
        load_asset(source, partitions, wanted) if load_asset and type(source) is FromAsset else None
    )
    stale: dict[str | None, Stale] = {}
    if not isinstance(found, dict):
        name = found or name
        found, stale = artifacts.current(registry, name, partitions)
        single = source.window is None and chosen is None and partition is not None
        if single and not found and not stale and artifacts.is_unpartitioned(registry, name):
            partitions = [None]
            found, stale = artifacts.current(registry, name, partitions)
        own = name.startswith(f"{walk.pass_.plan}/") or type(source) is FromAsset
        # `allow_missing` would hide a slip for ever. Own names and assets are checked when built.
        if not (found or stale or own) and (meant := artifacts.misspelling_of(registry, name)):
            raise ArtifactUnavailable(f"{name!r} has no value at all. Did you mean {meant!r}?")
    missing = [partition for partition in partitions if partition not in found]
    if source.allow_missing:
        # A failed day is a gap in a window. Neither today's failure nor a rerun passes for one.
        missing = [p for p in missing if p in stale and (source.window is None or stale[p].redone)]
    if missing:
        raise ArtifactUnavailable(_unavailable(name, missing, stale))
    return {partition: found[partition] for partition in partitions if partition in found}


def _unavailable(name: str, missing: list[str | None], stale: dict[str | None, Stale]) -> str:
    keys = ", ".join(key for key in missing[:20] if key)
    more = f" and {len(missing) - 20} more" if len(missing) > 20 else ""
    why = next((f" ({stale[key]})" for key in missing if key in stale), "")
    return f"{name!r} has no current value{keys and ' for '}{keys}{more}{why}. Produce it first."
