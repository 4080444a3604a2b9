"""Which step's code is running, and what that means for a run that the step starts by itself."""

from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from lazy_dagster.plan import Wiring
from lazy_dagster.registry import Registry
from lazy_dagster.registry.registry import default_registry
from lazy_dagster.runtime.context import Context


@dataclass
class RunningStep:
    """A call of a user's code. `budgets` are those of the agents whose tools led to it."""

    ctx: Context
    is_effect: bool = False
    budgets: tuple[Any, ...] = ()
    has_ended: bool = False


INSIDE_REPLAY = ContextVar("inside a replay", default=False)
INSIDE_STEP: ContextVar[RunningStep | None] = ContextVar("inside a step", default=None)


def note_payer(ctx: Context) -> Context:
    """Put a new context on the account of the step that started its run, if one did."""
    if step := INSIDE_STEP.get():
        caller = step.ctx
        if ctx.registry is caller.registry and (ctx.plan, ctx.key) == (caller.plan, caller.key):
            ctx._paid_by = caller._paid_by
        else:
            ctx._paid_by = replace(caller.payer, batch=caller.payer.batch or ctx.batch)
    return ctx


class running:
    """The code in this `with` block is that of `step`."""

    def __init__(self, step: RunningStep) -> None:
        self._step = step

    def __enter__(self) -> None:
        if outer := INSIDE_STEP.get():
            self._step.budgets = self._step.budgets or outer.budgets
        self._token = INSIDE_STEP.set(self._step)

    def __exit__(self, *_: object) -> None:
        self._step.has_ended = True
        INSIDE_STEP.reset(self._token)


def current_context() -> Context | None:
    """The context of the step whose code this is, whether or not the step takes one."""
    step = INSIDE_STEP.get()
    if step and step.has_ended:
        raise RuntimeError(
            f"this thread was started by the step {step.ctx.step!r}, which has ended. Wait for the "
            "thread inside that step, or hand it the ctx or registry of the step that it serves."
        )
    return step.ctx if step else None


def registry_for(wiring: Wiring) -> Registry:
    """The registry of a run that names none: that of the step that starts it, if one does."""
    if (ctx := current_context()) and not wiring.has_effects:
        return ctx.registry
    # The earlier effects of such a run are on record in the default registry, and only there.
    registry = default_registry()
    if ctx and ctx.registry.encrypted and not registry.encrypted:
        raise RuntimeError(
            f"{wiring.name!r} has effects, so it would run in the default registry, which is not "
            f"encrypted as that of the step {ctx.step!r} is. Use ctx.run(plan), pass the agent the "
            "step's ctx, or name a registry=."
        )
    return registry


def check_may_start(wiring: Wiring, without_key: bool) -> None:
    """Refuse a run that would repeat or fake an effect."""
    fix = "use ctx.run(plan), or pass the agent the step's ctx."
    if INSIDE_REPLAY.get():
        raise RuntimeError(
            f"a replay cannot start a run of {wiring.name!r}, which would be real. Inside a step, "
            + fix
        )
    if (step := INSIDE_STEP.get()) and not step.is_effect and without_key and wiring.has_effects:
        raise RuntimeError(
            f"{wiring.name!r} has effects, which a launch with no key would repeat each time "
            f"{step.ctx.step!r} runs. {fix.capitalize()}"
        )
