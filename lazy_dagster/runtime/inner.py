"""Work that a step does inside itself, on the same checkpoints as the plan around it."""

from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.plan import MISSING, Wiring
from lazy_dagster.plan.policies import Duration
from lazy_dagster.plan.wired import INPUT
from lazy_dagster.runtime import scopes, strays, tracing
from lazy_dagster.runtime.arguments import load
from lazy_dagster.runtime.checkpoints import Value
from lazy_dagster.runtime.context import Context
from lazy_dagster.runtime.execution import by_deadline
from lazy_dagster.runtime.frame import Frame, Host
from lazy_dagster.runtime.halts import Failed
from lazy_dagster.runtime.task import Product, Task, digest


@dataclass(eq=False)
class Inner:
    """Serves the context of one attempt at `task`. `frame` carries that attempt's deadline."""

    task: Task
    frame: Frame
    _entered: set[str] = field(default_factory=set)
    _caught_up: bool = False

    @property
    def salt(self) -> str:
        """Starts with the enclosing steps' salts, so that their inner work can be recognised."""
        outer = self.frame.host.salt if self.frame.host else ""
        return outer + digest(self.task.code, self.task.inputs_json)

    @property
    def payer(self) -> tuple[str, str]:
        host, node = self.frame.host, self.task.node
        return (host.name, host.owner) if host else (node.name, node.owner)

    def checkpoint(self, label: str, fn: Callable[[], Any], returns: Any, ctx: Context) -> Any:
        frame = self._enter(label, {}, ctx)
        node = replace(self.task.node, gates=())
        task = Task(frame, node, f"{node.name}.checkpoint", "", {}, returns)

        def work() -> Product:
            value = frame.walk.request.loop.call(fn, {}, frame.deadline)
            return frame.walk.registry.stage(value, as_=returns)

        try:
            return load(
                frame.walk,
                tracing.node(frame.walk, task.name, frame.scope, task.settle, work),
                returns,
            )
        except Failed as failure:
            raise failure if failure.final else failure.error.__cause__ or failure.error from None

    def run(self, wiring: Wiring, input: Any, label: str, ctx: Context) -> Any:
        walk = self.frame.walk
        values = {}
        if wiring.input is not MISSING:
            if input is MISSING:
                raise ValueError(f"plan {wiring.name!r} needs an input")
            is_ref = isinstance(input, ArtifactRef)
            ref = input if is_ref else walk.registry.put(input, as_=wiring.input)
            values[INPUT] = Value(ref.hash, wiring.input, ref=ref)
        frame = self._enter(label, values, ctx)
        strays.check_removed_inside(frame, self.task.node, wiring)
        try:
            walk.settle(wiring.root, frame)
        except Failed as failure:
            # An effect in doubt passes through the step, which must not catch it and try again.
            if failure.final:
                raise
            raise failure.error from failure.error.__cause__
        return load(walk, frame.values[wiring.root.result])

    def call(self, fn: Callable[[], Any], timeout: Duration | None) -> Any:
        frame = self.frame.within(timeout)
        frame.check_deadline()
        return by_deadline(frame, lambda: frame.walk.request.loop.call(fn, {}, frame.deadline))

    def forget(self) -> None:
        walk = self.frame.walk
        self.frame.check_deadline()  # An attempt that was given up on must not undo the next one.
        with walk.registry.catalog.write() as tx:
            walk.book.erase_under(tx, scopes.inside(self.frame.scope, self.task.name))

    def _enter(self, label: str, values: dict[str, Value], ctx: Context) -> Frame:
        self.frame.check_deadline()
        scope = scopes.inside(self.frame.scope, self.task.name, label)
        self._entered.add(scope)
        return replace(
            self.frame,
            values=ChainMap(values),
            absent=ChainMap(),
            scope=scope,
            guards=tuple(self.task.basis),
            host=Host(*self.payer, self.salt, ctx.files, partial(self._before_effect, scope)),
        )

    def _before_effect(self, scope: str) -> None:
        if self.frame.host:
            self.frame.host.before_effect()
        if not self._caught_up:
            self._caught_up = strays.check_relabelled(self.task, self.salt, scope, self._entered)
