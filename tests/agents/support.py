from typing import Literal

import pytest
from pydantic import BaseModel, Field

from lazy_dagster.agents import Agent
from lazy_dagster.runtime import PlanFailed
from lazy_dagster.testing.fake_api import FakeAPI

SONNET = "claude-sonnet-5-6"


class Triage(BaseModel):
    category: Literal["urgent", "normal"]
    score: int = Field(ge=0, le=10)


class Log:
    """Records calls without changing the fingerprint of the tools that hold it."""

    def __init__(self):
        self.entries = []

    def __call__(self, entry):
        self.entries.append(entry)
        return len(self.entries)

    def __fingerprint__(self):
        return "log"


def claude(*script, **settings):
    """An agent on the real SDK, and the fake API behind it."""
    api = FakeAPI(*script)
    settings.setdefault("instructions", "Be brief.")
    return Agent(settings.pop("model", SONNET), client=api.client(), **settings), api


def cause(run, *args, **kwargs):
    """The exception with which a run fails."""
    with pytest.raises(PlanFailed) as failure:
        run(*args, **kwargs)
    return failure.value.__cause__


def last_result(request):
    return request["messages"][-1]["content"][-1]


def rate(currency: str) -> float:
    """The price of one euro."""
    return {"CHF": 1.028, "USD": 1.17}[currency]
