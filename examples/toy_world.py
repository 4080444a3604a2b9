"""A robot's chores, in which the evaluator passes half-done work and the world knows better.

    python examples/toy_world.py                            # scripted agents; needs no key
    python examples/toy_world.py --model claude-haiku-5-5   # a real model in all three roles

The robot moves one room at a time, so a single `drive` towards the bedroom succeeds and leaves it
in the hall. The tool log bears out the evaluator's PASS. Only a look at the house does not.
"""

import argparse
import tempfile
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from lazy_dagster import Agent, Registry
from lazy_dagster.recipes import (
    Assessment,
    Evaluation,
    Outline,
    PlanExecuteEvaluate,
    PlannedStep,
    PlanThenLoop,
    StepVerdict,
)
from lazy_dagster.testing.agents import MockAgent, call

Room = Literal["kitchen", "hall", "bedroom"]
ROOMS = get_args(Room)
TASK = "Turn on the kitchen light, then drive to the bedroom."


@dataclass
class House:
    robot: Room = "kitchen"
    lit: set[Room] = field(default_factory=set)

    def switch_on(self, room: Room) -> str:
        """Turn on a room's light."""
        self.lit.add(room)
        return f"The {room} light is on."

    def drive(self, towards: Room) -> str:
        """Drive towards a room."""
        here, there = ROOMS.index(self.robot), ROOMS.index(towards)
        self.robot = ROOMS[here + (there > here) - (there < here)]
        return f"Drove towards the {towards}."

    def chores_done(self, task: str) -> bool | str:
        if "kitchen" not in self.lit:
            return "The kitchen is dark."
        return self.robot == "bedroom" or f"The robot is in the {self.robot}."


def scripted_agents(tools: list[Any]) -> dict[str, Agent[Any]]:
    """A planner that heeds feedback, an executor that stops early and a credulous evaluator."""
    light = PlannedStep(action="Light the kitchen", tool="switch_on", done_when="It is on")
    drive = PlannedStep(action="Go to the bedroom", tool="drive", done_when="The robot is there")

    def plan(prompt: str) -> Outline:
        return Outline(goal=TASK, steps=[drive] if "in the hall" in prompt else [light, drive])

    def evaluate(prompt: str) -> Evaluation:
        steps = range(1, prompt.count("done_when") + 1)
        return Evaluation(
            verdicts=[StepVerdict(step=n, call=n, reason="Fine.", passed=True) for n in steps]
        )

    go = call("drive", towards="bedroom")
    turns = [call("switch_on", room="kitchen"), go, "All done.", go, "Now I am there."]
    return {
        "planner": MockAgent(plan),
        "executor": MockAgent(turns, tools=tools),
        "evaluator": MockAgent(evaluate),
    }


def agents(house: House, model: str | None) -> dict[str, Any]:
    tools = [house.switch_on, house.drive]
    if model is None:
        return scripted_agents(tools)
    plain = Agent(model)
    return {"planner": plain, "executor": Agent(model, tools=tools), "evaluator": plain}


def show(title: str, assessment: Assessment, house: House) -> None:
    print(f"{title}: {'PASS' if assessment.passed else 'FAIL'} in round {assessment.rounds}")
    for made in assessment.tool_log:
        print(f"  {made.name}({made.arguments}) -> {made.result}")
    print(f"  The robot is in the {house.robot}. Lit: {', '.join(sorted(house.lit)) or 'nothing'}.")


def main() -> None:
    parser = argparse.ArgumentParser(description="Do a robot's chores with two recipes.")
    parser.add_argument("--model", help="a Claude model; without one, the agents are scripted")
    model = parser.parse_args().model

    with tempfile.TemporaryDirectory() as folder, Registry(folder) as registry:
        house = House()
        once = PlanExecuteEvaluate("once", **agents(house, model), must_pass=False)
        show("PlanExecuteEvaluate", once.run(input=TASK, registry=registry).value, house)

        house = House()
        loop = PlanThenLoop(
            "loop", **agents(house, model), world=house.chores_done, must_pass=False
        )
        show("PlanThenLoop", loop.run(input=TASK, registry=registry).value, house)


if __name__ == "__main__":
    main()
