"""Plan, execute and evaluate with three agents: once, or in rounds until the task is done."""

from collections.abc import Callable, Iterable
from typing import Any

from lazy_dagster.agents import Agent, DeadEnd, Tool, ToolCall, TurnLimit
from lazy_dagster.agents.review import objection
from lazy_dagster.plan import Approval, Check, Loop, Step, from_previous_round, from_start
from lazy_dagster.plan.sources import Source
from lazy_dagster.recipes.assessment import (
    Assessment,
    Evaluation,
    Execution,
    Outline,
    assess,
    passed,
)
from lazy_dagster.recipes.roles import Task, checked, in_role, require_known, step_of, tool_menu
from lazy_dagster.runtime import Context, Plan

PLANNER = """\
You plan a task that another agent will carry out. Cover all of it in as few steps as you can,
with one tool call a step. Say what each step must achieve, and leave the details to the executor.
If you are shown earlier attempts, plan only what is still missing."""

EXECUTOR = """\
Carry out every step of the outline with your tools. Then report what you did and what you could
not do. Claim nothing that a tool's result does not show."""

EVALUATOR = """\
You judge another agent's work. Give one verdict for each planned step, with the number of the tool
call that did it. The tool log is what happened; the report is only a claim. A step passes if the
log shows its `done_when`. When in doubt, fail it."""

_AGAIN = Approval("again", reason="An earlier round used this tool, so the call may repeat it.")


class PlanExecuteEvaluate(Plan):
    """A planner outlines the task, an executor does it, and an evaluator judges each step.

    Only the executor keeps its tools. A step that names a tool passes only with a successful call
    of its own in the real log. The value is an `Assessment`. One that has not passed fails the
    plan, or with `must_pass=False` is a warning.
    """

    def __init__(
        self,
        name: str,
        *,
        planner: Agent[Any],
        executor: Agent[Any],
        evaluator: Agent[Any],
        must_pass: bool = True,
    ) -> None:
        super().__init__(
            name,
            _plan_step(name, planner, executor),
            _execute_step(name, executor),
            _evaluate_step(name, evaluator, Check(passed, blocking=must_pass)),
        )


class PlanThenLoop(Plan):
    """`PlanExecuteEvaluate` in rounds, each told what the earlier ones did and left undone.

    `world` takes the task and looks at the real state of things. Its answer overrules the
    evaluator's both ways: only `True` passes, and a text says what is missing. A tool with an
    effect that one round used needs an approval in the later ones.
    """

    def __init__(
        self,
        name: str,
        *,
        planner: Agent[Any],
        executor: Agent[Any],
        evaluator: Agent[Any],
        world: Callable[[Any], Any] | None = None,
        max_iterations: int = 3,
        must_pass: bool = True,
    ) -> None:
        earlier = from_previous_round(f"{name}_round")
        steps = [
            _plan_step(name, planner, executor, earlier=earlier),
            _execute_step(name, executor, earlier=earlier),
            _evaluate_step(name, evaluator, earlier=earlier),
            *([_world_step(name, world)] if world else []),
        ]
        rounds = Loop(
            Plan(f"{name}_round", *steps),
            until=lambda round_just_ended: round_just_ended.passed,
            max_iterations=max_iterations,
            on_exhausted="last",
            name=f"{name}_rounds",
        )
        checks = [Check(passed, blocking=must_pass)]
        verdict = Step(_conclude, f"{name}_verdict", inputs={"last": rounds.name}, checks=checks)
        super().__init__(name, rounds, verdict)


