"""A tool's approval and effect, run as a small plan under a label that is stable across passes.

The label is the tool's name and the number of its completed call: `pay#2`. It does not name the
turn or the sub-agent that asked, since a new pass may reach the same payment by another way. A
call that an earlier pass made takes that call's number, wherever it now comes. Any other call takes
the first free number, so if it replaces an earlier call, the runtime pauses on the change. If it
replaces none, and the key has had an effect before, a person is asked.
"""

import json
from dataclasses import replace
from itertools import count
from typing import Any

from pydantic import BaseModel

from lazy_dagster.agents.conversation import Json, digest
from lazy_dagster.agents.run import Run
from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.journal import effects, passes, scopes
from lazy_dagster.plan import Approval, Node, Step, from_start
from lazy_dagster.runtime import Context, Plan

_AGAIN = "This very call was completed in an earlier pass, and would be repeated."
_MORE = "This key has had its effects before, and this call would be one more."


class Order(BaseModel, frozen=True):
    """What an approval covers and an effect is compared by: the arguments, tables by content."""

    tool: str
    arguments: Json
    tables: dict[str, ArtifactRef[Any]] = {}

    @property
    def id(self) -> str:
        """The same for the same call, in any pass."""
        return digest(self.model_dump(mode="json"))


class Done(BaseModel, frozen=True):
    """The value of a gated step. It names the order carried out, which a person may have kept in
    place of the one now asked for.
    """

    order: str


def noted(order: Order) -> Done:
    """A step that only puts the call on record."""
    return Done(order=order.id)


def through_gates(run: Run, order: Order, approval: Approval | None, step: Step) -> tuple[str, Any]:
    """Run `step` on `order`, behind `approval`. Returns the call's label and the step's value.

    A call that raises leaves its number free, so the one that succeeds has it in every pass.
    """
    rerun = run.ctx.checkpoint("acted before", lambda: _acted_before(run.ctx), returns=bool)
    on_record = _on_record(run, order)
    earlier = [label for label, same in on_record.items() if same]
    label = next((label for label in earlier if label not in run.done), None)
    if label is None:
        label = free_label(run, order.tool)
        if len(earlier) > list(run.done.values()).count(order.id):
            # Its old number went to another call, so the runtime would take this one for new.
            approval = replace(approval or Approval("approval"), reason=_AGAIN)
        elif rerun and step.effect and label not in on_record:
            approval = replace(approval or Approval("approval"), reason=_MORE)
    # The source is the same with or without an approval, or a later pass would see a new input.
    step = replace(step, inputs={"order": from_start})
    nodes: list[Node] = []
    if approval:
        reason = f"{approval.reason} Call {order.tool} with {json.dumps(order.arguments)}?"
        nodes.append(replace(approval, reason=reason.strip()))
    value = run.ctx.run(Plan("tool", *nodes, step, input=Order), order, label=label)
    kept_another = isinstance(value, Done) and value.order != order.id
    run.done[label] = "" if kept_another else order.id
    return label, value


def free_label(run: Run, name: str) -> str:
    """The label of the next call that has not been made before."""
    labels = (f"{_stem(run, name)}{number}" for number in count(1))
    return next(label for label in labels if label not in run.done)


def _stem(run: Run, name: str) -> str:
    return f"{run.root}/{name}#" if run.root else f"{name}#"


def _acted_before(ctx: Context) -> bool:
    """Whether a tool has had an effect in an earlier run of this step, or pass of this key."""
    prefix = scopes.inside(ctx.scope, ctx.step)
    pass_ = passes.numbered(ctx.registry, ctx.plan, ctx.key, ctx.pass_)
    return any(
        effect.scope.startswith(prefix) or (pass_ and effect.claimed_at < pass_.opened_at)
        for effect in effects.history(ctx.registry, ctx.plan, ctx.key)
        if "#" in effect.scope and effect.scope.endswith('")')
    )


def _on_record(run: Run, order: Order) -> dict[str, bool]:
    """The labels under which this tool may have had an effect, and whether it was this call."""
    ctx, stem = run.ctx, _stem(run, order.tool)
    prefix = scopes.inside(ctx.scope, ctx.step, stem).removesuffix('")')
    hash_ = ctx.registry.stage(order, as_=Order).ref.hash
    labels: dict[str, bool] = {}
    for effect in effects.history(ctx.registry, ctx.plan, ctx.key, prefix):
        number = effect.scope[len(prefix) : -2]
        if not number.isdigit():
            continue
        # A decision to keep an effect rewrites its inputs, so its value is asked too.
        done = effect.value and ctx.registry.get(effect.value)
        same = hash_ in effect.inputs.values()
        same = same or (isinstance(done, dict) and done["order"] == order.id)
        labels[stem + number] = same or labels.get(stem + number, False)
    return labels
