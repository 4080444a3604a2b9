import asyncio
import datetime as dt
import threading

import pytest

from lazy_dagster.agents import Agent, Tool, ToolError, mcp_tools
from lazy_dagster.plan import AtMostOnce, Step
from lazy_dagster.runtime import Context, Plan
from lazy_dagster.testing.agents import MockAgent, Reply, call
from tests.agents.support import Log, cause, last_result, rate


def told(reg, tool, *calls, **settings):
    """What the model is told of each call."""
    agent = MockAgent(
        [*calls, "Done."], tools=tool if isinstance(tool, list) else [tool], **settings
    )
    agent.run("Go.", registry=reg)
    return [last_result(request)["content"] for request in agent.requests[1:]]


def test_arguments_are_typed_and_checked(reg):
    async def weekday(day: dt.date, schema: int = 0) -> int:
        return day.weekday() + schema

    calls = [{"day": "2015-01-15"}, {"day": "2015-01-15", "schema": 1}, {"day": "soon"}, {"x": 1}]
    good, shifted, bad, extra = told(reg, weekday, *(call("weekday", **c) for c in calls))
    assert (good, shifted) == ("3", "4")
    assert "day: Input should be a valid date" in bad and "x: Extra inputs" in extra


def test_tool_from_a_schema(reg):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    tool = Tool.from_schema("double", "Doubles.", schema, lambda n: n * 2)
    good, bad = told(reg, tool, call("double", n=2), call("double", n="2"))
    assert good == "4" and "$.n: '2' is not of type 'integer'" in bad


def test_only_declared_errors_reach_the_model(reg):
    def picky() -> str:
        raise ToolError("Try another day.")

    assert told(reg, picky, call("picky")) == ["Try another day."]
    unknown = call("rate", currency="XXX")
    assert told(reg, Tool.wrap(rate, catch=(KeyError,)), unknown) == ["KeyError: 'XXX'"]
    assert isinstance(cause(told, reg, rate, unknown), KeyError)


def test_slow_tools_time_out(reg):
    release = threading.Event()

    def blocks() -> bool:
        return release.wait(30)

    async def sleeps() -> str:
        return await asyncio.sleep(30, "late")

    said = told(reg, [blocks, sleeps], call("blocks"), call("sleeps"), tool_timeout=0.1)
    release.set()
    assert said == ["The tool ran out of time."] * 2


def test_pause_in_a_tool_pauses_the_step_and_keeps_earlier_work(reg, tmp_path):
    looked, path = Log(), tmp_path / "in.txt"

    def look() -> int:
        return looked("look")

    def read(ctx: Context) -> str:
        return ctx.wait_for_file(path, quiet=0).read_text()

    agent = MockAgent([call("look") + call("read"), lambda said: said], tools=[look, read])
    assert [p.kind for p in agent.run("Go.", key="k", registry=reg).pending] == ["file"]
    path.write_text("here")
    assert agent.run("Go.", key="k", registry=reg).value == "1\nhere"
    assert len(agent.requests) == 2


def test_plan_and_failing_sub_agent_as_tools(reg):
    shy = MockAgent([Reply(stop_reason="refusal")], name="shy")
    said = told(
        reg, [Plan("lookup", rate), shy], call("lookup", input="USD"), call("shy", input="?")
    )
    assert said[0] == "1.17" and said[1].startswith("shy gave no answer")


def test_copy_with_fewer_tools_cannot_call_the_others(reg):
    agent = MockAgent([call("rate", currency="CHF"), lambda said: said], tools=[rate])
    assert agent.with_tools().run("Go.", registry=reg).value.startswith("There is no such tool")
    with pytest.raises(ValueError, match="has no tool 'rat'"):
        agent.with_tools("rat")


def untyped(x): ...
def silent(x: int) -> None: ...


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Tool.wrap(untyped), "must be named and annotated"),
        (lambda: Tool.wrap(silent), "must exist for its effect"),
        (lambda: Tool.wrap(rate, name="a b"), "64 letters"),
        (lambda: Tool.wrap(rate, effect=AtMostOnce), "called"),
        (lambda: Tool.wrap(rate, effect=AtMostOnce(), catch=(OSError,)), "NotPerformed"),
        (lambda: Agent("m", tools=[rate, rate]), "two tools named 'rate'"),
        (lambda: Agent("m", output=dict[str, int], output_mode="native"), "cannot express"),
    ],
)
def test_faulty_declaration_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_mcp_tools_are_effects_unless_marked_read_only(reg):
    from mcp.server import MCPServer
    from mcp_types import ToolAnnotations

    server, sent = MCPServer("bank"), []

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def balance(account: str) -> int:
        return {"a": 7}[account]

    @server.tool()
    def send(amount: int) -> str:
        sent.append(amount)
        return "sent"

    script = [call("balance", account="a"), call("balance", account="b"), call("send", amount=3)]
    for _ in range(2):
        agent = MockAgent([*script, "Done."], tools=mcp_tools(server))
        agent.run("Go.", key="k", registry=reg)
    good, bad, receipt = (last_result(request) for request in agent.requests[1:])
    assert (good["content"], bad["is_error"], receipt["content"], sent) == ("7", True, "sent", [3])
    assert [tool.effect for tool in mcp_tools(server, {"send": {"effect": None}})] == [None]


def test_a_step_is_no_tool():
    with pytest.raises(TypeError, match="wrap it: Plan"):
        Tool.wrap(Step(len))
