"""A tool's effect and approval have the runtime's guarantees, whatever the model does."""

import pytest

from lazy_dagster.agents import Tool, transcripts
from lazy_dagster.plan import AtLeastOnce, AtMostOnce, Map, Step
from lazy_dagster.runtime import Context, NotPerformed, Plan, PlanFailed, pending
from lazy_dagster.testing.agents import MockAgent, call
from tests.agents.support import Log, last_result

A, B = call("pay", to="A", amount=5), call("pay", to="B", amount=7)


@pytest.fixture
def paid():
    return Log()


def pay_tool(paid, **options):
    def pay(to: str, amount: int) -> str:
        """Send money."""
        if amount < 0:
            raise NotPerformed("negative")
        paid(to)
        if to == "flaky":
            raise ConnectionError("no reply")
        return f"paid {to}"

    return Tool.wrap(pay, effect=AtMostOnce(), **options)


def run(reg, tools, *script, **settings):
    agent = MockAgent([*script, "Done."], tools=tools, **settings)
    return agent.run("Pay.", key="k", registry=reg)


def results(reg):
    transcript = transcripts(reg, "agent", "agent", "k")["agent/agent/transcript"]
    return [entry.result for entry in transcript.tool_log]


@pytest.mark.parametrize(
    "second_pass",
    [
        [A, B],
        [B, A],
        [B + A],
        [call("pay", amount=5, to="A"), B],
        [call("pay", to="A"), A, call("nothing"), B],
    ],
    ids=["same", "reordered", "at once", "keys reordered", "faulty calls between"],
)
def test_new_pass_repeats_no_payment(reg, paid, second_pass):
    run(reg, [pay_tool(paid)], A, B)
    result = run(reg, [pay_tool(paid)], *second_pass, instructions="Edited.")
    assert (result.status, result.pass_, paid.entries) == ("done", 2, ["A", "B"])
    assert {"paid A", "paid B"} <= set(results(reg))


def test_same_payment_asked_twice_is_made_twice_and_no_more(reg, paid):
    run(reg, [pay_tool(paid)], A, A)
    assert run(reg, [pay_tool(paid)], A, A).status == "done"
    assert paid.entries == ["A", "A"]


def test_changed_payment_pauses_and_the_model_learns_what_was_kept(reg, paid):
    run(reg, [pay_tool(paid)], A)
    (waiting,) = run(reg, [pay_tool(paid)], B).pending
    assert waiting.kind == "changed"
    waiting.settle("keep", by="ops")
    assert run(reg, [pay_tool(paid)]).status == "done"
    assert paid.entries == ["A"]
    assert results(reg)[0].startswith("Not performed. A person kept")


@pytest.mark.parametrize("verdict", ["keep", "repeat"])
def test_payment_that_lost_its_number_is_not_made_again_unasked(reg, paid, verdict):
    run(reg, [pay_tool(paid)], A)
    run(reg, [pay_tool(paid)], B).pending[0].settle(verdict, by="ops")
    (waiting,) = run(reg, [pay_tool(paid)], A).pending
    assert "would be repeated" in waiting.reason
    assert paid.entries.count("A") == 1


def test_payment_left_out_of_a_new_pass_pauses(reg, paid):
    run(reg, [pay_tool(paid)], A)
    assert [p.kind for p in run(reg, [pay_tool(paid)]).pending] == ["abandoned"]


def test_not_performed_is_told_to_the_model_and_uses_no_number(reg, paid):
    run(reg, [pay_tool(paid)], call("pay", to="A", amount=-5), A)
    assert results(reg) == ["Not performed: negative", "paid A"]
    assert run(reg, [pay_tool(paid)], A).status == "done"
    assert paid.entries == ["A"]


def test_effect_in_doubt_stops_the_model_until_a_person_settles_it(reg, paid):
    agent = MockAgent([call("pay", to="flaky", amount=1), "Done."], tools=[pay_tool(paid)])
    plan = Plan("p", Step(agent, retry=2))
    with pytest.raises(PlanFailed, match="in doubt"):
        plan.run("k", registry=reg, input="Pay.")
    assert plan.run("k", registry=reg).status == "paused"
    pending(reg)[0].settle("happened", by="ops", value="the bank confirms")
    assert plan.run("k", registry=reg).value == "Done."
    assert paid.entries == ["flaky"]
    assert last_result(agent.requests[-1])["content"] == "the bank confirms"


def test_at_least_once_is_resent_with_the_same_key(reg, paid):
    def post(text: str, ctx: Context) -> None:
        if paid(ctx.idempotency_key) == 1:
            raise ConnectionError

    tools = [Tool.wrap(post, effect=AtLeastOnce())]
    with pytest.raises(PlanFailed):
        run(reg, tools, call("post", text="hi"))
    assert run(reg, tools).status == "done"
    assert len(paid.entries) == 2 and len(set(paid.entries)) == 1


