"""One run of one key: give each node its value, from a checkpoint or by running it."""

import time
from collections import ChainMap, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import Any, TypeVar

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.journal import checkpoints, commits, contents, freshness
from lazy_dagster.journal.checkpoints import Address, Checkpoint, Files
from lazy_dagster.journal.effects import Effect
from lazy_dagster.journal.freshness import Lookup, Partition
from lazy_dagster.journal.reasons import Cause, Reason
from lazy_dagster.journal.record import PassRecord, Superseded, lock_name
from lazy_dagster.journal.states import CheckpointState, Restating
from lazy_dagster.plan import MISSING, FromArtifact
from lazy_dagster.plan.nodes import is_effect_or_approval
from lazy_dagster.plan.sources import DATA_VERSIONS, FromLastRun
from lazy_dagster.plan.wired import INPUT, Wired, WiredApproval, WiredChain
from lazy_dagster.registry import Head, MissingArtifact, Registry
from lazy_dagster.registry.provenance import sources
from lazy_dagster.runtime import nesting, tracing
from lazy_dagster.runtime.context import Context
from lazy_dagster.runtime.engine import artifacts, last_run
from lazy_dagster.runtime.engine.artifacts import Found
from lazy_dagster.runtime.engine.carried_files import with_files
from lazy_dagster.runtime.engine.commit import run_and_commit
from lazy_dagster.runtime.engine.decide import Action, Decision, decide
from lazy_dagster.runtime.engine.dependencies import Versions, versions_of
from lazy_dagster.runtime.engine.frame import Frame, Value
from lazy_dagster.runtime.engine.halts import (
    Due,
    Failed,
    Halt,
    Overtaken,
    Refused,
    Rejected,
    Stopped,
)
from lazy_dagster.runtime.engine.partitionings import stored_partitioning
from lazy_dagster.runtime.engine.reads import Reads
from lazy_dagster.runtime.engine.reports import Reports
from lazy_dagster.runtime.engine.settings import Settings
from lazy_dagster.runtime.engine.task import Outcome, Start, Task, Work
from lazy_dagster.runtime.errors import ArtifactUnavailable

T = TypeVar("T")
Runners = Mapping[type[Wired], Callable[["Engine", Any, Frame], Value]]
"""For each kind of node, the function that runs it."""


