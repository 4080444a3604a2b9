"""Run a task's work and its checks, and commit what comes of it."""

import os
import time
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from lazy_dagster.journal import commits, contents, pauses
from lazy_dagster.journal.checkpoints import UNAVAILABLE, Address, Checkpoint, CheckReport, Files
from lazy_dagster.journal.commits import Commit
from lazy_dagster.journal.opening import ref_of
from lazy_dagster.journal.pauses import Pause
from lazy_dagster.journal.reasons import Cause, Reason, listed
from lazy_dagster.journal.record import PassRecord, Superseded
from lazy_dagster.journal.states import CheckpointState, PauseKind
from lazy_dagster.journal.tables import to_json
from lazy_dagster.plan.policies import seconds
from lazy_dagster.registry import MissingArtifact, Provenance
from lazy_dagster.registry.values.versions import with_version
from lazy_dagster.runtime import conditions
from lazy_dagster.runtime.engine.carried_files import with_files
from lazy_dagster.runtime.engine.frame import Value
from lazy_dagster.runtime.engine.halts import Due, Failed, Halt, Paused, Stopped
from lazy_dagster.runtime.engine.reads import Reads
from lazy_dagster.runtime.engine.task import Outcome, Start, Task, Work, digest
from lazy_dagster.runtime.errors import (
    CheckFailed,
    PlanPaused,
    StaleSource,
    StepTimeout,
    Stop,
)


def run_and_commit(
    record: PassRecord, reads: Reads, task: Task, work: Work, start: Start, seen: Checkpoint | None
) -> Value:
    """Give the task's value, or raise its halt. Either is committed in place of `seen`."""
    began = time.perf_counter()
    checks: tuple[CheckReport, ...] = ()

    def commit(state: CheckpointState, outcome: Outcome) -> Value:
        took = time.perf_counter() - began
        return _commit(record, reads, task, seen, state, outcome, start, checks, took)

    try:
        outcome = work(start)
        if task.node.is_versioned and task.name == task.node.name and not outcome.recalled:
            outcome = _with_version(record, task, start, outcome)
        if task.check and outcome.value is not None:
            checks = task.check(outcome.value)
    except (Superseded, Due):
        raise
    except (Halt, PlanPaused, Stop, Exception, SystemExit) as signal:
        halt = _as_halt(record, task, seen, signal)
    else:
        if blocking := [report for report in checks if report.blocking and not report.passed]:
            halt = _as_halt(record, task, seen, CheckFailed("; ".join(map(str, blocking))))
            commit(CheckpointState.BLOCKED, Outcome(outcome.value, halt.reason))
            raise halt
        try:
            return commit(CheckpointState.DONE, outcome)
        except MissingArtifact as error:  # The value is, or holds, a handle on nothing.
            halt = task.frame.failed(task.name, error)
    is_stale = isinstance(halt, Failed) and isinstance(halt.error.__cause__, StaleSource)
    cause = Cause.STALE_SOURCE if is_stale else None
    commit(CheckpointState(halt.state), Outcome(None, halt.reason, False, halt.changes, cause))
    raise halt


def hold(
    record: PassRecord,
    owner: str,
    address: Address,
    kind: PauseKind,
    reason: str,
    condition: Mapping[str, Any],
    **fields: Any,
) -> Paused:
    """Record a pause of this pass, and give the halt that carries it. `fields` are a `Pause`'s."""
    pass_ = record.pass_
    id = pauses.identity(pass_.id, address, to_json(condition))
    pause = Pause(pass_.plan, pass_.key, *address, id, owner, kind, reason, condition, time.time())
    pauses.hold(record, pause._replace(**fields))
    return Paused(reason, [address])


def _with_version(record: PassRecord, task: Task, start: Start, outcome: Outcome) -> Outcome:
    """A write's result may be the same although it has written other data."""
    assert outcome.value is not None
    files = sorted(file[0] for file in start.files.values())
    version = digest(
        task.code, to_json({**task.inputs, **start.noted}), record.pass_.partition, *files
    )
    return outcome._replace(value=with_version(record.registry.artifacts, outcome.value, version))


