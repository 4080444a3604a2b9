"""Runners that race, hang and die."""

import copy
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest

from lazy_dagster import (
    AtLeastOnce,
    AtMostOnce,
    Context,
    Fallback,
    NotPerformed,
    Plan,
    PlanFailed,
    PlanPaused,
    Registry,
    Retry,
    Step,
)
from lazy_dagster.journal import effects
from lazy_dagster.runtime import DecisionError, due, in_doubt, pending
from tests.drivers import KEY
from tests.runtime.processes import exit_code, killed_at, running
from tests.runtime.world import eventually


@pytest.fixture
def impatient(registry):
    """The same registry, for runners that pass over a silent one quickly."""
    with Registry(**{**registry.arguments, "lease": 0.4}) as reopened:
        yield reopened


def test_processes_that_start_one_key_run_each_step_once(registry, world):
    def first() -> int:
        world.did("first")
        eventually(lambda: world.counts["started"] == 4)
        return os.getpid()

    plan = Plan("p", first, Step(world.step("pay"), effect=AtMostOnce()), world.step("last"))

    def runner():
        world.did("started")
        world.did(plan.run(KEY, registry=copy.copy(registry), mode="resume").value)

    with ExitStack() as stack:
        children = [stack.enter_context(running(runner)) for _ in range(4)]
        assert [exit_code(child) for child in children] == [0] * 4
    value = str(registry.load("p/last", KEY))
    assert world.counts == {"started": 4, "first": 1, "pay": 1, "last": 1, value: 4}


def test_eight_runners_make_one_revision(registry, world):
    def unique() -> int:
        return threading.get_ident()

    plan = Plan("p", unique, world.step("b"))
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda _: plan.run(KEY, registry=registry, mode="resume"), range(8))
        assert len({result.value for result in results}) == 1
    assert (len(registry.history("p/unique", KEY)), world.log) == (1, ["b"])


def hanging(world, **options):
    """A step that suspends its process the first time, and gives that process's id."""

    def step() -> int:
        world.did("step")
        if world.counts["step"] == 1:
            os.kill(os.getpid(), signal.SIGSTOP)
        return os.getpid()

    return Plan("p", Step(step, **options), world.step("next", 0))


@contextmanager
def suspended(plan, registry, world):
    """A runner that hangs during the block and finishes after it. It logs its value or error."""

    def runner():
        try:
            world.set("outcome", plan.run(KEY, registry=registry).value)
        except PlanFailed as failure:
            world.set("outcome", failure.problem)

    with running(runner) as child:
        os.waitpid(child.pid, os.WUNTRACED)
        yield child
        os.kill(child.pid, signal.SIGCONT)
        assert exit_code(child) == 0


def test_a_suspended_runner_is_passed_over_and_takes_the_winners_value(impatient, world):
    with suspended(hanging(world), impatient, world):
        assert hanging(world).run(KEY, registry=impatient).value == os.getpid()
    assert world.get("outcome") == impatient.load("p/step", KEY) == os.getpid()
    assert (len(impatient.history("p/step", KEY)), world.counts["next"]) == (1, 1)


def test_a_runner_whose_pass_was_superseded_takes_the_values_of_the_new_one(registry, world):
    with suspended(hanging(world), registry, world):
        hanging(world).run(KEY, registry=registry, mode="fresh")
    assert world.get("outcome") == registry.load("p/step", KEY) == os.getpid()
    assert world.counts == {"step": 2, "next": 1}


def test_a_runner_that_other_code_has_superseded_is_refused(registry, world):
    with suspended(hanging(world), registry, world):
        hanging(world, version=2).run(KEY, registry=registry, mode="fresh")
    assert "pass 1 was superseded" in world.get("outcome")
    assert registry.load("p/step", KEY) == os.getpid()


def test_a_commit_on_an_input_that_was_replaced_meanwhile_is_refused(registry, world):
    def plan(version):
        return Plan("p", Step(world.source("a"), version=version), b)

    def b(a: int) -> int:
        os.kill(os.getpid(), signal.SIGSTOP)
        return a

    with suspended(plan(1), registry, world):
        world.set("a", 2)
        plan(2).run(KEY, registry=registry, mode="resume", select=["a"])
    assert "another runner changed 'a'" in world.get("outcome")
    assert registry.head("p/b", KEY) is None


def test_the_effect_of_a_superseded_runner_is_recorded_and_wakes_the_key(impatient, world):
    def never_came() -> int:
        raise NotPerformed

    plan = hanging(world, effect=AtMostOnce(reconcile=never_came, settles_after=0))
    with suspended(plan, impatient, world) as late:
        deployed = hanging(
            world, effect=AtMostOnce(reconcile=never_came, settles_after=0), version=2
        )
        (doubt,) = deployed.run(KEY, registry=impatient, mode="fresh").pending
        with pytest.raises(DecisionError, match="its runner is still alive"):
            doubt.settle("not_happened", by="ops")
    assert ([wake.key for wake in due(impatient, "p")], pending(impatient)) == ([KEY], [])
    assert plan.run(KEY, registry=impatient).value == late.pid
    assert world.counts["step"] == 1


def test_a_runner_that_was_passed_over_does_not_resend_what_its_rival_is_sending(impatient, world):
    def pay() -> None:
        world.did("pay")
        if world.counts["pay"] == 1:
            os.kill(world.get("sleeper"), signal.SIGCONT)
            world.wait_for("status")

    def never_came() -> bool:
        raise NotPerformed

    plan = Plan("p", Step(pay, effect=AtMostOnce(reconcile=never_came, settles_after=0)))

    def sleeper():
        def hang_once(*args):
            effects.attempts = attempts
            os.kill(os.getpid(), signal.SIGSTOP)
            return attempts(*args)

        attempts, effects.attempts = effects.attempts, hang_once
        world.set("status", plan.run(KEY, registry=impatient).status)

    with running(sleeper) as child:
        os.waitpid(child.pid, os.WUNTRACED)
        world.set("sleeper", child.pid)
        assert plan.run(KEY, registry=impatient).status == "done"
    assert (world.get("status"), world.log, pending(impatient)) == ("paused", ["pay"], [])


