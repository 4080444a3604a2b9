"""A key's status, read from the journal alone. Every interface renders this one model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from lazy_dagster.journal import checkpoints, costs, freshness, passes, scopes
from lazy_dagster.journal.checkpoints import Address, Checkpoints
from lazy_dagster.journal.costs import Cost
from lazy_dagster.journal.passes import Key, Pass
from lazy_dagster.journal.reasons import Cause, Reason
from lazy_dagster.journal.states import CheckpointState, PassState, worst
from lazy_dagster.plan import Asset
from lazy_dagster.registry import Registry
from lazy_dagster.runtime.pending import Pending, pending
from lazy_dagster.runtime.result import NodeReport, report_checkpoint


class NoValue(NamedTuple):
    """Why an asset has no current value, and whether its key `owes` one now, later or never."""

    owes: Literal["now", "later", "never"]
    reason: str


@dataclass(frozen=True)
class KeyStatus:
    """The current pass of a key, and what it waits for."""

    registry: Registry
    pass_: Pass
    pending: Sequence[Pending]

    @property
    def state(self) -> PassState:
        """The worst of its parts. A crash leaves an effect in doubt, and no time to say so."""
        return worst([self.pass_.status, PassState.PAUSED]) if self.pending else self.pass_.status

    @property
    def reason(self) -> str:
        if self.state is not PassState.PAUSED:
            return self.pass_.reason or ""
        return self.pending[0].reason if self.pending else str(Reason(Cause.ANSWERED))

    @property
    def cost(self) -> Cost:
        return costs.spent(self.registry, *self.pass_.id)

    @cached_property
    def checkpoints(self) -> Checkpoints:
        return checkpoints.of_pass(self.registry, self.pass_)

    def nodes(self) -> dict[str, list[NodeReport]]:
        """The nodes that the key has reached, in order, under the asset that holds each."""
        found: dict[str, dict[Address, NodeReport]] = {}
        for row in sorted(self.checkpoints.values(), key=lambda row: (row.redo, row.finished_at)):
            report = report_checkpoint(self.registry, row)
            if row.redo:
                report = _due(NodeReport(row.node, "due", self.registry, row.scope), Cause.NEW_PASS)
            if not (row.is_done and "." in row.node):  # Parts such as `route.choice` are not shown.
                found.setdefault(row.owner, {})[row.address] = report
        for item in self.pending:
            unrecorded = NodeReport(item.node, "paused", self.registry, item.scope)
            found.setdefault(item.owner, {}).setdefault((item.node, item.scope), unrecorded)
        return {owner: [*map(self.with_waits, held.values())] for owner, held in found.items()}

    def with_waits(self, report: NodeReport) -> NodeReport:
        """A node's last outcome, brought up to date with what has been asked or answered since."""
        if item := self._waits.get((report.name, report.scope)):
            return replace(report, state="paused", reason=item.reason, cause=None)
        row = self.checkpoints.get((report.name, report.scope))
        if report.state == "paused" and row and row.state is CheckpointState.PAUSED:
            inside = scopes.inside(report.scope, report.name)
            if not any(item.scope.startswith(inside) for item in self.pending):
                return _due(report, Cause.ANSWERED)
        return report

    def why_no_value(self, asset: Asset) -> NoValue | None:
        """`None` if the asset has a current value for this key."""
        pass_, row = self.pass_, self.checkpoints.get((asset.name, ""))
        if row and row.state in (CheckpointState.FAILED, CheckpointState.BLOCKED):
            return NoValue("now", f"it failed: {row.note}")
        partition = pass_.partition or None
        found, refused = freshness.current(self.registry, asset.artifact, [partition])
        if found:
            return None
        if row and row.is_done and not refused:
            return NoValue("now", "its head was removed")
        if not asset.always and not (row and row.is_done):
            # If the branch was taken and is unfinished, its route owes a value.
            return NoValue("never", "its branch was not taken, or not yet")
        if not pass_.number:
            return NoValue("now", "the plan has not run for it")
        if pass_.ended_early:
            how = "stopped early" if pass_.status is PassState.DONE else "was rejected"
            return NoValue("never", f"the pass {how}")
        why = str(refused[partition]) if row and row.is_done else ""
        if self.state is PassState.PAUSED:
            return NoValue("later", why or "the key is paused")
        return NoValue("now", why or "it has not run")

    @cached_property
    def _waits(self) -> dict[Address, Pending]:
        return {(item.node, item.scope): item for item in self.pending}


def status_of(registry: Registry, plan: str, key: Key) -> KeyStatus:
    """Without a key, the newest launch. One that has never run is open, in pass 0."""
    if pass_ := passes.latest(registry, plan, key):
        return KeyStatus(registry, pass_, pending(registry, plan, pass_.key))
    name = passes.key_text(key) if key else ""
    return KeyStatus(registry, Pass(plan, name, 0, name), [])


def statuses(registry: Registry, plan: str, last: int | None = None) -> list[KeyStatus]:
    """Every key of a plan, oldest first, or the `last` partitions in key order."""
    waits: dict[str, list[Pending]] = {}
    for item in pending(registry, plan):
        waits.setdefault(item.key, []).append(item)
    found = (
        passes.of_last_partitions(registry, plan, last) if last else passes.of_plan(registry, plan)
    )
    return [KeyStatus(registry, pass_, waits.get(pass_.key, [])) for pass_ in found]


def _due(report: NodeReport, cause: Cause) -> NodeReport:
    return replace(report, state="due", reason=str(Reason(cause)), cause=cause)
