"""Rules 3 to 6: keep a checkpoint that stands, or else run its work once and commit it."""

import json
import os
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from blake3 import blake3

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.plan.wired import Wired
from lazy_dagster.registry import MissingArtifact, Provenance, Staged
from lazy_dagster.registry.catalog import Transaction
from lazy_dagster.registry.faults import crash_point
from lazy_dagster.runtime import files, notes, pauses
from lazy_dagster.runtime.checkpoints import Checkpoint, Value
from lazy_dagster.runtime.frame import Frame
from lazy_dagster.runtime.halts import Halt, Rejected, Stopped, Superseded
from lazy_dagster.runtime.signals import CheckFailed, PlanPaused, Stop

Product = Staged | ArtifactRef[Any]
HOST = "<host>"
_SETTLED = ("done", "stopped", "rejected")
_UNFINISHED = {"failed": "it failed", "paused": "it was paused", "blocked": "a check failed"}


def digest(*parts: str) -> str:
    return blake3("\0".join(parts).encode(errors="surrogatepass")).hexdigest(16)


def differences(old: Mapping[str, str], new: Mapping[str, str]) -> str:
    """Name the first few inputs that differ."""
    labels = [repr(label) for label in {**new, **old} if old.get(label) != new.get(label)]
    return ", ".join(labels[:3]) + (f" and {len(labels) - 3} more" if len(labels) > 3 else "")


