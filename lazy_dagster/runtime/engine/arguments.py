"""Find a call's inputs by hash, and load them only when it has to run."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from functools import partial
from typing import Any

from lazy_dagster.journal.checkpoints import UNAVAILABLE
from lazy_dagster.plan import FromArtifact
from lazy_dagster.plan.annotations import without_none
from lazy_dagster.plan.sources import FromConfig, FromLastRun
from lazy_dagster.plan.wired import Call, Read, Wired
from lazy_dagster.registry.values.versions import plain_hashes
from lazy_dagster.runtime.engine import artifacts
from lazy_dagster.runtime.engine.engine import Engine
from lazy_dagster.runtime.engine.frame import Frame, Value
from lazy_dagster.runtime.engine.last_run import NO_RUN
from lazy_dagster.runtime.engine.settings import Settings


class Arguments:
    """The `values` of some reads by label, and their `hashes` by parameter.

    `other_inputs` are no arguments: the data versions of `deps=`, and that there was no last run.
    `for_approval` puts those versions among the `values`, which a yes covers. If an artifact is
    unavailable, `load` raises why.
    """

    def __init__(
        self,
        engine: Engine,
        frame: Frame,
        node: Wired,
        reads: Iterable[Read],
        for_approval: bool = False,
    ) -> None:
        self._engine, self._for_approval = engine, for_approval
        self.values: dict[str, Value] = {}
        self.hashes: dict[str, str] = {}
        self.other_inputs: dict[str, Value] = {}
        self.knows_versions = True
        self.problem: Exception | None = None
        self._loaders: dict[str, Callable[[], Any]] = {}
        for read in reads:
            if read.is_dep:
                self._add_dependency(node, frame, read.source)
            elif isinstance(read.source, FromConfig | FromLastRun):
                self._add_of_pass(frame, read, read.source)
            elif isinstance(read.source, FromArtifact):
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

    def without_versions(self, frame: Frame) -> tuple[dict[str, Value], dict[str, str]]:
        """`values` and `hashes` by content alone, which is what makes two deeds the same."""
        may_have = (v.hash for v in self.values.values() if v.is_head or frame.wiring.has_versions)
        plain = plain_hashes(self._engine.registry.artifacts, may_have)
        values = {
            label: value._replace(hash=plain[value.hash], ref=None)
            if value.hash in plain
            else value
            for label, value in self.values.items()
        }
        return values, {param: plain.get(hash, hash) for param, hash in self.hashes.items()}

    def _add_dependency(self, node: Wired, frame: Frame, source: str | FromArtifact) -> None:
        into = self.values if self._for_approval else self.other_inputs
        if isinstance(source, str):
            value = frame.need(node, source)
            into.setdefault(source, Value(value.hash, checkpoint=value.checkpoint))
            return
        find = self._engine.find_dependency
        hashes, problem, is_known = find(node, frame, source, self._for_approval)
        into |= {label: Value(hash, is_head=True) for label, hash in hashes.items()}
        self.problem, self.knows_versions = (
            self.problem or problem,
            self.knows_versions and is_known,
        )

    def _add_of_pass(self, frame: Frame, read: Read, source: FromConfig | FromLastRun) -> None:
        engine, registry, label = self._engine, self._engine.registry, str(source)
        try:
            if isinstance(source, FromConfig):
                stored = {} if frame.host else engine.record.pass_.config
                config = engine.settings.configs.of(source.name, read.type, stored)
                ref = (
                    registry.put(config.public)
                    if frame.runnable
                    else registry.stage(config.public).ref
                )
                self._loaders[read.param] = config.load
            elif frame.host:
                raise ValueError("a plan inside a step has no last run. Read it in that step.")
            elif found := engine.find_last_run(source):
                ref, given = found, engine.wiring.nodes[source.node].type
                self._loaders[read.param] = partial(
                    Value(ref.hash, given).load, registry, read.type
                )
            else:
                self.other_inputs[label] = Value(NO_RUN)
                self._loaders[read.param] = partial(deepcopy, source.default)
                return
        except ValueError as problem:
            self.problem = self.problem or problem
            self.values[label] = Value(UNAVAILABLE, is_head=True)
            return
        self.values[label] = Value(ref.hash, ref=ref, is_head=True)
        self.hashes[read.param] = ref.hash

    def _add_heads(self, node: Wired, frame: Frame, read: Read, source: FromArtifact) -> None:
        engine, registry = self._engine, self._engine.registry
        found, is_many, _, problem = engine.find_artifact(node, frame, source, read.type)
        if problem:
            self.problem = self.problem or problem
            self.values.setdefault(f"<{source.name}>", Value(UNAVAILABLE, is_head=True))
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
