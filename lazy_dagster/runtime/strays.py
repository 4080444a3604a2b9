"""Rule 9: an effect that has happened is not left behind without a person.

A route, a map, a loop, a fallback, a step's inner work, a `Stop` or an edit can each leave one.
"""

import json
from collections.abc import Container, Iterable, Sequence

from lazy_dagster.plan import Wiring
from lazy_dagster.plan.wire_step import host_anchor
from lazy_dagster.plan.wired import Wired
from lazy_dagster.runtime import ledger, pauses, scopes
from lazy_dagster.runtime.frame import Frame
from lazy_dagster.runtime.halts import Halt, gravest
from lazy_dagster.runtime.ledger import IN_DOUBT, Record
from lazy_dagster.runtime.task import HOST, Task

_REMOVED = (
    "the plan no longer has it in that place. If it was only renamed, give it its old id=, or it "
    "will be performed again"
)


def bound(frame: Frame, node: Wired, anchors: Iterable[str]) -> list[Record]:
    """The effects among `anchors`, in this scope or below, that cannot simply be left behind."""
    return [record for record in _among(frame, node, set(anchors)) if record.binds]


def sent(frame: Frame, node: Wired) -> bool:
    """Whether an at-least-once effect in `node` was sent, and has not completed."""
    return any(record.state == "started" for record in _among(frame, node, set(node.anchors)))


def _among(frame: Frame, node: Wired, anchors: set[str]) -> list[Record]:
    if not anchors or not frame.may_run(node):
        return []
    wanted = [host_anchor(frame.host.name)] if frame.host else anchors
    records = _governing(frame, wanted, frame.scope)
    return [record for record in records if not frame.host or record.effect in anchors]


def abandon(frame: Frame, node: Wired, records: Iterable[Record], because: str) -> None:
    """Pause `node` for each of these effects, if there are any."""

    def hold(record: Record) -> Halt:
        if record.state in IN_DOUBT:
            reason = f"it is in doubt, and {because}. Settle it."
            return pauses.on_effect(frame, node, record, "doubt", reason)
        reason = f"it has happened, but {because}. Decide to keep it."
        return pauses.on_effect(frame, node, record, "abandoned", reason)

    if halts := [hold(record) for record in records]:
        raise gravest(halts)


def check_inner(task: Task, salt: str) -> None:
    """After a step has run: did it leave out an effect that it ran inside itself before?"""
    left = [record for record in _inside(task) if not _visited(task.frame, record, salt)]
    abandon(task.frame, task.node, left, f"{task.name!r} no longer runs it")


def check_relabelled(task: Task, salt: str, scope: str, entered: Container[str]) -> bool:
    """Before the first effect of a `ctx.run` in `scope`, which may be an old one under a new label.

    True if the step has come by all of its earlier effects, so that none needs to be looked for.
    """
    frame = task.frame
    records = [(scopes.child(record.scope, frame.scope), record) for record in _inside(task)]
    left = [r for label, r in records if label not in entered and not _visited(frame, r, salt)]
    if all(label != scope for label, _ in records):
        because = f"{task.name!r} now comes first to a new one, {scope}, which may repeat it"
        abandon(frame, task.node, left, because)
    return not left


def _inside(task: Task) -> list[Record]:
    frame = task.frame
    anchor = host_anchor(frame.host.name if frame.host else task.name)
    return _under(frame, [anchor], scopes.inside(frame.scope, task.name))


def _visited(frame: Frame, record: Record, salt: str) -> bool:
    row = frame.walk.book.refresh((record.node, record.scope))
    return row is not None and json.loads(row.inputs).get(HOST, "").startswith(salt)


def check_removed(frame: Frame) -> None:
    """Before anything runs, since a renamed effect would otherwise look new."""
    gone = [record for record in _of_key(frame) if not _has(frame.walk.wiring, record, "")]
    _abandon_to_plan(frame, gone, _REMOVED)


def check_removed_inside(frame: Frame, step: Wired, wiring: Wiring) -> None:
    """The same for a plan that `step` is about to run inside itself, in `frame`."""
    records = _under(
        frame, [host_anchor(frame.host.name if frame.host else step.name)], frame.scope
    )
    abandon(frame, step, (r for r in records if not _has(wiring, r, frame.scope)), _REMOVED)


def _has(wiring: Wiring, record: Record, base: str) -> bool:
    """Whether a plan that runs in the scope `base` has the effect, in the same maps and loops."""
    scope = record.scope.removeprefix(base)
    step = scopes.first_step(scope)
    return wiring.shapes.get(host_anchor(step) if step else record.effect) == scopes.shape(scope)


def check_unreached(frame: Frame) -> None:
    """After a `Stop`."""
    walk = frame.walk
    # A node that this request may not run has not been left behind, only left for later.
    passed_by = {anchor for name in frame.absent for anchor in walk.wiring.nodes[name].anchors}
    left = [
        record
        for record in _of_key(frame)
        if record.anchor not in passed_by
        and (record.anchor, scopes.declared(record.scope)) not in walk.reached
    ]
    _abandon_to_plan(frame, left, "the pass now stops before it")


def _abandon_to_plan(frame: Frame, records: Sequence[Record], because: str) -> None:
    """These belong to no node that is left, so the first selected asset shows them."""
    if records:
        node = frame.walk.request.first_live
        try:
            abandon(frame, node, records, because)
        except Halt as halt:
            frame.walk.halted(node, frame, halt)
            raise


def _under(frame: Frame, anchors: Iterable[str], prefix: str) -> list[Record]:
    return [record for record in _governing(frame, anchors, prefix) if record.binds]


def _governing(frame: Frame, anchors: Iterable[str], prefix: str) -> list[Record]:
    walk = frame.walk
    return ledger.under(walk.registry.catalog, walk.pass_.plan, walk.pass_.key, anchors, prefix)


def _of_key(frame: Frame) -> list[Record]:
    walk = frame.walk
    records = [] if frame.dry else ledger.of_key(walk.registry.catalog, *walk.pass_.id[:2])
    return [record for record in records if record.binds]