# The steps take the last round through `**loop`. Outside a loop, a named parameter would be wired
# to any node of that name.
def _plan_step(name: str, planner: Agent[Any], executor: Agent[Any], **inputs: Source) -> Step:
    tools = [tool.name for tool in executor.toolset]

    def names_real_tools(outline: Outline) -> None:
        for step in outline.steps:
            require_known("tool", step.tool, tools)

    role = f"{PLANNER}\n\n" + tool_menu("The executor's tools", executor)
    agent = in_role(planner, role, tools=(), output=checked(Outline, names_real_tools))

    def plan(task: Task, ctx: Context, **loop: Assessment | None) -> Outline:
        """The planner's steps for the task."""
        outline: Outline = agent.converse(ctx, task, handed=_history(loop.get("earlier"))).output
        return outline

    return step_of(agent, plan, f"{name}_plan", **inputs)


def _execute_step(name: str, executor: Agent[Any], **inputs: Source) -> Step:
    agent = in_role(executor, EXECUTOR, output=str)

    def execute(task: Task, outline: Outline, ctx: Context, **loop: Assessment | None) -> Execution:
        """The executor's report, with the tool calls that really ran."""
        earlier = loop.get("earlier")
        guarded = agent.replace(tools=_ask_before_repeating(agent.toolset, earlier))
        ended = guarded.attempt(ctx, task, handed={"outline": outline, **_history(earlier)})
        if isinstance(ended, TurnLimit):  # What it did until then can still be judged.
            return Execution(report="It ran out of turns.", tool_log=ended.transcript.tool_log)
        if isinstance(ended, DeadEnd):
            ctx.forget()
            raise ended
        return Execution(report=ended.output, tool_log=ended.tool_log)

    return step_of(agent, execute, f"{name}_execute", outline=f"{name}_plan", **inputs)


def _evaluate_step(name: str, evaluator: Agent[Any], *checks: Check, **inputs: Source) -> Step:
    agent = in_role(evaluator, EVALUATOR, tools=(), output=Evaluation)

    def evaluate(
        task: Task, outline: Outline, execution: Execution, ctx: Context, **loop: Assessment | None
    ) -> Assessment:
        """The evaluator's verdict on each step, held against the tool log."""
        case = {
            "planned_steps": dict(enumerate(outline.steps, 1)),
            "tool_log": _numbered(execution.tool_log),
            "report": execution.report,
        }
        evaluation = agent.converse(ctx, task, handed=case).output
        return assess(outline, execution, evaluation, loop.get("earlier"))

    read = {"outline": f"{name}_plan", "execution": f"{name}_execute"}
    return step_of(agent, evaluate, f"{name}_evaluate", *checks, **read, **inputs)


def _world_step(name: str, world: Callable[[Any], Any]) -> Step:
    def look(task: Any, judged: Assessment) -> Assessment:
        answer = world(task)
        # A guard that returns None passes, but `world` must return True to show success.
        missing = objection(False if answer is None else answer)
        done = missing is None
        feedback = "" if done else f"The task is not done. {missing}\n{judged.feedback}".strip()
        changes = {"passed": done, "feedback": feedback, "overruled": done != judged.passed}
        return judged.model_copy(update=changes)

    return Step(look, f"{name}_world", inputs={"task": from_start, "judged": f"{name}_evaluate"})


def _conclude(last: Assessment) -> Assessment:
    """The last round's assessment."""
    return last


def _history(earlier: Assessment | None) -> dict[str, Any]:
    if earlier is None:
        return {}
    return {"still_missing": earlier.feedback, "earlier_calls": _numbered(earlier.tool_log)}


def _numbered(log: Iterable[ToolCall]) -> dict[int, Any]:
    shown = {"name", "arguments", "result", "is_error", "withheld"}
    return {number: call.model_dump(include=shown) for number, call in enumerate(log, 1)}


def _ask_before_repeating(tools: Iterable[Tool], earlier: Assessment | None) -> list[Tool]:
    """The runtime takes each round's effects for new, so a wrong verdict could repeat one."""
    used = {call.name for call in earlier.tool_log} if earlier else set()
    return [
        Tool.wrap(tool, approval=tool.approval or _AGAIN)
        if tool.gates and tool.name in used
        else tool
        for tool in tools
    ]
