"""In an encrypted registry, a run's free text reaches neither the disk nor the log."""

import logging

import pytest
from blake3 import blake3

from lazy_dagster import (
    Approval,
    AtMostOnce,
    Check,
    CheckResult,
    Context,
    Fallback,
    Parallel,
    Plan,
    PlanFailed,
    PlanPaused,
    Registry,
    Retry,
    Step,
    Stop,
)
from lazy_dagster.registry import generate_key
from lazy_dagster.runtime import in_doubt, pending

SECRET = "CH9300762011623852957"


def raising(name, error):
    def step() -> str:
        raise error(SECRET)

    step.__name__ = name
    return step


def test_no_error_reason_or_comment_is_left_in_the_clear(tmp_path, caplog):
    (inbox := tmp_path / "in.csv").write_text(SECRET)

    def read(ctx: Context) -> str:
        return ctx.wait_for_file(inbox, quiet=0).read_text()

    def sample(value: str) -> CheckResult:
        return CheckResult(False, value, sample=[{"account": value}])

    checks = [Check(sample, blocking=False), Check(lambda value: int(value), "odd", False)]
    plan = Plan(
        "p",
        Parallel(
            Fallback(
                Step(raising("fails", ValueError), retry=Retry(1, delay=0)),
                Step(read, checks=checks),
            ),
            raising("waits", PlanPaused),
            raising("stops", Stop),
            Approval("ok"),
            Step(raising("pays", OSError), effect=AtMostOnce(reconcile=raising("asks", OSError))),
        ),
    )
    caplog.set_level(logging.DEBUG, "lazy_dagster")
    with Registry(tmp_path / "sealed", key=generate_key()) as registry:
        with pytest.raises(PlanFailed, match=SECRET):
            plan.run("k", registry=registry)
        plan.run("k", registry=registry)
        assert sum(SECRET in item.reason for item in pending(registry)) == 2
        in_doubt(registry)[0].settle("happened", by="ops", comment=SECRET, value=SECRET)
        pending(registry)[0].reject(by="treasury", comment=SECRET)
        assert plan.run("k", registry=registry)["pays"] == SECRET
        stored = b"".join(f.read_bytes() for f in (tmp_path / "sealed").rglob("*") if f.is_file())
    assert b"pays" in stored
    assert SECRET.encode() not in stored
    assert blake3(SECRET.encode()).hexdigest().encode() not in stored
    assert "falling back from 'fails' (ValueError)" in caplog.text
    assert SECRET not in caplog.text
