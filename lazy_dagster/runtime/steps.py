"""Settle a step: load its inputs, call it within its limits, check its value."""

import json
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from typing import Any

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.plan.annotations import referent
from lazy_dagster.plan.wired import Call, Wired, WiredStep
from lazy_dagster.registry import Staged
from lazy_dagster.runtime import checks, effects, files, strays
from lazy_dagster.runtime.arguments import Arguments
from lazy_dagster.runtime.checkpoints import Value
from lazy_dagster.runtime.conditions import FileReady
from lazy_dagster.runtime.context import Context
from lazy_dagster.runtime.execution import by_deadline, with_retries
from lazy_dagster.runtime.frame import Frame
from lazy_dagster.runtime.inner import Inner
from lazy_dagster.runtime.signals import CheckFailed, PlanPaused
from lazy_dagster.runtime.task import Product, Task, digest

REPEATABLE: ContextVar[str | None] = ContextVar("repeatable", default=None)
"""The step whose code is running, if it declares no effect and so may run many times."""


def settle_step(step: WiredStep, frame: Frame) -> Value:
    walk, declared = frame.walk, step.node
    walk.reached.update((anchor, frame.scope) for anchor in step.anchors)
    arguments = Arguments(frame, step, step.call.reads)
    task = Task(frame, step, step.name, walk.request.code(step.call), arguments.inputs, step.type)
    task.spans_passes = declared.effect is not None
    if declared.pure:
        task.pure = walk.pass_.key + frame.scope if step.call.contexts else ""
    if step.checks:
        task.checks_code = digest(*(walk.request.code(call) for _, call in step.checks))
        task.verify = lambda product: _verify(task, step, product)

    def attempt() -> Product | None:
        timed = frame.within(declared.timeout)

        def prepare(call: Call) -> Attempt:
            return Attempt.prepare(task, timed, call, arguments, declared.isolate)

        if declared.effect:
            return effects.perform(task, step, prepare, arguments.problem)
        return prepare(step.call).produce_from_settled_files()

    def work() -> Product | None:
        if task.note:
            walk.logger(step.name + frame.scope).info(f"runs again, because {task.note}")
        product = with_retries(declared.retry, frame, step.name, attempt)
        if step.call.contexts and task.performed:
            strays.check_inner(task, Inner(task, frame).salt)
        return product

    return task.settle(work)


def decide(
    frame: Frame,
    node: Wired,
    name: str,
    call: Call,
    store: Callable[[Any, Task], Product],
    **extra: Value,
) -> Value:
    """Settle a hidden step of a node, such as a route's choice. `store` stages its result."""
    arguments = Arguments(frame, node, call.reads)
    code = frame.walk.request.code(call)
    task = Task(frame, node, f"{node.name}.{name}", code, arguments.inputs | extra)
    return task.settle(lambda: store(Attempt.prepare(task, frame, call, arguments).result(), task))


@dataclass(frozen=True)
class Attempt:
    """A call that is ready to be made: everything that can fail before it has been done."""

    task: Task
    frame: Frame
    call: Call
    arguments: dict[str, Any]
    ctx: Context | None
    isolate: bool

    @classmethod
    def prepare(
        cls, task: Task, frame: Frame, call: Call, arguments: Arguments, isolate: bool = False
    ) -> "Attempt":
        ctx = None
        if call.contexts or isolate:
            ctx = frame.walk.context(task.name, frame.scope)
            ctx._inner = Inner(task, frame)
        loaded = arguments.load(call, ctx)
        frame.check_deadline()
        return cls(task, frame, call, loaded, ctx, isolate)

    def result(self) -> Any:
        return self._timed(self._call)

    def produce(self) -> Product:
        """Call and store. Both count towards the timeout: a lazy value computes when stored."""
        if self.isolate and self.ctx:
            from lazy_dagster.runtime.isolation import call_isolated

            returns, deadline = referent(self.call.returns), self.frame.deadline
            try:
                return call_isolated(self.call.fn, self.arguments, returns, self.ctx, deadline)
            finally:
                self.task.files.update(self.ctx.files)
        product: Product = self._timed(lambda: self.store(self._call()))
        return product

    def produce_from_settled_files(self) -> Product:
        product = self.produce()
        for path in files.changed(self.ctx.files, self.ctx.registry) if self.ctx else ():
            raise PlanPaused(f"{path} changed while it was being read", FileReady(path))
        return product

    def store(self, value: Any) -> Product:
        """A step that returns a handle has that artifact as its value."""
        if isinstance(value, ArtifactRef):
            return value
        return self.frame.walk.registry.stage(value, as_=self.task.type)

    def _call(self) -> Any:
        task, frame = self.task, self.frame
        token = REPEATABLE.set(None if task.spans_passes else task.name)
        try:
            return frame.walk.request.loop.call(self.call.fn, self.arguments, frame.deadline)
        finally:
            REPEATABLE.reset(token)

    def _timed(self, work: Callable[[], Any]) -> Any:
        try:
            return by_deadline(self.frame, work)
        finally:
            if self.ctx:
                self.task.files.update(self.ctx.files.copy())


def _verify(task: Task, step: WiredStep, product: Product) -> None:
    walk = task.frame.walk
    if isinstance(product, Staged):
        # Checks read the value as later steps would, and may query it. No head names it yet.
        with walk.registry.catalog.write(durable=False) as tx:
            walk.registry.commit(tx, product)
    ref = product.ref if isinstance(product, Staged) else product
    reports = checks.evaluate(walk, step, task.frame.scope, Value(ref.hash, step.type, ref=ref))
    task.checks = walk.registry.seal(json.dumps([asdict(report) for report in reports]))
    if failed := [report for report in reports if report.blocking and not report.passed]:
        raise CheckFailed("; ".join(map(str, failed)))