def test_each_call_waits_for_its_own_approval(reg, paid):
    agent = MockAgent([A, B, "Done."], tools=[pay_tool(paid, approval=True)])
    (first,) = agent.run("Pay.", key="k", registry=reg).pending
    assert '"to": "A"' in first.reason and paid.entries == []
    first.approve(by="treasury")
    (second,) = agent.run("Pay.", key="k", registry=reg).pending
    second.reject(by="treasury")
    assert agent.run("Pay.", key="k", registry=reg).status == "rejected"
    assert (paid.entries, len(agent.requests)) == (["A"], 2)


def test_approval_without_an_effect(reg, paid):
    def salary(name: str) -> int:
        return paid(name)

    agent = MockAgent([call("salary", name="x"), "ok"], tools=[Tool.wrap(salary, approval=True)])
    waiting = agent.run("?", key="k", registry=reg).pending
    assert paid.entries == []
    waiting[0].approve(by="ops")
    assert agent.run("?", key="k", registry=reg).value == "ok"
    assert paid.entries == ["x"]


def test_payment_reached_through_another_call_of_a_sub_agent_is_not_repeated(reg, paid):
    ask = call("clerk", input="Go.")
    run(reg, [MockAgent([A, "paid"], name="clerk", tools=[pay_tool(paid)])], ask)
    clerk = MockAgent(["nothing yet", A, "paid"], name="clerk", tools=[pay_tool(paid)])
    assert run(reg, [clerk], ask, ask).status == "done"
    assert paid.entries == ["A"]


def test_plan_as_a_tool_keeps_its_effects_when_calls_trade_places(reg, paid):
    def book(to: str) -> int:
        return paid(to)

    tools = [Plan("booking", Step(book, effect=AtMostOnce()))]
    a, b = call("booking", input="A"), call("booking", input="B")
    run(reg, tools, a, b)
    assert run(reg, tools, b, a).status == "done"
    assert (paid.entries, results(reg)) == (["A", "B"], ["2", "1"])


def test_two_agents_in_one_step_each_make_their_payment_once(reg, paid):
    def both_passes():
        one = MockAgent([A, "ok"], name="one", tools=[pay_tool(paid)])
        two = MockAgent([B, "ok"], name="two", tools=[pay_tool(paid)])

        def both(ctx: Context) -> str:
            return one("Pay.", ctx) + two("Pay.", ctx)

        return Plan("p", both).run("k", registry=reg).status

    assert [both_passes(), both_passes()] == ["done", "done"]
    assert paid.entries == ["A", "B"]
    assert len(transcripts(reg, "p", "both", "k")) == 2


def test_retry_after_a_dead_end_repeats_no_payment(reg, paid):
    with pytest.raises(PlanFailed, match="TurnLimit"):
        run(reg, [pay_tool(paid)], A, max_turns=1)
    assert run(reg, [pay_tool(paid)], A).status == "done"
    assert paid.entries == ["A"]


def test_sub_agent_that_fails_after_paying_fails_the_step(reg, paid):
    clerk = MockAgent([A], name="clerk", tools=[pay_tool(paid)], max_turns=1)
    with pytest.raises(PlanFailed, match="TurnLimit"):
        run(reg, [clerk], call("clerk", input="Go."))
    assert paid.entries == ["A"]


@pytest.mark.parametrize("extra", [A, B], ids=["the same again", "another"])
def test_one_more_payment_in_a_new_pass_waits_for_a_person(reg, paid, extra):
    run(reg, [pay_tool(paid)], A)
    (waiting,) = run(reg, [pay_tool(paid)], A, extra).pending
    assert "would be one more" in waiting.reason and paid.entries == ["A"]
    waiting.approve(by="treasury")
    assert run(reg, [pay_tool(paid)]).status == "done"
    assert run(reg, [pay_tool(paid)], A, extra).status == "done"
    assert len(paid.entries) == 2


def test_one_more_payment_after_the_prompt_was_edited_waits_for_a_person(reg, paid):
    def check() -> str:
        raise OSError

    tools = [pay_tool(paid), check]
    with pytest.raises(PlanFailed):
        run(reg, tools, A, call("check"))
    result = run(reg, tools, A, B, instructions="Edited.")
    assert (result.status, result.pass_, paid.entries) == ("paused", 1, ["A"])


def test_renamed_tool_does_not_pay_again(reg, paid):
    run(reg, [pay_tool(paid)], A)
    result = run(reg, [pay_tool(paid, name="wire")], call("wire", to="A", amount=5))
    assert (result.status, paid.entries) == ("paused", ["A"])


def test_payment_for_an_item_that_a_new_pass_adds_waits_for_a_person(reg, paid):
    def status(*items):
        agent = MockAgent([A, "Done."] * len(items), tools=[pay_tool(paid)])
        return Plan("p", Map(agent, over=items, key=str)).run("k", registry=reg).status

    assert (status("x", "y"), status("x", "y", "z")) == ("done", "paused")
    assert paid.entries == ["A", "A"]
