"""A walk that takes from a past pass all that a replacement does not change."""

import copy
import json
import os
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lazy_dagster.plan import FromArtifact, Wiring
from lazy_dagster.plan.wired import Wired, WiredApproval, WiredRoute, WiredStep
from lazy_dagster.registry import MissingArtifact
from lazy_dagster.runtime import files, outcome, scopes
from lazy_dagster.runtime.arguments import Arguments
from lazy_dagster.runtime.artifacts import ArtifactUnavailable, Found
from lazy_dagster.runtime.checkpoints import Checkpoint, Value
from lazy_dagster.runtime.context import Context
from lazy_dagster.runtime.frame import Frame
from lazy_dagster.runtime.gates import _handle_rejection
from lazy_dagster.runtime.halts import Address, Failed, Paused, Rejected, Stopped
from lazy_dagster.runtime.replay_past import Past, taken
from lazy_dagster.runtime.replay_scratch import REPLAYING
from lazy_dagster.runtime.request import Request
from lazy_dagster.runtime.signals import CheckFailed, PlanFailed, PlanPaused
from lazy_dagster.runtime.task import Product, Task
from lazy_dagster.runtime.walk import Walk

_DECISIONS = ("choice", "items", "until")


class ReplayWalk(Walk):
    """`new` names the nodes that are replacements. `original` is the plan without them.

    It gathers the steps that `ran`, and the effects and approvals at which it was `held`.
    """

    def __init__(
        self, request: Request, past: Past, original: Wiring, new: Collection[str]
    ) -> None:
        pass_ = past.pass_._replace(batch="replay", run_id=None)
        super().__init__(request, pass_, dict.fromkeys(outcome.MEANINGS, self._settle))
        self.past, self._original, self._new = past, original, new
        self.ran: list[Address] = []
        self.held: dict[Address, str] = {}
        self._keep_decisions()

    def context(self, step: str, scope: str) -> Context:
        live = vars(super().context(step, scope))
        return _PastContext(**live, _read=self.past.files, _ended=self.past.ended)

    def _keep_decisions(self) -> None:
        """A route's choice and its like stand while their inputs do, whatever their code now is."""
        kept = []
        for (name, scope), row in self.past.rows.items():
            owner, _, part = name.partition(".")
            node = self.wiring.nodes.get(owner)
            own = node and node.calls and owner not in self._new and scope == scopes.declared(scope)
            if not (node and own and part in _DECISIONS and row.state == "done"):
                continue
            value = row.value
            if isinstance(node, WiredRoute):
                position = taken(self.past.rows, node, scope)
                value = None if position is None else self.registry.put(position).hash
            if value:
                kept.append(row._replace(code=self.request.code(node.calls[0]), value=value))
        with self.registry.catalog.write(durable=False) as tx:
            for row in kept:
                self.book.write(tx, row, None)
                self.book.rows[row.node, row.scope] = row

    def _settle(self, node: Wired, frame: Frame) -> Value:
        address = node.name, frame.scope
        row = self.past.rows.get(address)
        if isinstance(node, WiredStep | WiredApproval):
            reads = node.call.reads if isinstance(node, WiredStep) else node.covers
            own = [read for read in reads if isinstance(read.source, str)]
            inputs = Arguments(frame, node, own).inputs
            task = Task(frame, node, node.name, "", inputs, node.type)
            acts = isinstance(node, WiredApproval) or node.node.effect is not None
            # Inside a step that runs, all runs again but for its effects and approvals.
            same = acts if frame.host else node.name not in self._new
            if row and same and self.past.was_given(row, inputs):
                return self._as_before(task, row, acts)
            if acts:
                return task.settle(lambda: self._hold(task, row is not None))
            if not frame.host and frame.may_run(node):
                self.ran.append(address)
        # Steps may have read one name at different moments, so each gets a view of its own.
        view = copy.copy(self)
        sources = {read.source for read in node.reads if isinstance(read.source, FromArtifact)}
        view.pinned = {source: self._as_it_was(node, frame.scope, source) for source in sources}
        return outcome.MEANINGS[type(node)](node, replace(frame, walk=view))

    def _as_before(self, task: Task, row: Checkpoint, acts: bool) -> Value:
        """End as the past pass did, be it with a value, a failure, a pause or a no."""
        frame, node = task.frame, task.node
        note = self.registry.unseal(row.note) if row.note else ""

        def block(_: Product) -> None:
            raise CheckFailed(note.removeprefix("CheckFailed: "))

        def recall() -> Product | None:
            task.performed, task.checks = False, row.checks
            if row.state == "failed":
                raise frame.failed(node.name, note, final=acts)
            if halt := {"paused": Paused, "stopped": Stopped, "rejected": Rejected}.get(row.state):
                raise halt(note)
            try:
                return self.registry.ref(row.value) if row.value else None
            except MissingArtifact:
                problem = (
                    f"its value in pass {self.pass_.number} was collected. Replay a later one."
                )
                raise frame.failed(node.name, problem, final=True) from None

        task.verify = block if row.state == "blocked" else None
        try:
            return task.settle(recall)
        except Rejected:
            if isinstance(node, WiredApproval) and node.on_reject:
                _handle_rejection(node.on_reject, frame)
            raise

    def _hold(self, task: Task, reached_before: bool) -> None:
        """What comes after an effect or a yes may depend on it, so the replay ends here."""
        host, scope = task.frame.host, task.frame.scope
        deed = "ask a person" if isinstance(task.node, WiredApproval) else "be performed"
        subject = f"its {task.name!r} in {scope}" if host else "it"
        reason = f"{subject} would {deed}{', and not as it was before' * reached_before}"
        self.held[host.name if host else task.name, scopes.declared(scope)] = reason
        raise Paused(reason)

    def _as_it_was(self, node: Wired, scope: str, source: FromArtifact) -> Found | Exception:
        rows = (self.past.rows.get((node.name + part, scope)) for part in ("", ".items", ".until"))
        given = {k: v for row in filter(None, rows) for k, v in json.loads(row.inputs).items()}
        before = self._original.nodes.get(node.name)
        was_read = (node.name, scope) in self.past.rows and before is not None
        if (
            source.allow_missing
            and was_read
            and before
            and source in [r.source for r in before.reads]
        ):
            return self._find(source, given, exact=True)
        return self._find(source, self.past.inputs | given, exact=False)

    def _find(self, source: FromArtifact, given: dict[str, str], exact: bool) -> Found | Exception:
        """The values that the pass read. Unless `exact`, the heads of that time fill the gaps."""
        name, chosen, found = source.name, source.partition, {}
        try:
            last = chosen(self.pass_.key) if callable(chosen) else chosen or self.partition
            single = source.window is None
            window = [last] if single else self.request.preceding(last or "", source.window or 0)
            for partition in window:
                own = single and partition == self.partition
                hash = given.get(f"<{name}>" if own else f"<{name} {partition}>")
                if hash is None and not exact:
                    head = self.registry.head(name, partition) or (own and self.registry.head(name))
                    hash = head.hash if head else None
                if hash and hash != "unavailable":
                    found[partition] = self.registry.ref(hash)
                elif hash or not source.allow_missing:
                    where = f" for {partition}" if partition else ""
                    raise ArtifactUnavailable(f"{name!r} had no value{where} during that pass.")
        except Exception as problem:
            return problem
        return found


@dataclass(eq=False, repr=False)
class _PastContext(Context):
    """Of a file only the hash is on record, so a replay reads it only if it is still the same."""

    _read: dict[str, str] = field(default_factory=dict)
    _ended: float = 0.0

    def __setstate__(self, state: dict[str, Any]) -> None:
        """It has reached an isolated step's process, which is part of the replay too."""
        vars(self).update(state)
        REPLAYING.set(True)

    def wait_for_file(self, path: str | os.PathLike[str], **options: Any) -> Path:
        full = os.path.abspath(path)
        if full not in self._read:
            if not os.path.exists(full) or os.stat(full).st_ctime > self._ended:
                raise PlanPaused(f"{os.fspath(path)} had not arrived during that pass")
            return super().wait_for_file(path, **options)
        if files.content_hash(full, self.registry) != self._read[full]:
            problem = (
                f"{full} is no longer the file that pass {self.pass_} read. Put that one back."
            )
            raise Failed(PlanFailed(self.plan, self.step, self.key, problem), final=True)
        self.files[full] = [self._read[full], files.stamp(full) or ""]
        return Path(full)
