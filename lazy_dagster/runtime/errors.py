"""What a step raises to steer its plan, and the errors that fail a step."""

from datetime import datetime

from lazy_dagster.plan.policies import Duration
from lazy_dagster.runtime.conditions import Until


class Signal(BaseException):
    """Not an `Exception`, so that a step's own `except Exception` does not swallow it."""


class PlanPaused(Signal):
    """Raise it when a step cannot go on yet. The step is called again when the key resumes.

    `until` tells the sensor when that is: a file's path, a `Published` artifact, a `datetime`, a
    `timedelta` from now, or a `Poll` (the default). If the step still pauses after `deadline`, a
    `datetime` or the time since its first pause, it fails instead.
    """

    def __init__(
        self, reason: str, until: Until = None, deadline: datetime | Duration | None = None
    ) -> None:
        super().__init__(reason, until, deadline)
        self.reason, self.until, self.deadline = reason, until, deadline

    def __str__(self) -> str:
        return self.reason


class Stop(Signal):
    """Raise it to end the pass early, as done. The nodes after it have no value for this key."""

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)
        self.reason = str(reason)


class NotPerformed(Exception):
    """Raise it from an effect that certainly did not happen, so that it may be tried again."""


class CheckFailed(Exception):
    """A blocking check did not pass."""


class StepTimeout(TimeoutError):
    """A step or a plan outlived its `timeout`."""


class ArtifactUnavailable(LookupError):
    """A step reads an artifact that is missing or out of date."""


class StaleSource(ArtifactUnavailable):
    """It is unavailable until a correction has been restated."""


class UnknownVersion(LookupError):
    """Only Dagster's instance has this dependency's data version, and the run has no instance."""
