import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

from lazy_dagster import AtMostOnce, Plan, PlanFailed, Tool
from lazy_dagster.agents import ModelUnavailable, ToolCall, ToolError
from lazy_dagster.recipes import (
    Assessment,
    Evaluation,
    Execution,
    Outline,
    PlanExecuteEvaluate,
    PlannedStep,
    PlanThenLoop,
    StepVerdict,
)
from lazy_dagster.recipes.assessment import assess
from lazy_dagster.testing.agents import MockAgent, Reply, call


def light(room: str) -> str:
    """Turn on a light."""
    if room == "basement":
        raise ToolError("There is no basement.")
    return f"{room} is lit"


def outline(*tools):
    return Outline(goal="g", steps=[PlannedStep(action="a", tool=t, done_when="d") for t in tools])


def verdicts(*calls, passed=True):
    return Evaluation(
        verdicts=[
            StepVerdict(step=step, call=number, reason="too dim", passed=passed)
            for step, number in enumerate(calls, 1)
        ]
    )


def always(answer):
    return MockAgent(lambda _: answer)


def worker(tool=light, name="light", **arguments):
    """Calls its tool once in every run."""
    turn = call(name, **(arguments or {"room": "hall"}))
    return MockAgent(lambda said: turn if "<outline>" in said else "Done.", tools=[tool])


def roles(**changes):
    usual = {"planner": always(outline("light")), "evaluator": always(verdicts(1))}
    return {**usual, "executor": worker(), **changes}


def test_each_role_is_a_step_and_only_the_executor_has_tools(registry):
    team = roles(
        planner=MockAgent([outline("light")], tools=[light]),
        evaluator=MockAgent([verdicts(1)], tools=[light]),
    )
    result = PlanExecuteEvaluate("job", **team).run("k", input="Light it.", registry=registry)

    assert result.value.passed
    assert list(result.nodes) == ["job_plan", "job_execute", "job_evaluate"]
    offered = {role: [t["name"] for t in team[role].requests[0]["tools"]] for role in team}
    assert offered["planner"] == offered["evaluator"] == ["submit"]
    assert "light" in offered["executor"]
    assert "light: Turn on a light." in json.dumps(team["planner"].requests[0]["system"])
    team["evaluator"].assert_called_with(contains="hall is lit")
    assert result.cost.output_tokens == 40


@pytest.mark.parametrize(
    ("planned", "executor", "evaluation", "reason"),
    [
        (["light"], lambda: MockAgent(["I lit it."], tools=[light]), verdicts(1), "no call"),
        (["light"], worker, verdicts(None), "no call"),
        (["light"], lambda: worker(room="basement"), verdicts(1), "did not succeed"),
        (["light", "light"], worker, verdicts(1, 1), "did another step"),
        (["light", None], worker, verdicts(1), "not judged"),
        (["light"], worker, verdicts(1, passed=False), "too dim"),
    ],
)
def test_a_pass_needs_the_real_tool_log(registry, planned, executor, evaluation, reason):
    team = {"planner": always(outline(*planned)), "evaluator": always(evaluation)}
    recipe = PlanExecuteEvaluate("job", **team, executor=executor(), must_pass=False)
    assessment = recipe.run(input="Light it.", registry=registry).value
    assert not assessment.passed
    assert reason in assessment.feedback


tools = st.sampled_from(["a", "b"])
numbers = st.integers(-1, 4)


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(tools, min_size=1, max_size=3),
    st.lists(st.builds(ToolCall, name=tools, arguments=st.just({}), is_error=st.booleans())),
    st.lists(st.builds(StepVerdict, step=numbers, call=numbers, reason=st.just(""))),
)
def test_no_evaluation_passes_more_steps_than_calls_succeeded(planned, log, said):
    execution = Execution(report="", tool_log=tuple(log))
    found = assess(outline(*planned), execution, Evaluation(verdicts=said), None).verdicts
    for tool in "ab":
        passes = sum(v.passed for v, used in zip(found, planned, strict=True) if used == tool)
        assert passes <= sum(made.ok and made.name == tool for made in log)


def test_a_planner_that_invents_a_tool_is_asked_again(registry):
    planner = MockAgent([outline("teleport"), outline("light")])
    recipe = PlanExecuteEvaluate("job", **roles(planner=planner))
    assert recipe.run(input="Light it.", registry=registry).value.passed
    assert "there is no tool 'teleport'" in json.dumps(planner.requests[1])


@pytest.mark.parametrize("recipe", [PlanExecuteEvaluate, PlanThenLoop])
def test_a_fail_stops_the_steps_after_the_recipe(registry, recipe):
    def announce(outcome: Assessment) -> str:
        raise AssertionError("it must not run")

    job = recipe("job", **roles(evaluator=always(verdicts(1, passed=False))))
    with pytest.raises(PlanFailed, match=r"check 'passed' failed.*too dim"):
        Plan("day", job, announce).run(input="Light it.", registry=registry)


