"""Walk a plan for one key from its start, and record how the pass stands afterwards."""

import json
import time
from typing import cast

from lazy_dagster.plan import MISSING, wired
from lazy_dagster.plan.wired import INPUT
from lazy_dagster.registry.catalog import Transaction
from lazy_dagster.runtime import flow, gates, notes, pauses, steps, strays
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
    halt = _settle(frame)
    if isinstance(halt, Stopped | Rejected):
        unreached = [n for name, n in wiring.published.items() if (name, "") not in walk.reports]
        walk.skip(frame, unreached, f"the pass was {halt.state}")
    if not frame.dry:
        with walk.registry.catalog.write(durable=halt is not None) as tx:
            # A runner that another has overtaken knows too little to say what the key waits for.
            if walk.book.is_current(tx) and walk.book.is_abreast(tx, request.only):
                _record(tx, frame, halt)
    return _result(frame, halt)


def _settle(frame: Frame) -> Halt | None:
    try:
        strays.check_removed(frame)
        try:
            frame.walk.settle(frame.walk.wiring.root, frame)
        except Stopped:
            strays.check_unreached(frame)
            raise
    except Halt as halt:
        return halt
    return None


def _status(halt: Halt | None) -> Status:
    if halt is None or isinstance(halt, Stopped):
        return "done"
    return cast(Status, halt.status if isinstance(halt, Due) else halt.state)


def _record(tx: Transaction, frame: Frame, halt: Halt | None) -> None:
    walk, pass_, status = frame.walk, frame.walk.pass_, _status(halt)
    old = pauses.listed(tx, pass_.plan, pass_.key)
    if isinstance(halt, Stopped):
        _withdraw(tx, frame)
    if halt is None or status in ENDED:
        pauses.release(tx, old, (), more_to_run=False)
    else:
        wanted = json.loads(pass_.wanted) if pass_.wanted else walk.wiring.selectable
        remain = isinstance(halt, Due) and any(name not in frame.values for name in wanted)
        # Ours to release: the pauses of nodes that this run settled, or that it halted before.
        others = set(walk.wiring.selectable) - walk.request.only
        waits = [pause for pause in old if pause.kind != pauses.WATCH]
        ours = [p for p in waits if p.owner not in others or p.kind == pauses.RESUME]
        pauses.release(tx, ours, set(halt.pauses), remain and len(ours) == len(waits))
        _watch_files(tx, frame, waiting=remain or not isinstance(halt, Due))
    reason = notes.sealed(walk.registry, _reason(halt)) if halt and status != "open" else None
    tx.execute(
        "UPDATE passes SET status = ?, reason = ?, ended_at = ? "
        "WHERE plan = ? AND key = ? AND pass = ?",
        (status, reason, time.time() if status in ENDED else None, *pass_.id),
    )


def _withdraw(tx: Transaction, frame: Frame) -> None:
    """After a `Stop`, what an earlier run of the key published from there on is out of date."""
    walk = frame.walk
    for name, node in walk.wiring.published.items():
        state = walk.reports[name, ""].state
        if state == "skipped":
            walk.retract(tx, frame, [node])
        elif state == "stopped":  # Its checkpoint stays, to stop a resume too.
            walk.unpublish(tx, node.artifact or "")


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


def _reason(halt: Halt) -> str:
    return halt.root if isinstance(halt, Due) else halt.reason


def _result(frame: Frame, halt: Halt | None) -> Result:
    walk, request = frame.walk, frame.walk.request
    nodes = {
        name: walk.reports.get((name, ""))
        or NodeReport(name, "due", walk.registry, reason="it was not reached")
        for name in walk.wiring.published
    }
    if isinstance(halt, Due) and request.only:
        # The rest of the plan is not this request's business, unless it held the request up.
        if all(nodes[name].has_value for name in request.only):
            halt = None
        elif halt.status != "paused":
            halt = frame.lacks(request.first_live, halt.root)
    result = Result(
        walk.wiring,
        walk.registry,
        key=walk.pass_.key,
        partition=walk.partition,
        pass_=walk.pass_.number,
        status=_status(halt),
        reason=_reason(halt) if halt else "",
        nodes=nodes,
        steps=list(walk.reports.values()),
        error=halt.error if isinstance(halt, Failed) else None,
    )
    if result.error:
        result.error.result = result
    return result
