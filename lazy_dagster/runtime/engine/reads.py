"""The heads that one run of a key has read, from which the registry knows what goes stale."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping

from lazy_dagster.journal import freshness
from lazy_dagster.journal.checkpoints import UNAVAILABLE, Checkpoint
from lazy_dagster.journal.freshness import Partition, Refs
from lazy_dagster.journal.record import PassRecord, Superseded
from lazy_dagster.journal.tables import to_json
from lazy_dagster.plan import FromArtifact, Wiring
from lazy_dagster.plan.wired import Wired
from lazy_dagster.registry.provenance.sources import At, Source
from lazy_dagster.runtime.engine.frame import Frame
from lazy_dagster.runtime.engine.task import READ_INSIDE

PARTS = ("", ".choice", ".items", ".until")


class Reads:
    """A node without a head of its own reads for the nearest node around it that has one.

    What a plan inside a step reads is also noted in that step's checkpoint, as an input.
    """

    def __init__(self, wiring: Wiring, record: PassRecord) -> None:
        self._wiring, self._record = wiring, record
        self._by_head: dict[str, dict[At, Source]] = defaultdict(dict)
        self._relied_on: dict[str, dict[Partition, str | None]] = defaultdict(dict)

    def note(self, frame: Frame, node: Wired, read: Iterable[Source], allow_stale: bool) -> None:
        for source in read:
            name, partition, hash, used, _ = source
            if used and not (allow_stale or self.is_own(source)):
                self._relied_on[name].setdefault(partition or None, hash)
            if frame.host:
                label = READ_INSIDE + to_json([name, partition, allow_stale])
                frame.host.noted[label] = hash if used and hash else UNAVAILABLE
            else:
                self._by_head[self._wiring.holders.get(node.name, "")][name, partition] = source

    def note_inside(self, frame: Frame, node: Wired, inputs: Mapping[str, str]) -> None:
        """Take over what the plans inside a step have read, from the inputs of its checkpoint."""
        for label, hash in inputs.items():
            if label.startswith(READ_INSIDE):
                name, partition, allow_stale = json.loads(label.removeprefix(READ_INSIDE))
                source = Source(name, partition, hash)
                if hash == UNAVAILABLE:
                    head = self._record.registry.head(name, partition or None)
                    source = Source(name, partition, head.hash if head else None, used=False)
                self.note(frame, node, [source], allow_stale)

    def require_uncorrected(self) -> None:
        """Before an effect: have the key start over if what it read has been corrected since."""
        registry, partition = self._record.registry, self._record.pass_.partition
        for name, hashes in self._relied_on.copy().items():
            found, _ = freshness.current(registry, name, list(hashes))
            for at, hash in hashes.copy().items():
                if (at or not partition) and (at not in found or (at and found[at].hash != hash)):
                    raise Superseded(f"{name!r} was corrected meanwhile. Run the key again.")

    def of(
        self, node: Wired, inputs: Mapping[str, str], basis: Iterable[Checkpoint]
    ) -> list[Source]:
        """The sources of a node's head, with those of the choices in its `basis`."""
        found, readers = self._steps_among(inputs, is_sibling=True), [node.name]
        for row in basis:
            if row.node.endswith(".choice"):
                others = {label: hash for label, hash in row.inputs.items() if label not in inputs}
                found += self._steps_among(others, is_sibling=False)
                readers.append(row.node.partition(".")[0])
        for reader in readers:
            if read := self._by_head.get(reader):
                found += (source for source in read.copy().values() if not self.is_own(source))
        return found

    def is_own(self, source: Source) -> bool:
        """A step that reads a head of its own key means it as it stands, so that is no source."""
        is_here = source.partition == self._record.pass_.partition
        return is_here and source.name in self._wiring.heads

    def _steps_among(self, inputs: Mapping[str, str], is_sibling: bool) -> list[Source]:
        published, partition = self._wiring.published, self._record.pass_.partition
        return [
            Source(published[label].artifact or "", partition, hash, True, is_sibling)
            for label, hash in inputs.items()
            if label in published
        ]

    def inside_now(self, checkpoint: Checkpoint) -> dict[str, str]:
        """Today's hashes for the labels under which a step noted what was read inside it."""
        now, pass_ = {}, self._record.pass_
        for label, hash in checkpoint.inputs.items():
            if label.startswith(READ_INSIDE):
                name, at, allow_stale = json.loads(label.removeprefix(READ_INSIDE))
                if at or not (pass_.restating and pass_.partition):
                    found, _ = freshness.current(
                        self._record.registry, name, [at or None], allow_stale
                    )
                    hash = found[at or None].hash if found else UNAVAILABLE
                now[label] = hash
        return now

    def pinned(self, node: Wired, scope: str, source: FromArtifact) -> Refs | None:
        """While a partition is restated: the unpartitioned value that it first read."""
        record, label = self._record, f"<{source.name}>"
        if not (record.pass_.restating and record.pass_.partition):
            return None
        own = [row for part in PARTS if (row := record.rows.get((node.name + part, scope)))]
        if hash := _first_read(own, label) or _first_read(record.rows.copy().values(), label):
            return {None: record.registry.ref(hash)}
        head = record.registry.head(source.name) if source.allow_missing and own else None
        came_later = head and head.created_at.timestamp() > own[0].finished_at
        return {} if came_later else None


def _first_read(rows: Iterable[Checkpoint], label: str) -> str | None:
    hashes = (row.inputs.get(label, UNAVAILABLE) for row in rows)
    return next((hash for hash in hashes if hash != UNAVAILABLE), None)
