"""`Approval`: it passes only on a yes to exactly the values that later steps will read."""

import json
from contextlib import suppress
from functools import partial

from lazy_dagster.journal import approvals, decisions
from lazy_dagster.journal.commits import Changes
from lazy_dagster.journal.states import ApprovalState, PauseKind
from lazy_dagster.plan.policies import seconds
from lazy_dagster.plan.wired import WiredApproval
from lazy_dagster.runtime.engine.arguments import Arguments
from lazy_dagster.runtime.engine.carried_files import merged
from lazy_dagster.runtime.engine.commit import hold
from lazy_dagster.runtime.engine.engine import Engine
from lazy_dagster.runtime.engine.frame import Frame, Value
from lazy_dagster.runtime.engine.halts import Failed, Rejected, Stopped
from lazy_dagster.runtime.engine.task import Outcome, Task, digest
from lazy_dagster.runtime.nodes.covering import around, with_outer
from lazy_dagster.runtime.nodes.groups import heads_of


def run_approval(engine: Engine, gate: WiredApproval, frame: Frame) -> Value:
    declared = gate.node
    # A value from the previous round of a loop that only starts after the gate is not here yet.
    reads = frame.wiring.coverage.covered(gate)
    covers = [r for r in reads if not (r.recalled and r.source not in frame.values)]
    values = Arguments(engine, frame, gate, covers, for_approval=True).values
    values |= around(engine, frame, gate)
    if frame.host:
        values = with_outer(values, frame.host.covers())
    form = json.dumps(declared.form.model_json_schema()) if declared.form else None
    given = values[gate.passes_on] if gate.passes_on and not form else None
    code = digest(form or "", str(declared.quorum), gate.passes_on or "")
    task = Task.of(frame, gate, values, code=code, type=given.type if given else gate.type)
    task = task._replace(files=merged("", values.values()).files)
    try:
        return engine.resolve(task, lambda _: _ask(engine, task, gate, form, given))
    except Rejected:
        # Whatever the handler does, a no leads to no fallback, and to no pass that is done.
        try:
            with suppress(Stopped):
                if gate.on_reject:
                    engine.run_node(gate.on_reject, frame)
        except Failed as failure:
            failure.final = True
            raise
        raise


def _ask(
    engine: Engine, task: Task, gate: WiredApproval, form: str | None, given: Value | None
) -> Outcome:
    frame, registry, declared = task.frame, engine.registry, gate.node
    ask = partial(
        approvals.ask,
        *(engine.record, task.basis, task.address, task.hashes, task.files),
        quorum=declared.quorum,
        form=form,
        lists={each if isinstance(each, str) else f"<{each.name}>" for each in gate.lists},
        expires=None if declared.expires is None else seconds(declared.expires),
    )
    request, reason = ask(), declared.reason or "waiting for approval"
    if request.overdue:
        expiry = Rejected("nobody answered before the request expired")
        expiry.changes = Changes(expired_approval=request.id)
        raise expiry
    made = decisions.about(registry, [request.id])
    if request.state is ApprovalState.REJECTED:
        raise Rejected(f"rejected by {made[-1].by}{made[-1].comment and ': '}{made[-1].comment}")
    if request.state is ApprovalState.APPROVED:
        note = f"approved by {', '.join(decision.by for decision in made)}"
        unneeded = Changes(heads_of(frame, gate.on_reject.walk() if gate.on_reject else ()))
        if not form:
            value = given.handle(registry) if given else registry.stage(None)
            return Outcome(value, note, changes=unneeded)
        try:
            answer = declared.form.model_validate_json(request.answer or "")
            return Outcome(registry.stage(answer, as_=declared.form), note, changes=unneeded)
        except ValueError as error:  # The model's own validators can refuse what its schema allows.
            request = ask(unusable=request.id)
            reason += f"; the last answer failed: {error}"
    wait = (task.address, PauseKind.APPROVAL, reason, {"passes_on": gate.passes_on})
    raise hold(engine.record, frame.owner(gate), *wait, id=request.id, deadline=request.expires_at)
