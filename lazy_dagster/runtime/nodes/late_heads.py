"""A yes also covers the heads that come to light only when a step builds a plan and runs it."""

from lazy_dagster.journal import approvals, scopes
from lazy_dagster.journal.approvals import ApprovalRequest
from lazy_dagster.journal.checkpoints import Checkpoint
from lazy_dagster.journal.reasons import listed
from lazy_dagster.journal.states import ApprovalState, PauseKind
from lazy_dagster.plan import Wiring
from lazy_dagster.plan.sources import DATA_VERSIONS, reads_heads
from lazy_dagster.plan.wired import WiredApproval
from lazy_dagster.registry.provenance.sources import Source
from lazy_dagster.runtime.engine import artifacts
from lazy_dagster.runtime.engine.commit import hold
from lazy_dagster.runtime.engine.engine import Engine
from lazy_dagster.runtime.engine.frame import Frame
from lazy_dagster.runtime.engine.halts import Halt, worst_halt
from lazy_dagster.runtime.engine.task import Task


def require_covered(engine: Engine, task: Task, frame: Frame, inner: Wiring) -> None:
    """Ask again each earlier approval that has not seen the heads which `inner` is about to read.

    A request that does not list a head has seen it as it was when the request was made.
    """
    reads = [
        (read.source, DATA_VERSIONS if read.is_dep else read.type)
        for node in inner.nodes.values()
        if not isinstance(node, WiredApproval)
        for read in node.reads
        if reads_heads(read.source)
        and (read.source not in engine.approved_artifacts or read.source in engine.late_artifacts)
    ]
    if not (reads and (inner.writes or task.frame.wiring.coverage.leads_to_effect(task.node))):
        return
    if not (gates := _gates_before(engine, frame, task)):
        return
    heads: dict[str, Source] = {}
    for source, kind in reads:
        found, prefix = engine.find_artifact(inner.root, frame, source, kind), approvals.LATE
        if kind is DATA_VERSIONS:
            prefix += "dep "
        else:
            engine.late_artifacts.add(source)
            found = engine.approved_artifacts.setdefault(source, found)
        # An asset outside the registry has no name there, so a request has to list it.
        elsewhere = [Source("", at or "", ref.hash) for at, ref in found.refs.items()]
        for head in found.sources or elsewhere:
            at = head.partition or None
            label = artifacts.label(engine.record.pass_, source, at, found.is_many)
            heads[prefix + label] = head
    hashes = {label: head.hash if head.used else None for label, head in heads.items()}
    halts: list[Halt] = []
    for request, row in gates:
        unseen = tuple(at for at, head in heads.items() if not _has_seen(engine, request, at, head))
        if unseen:
            request = approvals.ask_again(engine.record, request, hashes, row)
        if request.state is ApprovalState.PENDING:
            names = tuple(at.removeprefix(approvals.LATE) for at in unseen or hashes)
            reason = f"waiting for approval; a later step reads {listed(names)}"
            passes_on = getattr(engine.wiring.nodes.get(row.node), "passes_on", None)
            wait = (row.address, PauseKind.APPROVAL, reason, {"passes_on": passes_on})
            halts.append(
                hold(engine.record, row.owner, *wait, id=request.id, deadline=request.expires_at)
            )
    if halts:
        raise worst_halt(halts)


def _has_seen(engine: Engine, request: ApprovalRequest, label: str, head: Source) -> bool:
    if label in request.covers:
        return head.used and request.covers[label] == head.hash
    if not head.name:
        return False
    registry = engine.registry
    history = registry.history(head.name, head.partition or None)
    if not (history or head.used):  # What is missing may have had no key, or be any partition.
        where = "r.name = ? AND r.hash IS NULL AND r.created_at > ?"
        where += " AND r.partition = ''" if head.partition else ""
        return not registry.revisions.where(registry.catalog, where, head.name, request.asked_at)
    then = [past.hash for past in history if past.created_at.timestamp() <= request.asked_at]
    if not then and engine.reads.is_own(head):  # The key itself has made it since.
        return True
    return head.hash == (then[-1] if then else None)


def _gates_before(
    engine: Engine, frame: Frame, task: Task
) -> list[tuple[ApprovalRequest, Checkpoint]]:
    """The requests of the approvals that this key, or this item of it, has passed so far."""
    order, found = engine.wiring.selectable, []
    here, items = order.index(frame.owner(task.node)), scopes.items(frame.scope)
    for request in approvals.standing(engine.registry, *engine.record.pass_.id[:2]):
        row = engine.record.rows.get((request.node, request.scope))
        if row and row.is_done and row.owner in order[: here + 1]:
            is_ahead = (
                row.redo and row.owner == order[here] and request.state is ApprovalState.APPROVED
            )
            if not is_ahead and (
                row.owner != order[here] or items.startswith(scopes.items(row.scope))
            ):
                found.append((request, row))
    return found
