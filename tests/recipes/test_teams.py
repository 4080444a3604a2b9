import json

import pytest
from pydantic import BaseModel

from lazy_dagster import AtMostOnce, Plan, PlanFailed, Step, Tool
from lazy_dagster.agents import ModelUnavailable, Verdict
from lazy_dagster.recipes import (
    CritiqueAndRewrite,
    Delegation,
    Orchestrator,
    PlanExecuteEvaluate,
    PlanThenLoop,
    Router,
    Subtask,
    Supervisor,
)
from lazy_dagster.testing.agents import MockAgent, call
from tests.recipes.test_plan_execute import always, light, roles

GOOD, BAD = Verdict(passed=True, feedback=""), Verdict(passed=False, feedback="Too long.")
NOBODY = Delegation(worker=None)


class Note(BaseModel):
    text: str


def search(query: str) -> str:
    """Search the archive."""
    return f"found {query}"


@pytest.mark.parametrize("label", ["research", "calendar", "reply"])
def test_only_the_chosen_specialist_runs_and_it_gets_the_message(registry, label):
    team = {
        name: MockAgent([f"{name} answered"], description=f"Knows {name}.")
        for name in ("research", "calendar", "reply")
    }
    triage = MockAgent([label])
    result = Router("desk", triage=triage, specialists=team).run(input="Help!", registry=registry)

    assert result.value == f"{label} answered"
    assert {name: agent.calls for name, agent in team.items() if agent.calls} == {label: ["Help!"]}
    assert "calendar: Knows calendar." in json.dumps(triage.requests[0]["system"])


def test_a_specialist_may_be_a_function_or_a_plan_and_an_unknown_label_runs_none(registry):
    def shout(text: str) -> str:
        return text.upper()

    specialists = {"loud": shout, "twice": Plan("both", Step(shout, "one"), Step(shout, "two"))}
    router = Router("desk", triage=MockAgent(["sales", "twice"]), specialists=specialists)
    result = router.run(input="hi", registry=registry)
    assert (result.value, result.nodes["desk_loud"].state) == ("HI", "skipped")

    with pytest.raises(PlanFailed, match="desk_triage"):
        Router("desk", triage=always("sales"), specialists=specialists).run(
            input="hi", registry=registry
        )


def test_a_rewrite_sees_its_draft_and_the_critique(registry):
    writer, critic = MockAgent([Note(text="rambling"), Note(text="crisp")]), MockAgent([BAD, GOOD])
    recipe = CritiqueAndRewrite("memo", writer=writer, critic=critic)

    assert recipe.run(input="Write.", registry=registry).value == Note(text="crisp")
    assert all(text in writer.calls[1] for text in ("Write.", "rambling", "Too long."))
    assert "crisp" in critic.calls[1]


def test_a_draft_that_never_passes_is_kept_only_on_request(registry):
    team = {"writer": always("draft"), "critic": always(BAD), "max_iterations": 2}
    with pytest.raises(PlanFailed, match="after 2 rounds"):
        CritiqueAndRewrite("memo", **team).run(input="Write.", registry=registry)
    lenient = CritiqueAndRewrite("memo", **team, on_exhausted="last")
    assert lenient.run(input="Write.", registry=registry).value == "draft"


def test_a_supervisor_sees_each_report_and_resumes_between_turns(registry):
    boss = MockAgent(
        [
            Delegation(worker="intern", instruction="Guess."),
            Delegation(worker="analyst", instruction="Find the rate."),
            Delegation(worker="editor", instruction="Word it."),
            NOBODY,
            Note(text="final"),
        ]
    )
    analyst = MockAgent([Note(text="1.028")])
    editor = MockAgent([ModelUnavailable("overloaded"), "The rate fell."])
    recipe = Supervisor("team", supervisor=boss, workers={"analyst": analyst, "editor": editor})
    with pytest.raises(PlanFailed, match="team_editor"):
        recipe.run("k", input="Explain the franc.", registry=registry)

    assert recipe.run("k", registry=registry).value == Note(text="final")
    assert len(analyst.requests) == 1
    assert all(text in editor.calls[0] for text in ("Word it.", "Explain the franc.", "1.028"))
    assert all(text in boss.calls[-1] for text in ("1.028", "The rate fell."))


def test_a_supervisor_that_is_never_content_fails(registry):
    boss = always(Delegation(worker="a", instruction="More."))
    recipe = Supervisor("team", supervisor=boss, workers={"a": always("ok")}, max_iterations=2)
    with pytest.raises(PlanFailed, match="after 2 rounds"):
        recipe.run(input="Go.", registry=registry)


def test_a_subtask_cannot_use_a_tool_that_it_was_not_given(registry, tmp_path):
    sent = tmp_path / "sent"

    def send(text: str) -> str:
        with sent.open("a") as file:
            file.write(text)
        return "sent"

    subtasks = [
        Subtask(id="look", objective="Look it up.", tools=["search"]),
        Subtask(id="tell", objective="Tell ops.", tools=["send"]),
    ]
    lead = MockAgent([subtasks, Note(text="both done")])
    worker = MockAgent(
        lambda said: call("send", text=said[:4]) if "<task>" in said else f"result: {said}",
        tools=[search, Tool.wrap(send, effect=AtMostOnce())],
    )
    result = Orchestrator("job", lead=lead, worker=worker).run(input="Go.", registry=registry)

    assert (result.value, sent.read_text()) == (Note(text="both done"), "Tell")
    assert [report.worker for report in result["job_reports"]] == ["look", "tell"]
    assert "result: sent" in lead.calls[-1]


@pytest.mark.parametrize(
    "wrong",
    [
        [],
        [Subtask(id="a", objective="o", tools=["shell"])],
        [Subtask(id="a", objective="o", tools=[])] * 2,
        [Subtask(id=name, objective="o", tools=[]) for name in "abc"],
    ],
)
def test_a_bad_split_goes_back_to_the_lead(registry, wrong):
    lead = MockAgent([wrong, [Subtask(id="a", objective="o", tools=[])], "answer"])
    worker = MockAgent(["ok"], tools=[search])
    recipe = Orchestrator("job", lead=lead, worker=worker, max_subtasks=2)
    assert recipe.run(input="Go.", registry=registry).value == "answer"
    worker.assert_call_count(1)


RECIPES = [
    lambda name: PlanExecuteEvaluate(name, **roles()),
    lambda name: PlanThenLoop(name, **roles(), world=lambda task: True),
    lambda name: CritiqueAndRewrite(name, writer=always("draft"), critic=always(GOOD)),
    lambda name: Router(name, triage=always("a"), specialists={"a": always("x"), "b": always("y")}),
    lambda name: Supervisor(name, supervisor=MockAgent([NOBODY, "x"]), workers={"a": always("y")}),
    lambda name: Orchestrator(
        name,
        lead=MockAgent([[Subtask(id="a", objective="o", tools=[])], "x"]),
        worker=MockAgent(["ok"], tools=[light]),
    ),
]


@pytest.mark.parametrize("recipe", RECIPES)
def test_two_recipes_stand_in_one_plan_beside_steps_of_any_name(registry, recipe):
    def number() -> int:
        return 1

    names = ["task", "outline", "earlier", "last", "work", "draft", "turn", "subtask", "round"]
    plan = Plan("day", *(Step(number, name) for name in names), recipe("first"), recipe("second"))
    result = plan.run(registry=registry)
    assert result.status == "done"
    assert result["first"] == result["second"]
    assert 0 < result.cost_of("first").output_tokens == result.cost.output_tokens / 2
