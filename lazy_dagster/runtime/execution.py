"""Call users' code: coroutines, deadlines, retries and threads."""

from __future__ import annotations

import contextvars
import inspect
import random
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, Any, TypeVar

from lazy_dagster.plan.policies import Retry, seconds
from lazy_dagster.runtime.halts import Failed, Superseded
from lazy_dagster.runtime.signals import NotPerformed, PlanFailed, Signal, StepTimeout

if TYPE_CHECKING:
    import asyncio

    from lazy_dagster.runtime.frame import Frame

T = TypeVar("T")
Item = TypeVar("Item")
MAX_THREADS = 256
_on_loop = contextvars.ContextVar("on_loop", default=False)


class EventLoop:
    """A request's own event loop, in its own thread, so a caller's running loop is no obstacle.

    Its async steps share it, and so may share clients and semaphores.
    """

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._current: asyncio.AbstractEventLoop | None = None
        self._stops: list[Callable[[], object]] = []

    def call(self, fn: Callable[..., Any], arguments: dict[str, Any], until: float | None) -> Any:
        """Call `fn`, and await its result if need be, cancelling that at `until`."""
        result = fn(**arguments)
        return self._await(result, until) if inspect.isawaitable(result) else result

    def abandon_if_blocked(self) -> None:
        """After a timeout: if the late step is blocking the loop, later steps get a new one."""
        if loop := self._current:
            answered = threading.Event()
            loop.call_soon_threadsafe(answered.set)
            if not answered.wait(0.05):
                self._current = None

    def close(self) -> None:
        self._current = None
        while self._stops:
            self._stops.pop()()

    def _await(self, awaitable: Awaitable[T], until: float | None) -> T:
        import asyncio

        async def run() -> tuple[Any, BaseException | None]:
            _on_loop.set(True)
            try:
                async with asyncio.timeout(until and until - time.monotonic()):
                    return await awaitable, None
            except asyncio.CancelledError:
                return None, RuntimeError("it was cancelled")
            except BaseException as error:  # SystemExit would otherwise end the loop itself.
                return None, _lone_signal(error)

        if _on_loop.get():  # An async step is waiting for this, and holds the loop meanwhile.
            value, error = in_thread(lambda: asyncio.run(run())).result()
        else:
            value, error = asyncio.run_coroutine_threadsafe(run(), self._running()).result()
        if error:
            raise error
        return value  # type: ignore[no-any-return]

    def _running(self) -> asyncio.AbstractEventLoop:
        import asyncio

        started: Future[asyncio.AbstractEventLoop] = Future()

        async def serve() -> None:
            loop, closed = asyncio.get_running_loop(), asyncio.Event()
            self._stops.append(lambda: loop.call_soon_threadsafe(closed.set))
            started.set_result(loop)
            await closed.wait()

        with self._mutex:
            if self._current is None:
                in_thread(lambda: asyncio.run(serve()))
                self._current = started.result()
            return self._current


def _lone_signal(error: BaseException) -> BaseException:
    """A pause inside a task group arrives wrapped. It still is a pause."""
    while isinstance(error, BaseExceptionGroup) and error.subgroup(Signal):
        error = min(error.exceptions, key=lambda inner: isinstance(inner, Signal))
    return error


def in_thread(work: Callable[[], T]) -> Future[T]:
    """Start `work` in a thread that does not keep the process alive."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return future


def by_deadline(frame: Frame, work: Callable[[], T]) -> T:
    """Do `work`, or give up on it at the frame's deadline. Its thread cannot be stopped."""
    if frame.deadline is None:
        return work()
    future = in_thread(work)
    wait([future], timeout=frame.deadline - time.monotonic())
    if not future.done() or (frame.expired and isinstance(future.exception(), TimeoutError)):
        frame.walk.request.loop.abandon_if_blocked()
        raise StepTimeout("it did not finish within its timeout")
    return future.result()


def together(
    work: Callable[[Item], T], items: Sequence[Item], threads: int, stop: threading.Event
) -> list[T]:
    """`work` on each item, in input order. An interrupt sets `stop`, so no new step starts."""
    if threads == 1 or len(items) < 2:
        return [work(item) for item in items]
    pool = ThreadPoolExecutor(min(threads, MAX_THREADS))
    try:
        futures = [pool.submit(contextvars.copy_context().run, work, item) for item in items]
        return [future.result() for future in futures]
    except BaseException:
        stop.set()
        raise
    finally:
        pool.shutdown(wait=not stop.is_set(), cancel_futures=True)


def with_retries(policy: Retry | int | None, frame: Frame, name: str, work: Callable[[], T]) -> T:
    if not policy or frame.dry:
        return work()
    import tenacity

    retry = policy if isinstance(policy, Retry) else Retry(policy)

    def worth_retrying(error: BaseException) -> bool:
        if frame.expired or isinstance(error, Superseded):
            return False
        cause = error.error.__cause__ if isinstance(error, Failed) and not error.final else error
        # These two are usually raised from the error that the policy names.
        while isinstance(cause, NotPerformed | PlanFailed) and not isinstance(cause, retry.on):
            cause = cause.__cause__
        return isinstance(cause, retry.on)

    backoff = tenacity.wait_exponential(
        seconds(retry.delay), max=seconds(retry.max_delay), exp_base=retry.backoff
    )

    def pause(state: tenacity.RetryCallState) -> float:
        delay = backoff(state) * (1 + retry.jitter * random.random())
        return min(delay, max(frame.deadline - time.monotonic(), 0)) if frame.deadline else delay

    def announce(state: tenacity.RetryCallState) -> None:
        error = state.outcome and state.outcome.exception()
        message = f"attempt {state.attempt_number} failed ({type(error).__name__}); retrying"
        frame.walk.logger(name + frame.scope).warning(message)

    return tenacity.Retrying(
        stop=tenacity.stop_after_attempt(retry.retries + 1),
        wait=pause,
        retry=tenacity.retry_if_exception(worth_retrying),
        before_sleep=announce,
        reraise=True,
    )(work)
