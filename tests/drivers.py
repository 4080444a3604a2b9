"""The ways to run a plan. Every test that takes the `driver` fixture must pass on each."""

from dataclasses import dataclass

import pytest

from lazy_dagster.plan import MISSING
from lazy_dagster.runtime import PlanFailed

KEY = "2015-01-15"


class RunFailed(Exception):
    """A run ended red. Its text holds `plan/step [key]` and the problem."""


@dataclass
class Run:
    """`status` is done, paused or rejected. `values` has each published node that has a value."""

    status: str
    values: dict
    pending: list

    def __getitem__(self, name):
        return self.values[name]

    @classmethod
    def of(cls, result):
        values = {name: result[name] for name in result.nodes if name in result}
        return cls(result.status, values, result.pending)


class DirectDriver:
    """`run` is the whole interface. Keys are days of January 2015, or `None` for no partitions."""

    def __init__(self, registry):
        self.registry = registry

    def run(self, plan, key=KEY, *, mode="auto", select=None, input=MISSING):
        try:
            result = plan.run(key, registry=self.registry, mode=mode, select=select, input=input)
        except PlanFailed as failure:
            raise RunFailed(str(failure)) from failure
        return Run.of(result)


@pytest.fixture(params=[pytest.param(DirectDriver, id="plan.run")])
def driver(request, registry):
    return request.param(registry)
