"""One agent directs others, a turn at a time, and sees each answer before it decides again."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Field

from lazy_dagster.agents import Agent
from lazy_dagster.plan import Loop, Route, Step, from_previous_round
from lazy_dagster.recipes.roles import (
    Report,
    Task,
    agent_step,
    checked,
    delegate,
    directing,
    in_role,
    menu,
    require_known,
    step_of,
)
from lazy_dagster.runtime import Context, Plan

DIRECT = """\
You supervise workers. Given the task and their reports so far, choose who works next and say what
they are to do. They see the task and the reports too. Choose nobody once the task is done."""

ANSWER = "Answer the task from your workers' reports."


class Delegation(BaseModel, frozen=True):
    """Who works next, and on what."""

    worker: str | None = Field(description="The worker's name; null once the task is done.")
    instruction: str = ""


class Work(BaseModel, frozen=True):
    """The workers' reports, in order."""

    reports: tuple[Report, ...] = ()
    finished: bool = False


class Supervisor(Plan):
    """`supervisor` gives one of the `workers` a turn until it chooses none, then answers the task.

    The value has the supervisor's output type. If it still chooses a worker at its
    `max_iterations`-th decision, the plan fails.
    """

    def __init__(
        self,
        name: str,
        *,
        supervisor: Agent[Any],
        workers: Mapping[str, Agent[Any]],
        max_iterations: int = 10,
    ) -> None:
        if not workers:
            raise ValueError(f"Supervisor {name!r} needs at least one worker.")
        names = list(workers)
        output = checked(Delegation, lambda chosen: require_known("worker", chosen.worker, names))
        director = directing(supervisor, f"{DIRECT}\n\n{menu('Workers', workers)}", output)

        def decide(task: Task, work: Work, ctx: Context) -> Delegation:
            turn: Delegation = director.converse(ctx, task, handed={"reports": work.reports}).output
            return turn

        so_far = from_previous_round(f"{name}_turn", default=Work())
        turn = Route(
            step_of(director, decide, f"{name}_decide", work=so_far),
            {label: _work_step(name, label, worker) for label, worker in workers.items()},
            by="worker",
            default=Step(_finish, f"{name}_finish", inputs={"work": so_far}),
            name=f"{name}_turn",
        )
        turns = Loop(
            turn,
            until=lambda round_just_ended: round_just_ended.finished,
            max_iterations=max_iterations,
            name=f"{name}_turns",
        )
        answer = agent_step(in_role(supervisor, ANSWER), f"{name}_answer", work=turns.name)
        super().__init__(name, turns, answer)


def _work_step(name: str, label: str, worker: Agent[Any]) -> Step:
    def take_turn(task: Task, turn: Delegation, work: Work, ctx: Context) -> Work:
        report = delegate(worker, ctx, label, turn.instruction, task=task, reports=work.reports)
        return Work(reports=(*work.reports, report))

    so_far = from_previous_round(f"{name}_turn", default=Work())
    return step_of(worker, take_turn, f"{name}_{label}", turn=f"{name}_decide", work=so_far)


def _finish(work: Work) -> Work:
    return Work(reports=work.reports, finished=True)
