"""One run of one key: settle the plan's nodes in order, and report on each."""

from __future__ import annotations

import json
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from lazy_dagster.plan import FromArtifact
from lazy_dagster.plan.wired import Wired, WiredChain
from lazy_dagster.registry.catalog import Transaction
from lazy_dagster.runtime import ledger, tracing
from lazy_dagster.runtime.artifacts import Found
from lazy_dagster.runtime.checkpoints import Book, Checkpoint, Value
from lazy_dagster.runtime.context import Context
from lazy_dagster.runtime.frame import Frame
from lazy_dagster.runtime.halts import Address, Due, Failed, Halt
from lazy_dagster.runtime.passes import Pass
from lazy_dagster.runtime.result import CheckReport, NodeReport

if TYPE_CHECKING:
    from lazy_dagster.runtime.request import Request

Meanings = Mapping[type[Wired], Callable[[Any, Frame], Value]]


class Walk:
    """`reached` collects the effects that this run came to, whether or not it ran them.

    `pinned` holds the artifacts that an approval looked at, which later steps must get unchanged.
    """

    def __init__(self, request: Request, pass_: Pass, meanings: Meanings) -> None:
        self.request, self.pass_, self._meanings = request, pass_, meanings
        self.registry, self.wiring = request.registry, request.wiring
        self.partition = pass_.partition or None
        self.book = Book(self.registry.catalog, pass_)
        self.reports: dict[Address, NodeReport] = {}
        self.reached: set[tuple[str, str]] = set()
        self.pinned: dict[FromArtifact, Found | Exception] = {}

    def settle(self, node: Wired, frame: Frame) -> Value:
        """Give a node its value in the frame, or raise the `Halt` that keeps it from having one."""
        if isinstance(node, WiredChain):
            return self._meanings[WiredChain](node, frame)
        started = time.perf_counter()
        try:
            value = frame.values[node.name] = tracing.node(
                self, node.name, frame.scope, self._meanings[type(node)], node, frame
            )
        except Halt as halt:
            frame.values.maps[0].pop(node.name, None)
            self.halted(node, frame, halt, time.perf_counter() - started)
            raise
        seconds = time.perf_counter() - started if value.ran and node.children else None
        state = "ran" if value.ran else "kept"
        self._report(node, frame, state, value.checkpoint, seconds, type=value.type)
        return value

    def halted(self, node: Wired, frame: Frame, halt: Halt, seconds: float = 0.0) -> None:
        address = node.name, frame.scope
        row = self.book.rows.get(address)
        if isinstance(halt, Due):
            frame.absent[node.name] = halt.root
            if halt.status == "open":
                self._report(node, frame, "due", None, reason=halt.reason)
            elif row and row.state in ("paused", "failed", "blocked"):
                self._report(node, frame, row.state, row)
            else:
                self._report(node, frame, halt.status, None, reason=halt.root)
            return
        if row and row.state == "done" and node.children and frame.may_run(node):
            # Something inside it has to run again, so its last result no longer counts.
            with self.registry.catalog.write() as tx:
                self.book.discard(tx, row)
                self.book.reopen(tx)
        error = halt.error if isinstance(halt, Failed) else None
        blocked = row and row.state == "blocked" and error and error.step == node.name + frame.scope
        details = {"reason": halt.reason, "error": error, "pauses": tuple(halt.pauses)}
        state = "blocked" if blocked else halt.state
        self._report(node, frame, state, row if blocked else None, seconds, **details)

    def skip(self, frame: Frame, nodes: Iterable[Wired], reason: str) -> None:
        for node in nodes:
            if not isinstance(node, WiredChain):
                self._report(node, frame, "skipped", None, reason=reason)

    def retract(self, tx: Transaction, frame: Frame, nodes: Iterable[Wired]) -> None:
        """Drop the checkpoints and heads of nodes that now have no value."""
        for node in nodes:
            if node.artifact and not frame.host:
                self.book.erase(tx, [(node.name, frame.scope)])
                self.unpublish(tx, node.artifact)

    def unpublish(self, tx: Transaction, name: str) -> None:
        """Withdraw a head that this key, or an older launch of this plan, published."""
        head = self.registry.revisions.one(tx, name, self.partition)
        made = head and head.provenance
        if made and made.plan == self.pass_.plan and (made.order or 0) <= self.pass_.launched_at:
            self.registry.retract(tx, name, self.partition, made.key or "")

    def warn(self, step: str, what: str, error: BaseException) -> None:
        """Log an error that ends nothing. Its text may quote data, so an encrypted run omits it."""
        if self.registry.encrypted:
            self.logger(step).warning(f"{what} ({type(error.__cause__ or error).__name__})")
        else:
            self.logger(step).warning(f"{what}: {error}", exc_info=error)

    def lock(self, address: Address, spans_passes: bool) -> AbstractContextManager[Any]:
        plan, key, number = self.pass_.id
        name = ledger.lock_name(plan, key, *address, None if spans_passes else number)
        return self.registry.catalog.lock(
            name, lambda: self.logger("".join(address)).info("waiting for another runner")
        )

    def context(self, step: str, scope: str) -> Context:
        pass_, request = self.pass_, self.request
        node = self.wiring.published.get(step) if not scope else None
        return Context(
            plan=pass_.plan,
            step=step,
            key=pass_.key,
            partition=self.partition,
            order=None if self.partition else pass_.launched_at,
            pass_=pass_.number,
            scope=scope,
            run_id=request.run_id,
            batch=pass_.batch,
            registry=self.registry,
            calendar=request.calendar,
            log=self.logger(step + scope),
            artifact=node.artifact if node else None,
        )

    def logger(self, step: str) -> logging.LoggerAdapter[Any]:
        return _StepLog(self.request.log, {"at": f"{self.pass_.plan}/{step} [{self.pass_.key}]"})

    def _report(
        self,
        node: Wired,
        frame: Frame,
        state: str,
        row: Checkpoint | None,
        seconds: float | None = None,
        **details: Any,
    ) -> None:
        if row:
            unseal = self.registry.unseal
            checks = json.loads(unseal(row.checks)) if row.checks else ()
            details = {
                "hash": row.value,
                "reason": unseal(row.note) if row.note else "",
                "finished_at": row.finished_at,
                "checks": tuple(CheckReport(**check) for check in checks),
                **details,
            }
        took = row.seconds if seconds is None and row else seconds or 0.0
        report = NodeReport(node.name, state, self.registry, frame.scope, seconds=took, **details)
        earlier = self.reports.get((node.name, frame.scope))
        if earlier and earlier.state == "ran" and state == "kept":  # A plan's retry came by again.
            return
        self.reports[node.name, frame.scope] = report
        if self.request.on_node and node.artifact and not frame.host and frame.may_run(node):
            self.request.on_node(self.pass_.key, report)


class _StepLog(logging.LoggerAdapter[Any]):
    """Says which step and key a line comes from, since one run may hold many."""

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        if self.isEnabledFor(level):
            text = str(msg) % args if args else msg
            self.logger.log(level, f"{(self.extra or {})['at']}: {text}", **kwargs)
