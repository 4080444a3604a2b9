"""What a key waits for, and when a sensor is told to resume it."""

import os
import time
from datetime import timedelta

import pytest

from lazy_dagster import Approval, Context, Parallel, Plan, PlanPaused, Poll, Published, Step
from lazy_dagster.runtime import Request, due, mark_woken, pending, remaining
from tests.drivers import KEY, RunFailed


@pytest.fixture
def later(monkeypatch):
    def move_clock(seconds):
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + seconds)

    return move_clock


@pytest.fixture
def inbox(tmp_path):
    return tmp_path / "settlement.csv"


def drop(path, text):
    path.write_text(text)
    os.utime(path, (time.time() - 60,) * 2)


def settling(world, inbox, *after, **options):
    def settlement(ctx: Context) -> int:
        return int(ctx.wait_for_file(inbox, **options).read_text())

    return Plan("p", world.source("a"), settlement, world.step("b"), *after)


def waiting(world, **options):
    def waits() -> int:
        if not world.get("ready"):
            raise PlanPaused("not yet", **options)
        return 1

    return Plan("p", waits)


def keys_due(registry):
    return [wake.key for wake in due(registry, "p")]


def left(plan, registry):
    with Request(plan, registry, only=()) as request:
        return remaining(request, KEY)


def test_a_file_resumes_only_the_remaining_steps(driver, registry, world, inbox):
    plan = settling(world, inbox)
    (wait,) = driver.run(plan).pending
    assert (wait.kind, wait.node, keys_due(registry)) == ("file", "settlement", [])
    drop(inbox, "41")
    assert (keys_due(registry), left(plan, registry)) == ([KEY], ["settlement", "b"])
    assert driver.run(plan, mode="resume", select=left(plan, registry))["b"] == 42
    assert (world.log, keys_due(registry), pending(registry)) == (["a", "b"], [], [])


def test_a_file_that_is_still_being_written_is_not_taken(driver, registry, world, inbox):
    plan = settling(world, inbox, quiet=30)
    for text in ("", "4"):
        inbox.write_text(text)
        assert (driver.run(plan).status, keys_due(registry)) == ("paused", [])


@pytest.mark.skipif(not os.path.exists("/proc/self/fd"), reason="only /proc shows open files")
def test_a_quiet_file_that_is_open_for_writing_is_not_taken(driver, registry, world, inbox):
    drop(inbox, "4")
    with open(inbox, "a"):
        assert (driver.run(settling(world, inbox)).status, keys_due(registry)) == ("paused", [])
    assert keys_due(registry) == [KEY]


def test_a_marker_says_when_a_file_is_complete(driver, registry, world, inbox):
    plan = settling(world, inbox, marker=inbox.with_suffix(".ok"))
    drop(inbox, "4")
    assert (driver.run(plan).status, keys_due(registry)) == ("paused", [])
    inbox.with_suffix(".ok").touch()
    assert (keys_due(registry), driver.run(plan)["b"]) == ([KEY], 5)


def test_a_corrected_file_wakes_the_key_and_voids_the_request(driver, registry, world, inbox):
    plan = settling(world, inbox, Approval("ok"))
    drop(inbox, "4")
    (ask,) = driver.run(plan).pending
    drop(inbox, "4")
    assert keys_due(registry) == []
    drop(inbox, "40")
    assert (keys_due(registry), left(plan, registry)) == ([KEY], ["settlement", "b", "ok"])
    assert driver.run(plan, mode="resume")["b"] == 41
    assert (ask.request.state, keys_due(registry)) == ("void", [])


def test_a_file_that_failed_its_step_wakes_the_key_when_corrected(driver, registry, world, inbox):
    drop(inbox, "four")
    with pytest.raises(RunFailed, match="ValueError"):
        driver.run(settling(world, inbox))
    assert keys_due(registry) == []
    drop(inbox, "4")
    assert keys_due(registry) == [KEY]


def test_an_archived_file_has_not_changed(driver, world, inbox):
    drop(inbox, "4")
    driver.run(settling(world, inbox))
    inbox.unlink()
    assert driver.run(settling(world, inbox), mode="resume")["b"] == 5


def test_wakes_are_counted_in_the_catalog_for_each_cause(driver, registry, world, inbox):
    driver.run(settling(world, inbox))
    drop(inbox, "4")
    (first,) = due(registry, "p")
    assert {wake.identity for _ in range(10) for wake in due(registry, "p")} == {first.identity}
    for attempts in range(3):
        (wake,) = due(registry, "p")
        assert (wake.attempts, wake.woken_at is None) == (attempts, attempts == 0)
        mark_woken(registry, [wake])
    drop(inbox, "40")
    (wake,) = due(registry, "p")
    assert (wake.attempts, wake.identity == first.identity) == (0, False)


