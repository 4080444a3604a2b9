"""A yes also covers the heads that come to light only when a step builds a plan and runs it."""

from collections.abc import Mapping
from datetime import datetime

from lazy_dagster.journal import approvals, scopes
from lazy_dagster.journal.approvals import ApprovalRequest
from lazy_dagster.journal.checkpoints import Checkpoint
from lazy_dagster.journal.reasons import listed
from lazy_dagster.journal.states import ApprovalState, PauseKind
from lazy_dagster.plan import FromArtifact, Wiring
from lazy_dagster.runtime.engine import artifacts
from lazy_dagster.runtime.engine.commit import hold
from lazy_dagster.runtime.engine.engine import Engine
from lazy_dagster.runtime.engine.frame import Frame
from lazy_dagster.runtime.engine.halts import Halt, worst_halt
from lazy_dagster.runtime.engine.task import Task


def require_covered(engine: Engine, task: Task, frame: Frame, inner: Wiring) -> None:
    """Ask again each earlier approval that has not seen the heads which `inner` is about to read.

    A request that does not list a head has seen it if the head is older than the request.
    """
    reads = [
        (read.source, read.type)
        for call in inner.calls
        for read in call.reads
        if isinstance(read.source, FromArtifact) and read.source not in engine.approved_artifacts
    ]
    if not (reads and (inner.has_effects or task.frame.wiring.coverage.leads_to_effect(task.node))):
        return
    if not (gates := _gates_before(engine, frame, task)):
        return
    hashes, made = {}, {}
    for source, kind in reads:
        found = engine.find_artifact(inner.root, frame, source, kind)
        engine.approved_artifacts.setdefault(source, found)
        for partition, ref in found.refs.items():
            label = artifacts.label(engine.record.pass_, source, partition, found.is_many)
            head = engine.registry.head(source.name, partition)
            hashes[label], made[label] = ref.hash, head.created_at if head else None
    halts: list[Halt] = []
    for request, row in gates:
        unseen = _unseen(request, hashes, made)
        if unseen:
            request = approvals.ask_again(engine.record, request, hashes, row)
        if request.state is ApprovalState.PENDING:
            reason = f"waiting for approval; a later step reads {listed(unseen or tuple(hashes))}"
            passes_on = getattr(engine.wiring.nodes.get(row.node), "passes_on", None)
            wait = (row.address, PauseKind.APPROVAL, reason, {"passes_on": passes_on})
            halts.append(
                hold(engine.record, row.owner, *wait, id=request.id, deadline=request.expires_at)
            )
    if halts:
        raise worst_halt(halts)


def _unseen(
    request: ApprovalRequest, hashes: Mapping[str, str], made: Mapping[str, datetime | None]
) -> tuple[str, ...]:
    """An asset outside the registry has no time, so it has to be listed."""

    def is_seen(label: str) -> bool:
        if label in request.covers:
            return request.covers[label] == hashes[label]
        return (since := made[label]) is not None and since.timestamp() <= request.asked_at

    return tuple(label for label in hashes if not is_seen(label))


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
