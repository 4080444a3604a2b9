"""`Fallback`: the value of the first alternative that succeeds."""

from collections.abc import Sequence
from contextlib import ExitStack

from lazy_dagster.journal.effects import Effect
from lazy_dagster.journal.states import EffectState, Fate
from lazy_dagster.plan import FromArtifact
from lazy_dagster.plan.wired import Wired, WiredFallback
from lazy_dagster.runtime.engine.arguments import Arguments
from lazy_dagster.runtime.engine.engine import Engine
from lazy_dagster.runtime.engine.frame import Frame, Value
from lazy_dagster.runtime.engine.halts import Failed, Paused, Rejected, Stopped
from lazy_dagster.runtime.engine.task import Outcome, Task, digest
from lazy_dagster.runtime.nodes import left_behind
from lazy_dagster.runtime.nodes.groups import pass_on


def run_fallback(engine: Engine, group: WiredFallback, frame: Frame) -> Value:
    with ExitStack() as stack:
        if group.effect_ids and frame.may_run(group):
            # Two runners that tried different alternatives at once could each perform an effect.
            stack.enter_context(engine.lock(frame, f"{group.name}.turn", across_passes=True))
        value = _first_success(engine, group, frame)
        return pass_on(engine, frame, group, value, {"<result>": value})


def _first_success(engine: Engine, group: WiredFallback, frame: Frame) -> Value:
    nodes = group.nodes
    marks = [_failure_mark(engine, frame, group, node) for node in nodes]
    # An alternative that has performed an effect is not undercut by an earlier one that recovered.
    acted = [n for n, node in enumerate(nodes) if _has_acted(engine, frame, node, nodes[:n])]
    for position, (node, mark) in enumerate(zip(nodes, marks, strict=True)):
        last = node is nodes[-1]
        if not last and position not in acted and engine.has_outcome(mark):
            engine.reached.update((id, frame.scope) for id in node.effect_ids)
            continue
        try:
            if position >= max(acted, default=0):
                return _try(engine, node, frame, mark)
        except Failed as failure:
            sent = left_behind.among(engine, frame, node)
            if failure.final or _may_act_twice(sent, nodes[position + 1 :]):
                raise
            if last:  # Nothing succeeded, so the next run tries them all again.
                engine.record.forget(mark.address for mark in marks)
                raise
            because = f"{node.name!r} then failed ({failure.reason})"
            left_behind.pause_for(engine, frame, group, _completed(sent), because)
            frame.warn(group.name, f"falling back from {node.name!r}", failure.error)
        engine.resolve(mark, lambda _: Outcome(engine.registry.stage(True)))
    raise AssertionError("the last alternative returns or raises")


def _try(engine: Engine, node: Wired, frame: Frame, mark: Task) -> Value:
    """Run an alternative. Its outcome ends an older mark, which would lead later ops past it."""
    old = engine.record.rows.get(mark.address) if frame.may_run(node) else None
    try:
        value = engine.run_node(node, frame.enter(frame.scope, {}))
    except (Paused, Rejected, Stopped):
        if old:
            engine.record.discard(old)
        raise
    if old:
        engine.record.discard(old)
    return value


def _has_acted(engine: Engine, frame: Frame, node: Wired, others: Sequence[Wired]) -> bool:
    sent = left_behind.among(engine, frame, node)
    return bool(_completed(sent)) or _may_act_twice(sent, others)


def _completed(found: Sequence[Effect]) -> list[Effect]:
    """Without the at-least-once effects that failed, since a fallback is there for those."""
    return [effect for effect in found if effect.state is not EffectState.STARTED]


def _may_act_twice(sent: Sequence[Effect], others: Sequence[Wired]) -> bool:
    """An at-least-once request may have arrived, and no other receiver knows its key."""
    is_open = any(e.state is EffectState.STARTED and e.fate is not Fate.REFUSED for e in sent)
    return is_open and any(other.effect_ids for other in others)


def _failure_mark(engine: Engine, frame: Frame, group: WiredFallback, node: Wired) -> Task:
    """The checkpoint that says an alternative failed. It is valid while its inputs and code are."""
    calls = (call for inner in node.walk() for call in inner.calls)
    code = digest(*map(frame.settings.code, calls))
    reads = (r for inner in node.walk() for r in inner.reads if isinstance(r.source, FromArtifact))
    values = frame.in_reach(node.outer_reads) | Arguments(engine, frame, group, reads).values
    task = Task.of(frame, group, values, code=code)
    return task._replace(name=f"{node.name}.failed")
