"""Whether an effect's arguments are those that a record was sent with."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from lazy_dagster.codecs import CodecError
from lazy_dagster.journal.effects import Effect
from lazy_dagster.journal.reasons import is_among
from lazy_dagster.plan.annotations import load_type
from lazy_dagster.plan.wired import WiredStep
from lazy_dagster.registry import MissingArtifact
from lazy_dagster.runtime.engine.task import Task


class EffectArguments:
    """`hashes` are by parameter, and those of `task` by source."""

    def __init__(self, task: Task, step: WiredStep, hashes: Mapping[str, str]) -> None:
        self.task, self.step, self.hashes = task, step, hashes
        self.registry = task.frame.settings.registry

    def match(self, effect: Effect) -> bool:
        """Renaming a source or a parameter changes nothing, nor does a new field with a default."""
        if effect.deed is None and effect.inputs == self.task.hashes:  # Format 1 names sources.
            return True
        if len(effect.inputs) != len(self.hashes):
            return False
        if effect.deed and _partitions(effect.inputs) != _partitions(self.hashes):
            return False
        return is_among(self.hashes, effect.inputs) or is_among(self.hashes, self._reread(effect))

    def hashes_without_defaults(self) -> Iterator[str]:
        """So that a model can gain a field between a message and its reminder."""
        from pydantic import TypeAdapter

        for value in self.task.values.values():
            hash = value.hash
            if not value.handle(self.registry).is_table:
                with suppress(Exception):  # Pydantic does not know its type.
                    loaded = value.load(self.registry)
                    plain = TypeAdapter(value.type).dump_python(loaded, exclude_defaults=True)
                    hash = self.registry.stage(plain).ref.hash
            yield hash

    def _reread(self, effect: Effect) -> dict[str, str]:
        """The hashes that an effect's arguments have when they are read as today's types."""
        hashes, reads = dict(effect.inputs), self.step.call.reads
        unmatched = [label for label in hashes if label not in self.hashes]
        for read in (read for read in reads if read.param in self.hashes):
            source = self.task.values.get(read.source) if isinstance(read.source, str) else None
            declared = load_type(read.type, source.type) if source else read.type
            for label in [read.param] if read.param in hashes else unmatched:
                now = self.hashes[read.param]
                if hashes[label] != now and self._hash_as(hashes[label], declared) == now:
                    hashes[label] = now
        return hashes

    def _hash_as(self, hash: str, declared: Any) -> str | None:
        with suppress(CodecError, MissingArtifact):
            if not (ref := self.registry.ref(hash)).is_table:
                return self.registry.stage(
                    self.registry.get(ref, as_=declared), as_=declared
                ).ref.hash
        return None


def _partitions(hashes: Mapping[str, str]) -> list[str]:
    """The keys of the windows among some arguments, which no rename changes."""
    return sorted(label.partition(" ")[2] for label in hashes)