class Engine:
    """`reached` collects the effects that this run came to, whether or not it ran them.

    `owed` holds the assets that still have to run, although their values were known. `early` has
    the nodes that came to an approval before a parallel node had given a value that it covers.
    """

    def __init__(self, settings: Settings, record: PassRecord, runners: Runners) -> None:
        self.settings, self.record, self._runners = settings, record, runners
        self.registry, self.wiring = settings.registry, settings.wiring
        self.partition = record.pass_.partition or None
        self.reports = Reports(settings)
        self.reached: set[tuple[str, str]] = set()
        self.owed: dict[str, Due] = {}
        self.early: set[Address] = set()
        # The items that it has come to, by an effect's id and the step that its map runs inside.
        self.items: dict[tuple[str, str], set[str]] = defaultdict(set)
        # What the accounting of effects has worked out once for this run, by effect or by step.
        self.inside_edited: dict[str, list[Effect]] = {}
        self.left_behind: dict[str, dict[frozenset[str], list[Effect]]] = {}
        self.predecessors: dict[str, Any] = {}
        self.approved_artifacts: dict[FromArtifact, Found] = {}
        self.late_artifacts: set[FromArtifact] = set()  # Those that no approval has listed.
        self._approved_versions: dict[FromArtifact, Versions] = {}
        self._last_runs: dict[str, ArtifactRef[Any] | None] = {}
        self.reads = Reads(self.wiring, record)

    def first_frame(self) -> Frame:
        pass_, declared = self.record.pass_, self.wiring.input
        given = (
            {INPUT: Value(pass_.input, declared)} if pass_.input and declared is not MISSING else {}
        )
        return Frame(self.settings, pass_.key, self.settings.only, ChainMap(given), ChainMap())

    def run_node(self, node: Wired, frame: Frame) -> Value:
        """Give a node its value in the frame, or raise the `Halt` that keeps it from having one."""
        if isinstance(node, WiredChain):
            return self._runners[WiredChain](self, node, frame)
        began = time.perf_counter()
        try:
            value = self.traced(node.name, frame, partial(self._run_own, node, frame))
        except Halt as halt:
            frame.values.maps[0].pop(node.name, None)
            if isinstance(halt, Due):
                frame.absent[node.name] = halt.reason
            row = self.record.rows.get((node.name, frame.scope))
            self.reports.halted(node, frame, halt, row, time.perf_counter() - began)
            raise
        frame.values[node.name] = value
        self.reports.valued(node, frame, value, time.perf_counter() - began)
        return value

    def resolve(self, task: Task, work: Work) -> Value:
        """Reuse a valid checkpoint, or run the work and commit its result. Raises a `Halt`."""
        record, seen = self.record, self.record.rows.get(task.address)
        if seen and record.pass_.restating is Restating.DATA:
            task = self._before_edits(task, seen)
        decision = decide(task, seen, self)
        # Any run may take over a head that was moved by hand, since it runs no step to do so.
        is_moved = decision.reason.cause is Cause.HEAD_MOVED and task.frame.runnable
        if decision.action is Action.KEEP or not (task.frame.may_run(task.node) or is_moved):
            return self._look(task, seen, decision)
        record.open()
        if decision.action is Action.REUSE and not task.check:  # No user code runs, so no lock.
            return self._commit(task, work, seen, decision)
        with self.lock(task.frame, task.name, across_passes=task.is_effect or task.overwrites):
            if (stored := record.refresh(task.address)) is not seen:
                seen, decision = stored, decide(task, stored, self)
            if decision.action is Action.KEEP:
                return self._look(task, seen, decision)
            return self._commit(task, work, seen, decision)

    def has_outcome(self, task: Task) -> bool:
        """Whether `resolve` would give a value without running anything."""
        seen = self.record.refresh(task.address)
        decision = decide(task, seen, self)
        is_known = not task.frame.may_run(task.node) and self.known_value(task, seen, decision)
        return decision.action is Action.KEEP or bool(is_known)

    def known_value(
        self, task: Task, seen: Checkpoint | None, decision: Decision
    ) -> Checkpoint | None:
        """What later nodes may read of a task that is due but may not run: its current value."""
        is_current = seen and seen.is_done and decision.reason.cause is Cause.NEW_PASS
        is_others = task.frame.owner(task.node) not in self.settings.only
        return seen if is_current and is_others else None

    def find_artifact(self, node: Wired, frame: Frame, source: FromArtifact, kind: Any) -> Found:
        """The heads that a node reads. Once an approval has seen them, later nodes get the same."""

        def current(name: str, partitions: Sequence[Partition], _: bool) -> Lookup:
            return freshness.current(self.registry, name, partitions, source.allow_stale)

        is_value = kind is not DATA_VERSIONS  # A dependency's data cannot be held still.
        if not is_value or (found := self.approved_artifacts.get(source)) is None:
            pinned = partial(self.reads.pinned, node, frame.scope, source)
            where = (self.settings, self.registry, self.record.pass_)
            found = artifacts.find(*where, source, kind, current, pinned)
        if is_value and isinstance(node, WiredApproval):
            found = self.approved_artifacts.setdefault(source, found)
        self.reads.note(frame, node, found.sources, source.allow_stale)
        return found

    def find_last_run(self, source: FromLastRun) -> ArtifactRef[Any] | None:
        """Every node of a pass gets what the first one to ask has got."""
        if source.node not in self._last_runs:
            where = (self.settings, self.registry, self.record.pass_, self.record.rows.copy())
            self._last_runs.setdefault(source.node, last_run.find(*where, source))
        return self._last_runs[source.node]

    def find_dependency(
        self, node: Wired, frame: Frame, source: FromArtifact, for_approval: bool
    ) -> Versions:
        """A step cannot run on other versions than those that an approval has just seen."""
        seen = self.record.rows.get((node.name, frame.scope))
        find = partial(self.find_artifact, node, frame, source, DATA_VERSIONS)
        users = [node]
        if for_approval:  # It looks again whenever a step that has this dependency may run.
            nodes = frame.wiring.nodes.values()
            users += [n for n in nodes if any(read.source == source for read in n.reads)]
        only = self.settings.only
        is_others = bool(only) and not any(frame.owner(user) in only for user in users)
        found = versions_of(self.settings, self.record.pass_, source, find, seen, is_others)
        if for_approval and found.is_known:
            self._approved_versions.setdefault(source, found)
        approved = self._approved_versions.get(source, found)
        if found.is_known and not found.problem and found.hashes != approved.hashes:
            problem = f"{source.name!r} has changed since the approval. Run the key again."
            return found._replace(problem=ArtifactUnavailable(problem))
        return found

    def lock(self, frame: Frame, name: str, across_passes: bool) -> AbstractContextManager[Any]:
        plan, key, number = self.record.pass_.id
        held = lock_name(plan, key, (name, frame.scope), None if across_passes else number)
        return self.registry.catalog.lock(
            held, lambda: frame.logger(name).info("waiting for another runner")
        )

    def context(self, frame: Frame, step: str) -> Context:
        pass_ = self.record.pass_
        node = None if frame.scope else self.wiring.published.get(step)
        ctx = Context(
            plan=pass_.plan,
            step=step,
            key=pass_.key,
            partition=self.partition,
            order=None if self.partition else pass_.launched_at,
            pass_=pass_.number,
            scope=frame.scope,
            run_id=self.settings.run_id,
            batch=pass_.batch,
            registry=self.registry,
            calendar=self.settings.calendar,
            log=frame.logger(step),
            artifact=node.artifact if node else None,
            _dagster=self.settings.op_context,
            _stored_partitions=self.stored_partitions(self.registry),
        )
        return nesting.note_payer(ctx)

    def stored_partitions(self, registry: Registry) -> Callable[[], Any]:
        """A look-up of the plan's partitioning, which an isolated step can take along."""
        return partial(stored_partitioning, registry, next(iter(self.wiring.heads), ""))

    def traced(self, name: str, frame: Frame, run: Callable[[], Value]) -> Value:
        """Call `run` in a span of its own, if the application traces."""
        if not (tracer := self.settings.tracer):
            return unless_overtaken(name, frame, run)
        about = {**self.span_attributes, "scope": frame.scope}
        with tracing.span(tracer, f"{self.wiring.name}/{name}", about) as span:
            try:
                value = unless_overtaken(name, frame, run)
            except Halt as halt:
                error = halt.error if isinstance(halt, Failed) else None
                tracing.conclude(span, halt.state, error, self.registry.encrypted)
                raise
            tracing.conclude(span, "ran" if value.ran else "kept", None, self.registry.encrypted)
            return value

    @property
    def span_attributes(self) -> dict[str, Any]:
        plan, key, number = self.record.pass_.id
        return {"plan": plan, "key": key, "pass": number, "run_id": self.settings.run_id}

    def changed_files(self, files: Files) -> Collection[str]:
        return contents.changed(files, self.registry)

    def moved_head(self, task: Task, checkpoint: Checkpoint) -> ArtifactRef[Any] | None:
        """The value that a person has published, or rolled back to, in place of this one."""
        node, frame = task.node, task.frame
        is_published = task.name == node.name and checkpoint.is_done and not frame.host
        head = self._heads_set_by_hand.get(node.artifact or "") if is_published else None
        if head is None or head.ref.hash == checkpoint.value:
            return None
        if head.created_at.timestamp() < checkpoint.finished_at:
            return None
        is_gate = any(map(is_effect_or_approval, node.node.walk()))
        if is_gate or self.wiring.lies_between_yes_and_effect(node.owner):
            problem = (
                "its head was moved by hand, which cannot stand in for an approval, an effect or "
                "a step between the two. Move it back, and roll back the step that it reads."
            )
            raise Refused(frame.failed(node.name, problem).error, final=True)
        return head.ref

    @cached_property
    def _heads_set_by_hand(self) -> dict[str, Head]:
        names = [node.artifact or "" for node in self.wiring.published.values()]
        return freshness.set_by_hand(self.registry, names, self.record.pass_)

    def read_inside(self, checkpoint: Checkpoint) -> Mapping[str, str]:
        return self.reads.inside_now(checkpoint)

    def remembered(self, memo: str) -> list[Checkpoint]:
        return checkpoints.remembered(self.registry, memo)

    def stored(self, hash: str) -> ArtifactRef[Any] | None:
        try:
            return self.registry.ref(hash)
        except MissingArtifact:
            return None

    def _before_edits(self, task: Task, seen: Checkpoint) -> Task:
        """The task with the code that it had, if nothing else makes it run. Gates stay as now."""
        coverage = task.frame.wiring.coverage
        if coverage.asks(task.node) or coverage.has_gate(task.node):
            return task
        old = task._replace(code=seen.code.partition("+")[0], memo=None)
        return task if decide(old, seen, self).action is Action.RUN else old

    @cached_property
    def _stale_heads(self) -> set[str]:
        return sources.stale_among(self.registry.catalog, self.wiring.heads, self.partition or "")

    def _run_own(self, node: Wired, frame: Frame) -> Value:
        try:
            return self._runners[type(node)](self, node, frame)
        except (Due, Refused, Overtaken):
            raise
        except Halt:
            row = self.record.rows.get((node.name, frame.scope))
            if row and row.is_done and node.children and frame.may_run(node):
                self.record.discard(row)  # Its last result rested on what has just halted.
            raise

    def _commit(self, task: Task, work: Work, seen: Checkpoint | None, decision: Decision) -> Value:
        start = Start(decision.reason, dict(task.files), {}, {})
        if decision.source:
            start.resume_from(decision.source)
            if decision.value and decision.value.hash == decision.source.value:
                start.metadata.update(decision.source.metadata)
        reused = decision.value and Outcome(decision.value, Reason(Cause.UNCHANGED), recalled=True)
        try:
            return run_and_commit(
                self.record, self.reads, task, (lambda _: reused) if reused else work, start, seen
            )
        except Superseded:
            # Another runner may have committed the very same task.
            winner = self.record.refresh(task.address)
            if winner is seen or (decision := decide(task, winner, self)).action is not Action.KEEP:
                raise
            return self._look(task, winner, decision)

    def _look(self, task: Task, seen: Checkpoint | None, decision: Decision) -> Value:
        """The outcome of a task that does not run here."""
        frame, row = task.frame, decision.source
        if decision.action is not Action.KEEP or row is None:
            due = _due(task, seen, decision.reason)
            if (row := self.known_value(task, seen, decision)) is None:
                raise due
            self.owed.setdefault(frame.owner(task.node), due)
        if frame.host:
            frame.host.files.update(row.files)
        node = task.node
        self.reads.note_inside(frame, node, row.inputs)
        is_head = task.name == node.name and row.is_done and not frame.host
        is_kept = decision.action is Action.KEEP and frame.runnable
        if is_head and is_kept and node.artifact in self._stale_heads:
            commits.confirm(
                self.record, node.artifact or "", row, self.reads.of(node, task.inputs, task.basis)
            )
        if not row.is_done:
            raise Stopped(row.note) if row.state is CheckpointState.STOPPED else Rejected(row.note)
        return with_files(Value(row.value or "", task.type, row), task)


def unless_overtaken(name: str, frame: Frame, run: Callable[[], T]) -> T:
    """Turn the journal's refusal into a halt, which no step's own `except` can swallow."""
    try:
        return run()
    except Superseded as refusal:
        error = frame.failed(name, str(refusal)).error
        error.__cause__ = refusal
        raise Overtaken(error, final=True) from None


def _due(task: Task, seen: Checkpoint | None, why: Reason) -> Due:
    due = partial(task.frame.due, task.node, why)
    if seen is None:
        return due(f"{task.name!r} has not run")
    if seen.redo or why.cause not in (Cause.PAUSED, Cause.FAILED, Cause.BLOCKED):
        return due(f"{task.name!r} is out of date ({why})")
    unfinished = f"{task.name!r} is not finished ({why})"
    return due(unfinished, "paused" if why.cause is Cause.PAUSED else "failed")
