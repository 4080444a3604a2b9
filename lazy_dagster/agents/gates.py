"""A tool's approval and effect, as a tiny plan under a label that holds from pass to pass.

The label is the tool's name and the number of its completed call: `pay#2`. It says nothing of the
turn or the sub-agent that asked, since a new pass may reach the same payment by another way. A
call that an earlier pass made takes that call's number, wherever it now comes. Any other call takes
the first free number, so if it stands in for an earlier one, the runtime pauses on the change.
"""

import json
from dataclasses import replace
from itertools import count
from typing import Any

from pydantic import BaseModel

from lazy_dagster.agents.conversation import digest
from lazy_dagster.agents.model import Json
from lazy_dagster.agents.run import Run
from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.plan import Approval, Node, Step
from lazy_dagster.runtime import Plan, scopes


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
    """Run `step` on `order`, behind `approval`. Gives the call's label and the step's value.

    A call that raises leaves its number free, so the one that succeeds has it in every pass.
    """
    earlier = _made_before(run, order)
    label = next((label for label in earlier if label not in run.done), None)
    if label is None:
        label = free_label(run, order.tool)
        if len(earlier) > list(run.done.values()).count(order.id):
            # Its old number went to another call, so the runtime would take this one for new.
            again = "This very call was completed in an earlier pass, and would be repeated."
            approval = replace(approval or Approval("approval"), reason=again)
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


def _made_before(run: Run, order: Order) -> list[str]:
    """The labels under which this very call may have had its effect, in any pass."""
    ctx, stem = run.ctx, _stem(run, order.tool)
    prefix = scopes.inside(ctx.scope, ctx.step, stem).removesuffix('")')
    rows = ctx.registry.catalog.rows(
        "SELECT scope, inputs, value FROM effects WHERE plan = ? AND key = ? AND scope >= ? "
        "AND scope < ? AND state != 'not_performed' ORDER BY claimed_at",
        (ctx.plan, ctx.key, prefix, scopes.upper_bound(prefix)),
    )
    hash_ = ctx.registry.stage(order, as_=Order).ref.hash
    labels = []
    for scope, inputs, value in rows:
        number = scope[len(prefix) : -2]
        if not number.isdigit():
            continue
        # A decision to keep an effect rewrites its inputs, so its value is asked too.
        done = value and ctx.registry.get(value)
        if hash_ in inputs or (isinstance(done, dict) and done["order"] == order.id):
            labels.append(stem + number)
    return list(dict.fromkeys(labels))
