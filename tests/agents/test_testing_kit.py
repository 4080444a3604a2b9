import pytest

from lazy_dagster.agents import Agent, RequestForbidden, Verdict
from lazy_dagster.plan import Step
from lazy_dagster.runtime import Plan, PlanFailed
from lazy_dagster.testing import evals
from lazy_dagster.testing.agents import MockAgent, Reply, call
from lazy_dagster.testing.evals import Case, EvalSuite
from lazy_dagster.testing.recording import cassette
from tests.agents.support import SONNET, Triage, cause, claude, rate


def test_mock_gives_typed_answers_and_asserts_on_its_calls(reg):
    triage = MockAgent([Triage(category="urgent", score=9)], name="triage")
    writer = MockAgent(["Written."], name="writer")
    writer.assert_not_called()
    assert Plan("p", triage, writer).run(registry=reg, input="Hi")["triage"].score == 9
    writer.assert_call_count(1)
    writer.assert_called_with(contains="urgent")
    for wrong in (writer.assert_not_called, lambda: writer.assert_called_with(contains="normal")):
        with pytest.raises(AssertionError):
            wrong()
    assert "no response left" in str(cause(writer.run, "More", registry=reg))


def test_cassette_replays_without_a_client_and_refuses_a_changed_request(reg, tmp_path):
    live, _ = claude(call("rate", currency="CHF"), "Strong.", tools=[rate])
    path = tmp_path / "tapes" / "franc.json"
    with cassette(path, record=True):
        recorded = live.run("The franc?", registry=reg)
    offline = Agent(SONNET, "Be brief.", tools=[rate])
    with cassette(path):
        replayed = offline.run("The franc?", registry=reg)
        error = cause(offline.run, "The yen?", registry=reg)
    assert (replayed.value, replayed.cost) == ("Strong.", recorded.cost)
    assert isinstance(error, RequestForbidden) and "record=True" in str(error)


def test_suite_reports_each_failed_expectation(reg):
    agent = MockAgent(lambda said: Reply(stop_reason="refusal") if said == "no" else said.upper())
    judge = MockAgent(lambda said: Verdict(passed="OK" in said, feedback="rude"), name="judge")
    expectations = [
        evals.exact_match("OK"),
        evals.contains("ok"),
        evals.not_contains("x"),
        evals.max_length(2),
        evals.judge(judge, "it is polite"),
    ]
    cases = [Case("ok", *expectations), Case("xxx", *expectations), Case("a", evals.min_length(2))]
    report = EvalSuite(*cases, Case("no", evals.min_length(0))).run(agent, registry=reg)
    assert [failure["why"] for failure in report.failures] == [
        "it is not 'OK'; it lacks 'ok'; it has 'x'; it is over 2 characters; rude",
        "it is under 2 characters",
        "mock refused. It gave no reason.",
    ]
    with pytest.raises(AssertionError, match="1 of 4 cases passed"):
        report.assert_passed()
    EvalSuite(*cases, min_pass_rate=0.3).run(agent, registry=reg).assert_passed()


def test_suite_as_a_check_blocks_the_steps_after_it(reg):
    agent, later = MockAgent(str.upper), MockAgent(["ok"], name="later")
    plan = Plan("p", EvalSuite(Case("a", evals.contains("b"))).step(agent), later)
    with pytest.raises(PlanFailed, match="0 of 1 cases passed"):
        plan.run(registry=reg)
    later.assert_not_called()


def test_expectations_check_each_real_answer(reg):
    judge = MockAgent(lambda said: "RUDE" not in said, name="judge", output=bool)
    check = evals.expect(evals.max_length(5), evals.judge(judge, "it is polite"))
    plan = Plan("p", Step(MockAgent(str.upper), checks=[check]))
    assert plan.run("a", registry=reg, input="kind").value == "KIND"
    with pytest.raises(PlanFailed, match="did not pass"):
        plan.run("b", registry=reg, input="rude")
