import json

import numpy as np
import pandas as pd
from hypothesis import HealthCheck, example, given, settings, strategies as st
from pydantic import BaseModel, Field, SecretStr

from lazy_dagster.agents.handles import Handles
from lazy_dagster.plan import Parallel, Step
from lazy_dagster.runtime import Context, Plan
from lazy_dagster.testing.agents import MockAgent, call
from tests.agents.support import claude, last_result


def rates() -> pd.DataFrame:
    return pd.DataFrame({"n": np.arange(1_000_000), "rate": 0.5})


def small() -> pd.DataFrame:
    return pd.DataFrame({"n": [1, 2, 3]})


def results(requests):
    return [last_result(request)["content"] for request in requests[1:]]


def test_million_rows_reach_the_model_as_a_small_request(reg):
    agent, api = claude(
        call("describe_table", table="t_input"),
        call("sample_table", table="t_input", rows=3),
        call("query_tables", sql="select sum(rate) as total from t_input"),
        "Done.",
    )
    Plan("p", rates, agent).run("k", registry=reg)
    assert "1,000,000 rows" in last_result(api.requests[0])["text"]
    assert max(len(json.dumps(request)) for request in api.requests) < 6_000
    described, sampled, total = results(api.requests)
    assert "n,BIGINT,0,999999" in described
    assert (len(sampled.splitlines()), total) == (4, "total\n500000.0\n")


def test_tables_inside_a_value_and_named_inputs_get_handles(reg):
    agent = MockAgent([call("sample_table", table="t_other"), "Done."])
    both = Parallel(small, Step(small, "other"))
    Plan("p", Step(small, "first"), both, Step(agent, inputs={"old": "first"})).run(registry=reg)
    assert all(f"Table `t_{name}`" in agent.calls[0] for name in ("small", "other", "old"))
    assert sorted(results(agent.requests)[0].split()) == ["1", "2", "3", "n"]


def test_tables_pass_between_tools_and_sub_agents_by_name(reg):
    def total(table: pd.DataFrame) -> int:
        return table["n"].sum()

    helper = MockAgent(["seen"], name="helper")
    script = [
        call("small"),
        call("total", table="t_small"),
        call("helper", input="Look.", tables=["t_small"]),
    ]
    agent = MockAgent([*script, "Done."], tools=[small, total, helper])
    agent.run("Go.", registry=reg)
    assert results(agent.requests)[1:] == ["6", "seen"]
    helper.assert_called_with(contains="Table `t_small`")


def test_hash_of_another_artifact_opens_nothing(reg):
    table, text = reg.put(small()).hash, reg.put("secret").hash
    script = [call("sample_table", table=table), call("read_text", name=text, start=0)]
    agent = MockAgent([*script, "Done."], tools=[small])
    agent.run("Go.", registry=reg)
    assert all(result.startswith("There is no") for result in results(agent.requests))


def test_large_result_is_cut_and_kept_whole(reg):
    def report() -> str:
        return "a" * 5_000 + "END"

    script = [call("report"), call("read_text", name="report", start=5_000), "Done."]
    agent = MockAgent(script, tools=[report], max_chars=300)

    def whole(ctx: Context) -> str:
        return agent.converse(ctx, "Go.").tool_log[0].read(ctx.registry)

    assert Plan("p", whole).run(registry=reg).value == report()
    cut, rest = results(agent.requests)
    assert len(cut) < 400 and rest == "END"


def test_secret_and_excluded_fields_are_not_shown(reg):
    class Account(BaseModel):
        name: str
        password: SecretStr
        pin: int = Field(exclude=True)

    text, _ = Handles(reg, 500).show(Account(name="a", password="hunter2", pin=1234), "x")
    assert json.loads(text) == {"name": "a", "password": "**********"}


@settings(derandomize=True, max_examples=40, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.recursive(
        st.none()
        | st.floats()
        | st.text(st.characters(exclude_categories=()), max_size=300)
        | st.binary()
        | st.dates(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    )
)
@example(value=["\ud800"])
@example(value="")
def test_any_value_is_shown_within_the_limit(reg, value):
    text, _ = Handles(reg, 200).show(value, "x")
    assert len(text) < 300 and text.encode().decode() == text
