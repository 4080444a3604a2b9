"""An agent that a step calls uses that step's registry, budget and cost, with or without `ctx`."""

import asyncio
import gc
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest

from lazy_dagster import AtMostOnce, Context, Map, Plan, Registry, Step, Tool
from lazy_dagster.agents import Budget, Price
from lazy_dagster.recipes import Router
from lazy_dagster.registry import generate_key
from lazy_dagster.testing.agents import MockAgent, Reply, call
from tests.agents.support import Log, cause

# A mock's turn costs $1, and could cost $2.
DOLLAR = {"price": Price(input=0, output=100_000), "max_tokens": 20}


@pytest.fixture(autouse=True)
def default_home(tmp_path, monkeypatch):
    monkeypatch.setenv("LAZY_DAGSTER_HOME", str(tmp_path / "default"))
    return tmp_path / "default"


@pytest.fixture
def reg(tmp_path):
    with Registry(tmp_path / "vault", key=generate_key()) as registry:
        yield registry


def echo(**settings):
    return MockAgent(str.upper, **DOLLAR, **settings)


def in_a_thread(ask, task):
    answers = []
    thread = threading.Thread(target=lambda: answers.append(ask(task)))
    thread.start()
    thread.join()
    return answers[0]


def in_a_pool(ask, task):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(ask, task).result()


async def in_a_coroutine(ask, task):
    return ask(task)


async def in_the_loops_executor(ask, task):
    return await asyncio.get_running_loop().run_in_executor(None, ask, task)


def in_a_tool(ask, task):
    def look_up() -> str:
        return in_a_thread(ask, task)

    return MockAgent([call("look_up"), str], name="outer", tools=[look_up])("Go.")


def in_a_recipe(ask, task):
    router = Router("desk", triage=MockAgent(["only"]), specialists={"only": ask})
    return router.run(input=task).value


@pytest.mark.parametrize(
    "way",
    [
        lambda ask, task: ask(task),
        lambda ask, task: ask.run(task).value,
        in_a_thread,
        in_a_pool,
        in_a_coroutine,
        in_the_loops_executor,
        in_a_tool,
        in_a_recipe,
    ],
)
def test_the_step_pays_and_nothing_reaches_the_default_registry(reg, default_home, way):
    agent = echo()

    def shout(word: str) -> str:
        return way(agent, word)

    plan = Plan("p", Map(shout, over=["a", "b"], concurrency=2, name="all"))
    for result in plan.run_many(["k1", "k2"], registry=reg, concurrency=2):
        assert (result.value, result.cost_of("all").usd) == (["A", "B"], 2)
    assert reg.catalog.rows("SELECT SUM(usd) FROM costs") == [(4,)]
    assert not default_home.exists()


def test_calls_share_the_keys_budget_and_each_asks_anew(reg):
    agent = echo(budget=Budget(per_key=4))

    def vote() -> list[str]:
        return [agent("same") for _ in range(10)]

    result = Plan("p", vote).run("k", registry=reg)
    assert (result.status, result.cost.usd, len(agent.requests)) == ("paused", 3, 3)
    assert "p/vote/transcript/agent 3" in reg.names("p/vote")


def test_runs_that_a_step_starts_in_any_registry_share_its_budget(reg, tmp_path):
    agent = echo(budget=Budget(per_key=3))

    def ask() -> list[str]:
        with Registry(tmp_path / "other") as other:
            return [agent.run("Go.", registry=other).status for _ in range(3)]

    result = Plan("p", ask).run("k", registry=reg)
    assert (result.value, result.cost.usd) == (["done", "done", "paused"], 2)


def test_a_callers_budget_binds_an_agent_in_its_tools_thread(reg):
    sub = echo(name="sub")

    def ask_often() -> list[str]:
        return [in_a_pool(sub, "Go.") for _ in range(10)]

    boss = MockAgent([call("ask_often")], tools=[ask_often], budget=Budget(per_key=4), **DOLLAR)
    result = boss.run("Go.", registry=reg)
    assert (result.status, result.cost.usd) == ("paused", 3)


@pytest.mark.slow
def test_an_isolated_step_pays_with_and_without_ctx(reg, default_home):
    def ask(ctx: Context) -> list[str]:
        agent = MockAgent(str.upper, budget=Budget(per_key=4), **DOLLAR)
        return [agent("a", ctx), in_a_thread(agent, "b"), agent("c"), agent("d")]

    result = Plan("p", Step(ask, isolate=True)).run("k", registry=reg)
    assert (result.status, result.cost.usd, default_home.exists()) == ("paused", 3, False)


