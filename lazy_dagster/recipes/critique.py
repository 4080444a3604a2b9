"""One agent writes, another criticises, and the first rewrites."""

from typing import Any, Literal

from pydantic import BaseModel

from lazy_dagster.agents import Agent, Verdict
from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.plan import Loop, Step, from_previous_round
from lazy_dagster.recipes.roles import Task, in_role, step_of
from lazy_dagster.runtime import Context, Plan

WRITER = "If you are shown your last draft and a critique, give the whole answer again, mended."

CRITIC = """\
You review another agent's draft. Pass it only if it does all that the task asks. Otherwise say
exactly what to change."""


class Reviewed(BaseModel, frozen=True):
    """A draft with the critic's verdict on it."""

    draft: ArtifactRef[Any]
    verdict: Verdict


class CritiqueAndRewrite(Plan):
    """Rewrite until the critic passes a draft. The value is that draft, of the writer's type.

    After `max_iterations` drafts the plan fails, or keeps the last with `on_exhausted="last"`.
    """

    def __init__(
        self,
        name: str,
        *,
        writer: Agent[Any],
        critic: Agent[Any],
        max_iterations: int = 3,
        on_exhausted: Literal["fail", "last"] = "fail",
    ) -> None:
        author, judge = in_role(writer, WRITER), in_role(critic, CRITIC, output=Verdict)

        def write(task: Task, last: Reviewed | None, ctx: Context) -> Any:
            handed = {"last_draft": last.draft, "critique": last.verdict.feedback} if last else {}
            return author.converse(ctx, task, handed=handed).output

        def review(task: Task, draft: ArtifactRef[Any], ctx: Context) -> Reviewed:
            verdict = judge.converse(ctx, task, handed={"draft": draft}).output
            return Reviewed(draft=draft, verdict=verdict)

        def keep(last: Reviewed) -> Any:
            """The draft that ended the rounds."""
            return last.draft

        write.__annotations__["return"] = keep.__annotations__["return"] = writer.output
        rounds = Loop(
            Plan(
                f"{name}_round",
                step_of(author, write, f"{name}_write", last=from_previous_round(f"{name}_round")),
                step_of(judge, review, f"{name}_critique", draft=f"{name}_write"),
            ),
            until=lambda round_just_ended: round_just_ended.verdict.passed,
            max_iterations=max_iterations,
            on_exhausted=on_exhausted,
            name=f"{name}_rounds",
        )
        super().__init__(name, rounds, Step(keep, f"{name}_final", inputs={"last": rounds.name}))
