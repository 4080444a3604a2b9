"""A plan: its nodes one after another."""

from lazy_dagster.journal import pauses, scopes
from lazy_dagster.journal.reasons import Cause, Reason
from lazy_dagster.journal.states import CheckpointState, PauseKind
from lazy_dagster.plan.wired import Wired, WiredChain
from lazy_dagster.runtime.engine.calls import with_retries
from lazy_dagster.runtime.engine.engine import Engine
from lazy_dagster.runtime.engine.frame import Frame, Value
from lazy_dagster.runtime.engine.halts import Due, Halt, worst_halt


def run_sequence(engine: Engine, chain: WiredChain, frame: Frame) -> Value:
    def attempt() -> Value:
        inside = frame.within(chain.node.timeout)
        halts: list[Halt] = []
        for node in chain.nodes:
            try:
                engine.run_node(node, inside)
            except Due as due:
                halts.append(due)
                if inside.runnable and (due.blocks or _has_closed_gate(engine, node, due.why)):
                    due.blocks, inside = True, inside._replace(runnable=frozenset())
            except Halt as halt:
                halts.append(halt)
                break
        if halts:
            raise worst_halt(halts)
        return frame.values[chain.result]

    return with_retries(chain.node.retry, frame, chain.name, attempt)


def _has_closed_gate(engine: Engine, node: Wired, why: Reason) -> bool:
    """Whether an approval or a check that wiring cannot see, inside `ctx.run`, holds a node up.

    Until the node has run, that is so if its code can reach one.
    """
    if not node.effect_ids:
        return False
    record, owners = engine.record, {inner.owner for inner in node.walk()}
    last = record.rows.get((node.name, ""))
    has_passed = last and last.is_done and why.cause is Cause.NEW_PASS
    if not has_passed and any(map(engine.wiring.coverage.has_gate, node.walk())):
        return True
    waits = pauses.listed(engine.registry, record.pass_.plan, record.pass_.key)
    closed = [(pause.owner, pause.scope) for pause in waits if pause.kind is PauseKind.APPROVAL]
    rows = record.rows.copy().values()
    closed += [(row.owner, row.scope) for row in rows if row.state is CheckpointState.BLOCKED]
    return any(owner in owners and scopes.first_step(scope) for owner, scope in closed)
