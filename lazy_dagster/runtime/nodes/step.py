"""`Step`: load its inputs, call it within its limits, and check its value."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from lazy_dagster.journal.contents import waited_for
from lazy_dagster.journal.reasons import Cause
from lazy_dagster.journal.tables import to_json
from lazy_dagster.plan import Idempotent
from lazy_dagster.plan.wired import Call, Wired, WiredStep
from lazy_dagster.runtime import files
from lazy_dagster.runtime.conditions import FileReady
from lazy_dagster.runtime.engine.arguments import Arguments
from lazy_dagster.runtime.engine.calls import with_retries
from lazy_dagster.runtime.engine.carried_files import require_unchanged
from lazy_dagster.runtime.engine.engine import Engine
from lazy_dagster.runtime.engine.frame import Frame, Value
from lazy_dagster.runtime.engine.opened_files import passed_on
from lazy_dagster.runtime.engine.task import Outcome, Start, Task, digest
from lazy_dagster.runtime.errors import PlanPaused
from lazy_dagster.runtime.nodes import checks, left_behind
from lazy_dagster.runtime.nodes.attempt import Attempt
from lazy_dagster.runtime.nodes.covering import inside_step
from lazy_dagster.runtime.nodes.effect import EffectRun


def run_step(engine: Engine, step: WiredStep, frame: Frame) -> Value:
    declared = step.node
    engine.reached.update((id, frame.scope) for id in step.effect_ids)
    arguments = Arguments(engine, frame, step, step.call.reads + step.deps)
    task = _task(engine, step, frame, arguments)

    def attempt(start: Start) -> Outcome:
        about = (engine, task, start, frame.within(declared.timeout), arguments)
        prepare = partial(Attempt.prepare, *about, isolate=declared.isolate)
        if task.is_effect:
            if arguments.problem:  # An input that is unavailable has not changed; it is an error.
                raise arguments.problem
            values, hashes = arguments.without_versions(frame)
            deed = task._replace(values=values)
            return EffectRun(engine, deed, step, start, hashes, prepare).perform()
        call = prepare(step.call)
        if task.overwrites:
            _require_current(engine, task)
        product = call.produce()
        if start.files:
            require_unchanged(engine.registry, {**task.files, **waited_for(call.ctx.files)})
        return Outcome(product)

    def work(start: Start) -> Outcome:
        if start.reason.cause is not Cause.NOT_RUN:
            frame.logger(step.name).info(f"runs again, because {start.reason}")
        try:
            outcome = with_retries(declared.retry, frame, step.name, partial(attempt, start))
        except (Exception, PlanPaused) as problem:
            if earlier := _before_archiving(engine, task, start, problem):
                return earlier
            raise
        if step.call.contexts and not outcome.recalled:
            left_behind.check_inner(engine, task)
        return outcome

    return passed_on(engine.resolve(task, work), task)


def run_part(
    engine: Engine,
    frame: Frame,
    node: Wired,
    part: str,
    call: Call,
    store: Callable[[Any], Outcome],
    more_inputs: Mapping[str, Value] = {},
) -> Value:
    """Run a hidden step of a node, such as a route's choice. `store` stages its result."""
    arguments = Arguments(engine, frame, node, call.reads)
    values = {**arguments.values, **more_inputs}
    task = Task.of(frame, node, values, part=part, code=frame.settings.code(call))

    def work(start: Start) -> Outcome:
        return store(Attempt.prepare(engine, task, start, frame, arguments, call).result())

    return engine.resolve(task, work)


def _require_current(engine: Engine, task: Task) -> None:
    """As before any effect: a runner that has been overtaken must not write what is outdated."""
    require_unchanged(engine.registry, task.files)
    engine.reads.require_uncorrected()
    with engine.record.writing(False) as tx:
        engine.record.fence(tx, task.basis)


def _before_archiving(
    engine: Engine, task: Task, start: Start, problem: BaseException
) -> Outcome | None:
    """A step that misses a file which it has read before keeps the value that it made from it."""
    earlier = engine.record.rows.get(task.address)
    if (
        not (earlier and earlier.value)
        or start.reason.cause is not Cause.NEW_PASS
        or task.is_effect
    ):
        return None
    if isinstance(problem, PlanPaused):
        until = problem.until.path if isinstance(problem.until, FileReady) else problem.until
        is_archived = (
            isinstance(until, str | os.PathLike) and files.absolute(until) in earlier.files
        )
    else:
        is_archived = not all(map(os.path.exists, task.files))
    if not (is_archived and (value := engine.stored(earlier.value))):
        return None
    start.resume_from(earlier)
    return Outcome(value, "its file has been archived", recalled=True)


def _task(engine: Engine, step: WiredStep, frame: Frame, arguments: Arguments) -> Task:
    code = frame.settings.code
    others = arguments.other_inputs
    values = others | arguments.values if others else arguments.values
    task = Task.of(frame, step, values, code=code(step.call), type=step.type)
    if others:
        task = task._replace(values=arguments.values)
    if step.call.contexts:
        task = task._replace(covers=partial(inside_step, engine, frame, step))
    if step.checks:
        checks_code = digest(*(code(call) for _, call in step.checks))
        check = partial(checks.check_product, engine, frame, step)
        task = task._replace(checks_code=checks_code, check=check)
    if step.node.pure and arguments.knows_versions:
        place = frame.key + frame.scope if step.call.contexts else ""
        memo = digest(engine.wiring.name, step.name, task.code, to_json(task.inputs), place)
        task = task._replace(memo=memo)
    if isinstance(step.node.effect, Idempotent):
        task = task._replace(overwrites=True)
    elif step.node.effect:  # One that a person settled may have no value.
        is_read = bool(frame.host or step.checks) or step.name in engine.wiring.read
        task = task._replace(is_effect=True, needs_value=is_read)
    return task
