"""Rule 8: an approval passes only on a yes to exactly the values that later steps will read."""

import json
import time
import uuid
from contextlib import suppress

from lazy_dagster.plan.policies import seconds
from lazy_dagster.plan.wired import Wired, WiredApproval
from lazy_dagster.runtime import approvals, decisions, pauses
from lazy_dagster.runtime.approvals import Ask
from lazy_dagster.runtime.arguments import Arguments
from lazy_dagster.runtime.checkpoints import Value
from lazy_dagster.runtime.frame import Frame
from lazy_dagster.runtime.halts import Failed, Rejected, Stopped
from lazy_dagster.runtime.task import Product, Task, digest


def settle_approval(gate: WiredApproval, frame: Frame) -> Value:
    declared = gate.node
    # A value from the previous round of a loop that only starts after the gate is not here yet.
    covers = [r for r in gate.covers if not (r.recalled and r.source not in frame.values)]
    inputs = Arguments(frame, gate, covers).inputs
    form = json.dumps(declared.form.model_json_schema()) if declared.form else None
    given = inputs[gate.passes_on] if gate.passes_on and not form else None
    code = digest(form or "", str(declared.quorum), gate.passes_on or "")
    task = Task(frame, gate, gate.name, code, inputs, given.type if given else gate.type)
    try:
        return task.settle(lambda: _pass(task, gate, form, given))
    except Rejected:
        if gate.on_reject:
            _handle_rejection(gate.on_reject, frame)
        raise


def _handle_rejection(handler: Wired, frame: Frame) -> None:
    """Whatever the handler does, a no leads to no fallback, and to no pass that is done."""
    try:
        with suppress(Stopped):
            frame.walk.settle(handler, frame)
    except Failed as failure:
        failure.final = True
        raise


def _pass(task: Task, gate: WiredApproval, form: str | None, given: Value | None) -> Product:
    frame, registry = task.frame, task.frame.walk.registry
    ask = _current_ask(task, gate, form)
    reason = gate.node.reason or "waiting for approval"
    if ask.overdue:
        task.also = lambda tx: approvals.set_state(tx, ask.id, "expired")
        raise Rejected("nobody answered before the request expired")
    made = decisions.about(registry.catalog, registry, [ask.id])
    if ask.state == "rejected":
        raise Rejected(f"rejected by {made[-1].by}{made[-1].comment and ': '}{made[-1].comment}")
    if ask.state == "approved":
        task.note = f"approved by {', '.join(decision.by for decision in made)}"
        unneeded = gate.on_reject.walk() if gate.on_reject else ()
        task.also = lambda tx: frame.walk.retract(tx, frame, unneeded)
        if not form:
            return given.ref or registry.ref(given.hash) if given else registry.stage(None)
        try:
            answer = gate.node.form.model_validate_json(registry.unseal(ask.answer or ""))
            return registry.stage(answer, as_=gate.node.form)
        except ValueError as error:  # The model's own validators can refuse what its schema allows.
            with registry.catalog.write() as tx:
                approvals.set_state(tx, ask.id, "void")
            ask = _current_ask(task, gate, form)
            reason += f"; the last answer failed: {error}"
    condition, columns = {"passes_on": gate.passes_on}, {"id": ask.id, "deadline": ask.expires_at}
    raise pauses.hold(frame, gate, task.address, "approval", reason, condition, **columns)


def _current_ask(task: Task, gate: WiredApproval, form: str | None) -> Ask:
    """The request for these very values. Any other that is open or approved is now void."""
    walk, declared = task.frame.walk, gate.node
    covers = json.dumps(task.hashes, sort_keys=True)
    terms = (covers, declared.quorum, form)
    where = (*walk.pass_.id[:2], *task.address)
    with walk.registry.catalog.write() as tx:
        walk.book.fence(tx, task.basis)
        asks = approvals.at_gate(tx, *where)
        current = next((a for a in asks if a.state == "rejected" and a.covers == covers), None)
        for ask in asks:
            if ask.state not in ("pending", "approved"):
                continue
            if not current and (ask.covers, ask.quorum, ask.form) == terms:
                current = ask
            else:
                approvals.set_state(tx, ask.id, "void")
        if current is None:
            now = time.time()
            current = Ask(
                uuid.uuid4().hex[:16],
                *where,
                digest=decisions.digest_of(covers),
                covers=covers,
                state="pending",
                quorum=declared.quorum,
                form=form,
                answer=None,
                asked_at=now,
                expires_at=None if declared.expires is None else now + seconds(declared.expires),
            )
            approvals.insert(tx, current)
    return current
