"""Walk a plan for one key from its start, and record how the pass stands afterwards."""

import json
import time
from collections.abc import Sequence

from lazy_dagster.plan import MISSING, wired
from lazy_dagster.plan.wired import INPUT, Wired
from lazy_dagster.registry.catalog import Transaction
from lazy_dagster.runtime import effects, flow, gates, ledger, pauses, scopes, steps
from lazy_dagster.runtime.checkpoints import Value
from lazy_dagster.runtime.frame import Frame
from lazy_dagster.runtime.halts import Due, Failed, Halt, Rejected, Stopped
from lazy_dagster.runtime.passes import ENDED
from lazy_dagster.runtime.pauses import Pause
from lazy_dagster.runtime.result import NodeReport, Result, Status
from lazy_dagster.runtime.walk import Meanings, Walk

MEANINGS: Meanings = {
    wired.WiredStep: steps.settle_step,
    wired.WiredChain: flow.settle_chain,
    wired.WiredRoute: flow.settle_route,
    wired.WiredParallel: flow.settle_parallel,
    wired.WiredMap: flow.settle_map,
    wired.WiredLoop: flow.settle_loop,
    wired.WiredFallback: flow.settle_fallback,
    wired.WiredApproval: gates.settle_approval,
}


def run(walk: Walk) -> Result:
    """Settle every node that the request may run. With none, this writes nothing."""
    wiring, request = walk.wiring, walk.request
    frame = Frame(walk, dry=not request.only)
    if wiring.input is not MISSING and walk.pass_.input:
        frame.values[INPUT] = Value(walk.pass_.input, wiring.input)
    halt: Halt | None = None
    try:
        _check_removed(frame)
        try:
            walk.settle(wiring.root, frame)
        except Stopped:
            _check_unreached(frame)
            raise
    except Halt as raised:
        halt = raised
    unreached = [node for name, node in wiring.published.items() if (name, "") not in walk.reports]
    if isinstance(halt, Stopped | Rejected):
        walk.skip(frame, unreached, f"the pass was {halt.state}")
    status = _status(halt)
    if not frame.dry:
        with walk.registry.catalog.write(durable=halt is not None) as tx:
            if walk.book.is_current(tx):
                _record(tx, frame, halt, status)
                if isinstance(halt, Stopped):
                    stoppers = [
                        n for n in wiring.published.values() if _state(walk, n) == "stopped"
                    ]
                    _withdraw(tx, frame, unreached, stoppers)
    return _result(frame, halt, status)


def _status(halt: Halt | None) -> Status:
    statuses: dict[str, Status] = {"paused": "paused", "rejected": "rejected", "failed": "failed"}
    return "open" if isinstance(halt, Due) else statuses.get(halt.state if halt else "", "done")


def _state(walk: Walk, node: Wired) -> str:
    report = walk.reports.get((node.name, ""))
    return report.state if report else "due"


def _first_live(frame: Frame) -> Wired:
    wiring = frame.walk.wiring
    return wiring.nodes[next(name for name in wiring.selectable if name in frame.walk.request.only)]


def _abandon(frame: Frame, records: Sequence[ledger.Record], because: str) -> None:
    """Pause for effects that belong to no node that is left, on the first selected asset."""
    if records:
        node = _first_live(frame)
        try:
            effects.abandon(frame, node, records, because)
        except Halt as halt:
            frame.walk.halted(node, frame, halt)
            raise


def _bound(frame: Frame) -> list[ledger.Record]:
    walk = frame.walk
    records = [] if frame.dry else ledger.of_key(walk.registry.catalog, *walk.pass_.id[:2])
    return [record for record in records if record.binds]


def _check_removed(frame: Frame) -> None:
    """Before anything runs, since a renamed effect would otherwise look new."""
    shapes = frame.walk.wiring.shapes
    gone = [r for r in _bound(frame) if shapes.get(r.anchor) != scopes.shape(r.scope)]
    _abandon(frame, gone, "the plan no longer has it in that place")


