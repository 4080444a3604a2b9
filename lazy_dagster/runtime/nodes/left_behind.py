"""An effect that has happened is not left behind without a person.

A route, a map, a loop, a fallback, a step's inner work, a `Stop` or an edit can each leave one.
"""

from collections.abc import Container, Iterable, Sequence

from lazy_dagster.journal import effects, scopes
from lazy_dagster.journal.effects import Effect
from lazy_dagster.journal.reasons import Cause, Reason
from lazy_dagster.journal.record import lock_name
from lazy_dagster.journal.states import EffectState, PauseKind
from lazy_dagster.plan import Wiring
from lazy_dagster.plan.wire_step import inner_effects_id
from lazy_dagster.plan.wired import Wired, WiredStep
from lazy_dagster.runtime.engine.commit import hold
from lazy_dagster.runtime.engine.engine import Engine
from lazy_dagster.runtime.engine.frame import Frame
from lazy_dagster.runtime.engine.halts import Halt, Paused, worst_halt
from lazy_dagster.runtime.engine.task import HOST, Task

_REMOVED = (
    "the plan no longer has it in that place. If it was only renamed, declare that with was= "
    "or give it its old id=, or it will be performed again"
)


def pause_on(
    engine: Engine, frame: Frame, node: Wired, effect: Effect, kind: PauseKind, reason: str
) -> Paused:
    """Pause `node` until a person, or a late runner, changes the effect's record."""
    wait = ((effect.node, effect.scope), kind, reason, {"record": effect.stamp})
    paused = hold(engine.record, frame.owner(node), *wait, id=effect.id)
    if effect.node != node.name:
        paused.reason = f"effect {effect.node + effect.scope!r}: {reason}"
    return paused


def happened(effect: Effect) -> str:
    is_certain = effect.state in (EffectState.DONE, EffectState.REPEAT) and effect.ended_at
    return "has happened" if is_certain else "may have happened"


def pause_for(
    engine: Engine, frame: Frame, node: Wired, left: Sequence[Effect], because: str
) -> None:
    """Pause `node` for each of these effects, if there are any."""
    if left and not frame.may_run(node):
        waits = f"{node.name!r} waits for a decision on the effect {left[0].node + left[0].scope!r}"
        raise frame.due(node, Reason(Cause.PAUSED), waits, "paused")

    def question(effect: Effect) -> tuple[PauseKind, str]:
        if effect.state.is_in_doubt:
            return PauseKind.DOUBT, f"it is in doubt, and {because}. Settle it."
        return PauseKind.ABANDONED, f"it {happened(effect)}, but {because}. Decide to keep it."

    if halts := [pause_on(engine, frame, node, effect, *question(effect)) for effect in left]:
        raise worst_halt(halts)


def among(engine: Engine, frame: Frame, *parts: Wired) -> list[Effect]:
    """The effects of some parts of a node, in this scope or below, that must be accounted for."""
    return _to_account_for(_of_parts(engine, frame, parts))


def check_scopes(
    engine: Engine, frame: Frame, node: Wired, present: Container[str], because: str
) -> None:
    """For a map or a loop: is there an effect in an item or a round that it no longer has?"""
    inside = among(engine, frame, node)
    left = [effect for effect in inside if scopes.child(effect.scope, frame.scope) not in present]
    pause_for(engine, frame, node, left, f"{node.name!r} {because}")


def check_inner(engine: Engine, task: Task) -> None:
    """After a step has run: did it leave out an effect that it ran inside itself before?"""
    inside = _inside(engine, task, scopes.inside(task.frame.scope, task.name))
    left = [effect for effect in inside if not _was_visited(engine, task, effect)]
    pause_for(engine, task.frame, task.node, left, f"{task.name!r} no longer runs it")


def check_relabelled(engine: Engine, task: Task, scope: str, entered: Container[str]) -> bool:
    """Before the first effect of a `ctx.run` in `scope`, which may be an old one under a new label.

    True if the step has come by all of its earlier effects, so that none needs to be looked for.
    """
    frame = task.frame
    inside = _inside(engine, task, scopes.inside(frame.scope, task.name))
    labelled = [(scopes.child(effect.scope, frame.scope), effect) for effect in inside]
    left = [e for at, e in labelled if at not in entered and not _was_visited(engine, task, e)]
    if all(label != scope for label, _ in labelled):
        because = f"{task.name!r} now comes first to a new one, {scope}, which may repeat it"
        pause_for(engine, frame, task.node, left, because)
    return not left


