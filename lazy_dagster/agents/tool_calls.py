"""One durable call of a tool: its approval, effect and timeout, and the result that is shown."""

import json
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pydantic import BaseModel

from lazy_dagster.agents.errors import ToolError
from lazy_dagster.agents.gates import Done, Order, free_label, noted, through_gates
from lazy_dagster.agents.model import time_left
from lazy_dagster.agents.policy import Policy, Progress, Withhold
from lazy_dagster.agents.run import Run
from lazy_dagster.agents.tools import Tool
from lazy_dagster.agents.transcript import ToolCall
from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.plan import Approval, AtLeastOnce, Step, deeds
from lazy_dagster.plan.annotations import is_handle
from lazy_dagster.plan.fingerprint import fingerprint
from lazy_dagster.plan.policies import seconds
from lazy_dagster.registry.secrets import mask_secrets
from lazy_dagster.runtime import Context, NotPerformed, Plan, PlanFailed
from lazy_dagster.runtime.errors import StepTimeout
from lazy_dagster.runtime.nesting import INSIDE_STEP, RunningStep, running

MAX_ERROR_CHARS = 2_000


class Record(BaseModel, frozen=True):
    """A finished call, with the changes to the run that a replay must make in its place."""

    call: ToolCall
    handles: dict[str, ArtifactRef[Any]]
    done: dict[str, str]


class Receipt(Done, frozen=True):
    """The value of a tool's effect. It keeps only what the `policy` of that time admitted."""

    call: ToolCall
    handles: dict[str, ArtifactRef[Any]]
    policy: str


def call_tool(
    tools: dict[str, Tool], asked: ToolCall, run: Run, policy: Policy, progress: Progress
) -> ToolCall:
    """Run the call that the model `asked` for, or take it from the checkpoint `run.label`."""

    def first_time() -> Record:
        refs, done = {**run.handles.refs}, {**run.done}
        try:
            if asked.name not in tools:
                raise ToolError(f"There is no such tool. You have: {', '.join(tools) or 'none'}.")
            call = _Call(tools[asked.name], asked, run, policy, progress).make()
        except ToolError as error:
            said = mask_secrets(str(error))[:MAX_ERROR_CHARS].strip() or "The tool failed."
            call = asked.model_copy(update={"result": said, "is_error": True})
        return Record(
            call=call, handles=_added(run.handles.refs, refs), done=_added(run.done, done)
        )

    record = run.ctx.checkpoint(run.label, first_time, returns=Record)
    run.handles.refs.update(record.handles)
    run.done.update(record.done)
    return record.call


def _added(now: dict[str, Any], before: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in now.copy().items() if key not in before}


@dataclass
class _Call:
    tool: Tool
    asked: ToolCall
    run: Run
    policy: Policy
    progress: Progress
    function: str = ""
    """Duplicates are told apart by a step's fields. Without this one, all tools would be alike."""

    def __post_init__(self) -> None:
        # Parse first: an invalid call must not ask for approval or use up an effect's number.
        tool = self.tool
        self.arguments = tool.parse(self.asked.arguments)
        named = sorted(tool.tables.keys() & self.arguments.keys())
        self.order = Order(
            tool=(tool.effect and tool.effect.id) or tool.name,
            arguments=json.loads(json.dumps(self.asked.arguments, sort_keys=True)),
            tables={p: self.run.handles.find(self.arguments[p], table=True) for p in named},
        )
        self.approval = Approval("approval") if tool.approval is True else tool.approval or None
        self.function = deeds.describe(tool.fn, ()) if tool.effect else ""

    def __fingerprint__(self) -> object:
        return self.tool

    def __call__(self, order: Order, ctx: Context) -> Receipt | str:
        """The effect's step. Text is for a person who settles it by hand."""
        before = {**self.run.handles.refs}
        call = self._shown(self._invoke(ctx, None))
        handles = _added(self.run.handles.refs, before)
        return Receipt(order=order.id, call=call, handles=handles, policy=fingerprint(self.policy))

    def make(self) -> ToolCall:
        tool, run = self.tool, self.run
        time_left(run.deadline)
        if tool.effect:
            return self._perform(
                Step(self, "perform", effect=replace(tool.effect, id=None), timeout=tool.timeout)
            )
        if isinstance(tool.source, Plan):
            self.arguments["label"] = f"{self._number_plan()}/plan"
        elif self.approval:
            through_gates(run, self.order, self.approval, Step(noted))
        # An agent or a plan has its own timeout. Left running in a thread, it could still act.
        limits = [] if tool.source else [tool.timeout, time_left(run.deadline)]
        limit = min((seconds(limit) for limit in limits if limit is not None), default=None)
        try:
            value = self._invoke(run.ctx, limit)
        except StepTimeout as error:
            # If it is the agent's or the step's time that ran out, a resume must call again.
            time_left(run.deadline)
            run.ctx.check_deadline()
            raise ToolError("The tool ran out of time.") from error
        except tool.catch as error:
            raise ToolError(f"{type(error).__name__}: {error}") from error
        return self._shown(value)

    def _number_plan(self) -> str:
        if not self.tool.gates:
            label = free_label(self.run, self.tool.name)
            self.run.done[label] = ""
            return label
        # A call need not reach the plan's effects, so the call itself is put on record as one.
        step = Step(noted, "call", effect=AtLeastOnce())
        return through_gates(self.run, self.order, self.approval, step)[0]

    def _perform(self, step: Step) -> ToolCall:
        try:
            _, receipt = through_gates(self.run, self.order, self.approval, step)
        except PlanFailed as error:
            if isinstance(error.__cause__, NotPerformed):
                raise ToolError(f"Not performed: {error.__cause__}") from error
            raise
        if isinstance(receipt, str):
            return self._shown(receipt)
        call: ToolCall = receipt.call
        if receipt.policy == fingerprint(self.policy):
            self.run.handles.refs.update(receipt.handles)
        else:
            notice = "It was completed earlier, under another policy. Its result is withheld."
            call = ToolCall(name=call.name, arguments=call.arguments, result=notice, withheld=True)
        if receipt.order == self.order.id:
            return call
        kept = f"Not performed. A person kept the earlier call with {json.dumps(call.arguments)}."
        return call.model_copy(update={"result": f"{kept} Its result: {call.result}"})

    def _invoke(self, ctx: Context, limit: float | None) -> Any:
        given = {Context: ctx, Progress: self.progress, Run: self.run}
        arguments = self.arguments | {p: given[kind] for p, kind in self.tool.injected.items()}
        for param, ref in self.order.tables.items():
            kind = self.tool.tables[param]
            arguments[param] = ref if is_handle(kind) else ctx.registry.get(ref, as_=kind)
        step = INSIDE_STEP.get()
        with running(RunningStep(ctx, bool(step and step.is_effect), self.run.budgets)):
            return ctx.call(partial(self.tool.fn, **arguments), timeout=limit)

    def _shown(self, value: Any) -> ToolCall:
        value = self.policy.admit(self.asked, value, self.progress)
        if isinstance(value, Withhold):
            # A model that thought its effect had failed would ask for it again.
            notice = f"The call was completed. {value.notice}" if self.tool.effect else value.notice
            return self.asked.model_copy(update={"result": notice, "withheld": True})
        text, whole = self.run.handles.show(value, self.tool.name)
        return self.asked.model_copy(update={"result": text, "whole": whole})
