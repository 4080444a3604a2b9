"""No error text carries a secret to the model or into a transcript."""

import json
from typing import Annotated

import pytest
from pydantic import AfterValidator

from lazy_dagster import AtMostOnce, NotPerformed, Plan, Tool
from lazy_dagster.agents import ToolError, transcripts
from lazy_dagster.agents.tool_calls import MAX_ERROR_CHARS
from lazy_dagster.testing.agents import MockAgent, call
from lazy_dagster.testing.fake_api import Fault
from tests.agents.support import cause, claude

TOKEN = "tok-93kd02mf71hz55"


@pytest.fixture(autouse=True)
def _secret(monkeypatch):
    monkeypatch.setenv("BANK_TOKEN", TOKEN)


def raising(error, **options):
    def bank() -> str:
        raise error

    return Tool.wrap(bank, **options)


def assert_masked(agent, reg):
    (transcript,) = transcripts(reg, "agent", "agent", "k").values()
    assert "***" in transcript.markdown()
    assert TOKEN[:8] not in transcript.model_dump_json() + json.dumps(agent.requests)


@pytest.mark.parametrize(
    "tool",
    [
        raising(ToolError(f"bad token {TOKEN}")),
        raising(ToolError("x" * (MAX_ERROR_CHARS - 10) + TOKEN)),
        raising(OSError(f"401 for {TOKEN}"), catch=(OSError,)),
        raising(NotPerformed(f"{TOKEN} has expired"), effect=AtMostOnce()),
    ],
    ids=["told", "cut", "caught", "not performed"],
)
def test_a_tools_error_is_masked(reg, tool):
    agent = MockAgent([call("bank"), "ok"], tools=[tool])
    agent.run("Go.", key="k", registry=reg)
    assert_masked(agent, reg)


def test_the_error_that_ends_a_run_is_masked(reg):
    agent = MockAgent([call("bank")], tools=[raising(OSError(f"401 for {TOKEN}"))])
    assert isinstance(cause(agent.run, "Go.", key="k", registry=reg), OSError)
    assert_masked(agent, reg)


def objects(answer):
    return answer == 2 or f"the lookup with {TOKEN} failed"


def validates(answer):
    if answer != 2:
        raise ValueError(objects(answer))
    return answer


@pytest.mark.parametrize(
    "settings", [{"verify": objects}, {"output": Annotated[int, AfterValidator(validates)]}]
)
def test_an_objection_is_masked(reg, settings):
    agent = MockAgent([1, 2], **settings)
    agent.run("Go.", key="k", registry=reg)
    assert_masked(agent, reg)


class Quoting(Fault):
    def body(self, message=""):
        return super().body(f"{TOKEN} is not valid")


def test_an_error_of_the_api_is_masked(reg):
    agent, _ = claude(Quoting(401))
    assert "*** is not valid" in str(cause(agent.run, "Go.", registry=reg))


def test_an_error_in_a_batch_is_masked_before_it_is_stored(reg):
    agent, api = claude(Quoting(400), Quoting(400), input=None, batch=True)
    plan = Plan("p", agent)
    plan.run_many(["a", "b"], registry=reg)
    plan.run_many(["a", "b"], registry=reg, mode="resume")
    api.end_batches()
    assert "*** is not valid" in str(cause(plan.run, "a", registry=reg, mode="resume"))
    waiting = str(reg.catalog.rows("SELECT * FROM batch_requests"))
    assert "*** is not valid" in waiting and TOKEN not in waiting
