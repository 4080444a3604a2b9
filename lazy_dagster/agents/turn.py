"""One durable turn: a request goes to the first model that answers, and is paid for once."""

import time
from collections.abc import Sequence

import tenacity
from pydantic import BaseModel

from lazy_dagster.agents.batches import Batched
from lazy_dagster.agents.budget import CostReserver
from lazy_dagster.agents.conversation import Json
from lazy_dagster.agents.errors import ModelUnavailable
from lazy_dagster.agents.model import Model, Transient, time_left
from lazy_dagster.agents.run import Run
from lazy_dagster.runtime import Cost
from lazy_dagster.runtime.nesting import INSIDE_REPLAY
from lazy_dagster.runtime.unsaved import can_checkpoint

MAX_WAIT = 60.0


class Turn(BaseModel, frozen=True):
    """A model's reply, with its blocks exactly as they came."""

    model: str
    content: list[Json]
    stop_reason: str
    stop_details: Json | None
    cost: Cost

    @property
    def text(self) -> str:
        """What the model said, without its thinking."""
        return "".join(block["text"] for block in self.content if block["type"] == "text")

    @property
    def tool_uses(self) -> list[Json]:
        """The calls that it asks for."""
        return [block for block in self.content if block["type"] == "tool_use"]


def take_turn(run: Run, request: Json, models: Sequence[Model], batch: bool) -> Turn:
    """The reply to `request`, from the checkpoint `run.label` if it was already paid for."""
    label = run.label
    can_resume = can_checkpoint(run.ctx) and not INSIDE_REPLAY.get()
    if not (batch and run.ctx.batch and can_resume):
        return run.ctx.checkpoint(label, lambda: _first_reply(run, request, models), returns=Turn)
    batched = Batched(run, models[0])
    turn = run.ctx.checkpoint(
        label, lambda: _turn(models[0], batched.reply(request), batch=True), returns=Turn
    )
    batched.clear()
    return turn


def _first_reply(run: Run, request: Json, models: Sequence[Model]) -> Turn:
    failures: list[ModelUnavailable] = []
    for model in models:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(
                lambda e: isinstance(e, Transient) and (e.wait or 0) <= MAX_WAIT
            ),
            stop=tenacity.stop_after_attempt(model.retries + 1),
            wait=_wait,
            sleep=lambda seconds: time.sleep(min(seconds, time_left(run.deadline) or seconds)),
            reraise=True,
        )
        try:
            return _turn(model, retrying(_attempt, run, model, model.body(request)))
        except ModelUnavailable as error:
            run.ctx.log.warning("%s", error)
            failures.append(error)
    time_left(run.deadline)
    reasons = "; ".join(str(failure).rstrip(".") for failure in failures)
    raise ModelUnavailable(f"{reasons}. Resume later, or add a fallback= model.") from failures[-1]


def _attempt(run: Run, model: Model, body: Json) -> Json:
    time_left(run.deadline)
    with CostReserver(run.ctx.payer, run.budgets, model, run.deadline).hold(body):
        return model.send(
            body, run.deadline, lambda usage: run.ctx.spend(model.cost(usage), model=model.name)
        )


def _wait(state: tenacity.RetryCallState) -> float:
    asked = getattr(state.outcome and state.outcome.exception(), "wait", None)
    backoff = tenacity.wait_random_exponential(multiplier=1, max=MAX_WAIT)
    return backoff(state) if asked is None else float(asked)


def _turn(model: Model, message: Json, *, batch: bool = False) -> Turn:
    return Turn(
        model=model.name,
        content=message["content"],
        stop_reason=message["stop_reason"],
        stop_details=message.get("stop_details"),
        cost=model.cost(message["usage"], batch=batch),
    )