@dataclass
class Task:
    """One checkpointed piece of a node's work: its result, or a decision on the way to it.

    `code` and `inputs` say whether its checkpoint stands; so does `checks_code`, but a change to
    that alone runs only `verify` again. While it runs, the work fills in the last five fields.
    """

    frame: Frame
    node: Wired
    name: str
    code: str
    inputs: dict[str, Value]
    type: Any = Any
    checks_code: str = ""
    verify: Callable[[Product], None] | None = None
    pure: str | None = None
    spans_passes: bool = False

    note: str = ""
    performed: bool = True
    files: dict[str, list[str]] = field(default_factory=dict)
    checks: str | None = None
    also: Callable[[Transaction], object] | None = None

    def __post_init__(self) -> None:
        frame = self.frame
        self.address = self.name, frame.scope
        gates = [frame.need(self.node, name) for name in self.node.gates]
        self.basis = [*self.inputs.values(), *gates, *frame.guards]
        self.hashes = {label: value.hash for label, value in self.inputs.items()}
        salted = {**self.hashes, HOST: frame.host.salt} if frame.host else self.hashes
        self.inputs_json = json.dumps(salted, sort_keys=True)

    @property
    def full_code(self) -> str:
        return f"{self.code}+{self.checks_code}" if self.checks_code else self.code

    @property
    def is_read(self) -> bool:
        """Whether anything needs its value. An effect that a person settled may have none."""
        return bool(self.frame.host or self.checks_code) or self.name in self.frame.walk.wiring.read

    def settle(self, work: Callable[[], Product | None]) -> Value:
        """The value of this task, from its checkpoint or else from `work`. Raises a `Halt`."""
        walk = self.frame.walk
        seen = walk.book.rows.get(self.address)
        if seen and not self.stale(seen):
            return self._keep(seen)
        if not self.frame.may_run(self.node):
            return self._forecast(seen)
        with walk.lock(self.address, self.spans_passes):
            seen = walk.book.refresh(self.address)
            if seen and not self.stale(seen):
                return self._keep(seen)
            try:
                return self._run(work, seen)
            except Superseded as refusal:
                winner = walk.book.refresh(self.address) if refusal.by_rival else None
                if winner and not self.stale(winner):
                    return self._keep(winner)
                raise self.frame.failed(self.name, str(refusal), final=True) from None

    def stale(self, seen: Checkpoint) -> str | None:
        """Why a checkpoint does not stand, if it does not."""
        if seen.state not in _SETTLED:
            return _UNFINISHED[seen.state]
        if seen.state == "done" and not seen.value and self.is_read:
            return "a later step now reads its result"
        return (
            self._outdated(seen) or (seen.code != self.full_code and "its checks changed") or None
        )

    def _outdated(self, seen: Checkpoint) -> str | None:
        if seen.inputs != self.inputs_json:
            return f"input {differences(*map(json.loads, (seen.inputs, self.inputs_json)))} changed"
        if seen.code.partition("+")[0] != self.code:
            return "its code changed"
        if seen.files and (changed := files.changed(seen.watched, self.frame.walk.registry)):
            return f"file {os.path.basename(next(iter(changed)))!r} changed"
        return None

    def _why(self, seen: Checkpoint | None) -> str:
        if seen:
            return self.stale(seen) or ""
        earlier = self.frame.walk.book.earlier.get(self.address)
        return (self.stale(earlier) or "this is a new pass") if earlier else ""

    def _keep(self, row: Checkpoint) -> Value:
        if self.frame.host:
            self.frame.host.files.update(row.watched)
        if row.state != "done":
            reason = self.frame.walk.registry.unseal(row.note or "")
            raise Stopped(reason) if row.state == "stopped" else Rejected(reason)
        return Value(row.value or "", self.type, row)

    def _forecast(self, seen: Checkpoint | None) -> Value:
        """In a dry run: the value that would be reused, or else why the task is due."""
        if self.frame.walk.request.forecasts and (reused := self._reusable(None)):
            return Value(reused[0].value or "", self.type, reused[0])
        if not (why := self._why(seen)):
            raise self.frame.due(self.node, "it has not run", f"{self.name!r} has not run")
        if not seen or seen.state in _SETTLED:
            raise self.frame.due(self.node, why, f"{self.name!r} is out of date ({why})")
        status = "paused" if seen.state == "paused" else "failed"
        raise self.frame.due(self.node, why, f"{self.name!r} is not finished ({why})", status)

    @property
    def _memo(self) -> str | None:
        if self.pure is None:
            return None
        return digest(self.frame.walk.pass_.plan, self.name, self.code, self.inputs_json, self.pure)

    def _reusable(self, seen: Checkpoint | None) -> tuple[Checkpoint, ArtifactRef[Any]] | None:
        """A value that this code already gave for these inputs, if it may be used again."""
        walk = self.frame.walk
        row = seen if seen and seen.state == "done" and not self._outdated(seen) else None
        row = row or (walk.book.remembered(memo) if (memo := self._memo) else None)
        if not row or not row.value or self._outdated(row):
            return None
        try:
            return row, walk.registry.ref(row.value)
        except MissingArtifact:
            return None

    def _run(self, work: Callable[[], Product | None], seen: Checkpoint | None) -> Value:
        started = time.perf_counter()
        product: Product | None = None
        try:
            if reused := self._reusable(seen):
                self.files.update(reused[0].watched)
                product, self.performed = reused[1], False
                self.note = "its inputs and code are unchanged"
            else:
                self.note = self._why(seen)
                product = work()
            if self.verify and product is not None:
                self.verify(product)
        except Superseded:
            raise
        except (Halt, PlanPaused, Stop, Exception, SystemExit) as signal:
            blocked = isinstance(signal, CheckFailed)
            raise self._halted(signal, product if blocked else None, seen, started) from None
        try:
            return self._commit("done", product, seen, started)
        except MissingArtifact as error:  # The value is, or holds, a handle on nothing.
            raise self._halted(error, None, seen, started) from None

    def _halted(
        self,
        signal: BaseException,
        refused: Product | None,
        seen: Checkpoint | None,
        started: float,
    ) -> Halt:
        halt = self._halt(signal)
        self.note = halt.reason
        self._commit("blocked" if refused else halt.state, refused, seen, started)
        return halt

    def _halt(self, signal: BaseException) -> Halt:
        match signal:
            case Halt():
                return signal
            case Stop():
                return Stopped(signal.reason)
            case PlanPaused():
                return pauses.wait(self.frame, self.node, self.name, signal)
        return self.frame.failed(self.name, signal)

    def _commit(
        self, state: str, product: Product | None, seen: Checkpoint | None, started: float
    ) -> Value:
        """One transaction holds the value, the head and the checkpoint."""
        frame, walk = self.frame, self.frame.walk
        ref = product.ref if isinstance(product, Staged) else product
        done = state == "done"
        # Inner work may have been handed any file that its step has waited for.
        read = frame.host.files | self.files if frame.host else self.files
        row = Checkpoint(
            *self.address,
            owner=frame.owner(self.node),
            state=state,
            value=ref.hash if ref else None,
            code=self.full_code,
            inputs=self.inputs_json,
            files=json.dumps(read) if read else None,
            checks=self.checks,
            memo=self._memo if done and self.performed else None,
            note=notes.sealed(walk.registry, self.note) if self.note else None,
            token=os.urandom(8).hex(),
            run_id=walk.request.run_id,
            finished_at=time.time(),
            seconds=time.perf_counter() - started,
        )
        published = done and self.name == self.node.name and not frame.host
        name = self.node.artifact if published else None
        crash_point("checkpoint.before")
        # Losing the record of a reuse to a power cut loses no work, so it need not be synced.
        with walk.registry.catalog.write(durable=self.performed) as tx:
            walk.book.fence(tx, self.basis)
            walk.book.write(tx, row, seen)
            if seen or walk.pass_.ended_at:
                walk.book.reopen(tx)
            if product is not None:
                walk.registry.commit(tx, product, name, walk.partition, self._provenance(name))
            elif name:
                walk.unpublish(tx, name)
            if self.also and state in _SETTLED:
                self.also(tx)
        crash_point("checkpoint.after")
        walk.book.rows[self.address] = row
        if frame.host:
            frame.host.files.update(self.files)
        return Value(row.value or "", self.type, row, self.performed, ref)

    def _provenance(self, name: str | None) -> Provenance | None:
        if name is None:
            return None
        pass_ = self.frame.walk.pass_
        return Provenance(
            plan=pass_.plan,
            step=self.name,
            key=pass_.key,
            pass_=pass_.number,
            run_id=self.frame.walk.request.run_id,
            code=self.code,
            inputs=self.hashes,
            order=None if pass_.partition else pass_.launched_at,
        )


def in_reach(frame: Frame, names: Iterable[str]) -> dict[str, Value]:
    """Those of the named values that exist in this frame."""
    return {name: frame.values[name] for name in names if name in frame.values}
