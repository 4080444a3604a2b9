import subprocess
import sys

import pytest

from lazy_dagster.agents import Budget, Model, Price, Verdict
from lazy_dagster.plan import Fallback, Map, Step
from lazy_dagster.runtime import Plan
from lazy_dagster.testing.agents import MockAgent, Reply, call
from tests.agents.support import cause, claude, rate

# A mock's turn has 10 tokens out, so it costs $1; with max_tokens=20 it could cost $2.
DOLLAR = {"price": Price(input=0, output=100_000), "max_tokens": 20}


def spent(reg):
    return reg.catalog.rows("SELECT SUM(usd) FROM costs")[0][0]


def test_cached_tokens_are_priced_at_their_own_rates(reg):
    usage = ("input", "output", "cache_read_input", "cache_creation_input")
    agent, _ = claude(
        Reply("Hi", usage={f"{kind}_tokens": 1_000 for kind in usage}), model="claude-haiku-4-5"
    )
    cost = agent.run("Hi", registry=reg).cost
    assert (cost.tokens, cost.usd) == (4_000, pytest.approx((1 + 5 + 0.1 + 1.25) / 1_000))


def test_unknown_price_is_unknown_and_cannot_be_budgeted(reg):
    agent, api = claude("Hi", "Hi", model="home-made")
    cost = agent.run("Hi", registry=reg).cost
    assert (cost.usd, cost.output_tokens) == (None, 20)
    agent = agent.replace(budget=Budget(per_key=1))
    assert "price of home-made is unknown" in str(cause(agent.run, "Hi", registry=reg))
    priced = agent.replace(model=Model("home-made", price=Price(0, 1)))
    assert priced.run("Hi", registry=reg).cost.usd == pytest.approx(20e-6)
    assert len(api.requests) == 2


def test_cost_rolls_up_through_every_nesting(reg):
    def mock(name, *script, **settings):
        return MockAgent(script or (lambda said: "ok"), name=name, **DOLLAR, **settings)

    judge = mock("judge", Verdict(passed=True, feedback=""))
    tools = [mock("sub"), Plan("tool_plan", mock("in_tool_plan"))]
    boss = mock(
        "boss",
        call("sub", input="?"),
        call("tool_plan", input="?"),
        "ok",
        tools=tools,
        verify=judge,
    )
    plan = Plan(
        "p",
        Plan("nested", Map(mock("each"), over=["a", "b", "c"], concurrency=3)),
        Fallback(mock("refuses", Reply(stop_reason="refusal")), mock("steps_in")),
        boss,
    )
    result = plan.run("k", registry=reg)
    assert [result.cost_of(name).usd for name in ("nested", "fallback", "boss")] == [3, 2, 6]
    assert result.cost.usd == 11
    assert reg.names("p/boss/transcript") == [
        f"p/boss/transcript{end}" for end in ("", "/call 1", "/verify 3")
    ]


def test_budget_pauses_before_it_is_passed_and_survives_resumes(reg):
    agent = MockAgent([call("rate", currency="CHF")] * 4 + ["Done."], tools=[rate], **DOLLAR)
    for _ in range(2):
        result = agent.replace(budget=Budget(per_key=3.5)).run("Go.", key="k", registry=reg)
        assert (result.status, result.cost.usd) == ("paused", 2)
    assert "Budget(per_key=3.5)" in result.pending[0].reason
    result = agent.replace(budget=Budget(per_key=6)).run("Go.", key="k", registry=reg)
    assert (result.value, result.cost.usd, len(agent.requests)) == ("Done.", 5, 5)


@pytest.mark.parametrize("in_plan", [False, True])
def test_budget_binds_the_agents_that_its_tools_run(reg, in_plan):
    sub = MockAgent(lambda _: call("rate", currency="CHF"), name="sub", tools=[rate], **DOLLAR)
    tool = Plan("sub", Step(sub, "inner"), timeout=60) if in_plan else sub
    boss = MockAgent([call("sub", input="?")], tools=[tool], budget=Budget(per_key=4), **DOLLAR)
    assert (boss.run("Go.", registry=reg).status, spent(reg)) == ("paused", 3)


def test_backfill_budget_holds_under_concurrency_and_resumes(reg):
    agent = MockAgent(lambda _: "ok", input=None, budget=Budget(per_backfill=6), **DOLLAR)
    plan, keys = Plan("p", agent), [str(n) for n in range(12)]
    results = plan.run_many(keys, registry=reg, concurrency=12)
    paused = [result.key for result in results if result.status == "paused"]
    assert (len(paused), spent(reg)) == (7, 5)
    assert plan.run(paused[0], registry=reg, mode="resume").status == "paused"
    assert reg.catalog.rows("SELECT * FROM budget_holds") == []


SPENDER = """
import sys, time
from lazy_dagster import Plan, Registry
from lazy_dagster.agents import Budget, Price
from lazy_dagster.testing.agents import MockAgent

settings = {"price": Price(0, 100_000), "max_tokens": 20, "budget": Budget(per_backfill=6)}
agent = MockAgent(lambda _: time.sleep(0.3) or "ok", input=None, **settings)
keys = [f"{sys.argv[2]}{n}" for n in range(4)]
Plan("p", agent).run_many(keys, registry=Registry(sys.argv[1]), concurrency=4, batch="shared")
"""


@pytest.mark.slow
def test_backfill_budget_holds_across_processes(reg):
    spenders = [subprocess.Popen([sys.executable, "-c", SPENDER, reg.location, n]) for n in "abc"]
    assert [spender.wait() for spender in spenders] == [0, 0, 0]
    assert spent(reg) == 5


@pytest.mark.parametrize(("limit", "status"), [(3, "paused"), (4, "done")])
def test_call_of_a_killed_process_counts_in_full_and_is_not_waited_for(reg, limit, status):
    with reg.catalog.write() as tx:
        tx.execute("INSERT INTO budget_holds VALUES ('hold/dead', 'agent', 'k', NULL, 2, 0)")
    agent = MockAgent(["ok"], budget=Budget(per_key=limit), timeout=20, **DOLLAR)
    assert agent.run("Go.", key="k", registry=reg).status == status


def test_spending_of_unknown_price_is_not_free_to_a_budget(reg):
    budgeted = MockAgent(["ok"], budget=Budget(per_key=2.5), **DOLLAR)
    plan = Plan("p", MockAgent(["ok"], name="unpriced", price=None), budgeted)
    assert plan.run(registry=reg, input="Go.").status == "paused"


@pytest.mark.parametrize("setting", [{"budget": 5.0}, {"memory": True}])
def test_a_bare_budget_or_memory_is_refused_when_the_agent_is_made(setting):
    with pytest.raises(TypeError, match=r"takes a (Budget|Memory)\("):
        MockAgent(["Done."], **setting)
