"""A reply whose cost the API never reported counts at its worst case."""

import json
import time

import httpx2
import pytest
from anthropic import Anthropic

from lazy_dagster.agents import Agent, AgentTimeout, Budget, Model, ModelUnavailable, Price
from lazy_dagster.testing.fake_api import Fault
from tests.agents.support import SONNET, cause, claude

# A whole reply has 20 tokens out and costs $0.20. One of max_tokens would cost $1.
MODEL = Model(SONNET, price=Price(input=0, output=10_000), retries=2)


@pytest.fixture(autouse=True)
def _no_backoff(monkeypatch):
    monkeypatch.setattr("lazy_dagster.agents.turn.MAX_WAIT", 0)


def spent(reg):
    return reg.catalog.rows("SELECT COALESCE(SUM(usd), 0) FROM costs")[0][0]


def served_by(handle, **settings):
    http = httpx2.Client(transport=httpx2.MockTransport(handle), trust_env=False)
    client = Anthropic(api_key="x", base_url="http://api.invalid", http_client=http, max_retries=5)
    return Agent(MODEL, client=client, max_tokens=100, **settings)


@pytest.mark.parametrize(
    ("fault", "usd"),
    [
        (Fault(529, mid_stream=True), 1.2),
        (Fault(None, mid_stream=True), 1.2),
        (Fault(None), 1.2),
        (Fault(504), 1.2),
        (Fault(529), 0.2),
        (Fault(429), 0.2),
    ],
)
def test_a_failed_attempt_costs_its_worst_case_unless_it_was_refused(reg, fault, usd):
    agent, _ = claude(fault, "Hi", model=MODEL, max_tokens=100)
    assert agent.run("Hi", registry=reg).cost.usd == pytest.approx(usd)


def test_retries_of_cut_streams_stop_at_the_budget(reg):
    cut = Fault(None, mid_stream=True)
    agent, api = claude(lambda _: cut, model=MODEL, max_tokens=100, budget=Budget(per_key=2.5))
    assert (agent.run("Hi", registry=reg).status, len(api.requests)) == ("paused", 2)


@pytest.mark.parametrize(("error", "usd"), [(httpx2.ReadTimeout, 3), (httpx2.ConnectError, 0)])
def test_every_request_is_accounted_for_whatever_retries_the_client_has(reg, error, usd):
    sent = []

    def fail(request):
        sent.append(request)
        raise error("no answer", request=request)

    assert isinstance(cause(served_by(fail).run, "Hi", registry=reg), ModelUnavailable)
    assert (len(sent), spent(reg)) == (3, usd)


def test_pings_do_not_hold_a_stream_open_past_the_timeout(reg):
    pings = []

    def events():
        message = {"id": "m", "role": "assistant", "content": [], "usage": {"input_tokens": 5}}
        start = json.dumps({"type": "message_start", "message": message})
        yield f"event: message_start\ndata: {start}\n\n".encode()
        while len(pings) < 200:
            time.sleep(0.1)
            pings.append(1)
            yield b'event: ping\ndata: {"type": "ping"}\n\n'

    agent = served_by(lambda _: httpx2.Response(200, content=events()), timeout=2)
    assert isinstance(cause(agent.run, "Hi", registry=reg), AgentTimeout)
    assert len(pings) <= 21 and spent(reg) == 1