def inside_edited_steps(engine: Engine, task: Task) -> list[Effect]:
    """Before a new effect is sent: the effects inside other steps that it may have been moved from.

    Those steps have been edited, and the run has yet to come to them.
    """
    frame, host = task.frame, task.frame.host
    own, here, found = host.name if host else task.name, scopes.declared(frame.scope), []
    for id, step in engine.wiring.hosts.items():
        if step.owner != frame.owner(task.node):
            if id not in engine.inside_edited:
                engine.inside_edited[id] = _inside_if_edited(engine, id, step, "")
            inside = engine.inside_edited[id]
        elif step.name == own:
            found += [] if host else _inside_if_edited(engine, id, step, scopes.inside(here, own))
            continue
        else:  # In one map, only the records of the same item.
            prefix = scopes.enclosing(here, engine.wiring.shapes[id])
            inside = (
                []
                if (id, prefix) in engine.reached
                else _inside_if_edited(engine, id, step, prefix)
            )
        found += [effect for effect in inside if not _is_reached(engine, step, effect)]
    return found


def _inside_if_edited(engine: Engine, id: str, step: WiredStep, prefix: str) -> list[Effect]:
    def is_edited(effect: Effect) -> bool:
        row = engine.record.rows.get((step.name, scopes.declared(effect.scope)))
        return not row or row.code.partition("+")[0] != engine.settings.code(step.call)

    found = effects.under(engine.registry, *engine.record.pass_.id[:2], [id], prefix)
    return list(filter(is_edited, _to_account_for(found)))


def _is_reached(engine: Engine, step: WiredStep, effect: Effect) -> bool:
    """Whether this runner, or one that is at work in it now, has come to an effect's step."""
    at = (step.name, scopes.declared(effect.scope))
    lock = lock_name(effect.plan, effect.key, at, engine.record.pass_.number)
    return (effect.declared_id, at[1]) in engine.reached or engine.registry.catalog.is_locked(lock)


def check_removed(engine: Engine, frame: Frame) -> None:
    """Before anything runs, since a renamed effect would otherwise look new."""
    gone = [effect for effect in _of_key(engine, frame) if not _has(engine.wiring, effect, "")]
    _pause_plan(engine, frame, gone, _REMOVED)


def check_removed_inside(engine: Engine, task: Task, frame: Frame, wiring: Wiring) -> None:
    """The same for a plan that a step is about to run inside itself, in `frame`."""
    gone = [e for e in _inside(engine, task, frame.scope) if not _has(wiring, e, frame.scope)]
    pause_for(engine, frame, task.node, gone, _REMOVED)


def check_unreached(engine: Engine, frame: Frame) -> None:
    """After a `Stop`."""
    # A node that this request may not run has not been left behind, only left for later.
    passed_by = {id for name in frame.absent for id in engine.wiring.nodes[name].effect_ids}
    left = [
        effect
        for effect in _of_key(engine, frame)
        if effect.declared_id not in passed_by
        and (effect.declared_id, scopes.declared(effect.scope)) not in engine.reached
    ]
    _pause_plan(engine, frame, left, "the pass now stops before it")


def _pause_plan(engine: Engine, frame: Frame, left: Sequence[Effect], because: str) -> None:
    """These belong to no node that is left, so the first selected asset shows them."""
    if left:
        node = frame.settings.first_live
        try:
            pause_for(engine, frame, node, left, because)
        except Halt as halt:
            engine.reports.halted(node, frame, halt, None, 0.0)
            raise


def _has(wiring: Wiring, effect: Effect, base: str) -> bool:
    """Whether a plan that runs in the scope `base` has the effect, in the same maps and loops."""
    scope = effect.scope.removeprefix(base)
    step = scopes.first_step(scope)
    return wiring.shapes.get(inner_effects_id(step) if step else effect.effect) == scopes.shape(
        scope
    )


def _was_visited(engine: Engine, task: Task, effect: Effect) -> bool:
    row = engine.record.refresh((effect.node, effect.scope))
    return bool(row and not row.redo and row.inputs.get(HOST, "").startswith(task.salt))


def _of_parts(engine: Engine, frame: Frame, parts: Iterable[Wired]) -> list[Effect]:
    ids = {id for part in parts for id in part.effect_ids}
    if not ids:
        return []
    declared = [inner_effects_id(frame.host.name)] if frame.host else ids
    found = effects.under(engine.registry, engine.wiring.name, frame.key, declared, frame.scope)
    return [effect for effect in found if not frame.host or effect.effect in ids]


def _inside(engine: Engine, task: Task, prefix: str) -> list[Effect]:
    frame = task.frame
    id = inner_effects_id(frame.host.name if frame.host else task.name)
    return _to_account_for(
        effects.under(engine.registry, engine.wiring.name, frame.key, [id], prefix)
    )


def _of_key(engine: Engine, frame: Frame) -> list[Effect]:
    has_never_run = engine.record.is_new and engine.record.pass_.number == 1
    if has_never_run or not frame.runnable:
        return []
    return _to_account_for(effects.of_key(engine.registry, engine.wiring.name, frame.key))


def _to_account_for(found: Iterable[Effect]) -> list[Effect]:
    return [effect for effect in found if effect.must_be_accounted_for]
