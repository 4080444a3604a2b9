"""A cheap agent chooses the one specialist that gets the task."""

from collections.abc import Mapping
from typing import Any, Literal

from lazy_dagster.agents import Agent
from lazy_dagster.plan import Node, Route, Step
from lazy_dagster.plan.nodes import NodeLike
from lazy_dagster.recipes.roles import agent_step, in_role, menu
from lazy_dagster.runtime import Plan

TRIAGE = "Choose the one specialist who should handle the input. Do not handle it yourself."


class Router(Plan):
    """`triage` picks a label, and only that specialist runs, on the task itself.

    A specialist is an agent, a function or any node. The triage agent is shown each label with the
    specialist's description or docstring. The value is the specialist's.
    """

    def __init__(
        self, name: str, *, triage: Agent[Any], specialists: Mapping[str, NodeLike]
    ) -> None:
        if not specialists:
            raise ValueError(f"Router {name!r} needs at least one specialist.")
        branches = {
            label: one if isinstance(one, Node) else Step(one, f"{name}_{label}")
            for label, one in specialists.items()
        }
        about = {
            label: node.target if isinstance(node, Step) else node.name
            for label, node in branches.items()
        }
        role = f"{TRIAGE}\n\n{menu('Specialists', about)}"
        chooser = in_role(triage, role, output=Literal[tuple(branches)])
        route = Route(agent_step(chooser, f"{name}_triage"), branches, name=f"{name}_route")
        super().__init__(name, route)