def _check_unreached(frame: Frame) -> None:
    walk = frame.walk
    # A node that this request may not run has not been left behind, only left for later.
    passed_by = {a for name in frame.absent for a in walk.wiring.nodes[name].anchors}
    left = [
        record
        for record in _bound(frame)
        if record.anchor not in passed_by
        and (record.anchor, scopes.declared(record.scope)) not in walk.reached
    ]
    _abandon(frame, left, "the pass now stops before it")


def _withdraw(tx: Transaction, frame: Frame, unreached: list[Wired], stoppers: list[Wired]) -> None:
    walk = frame.walk
    skipped = [node for node in walk.wiring.published.values() if _state(walk, node) == "skipped"]
    walk.retract(tx, frame, {*unreached, *skipped})
    for node in stoppers:  # Its checkpoint stays, to stop a resume too.
        walk.registry.retract(tx, node.artifact or "", walk.partition, walk.pass_.key)


def _record(tx: Transaction, frame: Frame, halt: Halt | None, status: Status) -> None:
    walk, pass_ = frame.walk, frame.walk.pass_
    old = pauses.listed(tx, pass_.plan, pass_.key)
    if status in ENDED:
        pauses.release(tx, old, (), more_to_run=False)
    else:
        wanted = json.loads(pass_.wanted) if pass_.wanted else walk.wiring.selectable
        # Ours to release: the pauses of nodes that this run settled, or that it halted before.
        others = set(walk.wiring.selectable) - set(walk.request.only)
        ours = [p for p in old if p.owner not in others or p.kind == pauses.RESUME]
        ours = [pause for pause in ours if pause.kind != pauses.WATCH]
        remain = status == "open" and any(name not in frame.values for name in wanted)
        elsewhere = any(p.kind != pauses.WATCH for p in old if p not in ours)
        pauses.release(tx, ours, set(halt.pauses if halt else ()), remain and not elsewhere)
        _watch_files(tx, frame, waiting=status != "open" or remain)
    reason = walk.registry.seal(halt.reason[:4000]) if halt and status != "open" else None
    tx.execute(
        "UPDATE passes SET status = ?, reason = ?, ended_at = ? "
        "WHERE plan = ? AND key = ? AND pass = ?",
        (status, reason, time.time() if status in ENDED else None, *pass_.id),
    )


def _watch_files(tx: Transaction, frame: Frame, waiting: bool) -> None:
    """While a key waits or has failed, a correction to a file that it read resumes it."""
    walk = frame.walk
    address = (*walk.pass_.id[:2], "<files>", "")
    rows = list(walk.book.rows.values())
    read = {path: file for row in rows for path, file in row.watched.items()}
    if read and waiting:
        condition = json.dumps(read, sort_keys=True)
        id = pauses.identity(walk.pass_.id, condition)
        pauses.save(tx, Pause(*address, id, "", pauses.WATCH, "", condition, time.time()))
    else:
        tx.execute(f"DELETE FROM pauses WHERE {pauses.AT}", address)


def _result(frame: Frame, halt: Halt | None, status: Status) -> Result:
    walk, request = frame.walk, frame.walk.request
    nodes = {
        name: walk.reports.get((name, ""))
        or NodeReport(name, "due", walk.registry, reason="it was not reached")
        for name in walk.wiring.published
    }
    if isinstance(halt, Due):
        # The rest of the plan is not this request's business, unless it held the request up.
        if request.only and all(nodes[name].has_value for name in request.only):
            status, halt = "done", None
        elif any(report.state in ("failed", "blocked") for report in walk.reports.values()):
            status = "failed"
        elif any(report.state == "paused" for report in walk.reports.values()):
            status = "paused"
        if isinstance(halt, Due) and request.only and status != "paused":
            status, halt = "failed", frame.lacks(_first_live(frame), halt.root)
    result = Result(
        walk.wiring,
        walk.registry,
        key=walk.pass_.key,
        partition=walk.partition,
        pass_=walk.pass_.number,
        status=status,
        reason=halt.root if isinstance(halt, Due) else halt.reason if halt else "",
        nodes=nodes,
        steps=list(walk.reports.values()),
        error=halt.error if isinstance(halt, Failed) else None,
    )
    if result.error:
        result.error.result = result
    return result