def test_a_resume_that_is_interrupted_leaves_the_key_due(registry, world, inbox):
    def interrupted() -> int:
        raise KeyboardInterrupt

    plan = settling(world, inbox, interrupted)
    plan.run(KEY, registry=registry)
    drop(inbox, "4")
    with pytest.raises(KeyboardInterrupt):
        plan.run(KEY, registry=registry)
    assert (keys_due(registry), left(plan, registry)) == ([KEY], ["interrupted"])


def test_a_key_stays_due_when_only_its_paused_step_is_run(driver, registry, world, inbox):
    plan = settling(world, inbox)
    driver.run(plan)
    drop(inbox, "4")
    driver.run(plan, select=["settlement"])
    assert (keys_due(registry), left(plan, registry), pending(registry)) == ([KEY], ["b"], [])


def test_rerunning_an_early_step_does_not_lose_what_waits(driver, registry, world):
    plan = Plan("p", world.source("a"), Approval("ok"), world.step("b"))
    (ask,) = driver.run(plan).pending
    driver.run(plan, select=["a"])
    ask.approve(by="treasury")
    assert (keys_due(registry), left(plan, registry)) == ([KEY], ["ok", "b"])


def test_a_resume_takes_only_what_was_asked_for(driver, registry, world, inbox):
    driver.run(settling(world, inbox), select=["a", "settlement"])
    assert left(settling(world, inbox), registry) == ["settlement"]


def test_one_op_leaves_the_pause_of_another(registry, world):
    plan = Plan("p", Parallel(*waiting(world).nodes, world.source("a")))
    for name, status in [("waits", "paused"), ("a", "done"), ("parallel", "paused")]:
        with Request(plan, registry, only=[name]) as request:
            assert request.run(*request.open([KEY], launch="run")).status == status
    assert [item.node for item in pending(registry)] == ["waits"]
    assert registry.catalog.rows("SELECT status FROM passes") == [("paused",)]


def test_an_overtaken_runner_leaves_the_pause_of_the_one_that_passed_it(registry, world):
    plan = Plan("p", *waiting(world).nodes, Approval("ok"))

    def overtake(key, report):
        world.set("ready")
        plan.run(key, registry=registry)

    with Request(plan, registry, on_node=overtake) as request:
        request.run(*request.open([KEY]))
    assert [item.kind for item in pending(registry)] == ["approval"]


def test_a_time_makes_the_key_due(driver, registry, world, later):
    driver.run(waiting(world, until=timedelta(hours=1)))
    assert keys_due(registry) == []
    later(3601)
    assert keys_due(registry) == [KEY]


def test_polls_back_off_up_to_their_limit(registry, world):
    plan = waiting(world, until=Poll(every=1000, backoff=3, limit=5000))
    waits = [plan.run(KEY, registry=registry).pending[0].condition["at"] for _ in range(3)]
    assert [round(at - time.time(), -3) for at in waits] == [1000, 3000, 5000]


def test_a_current_artifact_makes_the_key_due(driver, registry, world):
    upstream = Plan("up", world.source("a"))
    driver.run(waiting(world, until=Published("up/a")))
    driver.run(upstream, "2015-01-14")
    assert keys_due(registry) == []
    driver.run(upstream)
    assert keys_due(registry) == [KEY]
    world.breaks("a")
    with pytest.raises(RunFailed):
        driver.run(upstream)
    assert keys_due(registry) == []


def test_a_deadline_wakes_the_key_and_fails_the_step(driver, registry, world, inbox, later):
    plan = waiting(world, until=inbox, deadline=3600)
    driver.run(plan)
    later(3000)
    assert (driver.run(plan).status, keys_due(registry)) == ("paused", [])
    later(601)
    assert keys_due(registry) == [KEY]
    with pytest.raises(RunFailed, match="its deadline passed while not yet"):
        driver.run(plan)
    assert keys_due(registry) == []


def test_a_rejection_or_an_expiry_makes_the_key_due(registry, world, later):
    plan = Plan("p", Approval("ok", expires=3600))
    first, _ = plan.run_many(["x", "y"], registry=registry)
    first.pending[0].reject(by="treasury")
    assert keys_due(registry) == ["x"]
    later(3601)
    assert keys_due(registry) == ["x", "y"]
    plan.run_many(["x", "y"], registry=registry, mode="resume")
    assert keys_due(registry) == []


def test_an_unknown_condition_fails_the_step(driver, world):
    with pytest.raises(RunFailed, match="until= takes a path, a time"):
        driver.run(waiting(world, until=3))


def test_a_step_that_catches_every_exception_still_pauses(driver, inbox):
    def careless(ctx: Context) -> str:
        try:
            return ctx.wait_for_file(inbox).read_text()
        except Exception:
            return ""

    assert driver.run(Plan("p", Step(careless))).status == "paused"
