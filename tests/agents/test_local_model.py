"""A real model behind a real server. This shows that the parts fit, not that answers are good."""

import pytest
from anthropic import Anthropic
from pydantic import BaseModel

from lazy_dagster.agents import Agent
from tests.agents.local_model import llama_server
from tests.agents.support import Log

pytestmark = pytest.mark.model


class Quote(BaseModel):
    currency: str
    rate: float


def test_agent_calls_a_tool_and_returns_typed_output(reg, tmp_path):
    asked = Log()

    def get_rate(currency: str) -> Quote:
        """Get the exchange rate of a currency."""
        asked(currency)
        return Quote(currency=currency, rate=1.028)

    with llama_server(tmp_path / "server.log") as url:
        agent = Agent(
            "smollm2",
            "First call get_rate. Then call submit with its result.",
            tools=[get_rate],
            output=Quote,
            client=Anthropic(api_key="none", base_url=url),
            explore=False,
            max_tokens=100,
            max_turns=5,
        )
        result = agent.run("Get the exchange rate of CHF.", registry=reg)
    assert asked.entries[0] == "CHF"
    assert result.value == Quote(currency="CHF", rate=1.028)
    assert result.cost.output_tokens > 0 and result.cost.usd is None