def _as_halt(
    record: PassRecord, task: Task, seen: Checkpoint | None, signal: BaseException
) -> Halt:
    match signal:
        case Halt():
            return signal
        case Stop():
            return Stopped(signal.reason)
        case PlanPaused():
            return _wait(record, task, signal, in_this_pass=bool(seen and not seen.redo))
    advice = _about_kept_inputs(task)
    # No fallback stands in for a value that is only waiting to be restated.
    return task.frame.failed(
        task.name, signal, final=isinstance(signal, StaleSource), advice=advice
    )


def _about_kept_inputs(task: Task) -> str:
    """Mending a source does not help a step that is handed the value from before, on every run."""
    settings = task.frame.settings
    kept = tuple(
        label
        for label, value in task.values.items()
        if (row := value.checkpoint)
        and row.finished_at < settings.began
        and (row.run_id is None or row.run_id != settings.run_id)
    )
    has_no_input = any(value.hash == UNAVAILABLE for value in task.values.values())
    if not kept or task.is_effect or has_no_input:
        return ""
    return (
        f"\nIts input {listed(kept)} was kept from an earlier run. "
        'To read it afresh, run the key with mode="fresh".'
    )


def _wait(record: PassRecord, task: Task, signal: PlanPaused, in_this_pass: bool) -> Halt:
    """Turn a step's `PlanPaused` into a pause, or into a failure once its deadline has passed."""
    frame, pass_, limit = task.frame, record.pass_, signal.deadline
    earlier = in_this_pass and pauses.find(record.registry, pass_.plan, pass_.key, task.address)
    since, polls = (earlier.since, earlier.polls + 1) if earlier else (time.time(), 0)
    deadline = None
    if limit is not None:
        deadline = limit.timestamp() if isinstance(limit, datetime) else since + seconds(limit)
        if time.time() >= deadline:
            late = StepTimeout(f"its deadline passed while {signal.reason}")
            return frame.failed(task.name, late)
    try:
        kind, condition = conditions.stored(signal.until, pass_.partition, polls)
    except TypeError as error:
        return frame.failed(task.name, error)
    about = (frame.owner(task.node), task.address, kind, str(signal.reason), condition)
    return hold(record, *about, since=since, deadline=deadline, polls=polls)


def _commit(
    record: PassRecord,
    reads: Reads,
    task: Task,
    seen: Checkpoint | None,
    state: CheckpointState,
    outcome: Outcome,
    start: Start,
    checks: tuple[CheckReport, ...],
    took: float,
) -> Value:
    frame, pass_, host = task.frame, record.pass_, task.frame.host
    ref = None if outcome.value is None else ref_of(outcome.value)
    is_done, run_id = state is CheckpointState.DONE, frame.settings.run_id
    note = outcome.note
    if note is None:
        note = "" if start.reason.cause is Cause.NOT_RUN else start.reason
    # Inner work may have been handed any file that its step has waited for.
    files: Files = host.files | start.files if host else start.files
    is_as_before = outcome.recalled and seen and ref and seen.value == ref.hash
    row = Checkpoint(
        *task.address,
        owner=frame.owner(task.node),
        state=state,
        value=ref.hash if ref else None,
        code=task.full_code,
        inputs={**task.inputs, **start.noted} if start.noted else task.inputs,
        files=contents.with_first_stamps(files, seen.files) if seen and files else files,
        checks=checks,
        note=str(note),
        cause=note.cause if isinstance(note, Reason) else outcome.cause,
        token=os.urandom(8).hex(),
        run_id=run_id,
        finished_at=time.time(),
        seconds=took,
        metadata=start.metadata or (seen.metadata if seen and is_as_before else {}),
        memo=task.memo if is_done and not outcome.recalled else None,
    )
    head = task.node.artifact if is_done and task.name == task.node.name and not host else None
    origin, sources = None, []
    reads.note_inside(frame, task.node, start.noted)
    if head:
        order = None if pass_.partition else pass_.launched_at
        where = (pass_.plan, task.name, pass_.key, pass_.number, run_id)
        origin = Provenance(*where, code=task.code, inputs=task.inputs, order=order)
        sources = reads.of(task.node, task.inputs, task.basis)
    # Losing the record of a recalled value to a power cut loses no work, so it needs no sync.
    written = (outcome.value, head, origin, sources, outcome.changes, not outcome.recalled)
    commits.commit(record, Commit(row, seen, task.basis, *written))
    if host:
        host.files.update(start.files)
    return with_files(Value(row.value or "", task.type, row, not outcome.recalled, ref), task)
