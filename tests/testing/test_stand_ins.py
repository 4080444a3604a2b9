import pytest

from lazy_dagster import Approval, AtMostOnce, Map, Plan, PlanError, PlanFailed, PlanPaused, Step
from lazy_dagster.testing import replace


def amounts() -> list[int]:
    raise ConnectionError("no network in tests")


def fee(amount: int) -> int:
    return amount // 10


def pay(fees: list[int]) -> int:
    return sum(fees)


PLAN = Plan(
    "billing",
    Step(amounts),
    Map(Step(fee), name="fees"),
    Step(pay, effect=AtMostOnce()),
)


def test_a_value_or_a_function_stands_in_at_any_depth(registry):
    def flat(amount: int) -> int:
        return 1

    assert replace(PLAN, amounts=[100, 200]).run(registry=registry)["pay"] == 30
    assert replace(PLAN, amounts=[100, 200], fee=flat).run(registry=registry)["pay"] == 2
    with pytest.raises(PlanFailed, match="no network"):
        PLAN.run(registry=registry)


def test_an_exception_stands_in_for_a_failure_or_a_pause(registry):
    with pytest.raises(PlanFailed, match="disk"):
        replace(PLAN, amounts=OSError("disk")).run(registry=registry)
    assert replace(PLAN, amounts=PlanPaused("later")).run(registry=registry).status == "paused"


def test_a_value_stands_in_for_an_approval(registry):
    gated = Plan("billing", *PLAN.nodes[:2], Approval("sign_off"), PLAN.nodes[2])
    assert replace(gated, amounts=[50], sign_off=[5]).run(registry=registry)["pay"] == 5


def test_a_value_of_the_wrong_type_is_refused(registry):
    with pytest.raises(PlanFailed, match="billing/amounts"):
        replace(PLAN, amounts=["ten"]).run(registry=registry)


def test_a_misspelt_name_is_refused():
    with pytest.raises(PlanError, match="Did you mean 'amounts'"):
        replace(PLAN, amount=[1])


def test_the_fixture_keeps_a_users_tests_off_the_real_registry(pytester, monkeypatch):
    monkeypatch.setenv("LAZY_DAGSTER_HOME", str(pytester.path / "real"))
    pytester.makepyfile("""
        from lazy_dagster import Registry

        def test_one(registry):
            Registry().publish("a", 1)
            assert registry.load("a") == 1

        def test_two(registry):
            assert registry.names() == []
    """)
    pytester.runpytest_subprocess("-p", "no:hypothesispytest").assert_outcomes(passed=2)
    assert not (pytester.path / "real").exists()
