"""Refuse a run that a step starts by itself, where that run would repeat or fake an effect."""

from contextvars import ContextVar

from lazy_dagster.plan import Wiring

INSIDE_REPLAY = ContextVar("inside a replay", default=False)
INSIDE_STEP: ContextVar[str | None] = ContextVar("inside a step", default=None)
"""The step whose code is running, if it declares no effect and so may run many times."""


def check_may_start(wiring: Wiring, without_key: bool) -> None:
    fix = "use ctx.run(plan), or pass the agent the step's ctx."
    if INSIDE_REPLAY.get():
        raise RuntimeError(
            f"a replay cannot start a run of {wiring.name!r}, which would be real. Inside a step, "
            + fix
        )
    if (step := INSIDE_STEP.get()) and without_key and wiring.has_effects:
        raise RuntimeError(
            f"{wiring.name!r} has effects, which a launch with no key would repeat each time "
            f"{step!r} runs. {fix.capitalize()}"
        )
