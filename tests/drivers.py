"""The ways to run a plan. Every test that takes the `driver` fixture must pass on each."""

from dataclasses import dataclass, replace

import pytest

from lazy_dagster.plan import MISSING
from lazy_dagster.runtime import PlanFailed, Request, inspect_key, pending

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


class DagsterDriver:
    """Launches a run of the plan's job, and takes the outcome from Dagster's own events."""

    def __init__(self, registry, instance, ops):
        self.registry, self.instance, self.ops = registry, instance, ops

    def run(self, plan, key=KEY, *, mode="auto", select=None, input=MISSING):
        from tests.orchestration.support import JANUARY, Site

        site = Site(self.registry, self.instance, self.ops).load(plan, days=key and JANUARY)
        if select is not None:
            with Request(plan, self.registry, select=select) as request:
                select = [plan.wiring.assets[name].artifact for name in request.selected]
        run = site.run(key, select=select, mode=mode, input=input)
        if not run.success:
            raise RunFailed(run.error)
        shown = (event.metadata.get("pass status") for event in run.observed.values())
        outcomes = {each.value for each in shown if each}
        status = next((s for s in ("rejected", "paused") if s in outcomes), "done")
        stored = inspect_key(plan, self.registry, key)
        for name, asset in plan.wiring.assets.items():
            # A later step can send an approval back after the run has reported it.
            is_sent_back = asset.kind == "approval" and stored.nodes[name].state == "paused"
            if (event := run.made.get((asset.artifact, key))) and not is_sent_back:
                assert event.tags["dagster/data_version"] == (stored.nodes[name].hash or "none")
        return replace(
            Run.of(stored),
            status=status,
            pending=pending(self.registry, plan.name, stored.key) if status != "done" else [],
        )


@pytest.fixture(
    params=[
        pytest.param(None, id="plan.run"),
        pytest.param("plan", id="ops=plan", marks=pytest.mark.slow),
        pytest.param("step", id="ops=step", marks=pytest.mark.slow),
    ]
)
def driver(request, registry):
    if request.param is None:
        yield DirectDriver(registry)
        return
    import dagster as dg

    with dg.DagsterInstance.ephemeral() as instance:
        yield DagsterDriver(registry, instance, request.param)
