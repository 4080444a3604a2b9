"""The one decision: keep a task's checkpoint, reuse an earlier value, or run the task.

A run, `why` and a replay all ask it. It writes nothing, and reads nothing but its arguments.
"""

import os
from collections.abc import Collection, Iterable, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.journal import contents
from lazy_dagster.journal.checkpoints import Checkpoint, Files
from lazy_dagster.journal.reasons import Cause, Reason, changed_inputs
from lazy_dagster.journal.states import CheckpointState
from lazy_dagster.runtime.engine.project_files import moved
from lazy_dagster.runtime.engine.task import COVERED, Task

_UNFINISHED = {
    CheckpointState.FAILED: Cause.FAILED,
    CheckpointState.PAUSED: Cause.PAUSED,
    CheckpointState.BLOCKED: Cause.BLOCKED,
}


class Action(Enum):
    KEEP = auto()
    REUSE = auto()
    RUN = auto()


class Decision(NamedTuple):
    """`source` is the checkpoint to keep, or whose `value` to reuse. `reason` says why not keep."""

    action: Action
    reason: Reason
    source: Checkpoint | None = None
    value: ArtifactRef[Any] | None = None


class Facts(Protocol):
    """What is costly to find out, and so is asked only when the decision hangs on it."""

    def changed_files(self, files: Files) -> Collection[str]: ...
    def moved_head(self, task: Task, checkpoint: Checkpoint) -> ArtifactRef[Any] | None: ...
    def read_inside(self, checkpoint: Checkpoint) -> Mapping[str, str]: ...
    def remembered(self, memo: str) -> Iterable[Checkpoint]: ...
    def stored(self, hash: str) -> ArtifactRef[Any] | None: ...


def decide(task: Task, seen: Checkpoint | None, facts: Facts) -> Decision:
    """`seen` is the task's checkpoint in this pass, if it has one."""
    reason = _why_not_kept(task, seen, facts) if seen else Reason(Cause.NOT_RUN)
    if reason is None:
        if seen and (head := facts.moved_head(task, seen)):
            return Decision(Action.REUSE, Reason(Cause.HEAD_MOVED), seen, head)
        return Decision(Action.KEEP, Reason(Cause.UNCHANGED), seen)
    # A new pass runs a step again unless it is pure. New checks alone never do.
    is_valid = reason.cause in (Cause.CHECKS_CHANGED, Cause.NEW_PASS)
    source = seen if is_valid and seen and seen.is_done and (task.memo or not seen.redo) else None
    if source is None and task.memo:
        newest_first = facts.remembered(task.memo)
        source = next((row for row in newest_first if not what_changed(task, row, facts)), None)
    if source and source.value and (value := facts.stored(source.value)):
        return Decision(Action.REUSE, reason, source, value)
    return Decision(Action.RUN, reason)


def what_changed(task: Task, checkpoint: Checkpoint, facts: Facts) -> Reason | None:
    """How what the task would be made from differs from what the checkpoint was made from."""
    if checkpoint.inputs != task.inputs:
        now = {**task.inputs, **facts.read_inside(checkpoint)}
        if any(label.startswith(COVERED) for label in checkpoint.inputs):
            now |= {COVERED + label: value.hash for label, value in task.covers().items()}
        if labels := changed_inputs(checkpoint.inputs, now):
            return Reason(Cause.INPUT_CHANGED, labels)
    if checkpoint.code.partition("+")[0] != task.code:
        return Reason(Cause.CODE_CHANGED)
    if checkpoint.files or task.files:
        own = {path: file for path, file in checkpoint.files.items() if path not in task.files}
        given = contents.differing(checkpoint.files, task.files, checkpoint.finished_at)
        if paths := [*given, *facts.changed_files(moved(own, task.node))]:
            return Reason(Cause.FILE_CHANGED, tuple(map(os.path.basename, paths)))
    return None


def _why_not_kept(task: Task, seen: Checkpoint, facts: Facts) -> Reason | None:
    if unfinished := _UNFINISHED.get(seen.state):
        return Reason(unfinished)
    if seen.is_done and not seen.value and task.needs_value:
        return Reason(Cause.VALUE_NEEDED)
    if change := what_changed(task, seen, facts):
        return change
    if seen.code != task.full_code:
        return Reason(Cause.CHECKS_CHANGED)
    return Reason(Cause.NEW_PASS) if seen.redo else None