@pytest.mark.parametrize("point", ["effect.claimed", "effect.performed"])
def test_a_crash_after_the_claim_leaves_an_effect_in_doubt(registry, world, point):
    plan = Plan("p", Step(world.source("pay"), effect=AtMostOnce()))
    assert killed_at(point, lambda: plan.run(KEY, registry=registry))
    sent = world.log
    (doubt,) = in_doubt(registry)
    assert "its runner died" in doubt.reason
    assert plan.run(KEY, registry=registry, mode="fresh").status == "paused"
    assert world.log == sent


def test_settling_after_a_crash_wakes_the_key(registry, world):
    plan = Plan("p", Step(world.source("pay"), effect=AtMostOnce()))
    killed_at("effect.performed", lambda: plan.run(KEY, registry=registry))
    in_doubt(registry)[0].settle("happened", by="ops", value=5)
    assert [wake.key for wake in due(registry, "p")] == [KEY]
    assert plan.run(KEY, registry=registry).value == 5


def test_after_a_crash_at_least_once_is_sent_again_with_its_key(registry, world):
    def notify(ctx: Context) -> None:
        world.did(ctx.idempotency_key)

    plan = Plan("p", Step(notify, effect=AtLeastOnce()))
    assert killed_at("effect.performed", lambda: plan.run(KEY, registry=registry))
    plan.run(KEY, registry=registry)
    assert list(world.counts.values()) == [2]


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return bool(state) and not state.startswith(b"Z")


def stuck(world, **options):
    def stuck() -> int:
        world.set("pid", os.getpid())
        world.wait_for("never")
        return 0

    return Step(stuck, isolate=True, **options)


def test_an_isolated_step_gives_its_value_logs_errors_and_pauses(registry, world, caplog):
    def apart(a: int, ctx: Context) -> int:
        ctx.log.warning("100% apart")
        if a == 1:
            raise PlanPaused("not yet")
        if a == 2:
            raise KeyError("gone")
        return os._exit(3) if a == 3 else os.getpid()

    def run(a):
        return Plan("p", Step(apart, isolate=True)).run(KEY, registry=registry, input=a)

    assert run(0).value != os.getpid()
    assert caplog.messages == ["p/apart [2015-01-15]: 100% apart"]
    assert run(1).status == "paused"
    with pytest.raises(PlanFailed, match="KeyError: 'gone'"):
        run(2)
    with pytest.raises(PlanFailed, match="its process ended with status 3"):
        run(3)


class Busy(Exception):
    def __init__(self, *, status):
        super().__init__(f"the server said {status}")
        self.status = status


class Reworded(OSError):
    def __init__(self, status):
        super().__init__(f"the server said {status}")


class Connected(Exception):
    def __init__(self, status):
        self.response = SimpleNamespace(status=status, lock=threading.Lock())

    def __str__(self):
        return f"the server said {self.response.status}"


@pytest.mark.parametrize("kind", [Busy, Reworded, Connected])
def test_an_isolated_steps_error_keeps_its_type_and_its_cause(registry, world, kind):
    def fetch() -> int:
        world.did("fetch")
        if world.counts["fetch"] == 1:
            raise NotPerformed from kind(status=503)
        raise kind(status=503)

    step = Step(fetch, isolate=True, retry=Retry(retries=1, delay=0, on=kind))
    with pytest.raises(PlanFailed, match=f"]: {kind.__name__}: the server said 503$") as failed:
        Plan("p", step).run(KEY, registry=registry)
    assert isinstance(failed.value.__cause__, kind)
    assert world.counts["fetch"] == 2


@pytest.mark.slow
def test_an_isolated_step_is_killed_at_its_timeout(registry, world):
    plan = Plan("p", Fallback(stuck(world, timeout=10), world.source("quick")))
    assert plan.run(KEY, registry=registry).value == 1
    assert not is_alive(world.get("pid"))


def test_an_isolated_step_dies_with_its_parent(registry, world):
    with running(lambda: Plan("p", stuck(world)).run(KEY, registry=registry)):
        world.wait_for("pid")
        assert is_alive(world.get("pid"))
    eventually(lambda: not is_alive(world.get("pid")), patience=30)


SCRIPT = """
import os, sys
import numpy as np, pandas as pd
from lazy_dagster import Plan, Registry

def make():
    rows = np.arange(1_000_000)
    return pd.DataFrame({"id": rows, "rate": rows / 7, "at": pd.to_datetime(rows, utc=True)})

def trades() -> pd.DataFrame:
    print("trades")
    return make()

def total(trades: pd.DataFrame) -> int:
    assert os.environ["MENDED"]
    pd.testing.assert_frame_equal(trades, make(), check_exact=True)
    return len(trades)

print(Plan("p", trades, total).run("k", registry=Registry(sys.argv[1])).value)
"""


@pytest.mark.slow
def test_a_million_rows_reach_their_step_in_a_new_process(registry, tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)

    def run(mended):
        command = [sys.executable, script, registry.arguments["location"]]
        env = {**os.environ, "MENDED": mended}
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        return done.returncode, done.stdout.split()

    assert run("") == (1, ["trades"])
    assert run("yes") == (0, ["1000000"])