def test_a_check_spends_on_its_steps_key(reg, default_home):
    agent = echo()

    def is_quiet(word: str) -> bool:
        return agent(word) != word

    def word() -> str:
        return "a"

    result = Plan("p", Step(word, checks=[is_quiet])).run("k", registry=reg)
    assert (result.cost.usd, default_home.exists()) == (1, False)


def test_plans_and_slow_tools_work_without_ctx(reg):
    def double(n: int) -> int:
        return 2 * n

    async def slow() -> str:
        await asyncio.sleep(30)
        return "late"

    tools = [Plan("twice", double), Tool.wrap(slow, timeout=0.05)]
    agent = MockAgent([call("slow"), call("twice", input=4), str], tools=tools)

    def ask() -> str:
        return agent("Go.")

    assert Plan("p", ask).run("k", registry=reg).value == "8"
    assert "ran out of time" in str(agent.requests[1])


def test_a_dead_end_without_ctx_keeps_the_steps_own_checkpoints(reg):
    agent, paid = MockAgent([Reply(stop_reason="refusal"), "ok"]), Log()

    def ask(ctx: Context) -> str:
        ctx.checkpoint("costly", lambda: paid("once"))
        return agent("Go.")

    assert Plan("p", Step(ask, retry=1)).run("k", registry=reg).value == "ok"
    assert paid.entries == ["once"]


def test_a_shared_pool_serves_each_caller_as_itself(reg, default_home):
    agent = echo()
    with ThreadPoolExecutor(1) as pool:

        def ask() -> str:
            return pool.submit(agent, "a").result()

        results = Plan("p", ask).run_many(["k1", "k2"], registry=reg)
        assert ([result.cost.usd for result in results], default_home.exists()) == ([1, 1], False)
        assert pool.submit(agent, "outside").result() == "OUTSIDE" and default_home.exists()


def test_a_worker_that_a_step_started_serves_others_and_does_not_keep_the_step(tmp_path):
    agent, kept = echo(budget=Budget(per_key=2)), Log()

    def ask(ctx: Context) -> str:
        kept((ThreadPool(1), weakref.ref(ctx)))
        return kept.entries[0][0].apply(agent, ["first"])

    with Registry(tmp_path / "plain") as plain:
        assert Plan("p", ask).run("k", registry=plain).cost.usd == 1
        ((worker, ctx),) = kept.entries
        with worker:
            assert [worker.apply(agent, [word]) for word in "ab"] == ["A", "B"]
            assert plain.catalog.rows("SELECT SUM(usd) FROM costs") == [(1,)]
            gc.collect()
            assert ctx() is None


def test_a_job_that_outlives_its_step_cannot_escape_the_budget(tmp_path, default_home):
    agent, jobs, go = echo(), Log(), threading.Event()
    with ThreadPoolExecutor(1) as pool, Registry(tmp_path / "plain") as plain:

        def start() -> int:
            pool.submit(go.wait, 30)
            return jobs(pool.submit(agent, "a"))

        Plan("p", start).run("k", registry=plain)
        go.set()
    assert "which has ended" in str(jobs.entries[0].exception()) and not default_home.exists()


def test_a_thread_that_outlives_an_encrypted_step_is_refused(reg, default_home):
    agent, seen, go = echo(), Log(), threading.Event()

    def late() -> None:
        go.wait()
        try:
            agent("a")
        except RuntimeError as error:
            seen(str(error))

    def start() -> int:
        threading.Thread(target=late).start()
        return 1

    Plan("p", start).run("k", registry=reg)
    go.set()
    for _ in range(500):
        time.sleep(0 if seen.entries else 0.01)
    assert "'start', which has ended" in seen.entries[0] and not default_home.exists()


def test_effects_stay_in_the_default_registry_but_never_leave_an_encrypted_one(reg, tmp_path):
    sent = Log()

    def pay() -> int:
        return sent("paid")

    payment = Plan("payment", Step(pay, effect=AtMostOnce()))

    def settle() -> int:
        return payment.run("invoice-7").value

    payment.run("invoice-7")
    with Registry(tmp_path / "plain") as plain:
        Plan("p", settle).run("k", registry=plain)
    assert "not encrypted" in str(cause(Plan("p", settle).run, "k", registry=reg))
    assert sent.entries == ["paid"]
