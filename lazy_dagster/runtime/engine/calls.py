"""Call users' code within a deadline, with retries, or in several threads."""

import contextvars
import random
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from lazy_dagster.journal.record import Superseded
from lazy_dagster.plan.policies import Retry, seconds
from lazy_dagster.runtime.engine.frame import Frame
from lazy_dagster.runtime.engine.halts import Failed
from lazy_dagster.runtime.errors import NotPerformed
from lazy_dagster.runtime.result import PlanFailed

T = TypeVar("T")
Item = TypeVar("Item")
MAX_THREADS = 256


def by_deadline(frame: Frame, work: Callable[[], T]) -> T:
    """Do `work`, or give up on it at the frame's deadline. Its thread cannot be stopped."""
    return frame.settings.loop.by_deadline(work, frame.deadline)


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
    if not policy or not frame.runnable:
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
        frame.logger(name).warning(message)

    return tenacity.Retrying(
        stop=tenacity.stop_after_attempt(retry.retries + 1),
        wait=pause,
        retry=tenacity.retry_if_exception(worth_retrying),
        before_sleep=announce,
        reraise=True,
    )(work)
