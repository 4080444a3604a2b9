"""What has become of each node that a run has reached."""

from collections.abc import Iterable
from typing import Any

from lazy_dagster.journal.checkpoints import Address, Checkpoint
from lazy_dagster.journal.states import CheckpointState
from lazy_dagster.plan.wired import Wired, WiredChain
from lazy_dagster.runtime.engine.frame import Frame, Value
from lazy_dagster.runtime.engine.halts import Due, Failed, Halt
from lazy_dagster.runtime.engine.settings import Settings
from lazy_dagster.runtime.result import NodeReport, NodeState, report_checkpoint


class Reports(dict[Address, NodeReport]):
    """Each report on an asset that the request may run also goes to its `on_node`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def valued(self, node: Wired, frame: Frame, value: Value, seconds: float) -> None:
        earlier = self.get((node.name, frame.scope))
        if value.ran or not (earlier and earlier.state == "ran"):  # A plan's retry comes by again.
            took = {"seconds": seconds} if value.ran and node.children else {}
            state: NodeState = "ran" if value.ran else "kept"
            self._add(node, frame, state, value.checkpoint, type=value.type, **took)

    def halted(
        self, node: Wired, frame: Frame, halt: Halt, row: Checkpoint | None, seconds: float
    ) -> None:
        worst = halt.beside or halt
        if not isinstance(halt, Due):
            error = halt.error if isinstance(halt, Failed) else None
            own = error and error.step == node.name + frame.scope
            blocked = row if row and row.state is CheckpointState.BLOCKED and own else None
            details = {"reason": worst.reason, "error": error, "pauses": tuple(halt.pauses)}
            state = "blocked" if blocked else worst.state
            self._add(node, frame, state, blocked, seconds=seconds, **details)
        elif worst.state == "due":
            self._add(node, frame, "due", None, reason=str(halt.why), cause=halt.why.cause)
        elif row and not (row.is_done or row.redo):
            self._add(node, frame, None, row)
        else:
            self._add(node, frame, worst.state, None, reason=worst.reason)

    def skipped(self, frame: Frame, nodes: Iterable[Wired], reason: str) -> None:
        for node in nodes:
            if not isinstance(node, WiredChain):
                self._add(node, frame, "skipped", None, reason=reason)

    def _add(
        self,
        node: Wired,
        frame: Frame,
        state: NodeState | None,
        row: Checkpoint | None,
        **details: Any,
    ) -> None:
        registry, on_node = self._settings.registry, self._settings.on_node
        if row:
            report = report_checkpoint(registry, row, state, **details)
        else:
            report = NodeReport(node.name, state or "due", registry, frame.scope, **details)
        self[node.name, frame.scope] = report
        if on_node and node.artifact and not frame.host and frame.may_run(node):
            on_node(frame.key, report)
