"""One agent splits a task into subtasks that run side by side, each with only its own tools."""

from typing import Any

from pydantic import BaseModel, Field

from lazy_dagster.agents import Agent
from lazy_dagster.plan import Map
from lazy_dagster.recipes import roles
from lazy_dagster.recipes.roles import Report, Task
from lazy_dagster.runtime import Context, Plan

SPLIT = """\
Split the task into at most {most} subtasks that do not depend on each other. Each goes to a worker
who sees the task, but no other subtask. Give each only the tools that it needs."""

WORK = "Do the subtask that you are given. Others do the rest of the task."

ANSWER = "Answer the task from the reports on its subtasks."


class Subtask(BaseModel, frozen=True):
    """A part of the task that one worker can do alone."""

    id: str = Field(min_length=1, max_length=64, description="A short name, unique in the task.")
    objective: str
    tools: list[str] = Field(description="The names of the tools that its worker gets.")


class Orchestrator(Plan):
    """`lead` splits the task, `worker` does each subtask, and `lead` answers from the reports.

    A subtask's worker has only the tools that the lead gave it. The value has the lead's output
    type.
    """

    def __init__(
        self,
        name: str,
        *,
        lead: Agent[Any],
        worker: Agent[Any],
        max_subtasks: int = 10,
        concurrency: int = 4,
    ) -> None:
        if max_subtasks < 1:
            raise ValueError(f"Orchestrator {name!r} needs max_subtasks of 1 or more.")
        tools = [tool.name for tool in worker.toolset]

        def can_be_done(subtasks: list[Subtask]) -> None:
            if not 1 <= len({subtask.id for subtask in subtasks}) == len(subtasks) <= max_subtasks:
                raise ValueError(f"give 1 to {max_subtasks} subtasks, each with an id of its own")
            for tool in (tool for subtask in subtasks for tool in subtask.tools):
                roles.require_known("tool", tool, tools)

        role = f"{SPLIT.format(most=max_subtasks)}\n\n{roles.tool_menu('Tools', worker)}"
        splitter = roles.directing(lead, role, roles.checked(list[Subtask], can_be_done))
        hand = roles.in_role(worker, WORK)

        def split(task: Task, ctx: Context) -> list[Subtask]:
            """The lead's subtasks, each with its tools."""
            return list(splitter.converse(ctx, task).output)

        def work(own_subtask: Subtask, task: Task, ctx: Context) -> Report:
            scoped = hand.with_tools(*own_subtask.tools)
            return roles.delegate(scoped, ctx, own_subtask.id, own_subtask.objective, task=task)

        each = roles.step_of(hand, work, f"{name}_work")
        reports = Map(each, key="id", concurrency=concurrency, name=f"{name}_reports")
        super().__init__(
            name,
            roles.step_of(splitter, split, f"{name}_split"),
            reports,
            roles.agent_step(roles.in_role(lead, ANSWER), f"{name}_answer", reports=reports.name),
        )
