"""What a planner, an executor and an evaluator produce, and the verdict that follows from it."""

from collections.abc import Sequence

from pydantic import BaseModel, Field

from lazy_dagster.agents import ToolCall
from lazy_dagster.plan import CheckResult


class PlannedStep(BaseModel, frozen=True):
    """One thing to do."""

    action: str
    tool: str | None = Field(description="The tool that does it; null if it needs no tool.")
    done_when: str = Field(description="What shows that it was done.")


class Outline(BaseModel, frozen=True):
    """The steps that reach a goal, in order."""

    goal: str
    steps: list[PlannedStep] = Field(min_length=1)


class Execution(BaseModel, frozen=True):
    """What the executor says that it did, and the calls that really ran."""

    report: str
    tool_log: tuple[ToolCall, ...]


class StepVerdict(BaseModel, frozen=True):
    """Whether one planned step was done."""

    step: int = Field(description="The step's number.")
    call: int | None = Field(description="The number of the tool call that did it, if one did.")
    reason: str
    passed: bool


class Evaluation(BaseModel, frozen=True):
    """One verdict for each planned step."""

    verdicts: list[StepVerdict]


class Assessment(BaseModel, frozen=True):
    """How a task went. `feedback` says what is missing, and is empty if it `passed`.

    `outline`, `report` and `verdicts` are those of the last round, and `tool_log` that of all
    rounds. `overruled` says that the world contradicted the verdicts.
    """

    passed: bool
    feedback: str
    outline: Outline
    report: str
    verdicts: tuple[StepVerdict, ...]
    tool_log: tuple[ToolCall, ...]
    rounds: int
    overruled: bool = False


def assess(
    outline: Outline, execution: Execution, evaluation: Evaluation, earlier: Assessment | None
) -> Assessment:
    """Check the evaluator's verdicts against the tool log. That can fail a step, never pass one."""
    verdicts: list[StepVerdict] = []
    for number, step in enumerate(outline.steps, 1):
        given = [verdict for verdict in evaluation.verdicts if verdict.step == number]
        unjudged = StepVerdict(step=number, call=None, reason="It was not judged.", passed=False)
        verdict = min(given, key=lambda verdict: verdict.passed, default=unjudged)
        if verdict.passed and (why := _unsupported(step, verdict, execution.tool_log, verdicts)):
            verdict = verdict.model_copy(update={"passed": False, "reason": why})
        verdicts.append(verdict)
    failed = [
        f"Step {verdict.step} ({step.action}): {verdict.reason}"
        for step, verdict in zip(outline.steps, verdicts, strict=True)
        if not verdict.passed
    ]
    return Assessment(
        passed=not failed,
        feedback="\n".join(failed),
        outline=outline,
        report=execution.report,
        verdicts=tuple(verdicts),
        tool_log=(earlier.tool_log if earlier else ()) + execution.tool_log,
        rounds=earlier.rounds + 1 if earlier else 1,
    )


def passed(assessment: Assessment) -> CheckResult:
    """The task was done."""
    return CheckResult(assessment.passed, assessment.feedback)


def _unsupported(
    step: PlannedStep, verdict: StepVerdict, log: Sequence[ToolCall], before: Sequence[StepVerdict]
) -> str | None:
    """Why the log does not support a passing verdict, or None if it does."""
    if step.tool is None:
        return None
    call = dict(enumerate(log, 1)).get(verdict.call or 0)
    if call is None or call.name != step.tool:
        return f"The evaluator passed it, but named no call of {step.tool} that ran."
    if not call.ok:
        return f"The evaluator passed it, but that call of {step.tool} did not succeed."
    if any(other.passed and other.call == verdict.call for other in before):
        return f"The evaluator passed it, but that call of {step.tool} did another step."
    return None
