"""Inner work with no checkpoints: for a step that takes no context, an isolated one, or a check."""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from lazy_dagster.plan import Wiring
from lazy_dagster.plan.nodes import is_effect_or_approval
from lazy_dagster.plan.policies import Duration, seconds
from lazy_dagster.runtime.context import Context
from lazy_dagster.runtime.engine.event_loop import EventLoop


def can_checkpoint(ctx: Context) -> bool:
    return not isinstance(ctx._inner, _Unsaved | None)


@contextmanager
def unsaved(ctx: Context) -> Iterator[Context]:
    """A copy of `ctx` whose inner work is done anew at each call, so threads need no labels."""
    with closing(EventLoop()) as loop:
        yield replace(ctx, _inner=_Unsaved(ctx, loop))


class _Unsaved:
    salt = ""

    def __init__(self, ctx: Context, loop: EventLoop) -> None:
        self._step, self._loop = ctx._inner, loop
        self.payer = ctx._inner.payer if ctx._inner else (ctx.step, ctx.step)
        self.shared: dict[str, Any] = {}

    def checkpoint(self, label: str, fn: Callable[[], Any], returns: Any) -> Any:
        return self.call(fn, None)

    def run(self, wiring: Wiring, input: Any, label: str) -> Any:
        if self._step is None or any(map(is_effect_or_approval, wiring.root.node.walk())):
            raise RuntimeError(
                f"the plan {wiring.name!r} needs the step's checkpoints. Pass the agent the ctx of "
                "a step that is not isolated."
            )
        return self._step.run(wiring, input, f"{label} {uuid.uuid4().hex}")

    def call(self, fn: Callable[[], Any], timeout: Duration | None) -> Any:
        self.check_deadline()
        until = None if timeout is None else time.monotonic() + seconds(timeout)
        return self._loop.by_deadline(lambda: self._loop.call(fn, {}, until), until)

    def check_deadline(self) -> None:
        if self._step:
            self._step.check_deadline()

    def forget(self) -> None:
        """Nothing was saved, and the step's own checkpoints are not this work's to drop."""
