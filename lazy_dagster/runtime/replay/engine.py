"""The engine, taking from a past pass all that a replacement does not change."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.journal import contents, freshness, scopes
from lazy_dagster.journal.checkpoints import UNAVAILABLE, Address, Checkpoint
from lazy_dagster.journal.freshness import Lookup, Partition
from lazy_dagster.journal.record import PassRecord
from lazy_dagster.journal.states import CheckpointState
from lazy_dagster.plan import FromArtifact, Wiring
from lazy_dagster.plan.sources import FromLastRun
from lazy_dagster.plan.wired import Wired, WiredApproval, WiredRoute, WiredStep
from lazy_dagster.runtime import files
from lazy_dagster.runtime.context import Context
from lazy_dagster.runtime.engine import artifacts, last_run
from lazy_dagster.runtime.engine.artifacts import Found
from lazy_dagster.runtime.engine.decide import what_changed
from lazy_dagster.runtime.engine.dependencies import Versions
from lazy_dagster.runtime.engine.engine import Engine
from lazy_dagster.runtime.engine.frame import Frame, Value
from lazy_dagster.runtime.engine.halts import Failed, Paused, Rejected, Stopped
from lazy_dagster.runtime.engine.reads import PARTS
from lazy_dagster.runtime.engine.settings import Settings
from lazy_dagster.runtime.engine.task import Outcome, Start, Task, Work
from lazy_dagster.runtime.errors import ArtifactUnavailable, PlanPaused
from lazy_dagster.runtime.nesting import INSIDE_REPLAY
from lazy_dagster.runtime.nodes.root import RUNNERS
from lazy_dagster.runtime.replay.past import Past, taken
from lazy_dagster.runtime.replay.scratch import Scratch
from lazy_dagster.runtime.result import PlanFailed

_CHOICES = PARTS[1:]
_HALTS = {
    CheckpointState.PAUSED: Paused,
    CheckpointState.STOPPED: Stopped,
    CheckpointState.REJECTED: Rejected,
}


class ReplayEngine(Engine):
    """`new` names the nodes that are replacements. `original` is the plan without them.

    It gathers the steps that `ran`, and the effects and approvals at which it was `held`.
    """

    registry: Scratch

    def __init__(
        self,
        settings: Settings,
        record: PassRecord,
        past: Past,
        original: Wiring,
        new: Collection[str],
    ) -> None:
        super().__init__(settings, record, RUNNERS)
        self.past, self.original, self.new = past, original, new
        self.ran: list[Address] = []
        self.held: dict[Address, str] = {}

    def resolve(self, task: Task, work: Work) -> Value:
        """End a task as it did in the past pass, if its inputs are as they were."""
        node, host, row = task.node, task.frame.host, self.past.rows.get(task.address)
        is_step = isinstance(node, WiredStep) and task.name == node.name
        acts = task.is_effect or task.overwrites or isinstance(node, WiredApproval)
        is_choice = task.name.endswith(_CHOICES) and row is not None and row.is_done
        # Inside a step that runs, all runs again but for its effects and approvals.
        as_before = acts if host else (acts or is_step or is_choice) and node.name not in self.new
        if row and as_before and (row := self._if_unchanged(task, row)):
            past_verdicts = row.checks
            task = task._replace(code=row.code, checks_code="", check=lambda _: past_verdicts)
            return super().resolve(task._replace(memo=None), partial(self._recall, task, row, acts))
        if acts:
            return super().resolve(task, partial(self._hold, task))
        if is_step and not host and task.frame.may_run(node):
            self.ran.append(task.address)
        return super().resolve(task, work)

    def find_artifact(self, node: Wired, frame: Frame, source: FromArtifact, kind: Any) -> Found:
        """The values that the pass read. The heads that were current then fill the gaps."""
        scope, real = frame.scope, self.registry.real
        rows = (self.past.rows.get((node.name + part, scope)) for part in PARTS)
        given = {label: hash for row in rows if row for label, hash in row.inputs.items()}
        was_reached = (node.name, scope) in self.past.rows
        before = self.original.nodes.get(node.name) if was_reached else None
        keeps_gaps = source.allow_missing and before and source in [r.source for r in before.reads]
        read = given if keeps_gaps else self.past.inputs | given

        def current(name: str, partitions: Sequence[Partition], is_many: bool) -> Lookup:
            label = partial(artifacts.label, self.past.pass_, source, is_many=is_many)
            hashes = {p: read.get(label(p)) for p in partitions}
            if UNAVAILABLE in hashes.values():
                raise ArtifactUnavailable(f"{name!r} had no value during that pass.")
            gaps = [] if keeps_gaps else [p for p, hash in hashes.items() if hash is None]
            heads = freshness.heads_of(self.registry, name, gaps)
            as_of = self.registry.as_of
            found, refused = freshness.judge(real, name, gaps, heads, as_of, source.allow_stale)
            found |= {p: self.registry.ref(hash) for p, hash in hashes.items() if hash}
            return found, refused

        return artifacts.find(self.settings, real, self.past.pass_, source, kind, current)._replace(
            sources=()
        )

    def find_last_run(self, source: FromLastRun) -> ArtifactRef[Any] | None:
        past = self.past
        found = last_run.find(self.settings, self.registry.real, past.pass_, past.rows, source)
        return found and self.registry.ref(found.hash)

    def find_dependency(
        self, node: Wired, frame: Frame, source: FromArtifact, for_approval: bool
    ) -> Versions:
        """No value is loaded, so there is nothing to take from the past."""
        return Versions({}, is_known=False)

    def context(self, frame: Frame, step: str) -> Context:
        live = vars(super().context(frame, step))
        live["_stored_partitions"] = self.stored_partitions(self.registry.real)
        return _PastContext(**live, _read=self.past.files, _ended=self.past.ended)

    def _if_unchanged(self, task: Task, row: Checkpoint) -> Checkpoint | None:
        """Only the plan's own values count: edited code, files and heads are as they were."""
        own = {label: value.hash for label, value in task.values.items() if not value.is_head}
        then = row._replace(code=task.code, files={}, inputs=self.past.values_at(row, own))
        if what_changed(task._replace(inputs=own, files={}), then, self):
            return None
        if not isinstance(task.node, WiredRoute):
            return row
        position = taken(self.past.rows, task.node, row.scope)
        return None if position is None else row._replace(value=self.registry.put(position).hash)

    def _recall(self, task: Task, row: Checkpoint, acts: bool, _: Start) -> Outcome:
        if row.state is CheckpointState.FAILED:
            raise task.frame.failed(task.name, row.note, final=acts)
        if halt := _HALTS.get(row.state):
            raise halt(row.note)
        value = self.stored(row.value) if row.value else None
        if row.value and not value:
            number = self.past.pass_.number
            problem = f"its value in pass {number} was collected. Replay a later one."
            raise task.frame.failed(task.name, problem, final=True)
        return Outcome(value, "", recalled=True)

    def _hold(self, task: Task, _: Start) -> Outcome:
        """What comes after an effect or a yes may depend on it, so the replay ends here."""
        host, scope = task.frame.host, task.frame.scope
        deed = "ask a person" if isinstance(task.node, WiredApproval) else "be performed"
        subject = f"its {task.name!r} in {scope}" if host else "it"
        reason = f"{subject} would {deed}"
        if task.address in self.past.rows:
            reason += ", and not as it was before"
        self.held[host.name if host else task.name, scopes.declared(scope)] = reason
        raise Paused(reason)


@dataclass(eq=False, repr=False)
class _PastContext(Context):
    """Of a file only the hash is on record, so a replay reads it only if it is still the same."""

    _read: dict[str, str] = field(default_factory=dict)
    _ended: float = 0.0

    def __setstate__(self, state: dict[str, Any]) -> None:
        """It has reached an isolated step's process, which is part of the replay too."""
        vars(self).update(state)
        INSIDE_REPLAY.set(True)

    def wait_for_file(self, path: str | os.PathLike[str], **options: Any) -> Path:
        full = os.path.abspath(path)
        if full not in self._read:
            if not os.path.exists(full) or os.stat(full).st_ctime > self._ended:
                raise PlanPaused(f"{os.fspath(path)} had not arrived during that pass")
            return super().wait_for_file(path, **options)
        if contents.content_hash(full, self.registry) != self._read[full]:
            problem = (
                f"{full} is no longer the file that pass {self.pass_} read. Put that one back."
            )
            raise Failed(PlanFailed(self.plan, self.step, self.key, problem), final=True)
        self.files[full] = [self._read[full], files.stamp(full) or ""]
        return Path(full)
