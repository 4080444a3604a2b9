"""Find a call's inputs by hash, and load them only when it has to run."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from functools import partial
from typing import Any

from lazy_dagster.journal.checkpoints import UNAVAILABLE
from lazy_dagster.plan import FromArtifact
from lazy_dagster.plan.annotations import without_none
from lazy_dagster.plan.wired import Call, Read, Wired
from lazy_dagster.runtime.engine import artifacts
from lazy_dagster.runtime.engine.engine import Engine
from lazy_dagster.runtime.engine.frame import Frame, Value
from lazy_dagster.runtime.engine.settings import Settings


class Arguments:
    """The `values` of some reads by label, and their `hashes` by parameter.

    If an artifact is unavailable, `load` raises why.
    """

    def __init__(self, engine: Engine, frame: Frame, node: Wired, reads: Iterable[Read]) -> None:
        self._engine = engine
        self.values: dict[str, Value] = {}
        self.hashes: dict[str, str] = {}
        self.problem: Exception | None = None
        self._loaders: dict[str, Callable[[], Any]] = {}
        for read in reads:
            if isinstance(read.source, FromArtifact):
                self._add_heads(node, frame, read, read.source)
            elif read.recalled and read.source not in frame.values:
                self._loaders[read.param] = partial(deepcopy, read.default)
            else:
                value = self.values[read.source] = frame.need(node, read.source)
                self.hashes[read.param] = value.hash
                self._loaders[read.param] = partial(value.load, engine.registry, read.type)

    def load(self, call: Call, context: object) -> dict[str, Any]:
        """A private copy of each value, with the context and the resources."""
        if self.problem:
            raise self.problem
        arguments = {read.param: self._loaders[read.param]() for read in call.reads}
        return arguments | injected(self._engine.settings, call, context)

    def _add_heads(self, node: Wired, frame: Frame, read: Read, source: FromArtifact) -> None:
        engine, registry = self._engine, self._engine.registry
        found, is_many, _, problem = engine.find_artifact(node, frame, source, read.type)
        if problem:
            self.problem = self.problem or problem
            self.values[f"<{source.name}>"] = Value(UNAVAILABLE, is_head=True)
            return
        self._loaders[read.param] = type(None)
        for partition, ref in found.items():
            value = Value(ref.hash, ref=ref, is_head=True)
            self.values[artifacts.label(engine.record.pass_, source, partition, is_many)] = value
            self.hashes[f"{read.param} {partition}" if is_many else read.param] = ref.hash
            self._loaders[read.param] = partial(value.load, registry, read.type)
        if is_many:
            window = {partition or "": ref for partition, ref in found.items()}
            self._loaders[read.param] = partial(registry.gather, window, without_none(read.type))


def injected(settings: Settings, call: Call, context: object) -> dict[str, Any]:
    """The arguments of a call that are not data."""
    given = settings.resources
    if missing := [name for name in call.resources.values() if name not in given]:
        raise LookupError(f"it needs the resource {missing[0]!r}. Pass it in resources=.")
    resources = {param: given[name] for param, name in call.resources.items()}
    return resources | dict.fromkeys(call.contexts, context)
