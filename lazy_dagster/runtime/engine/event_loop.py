"""Await users' coroutines from blocking code."""

from __future__ import annotations

import contextvars
import inspect
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, Any, TypeVar

from lazy_dagster.runtime.errors import Signal, StepTimeout

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")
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

    def by_deadline(self, work: Callable[[], T], until: float | None) -> T:
        """Do `work`, or give up on it at `until`. Its thread cannot be stopped."""
        if until is None:
            return work()
        future = in_thread(work)
        wait([future], timeout=until - time.monotonic())
        is_late = time.monotonic() >= until
        if not future.done() or (is_late and isinstance(future.exception(), TimeoutError)):
            self.abandon_if_blocked()
            raise StepTimeout("it did not finish within its timeout")
        return future.result()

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
