"""A thread that a step starts belongs to that step, so an agent in it finds the step.

Python gives a new thread none of its starter's context variables, and has no hook for it. So
`Thread.start` and `ThreadPoolExecutor.submit` are wrapped. They pass on only our own variables, and
outside a step they do nothing more than before.
"""

import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps
from typing import Any

from lazy_dagster.runtime.nesting import INSIDE_REPLAY, INSIDE_STEP, RunningStep


class _WhileRunning:
    """Stands for a step until it ends, and is then false, which means outside any step.

    A thread may be a worker that a step was merely the first to need, and serve others for ever.
    """

    def __init__(self, step: RunningStep) -> None:
        self._step = weakref.ref(step)

    def __bool__(self) -> bool:
        step = self._step()
        return step is not None and not step.has_ended

    def __getattr__(self, name: str) -> Any:
        return getattr(self._step(), name)


def follow_threads() -> None:
    """Wrap the two ways to start work in a thread. Call this once."""
    plain_start = threading.Thread.start
    plain_submit: Callable[..., Any] = ThreadPoolExecutor.submit

    @wraps(plain_start)
    def start(thread: threading.Thread) -> None:
        if step := INSIDE_STEP.get():
            # An encrypted step's thread is never let go, or its prompts could be stored in clear.
            is_bound = step.has_ended or step.ctx.registry.encrypted
            owner = step if is_bound or isinstance(step, _WhileRunning) else _WhileRunning(step)
            vars(thread)["run"] = partial(_run, thread, owner, INSIDE_REPLAY.get(), thread.run)
        plain_start(thread)

    @wraps(plain_submit)
    def submit(pool: ThreadPoolExecutor, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
        step = INSIDE_STEP.get()
        # A pool of interpreters pickles its jobs, and shares no objects with this one.
        if not step or type(pool).__name__ == "InterpreterPoolExecutor":
            return plain_submit(pool, fn, *args, **kwargs)
        job = partial(_inside, step, INSIDE_REPLAY.get(), partial(fn, *args, **kwargs))
        # The pool's threads may go on to serve others, so only the job is the step's.
        return _inside(None, False, partial(plain_submit, pool, job))

    threading.Thread.start = start  # type: ignore[method-assign,assignment]
    ThreadPoolExecutor.submit = submit  # type: ignore[method-assign,assignment]


def _run(thread: threading.Thread, step: Any, replay: bool, run: Callable[[], Any]) -> None:
    vars(thread).pop("run", None)  # It refers to the thread and the step.
    _inside(step, replay, run)


def _inside(step: RunningStep | None, replay: bool, work: Callable[[], Any]) -> Any:
    tokens = INSIDE_STEP.set(step), INSIDE_REPLAY.set(replay)
    try:
        return work()
    finally:
        INSIDE_STEP.reset(tokens[0])
        INSIDE_REPLAY.reset(tokens[1])
