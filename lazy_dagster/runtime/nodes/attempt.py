"""One call of a user's function: its arguments loaded, its deadline kept, its value stored."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple, TypeVar

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.journal.opening import Product
from lazy_dagster.plan.annotations import referent
from lazy_dagster.plan.wired import Call
from lazy_dagster.runtime.context import Context
from lazy_dagster.runtime.engine.arguments import Arguments
from lazy_dagster.runtime.engine.calls import by_deadline
from lazy_dagster.runtime.engine.engine import Engine
from lazy_dagster.runtime.engine.frame import Frame
from lazy_dagster.runtime.engine.opened_files import Recorder
from lazy_dagster.runtime.engine.project_files import reach_of
from lazy_dagster.runtime.engine.task import Start, Task
from lazy_dagster.runtime.nesting import RunningStep, running
from lazy_dagster.runtime.nodes.inner import InnerWork

T = TypeVar("T")
_NOTHING = nullcontext()


class Attempt(NamedTuple):
    """A call that is ready to be made: everything that can fail before it has been done."""

    task: Task
    start: Start
    frame: Frame
    call: Call
    arguments: dict[str, Any]
    ctx: Context
    isolate: bool

    @classmethod
    def prepare(
        cls,
        engine: Engine,
        task: Task,
        start: Start,
        frame: Frame,
        arguments: Arguments,
        call: Call,
        isolate: bool = False,
    ) -> "Attempt":
        """`frame` carries this attempt's deadline."""
        ctx = engine.context(frame, task.name)
        ctx._inner = InnerWork(engine, task, frame, ctx.files, start.noted)
        loaded = arguments.load(call, ctx)
        frame.check_deadline()
        return cls(task, start, frame, call, loaded, ctx, isolate)

    def result(self) -> Any:
        return self._as_step(by_deadline, self.frame, self._call)

    def produce(self, during: AbstractContextManager[Any] = _NOTHING) -> Product:
        """Call and store. Both count towards the timeout: a lazy value computes when stored.

        `during` lasts as long as the call does, which may be longer than this method.
        """
        return self._as_step(self._produce, during)

    def store(self, value: Any) -> Product:
        """A step that returns a handle has that artifact as its value."""
        if isinstance(value, ArtifactRef):
            return value
        return self.frame.settings.registry.stage(value, as_=self.task.type)

    def _produce(self, during: AbstractContextManager[Any]) -> Product:
        def call_and_store() -> Product:
            with during:
                value = self._call()
            return self.store(value)

        if not self.isolate:
            return by_deadline(self.frame, call_and_store)
        from lazy_dagster.runtime.engine.isolation import call_isolated

        returns = referent(self.call.returns)
        folders = reach_of(self.call).folders if self.task.memo else None
        with during:
            return call_isolated(
                self.call.fn, self.arguments, returns, self.ctx, self.frame.deadline, folders
            )

    def _call(self) -> Any:
        return self.frame.settings.loop.call(self.call.fn, self.arguments, self.frame.deadline)

    def _as_step(self, work: Callable[..., T], *arguments: Any) -> T:
        recorder: AbstractContextManager[Any] = _NOTHING
        if self.task.memo:
            reach = partial(reach_of, self.call, self.task.code)
            recorder = Recorder(self.ctx, reach, self.task.files, self.arguments.values())
        try:
            with running(RunningStep(self.ctx, self.task.is_effect)), recorder:
                result = work(*arguments)
            self.start.metadata.update(self.ctx._metadata)
            return result
        finally:
            self.start.files.update(self.ctx.files.copy())
