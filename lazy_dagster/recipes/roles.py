"""Give a user's agent one of a recipe's roles, and make a step of its work."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel

from lazy_dagster.agents import Agent
from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.plan import Check, Step, from_start
from lazy_dagster.plan.sources import Source
from lazy_dagster.runtime import Context

Task = ArtifactRef[Any]
"""What a recipe is asked to do. It stays a handle, so that a table in it is never loaded."""


class Report(BaseModel, frozen=True):
    """What a worker was asked, and its answer."""

    worker: str
    asked: str
    answer: ArtifactRef[Any]


def in_role(agent: Agent[Any], role: str, **settings: Any) -> Agent[Any]:
    """A copy that is told its role first. Its own instructions follow, and so refine the role."""
    return agent.replace(instructions=f"{role}\n\n{agent.instructions}".strip(), **settings)


def directing(agent: Agent[Any], role: str, output: Any) -> Agent[Any]:
    """A lead agent while it hands out work. Its tests of the final answer do not apply to that."""
    return in_role(agent, role, output=output, tools=(), verify=None, output_guard=None)


def checked(output: Any, test: Callable[[Any], None]) -> Any:
    """An output type that also needs `test` to pass. The model is told of its `ValueError`."""

    def validate(value: Any) -> Any:
        test(value)
        return value

    return Annotated[output, AfterValidator(validate)]


def require_known(kind: str, name: str | None, known: Collection[str]) -> None:
    if name is not None and name not in known:
        raise ValueError(f"there is no {kind} {name!r}; choose from {list(known)}")


def menu(title: str, options: Mapping[str, Any]) -> str:
    """Lines that tell a model what it may choose from. An option is described by its docstring."""
    about = {n: o if isinstance(o, str) else inspect.getdoc(o) or n for n, o in options.items()}
    lines = "\n".join(f"- {name}: {text}" for name, text in about.items())
    return f"{title}:\n{lines or 'none'}"


def tool_menu(title: str, agent: Agent[Any]) -> str:
    return menu(title, {tool.name: tool.description for tool in agent.toolset})


def step_of(
    agent: Agent[Any],
    work: Callable[..., Any],
    name: str,
    /,
    *checks: Check,
    **inputs: Source | str,
) -> Step:
    """A step in which `work` runs `agent`. Its `task` parameter is the recipe's input."""
    vars(work)["gates"] = agent.gates
    return Step(work, name, inputs={"task": from_start, **inputs}, checks=checks)


def agent_step(agent: Agent[Any], name: str, **handed: Source | str) -> Step:
    """A step that is the agent itself, given the recipe's input and the `handed` values."""
    takes = Any if agent.input is None else agent.input
    return Step(agent.replace(input=takes), name, inputs={"agent_input": from_start, **handed})


def delegate(agent: Agent[Any], ctx: Context, worker: str, asked: str, **handed: Any) -> Report:
    """Have `agent` do one piece of a larger task."""
    answer = agent.converse(ctx, asked, handed=handed).output
    return Report(worker=worker, asked=asked, answer=ctx.registry.put(answer, as_=agent.output))
