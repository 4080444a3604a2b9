"""How a step may be run: its retries, its effect on the world and the checks on its value."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from types import UnionType
from typing import Any

MAX_SAMPLE_ROWS = 10
Duration = float | timedelta


def seconds(duration: Duration) -> float:
    """A duration, given in seconds or as a `timedelta`, in seconds."""
    return duration.total_seconds() if isinstance(duration, timedelta) else float(duration)


def name_of(target: Any) -> str:
    """The default name of a step or check made from a function, a partial or a callable."""
    named = getattr(target, "__name__", None)
    return named or (name_of(target.func) if hasattr(target, "func") else type(target).__name__)


@dataclass(frozen=True)
class Retry:
    """Try again up to `retries` times after an exception that is one of `on`.

    The nth wait is `delay * backoff ** (n - 1)`, at most `max_delay`, and is lengthened at random
    by up to the fraction `jitter`. A pause is never retried, nor is an effect in doubt.
    """

    retries: int = 3
    delay: Duration = 0.5
    backoff: float = 2.0
    max_delay: Duration = 60.0
    jitter: float = 0.25
    on: type[Exception] | tuple[type[Exception], ...] = Exception

    def __post_init__(self) -> None:
        if min(self.retries, seconds(self.delay), self.jitter) < 0 or self.backoff < 1:
            raise ValueError(f"{self} needs a backoff of at least 1, and nothing negative")
        # If this were found during a run, it would hide the step's own error.
        kinds = self.on if isinstance(self.on, tuple) else (self.on,)
        if not all(isinstance(kind, type | UnionType) for kind in kinds):
            raise TypeError(f"on= takes an exception class or a tuple of them, not {self.on!r}")


@dataclass(frozen=True)
class AtMostOnce:
    """An effect that must never happen twice. It is claimed before the step is called.

    A crash, a timeout or an exception other than `NotPerformed` leaves it in doubt until a person
    settles it. `reconcile` may do that instead, on the next run, by asking the receiver. It takes
    any of the step's parameters, and returns the step's result (`True`, if the step returns
    nothing), raises `NotPerformed`, or returns `None` when it cannot tell.

    A request whose fate is open may still arrive after the receiver has said no. So that no is
    believed only `settles_after` the call has ended; without that time, a person decides.

    `id` identifies the effect in place of the step's name. `once_per` takes any of the step's
    parameters and gives a business id, such as an invoice's number. With `id`, which it needs, that
    identifies the effect in the whole registry, whatever the plan or the key.
    """

    id: str | None = None
    reconcile: Callable[..., Any] | None = None
    _: KW_ONLY
    # Fields that are not compared are in no fingerprint. These cannot change a step's value.
    once_per: Callable[..., Any] | None = field(default=None, compare=False)
    settles_after: Duration | None = field(default=None, compare=False)


@dataclass(frozen=True)
class AtLeastOnce:
    """An effect that is sent until it completes, always with the same `ctx.idempotency_key`.

    `id` and `once_per` are as for `AtMostOnce`.
    """

    id: str | None = None
    _: KW_ONLY
    once_per: Callable[..., Any] | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Idempotent:
    """A write that overwrites, such as a warehouse load, so that repeating it does no harm.

    It waits for earlier nodes and approvals like any effect, but has no record: it runs in each
    pass, and again when its inputs change. The hash of its value follows its inputs.
    """


Effect = AtMostOnce | AtLeastOnce


@dataclass(frozen=True)
class CheckResult:
    """A check's verdict, with the number of offending rows and a sample of them."""

    passed: bool
    message: str = ""
    count: int | None = None
    sample: Sequence[Mapping[str, Any]] = ()


@dataclass(frozen=True)
class Check:
    """A test of a step's value. A blocking check that fails stops the head and all later steps.

    `fn` takes the value, or its `ArtifactRef`, and may take `Context`. It returns a bool or a
    `CheckResult`, or asserts and returns nothing.
    """

    fn: Callable[..., Any]
    name: str = ""
    blocking: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name or name_of(self.fn))
