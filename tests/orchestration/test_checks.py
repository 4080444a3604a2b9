"""A step's checks as asset checks."""

import dagster as dg

from lazy_dagster import Check, CheckResult, Context, Plan, Route, Step, Stop
from tests.orchestration.support import D1, D2, D3, D4


def checked(world):
    def day(ctx: Context) -> int:
        world.did("day")
        if world.get(f"stop {ctx.key}"):
            raise Stop
        return ctx.date.day

    def allowed(value: int) -> CheckResult:
        """No forbidden day."""
        bad = value == world.get("forbidden")
        return CheckResult(not bad, "a *bad* day" * bad, int(bad), [{"day": "<b>"}] * bad)

    def odd(value: int) -> bool:
        return value % 2 == 1

    return Plan("p", Step(day, checks=[allowed, Check(odd, blocking=False)]), world.step("use"))


def test_a_failed_check_blocks_its_date_alone_and_the_run_is_red(site, world):
    world.set("forbidden", 3)
    run = site.load(checked(world)).run(D1, D4)

    assert not run.success and f"p/day [{D3}]" in run.error
    assert run.days("p/day") == run.days("p/use") == [D1, D2, D4]
    failed = run.checks["p/day", "allowed", D3]
    assert (failed.passed, failed.severity) == (False, dg.AssetCheckSeverity.ERROR)
    assert (failed.description, failed.metadata["count"].value) == (r"a \*bad\* day", 1)
    assert r"\<b\>" in failed.metadata["sample"].value
    warned = run.checks["p/day", "odd", D2]
    assert (warned.passed, warned.severity) == (False, dg.AssetCheckSeverity.WARN)
    assert warned.target_materialization_data.run_id == run.id


def test_checks_run_alone_against_the_heads(site, world):
    world.set(f"stop {D3}")
    site.load(checked(world)).run(D1, D3)
    world.news()
    alone = [("p/day", "allowed")]

    passed = site.run(D1, D3, checks=alone)
    assert passed.success and not passed.made, passed.error
    assert list(passed.checks) == [("p/day", "allowed", D1), ("p/day", "allowed", D2)]

    world.set("forbidden", 2)
    run = site.run(D1, D4, checks=alone)
    assert not run.success
    assert [check.passed for check in run.checks.values()] == [True, False, False]
    assert run.checks["p/day", "allowed", D2].metadata["count"].value == 1
    assert "no value" in run.checks["p/day", "allowed", D4].description
    assert world.news() == []


def test_the_checks_of_a_branch_show_on_its_route(site, world):
    def pick() -> bool:
        return True

    def positive(value: int) -> bool:
        return value > 0

    branches = {True: Step(world.source("a"), checks=[positive]), False: world.source("b")}
    site.load(Plan("p", Route(pick, branches, name="r")), days=None)

    assert site.run().checks["p/r", "a__positive", None].passed
    assert site.run(checks=[("p/r", "a__positive")]).checks["p/r", "a__positive", None].passed


def test_a_check_alone_does_not_vouch_for_the_head_of_an_earlier_pass(one_site, world):
    def sound(a: int) -> bool:
        return a > 0

    one_site.load(Plan("p", Step(world.source("a"), checks=[sound]))).run(D1)
    world.set("a", -1)
    one_site.run(D1)

    alone = one_site.run(D1, checks=[("p/a", "sound")])
    assert not alone.success and not alone.checks["p/a", "sound", D1].passed


def test_a_launch_that_stopped_owes_no_value_to_check(one_site):
    def closed() -> int:
        raise Stop("a holiday")

    def sound(closed: int) -> bool:
        return True

    one_site.load(Plan("p", Step(closed, checks=[sound])), days=None).run()
    assert one_site.run(checks=[("p/closed", "sound")]).success