@pytest.mark.parametrize("answer", [False, None, "It is still dark."])
def test_a_false_world_fails_whatever_the_evaluator_says(registry, answer):
    team = roles()
    recipe = PlanThenLoop("job", **team, world=lambda task: answer, must_pass=False)
    assessment = recipe.run(input="Light it.", registry=registry).value

    assert (assessment.passed, assessment.overruled, assessment.rounds) == (False, True, 3)
    assert all(verdict.passed for verdict in assessment.verdicts)
    with pytest.raises(PlanFailed, match="The task is not done"):
        PlanThenLoop("job", **team, world=lambda task: answer).run(input="x", registry=registry)


def test_a_true_world_passes_whatever_the_evaluator_says(registry):
    team = roles(evaluator=always(verdicts(1, passed=False)))
    recipe = PlanThenLoop("job", **team, world=lambda task: task == "Light it.")
    assessment = recipe.run(input="Light it.", registry=registry).value
    assert (assessment.passed, assessment.overruled, assessment.rounds) == (True, True, 1)


def test_the_next_round_is_told_what_was_done_and_what_is_missing(registry):
    team = roles(evaluator=MockAgent([verdicts(1, passed=False), verdicts(1)]))
    assessment = PlanThenLoop("job", **team).run(input="Light it.", registry=registry).value

    assert (assessment.rounds, len(assessment.tool_log)) == (2, 2)
    first, second = team["planner"].calls
    assert first == "Light it."
    assert all(text in second for text in ("Light it.", "too dim", "hall is lit"))


def test_a_resume_pays_for_no_finished_round_again(registry):
    script = [verdicts(1, passed=False), ModelUnavailable("overloaded"), verdicts(1)]
    team = roles(evaluator=MockAgent(script))
    with pytest.raises(PlanFailed, match="overloaded"):
        PlanThenLoop("job", **team).run("k", input="Light it.", registry=registry)

    assert PlanThenLoop("job", **team).run("k", registry=registry).value.passed
    assert [len(team[role].requests) for role in ("planner", "executor")] == [2, 4]


def test_a_wrong_fail_cannot_pay_twice_without_a_person(registry, tmp_path):
    ledger = tmp_path / "ledger"

    def pay(amount: int) -> str:
        with ledger.open("a") as file:
            print(amount, file=file)
        return "paid"

    recipe = PlanThenLoop(
        "job",
        planner=always(outline("pay")),
        executor=worker(Tool.wrap(pay, effect=AtMostOnce()), "pay", amount=5),
        evaluator=MockAgent([verdicts(1, passed=False), verdicts(1)]),
    )
    result = recipe.run("k", input="Pay 5.", registry=registry)
    assert (result.status, ledger.read_text()) == ("paused", "5\n")
    assert "An earlier round used this tool" in result.pending[0].reason

    result.pending[0].approve(by="treasury")
    assert recipe.run("k", registry=registry).value.passed
    assert ledger.read_text() == "5\n5\n"


def test_an_executor_out_of_turns_is_judged_on_its_calls(registry):
    executor = MockAgent(lambda _: call("light", room="hall"), tools=[light], max_turns=2)
    recipe = PlanExecuteEvaluate("job", **roles(executor=executor))
    assessment = recipe.run(input="Light it.", registry=registry).value
    assert (assessment.report, len(assessment.tool_log)) == ("It ran out of turns.", 2)


def test_a_refusal_fails_the_step_and_a_resume_asks_anew(registry):
    script = [Reply("No.", stop_reason="refusal"), call("light", room="hall"), "Done."]
    recipe = PlanExecuteEvaluate("job", **roles(executor=MockAgent(script, tools=[light])))
    with pytest.raises(PlanFailed, match=r"job_execute.*refused"):
        recipe.run("k", input="Light it.", registry=registry)
    assert recipe.run("k", registry=registry).value.passed


def test_a_table_reaches_each_role_as_a_summary(registry):
    def rooms() -> pd.DataFrame:
        return pd.DataFrame({"room": range(100_000)})

    team = roles()
    Plan("day", rooms, PlanExecuteEvaluate("job", **team)).run(registry=registry)
    for agent in team.values():
        agent.assert_called_with(contains="Table `t_input`")
        assert len(json.dumps(agent.requests[0])) < 20_000


def test_the_toy_world_is_finished_only_by_the_loop(tmp_path):
    script = Path(__file__).parents[2] / "examples" / "toy_world.py"
    printed = subprocess.check_output([sys.executable, script], cwd=tmp_path, text=True)
    once, loop = printed.split("PlanThenLoop: ")
    assert "PASS in round 1" in once
    assert "The robot is in the hall." in once
    assert "PASS in round 2" in loop
    assert "The robot is in the bedroom. Lit: kitchen." in loop
