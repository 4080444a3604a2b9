import pytest

from lazy_dagster import (
    Approval,
    Fallback,
    Loop,
    Map,
    Parallel,
    Plan,
    PlanError,
    Registry,
    Route,
    Step,
    from_resource,
)
from lazy_dagster.plan.replace import replaced


def one() -> int:
    return 1


def two() -> int:
    return 2


def text() -> str:
    return "two"


def double(value: int) -> int:
    return value * 2


def yes() -> bool:
    return True


def positive(value: int) -> bool:
    return value > 0


@pytest.mark.parametrize(
    ("node", "value"),
    [
        (Step(one), 2),
        (Plan("inner", one), 2),
        (Route(yes, {True: one, False: Step(one, "other")}), 2),
        (Route(yes, {False: Step(one, "other")}, default=one), 2),
        (Route(one, {1: Step(yes), 2: Step(text)}), "two"),
        (Parallel(one), {"one": 2}),
        (Fallback(one), 2),
        (Map(one, over=[0]), [2]),
        (Loop(Plan("round", Fallback(one)), until=positive), 2),
    ],
)
def test_a_node_is_replaced_at_any_depth(node, value, tmp_path):
    plan, registry = Plan("p", node), Registry(tmp_path)
    last = plan.wiring.root.result
    assert replaced(plan, {"one": two}).run("k", registry=registry)[last] == value
    assert plan.run("k", registry=registry)[last] != value


def test_a_bare_target_keeps_the_settings_and_a_node_brings_its_own():
    plan = Plan("p", Approval("gate", on_reject=Step(one, checks=[positive], retry=2)))
    kept = replaced(plan, {"one": two}).wiring.nodes["one"].node
    assert (kept.target, kept.checks, kept.retry) == (two, [positive], 2)
    own = replaced(plan, {"one": Step(two)}).wiring.nodes["one"].node
    assert (own.target, own.checks, own.retry) == (two, (), None)


def test_later_steps_read_the_new_node_by_the_old_name(tmp_path):
    plan = Plan("p", one, text, Step(double, inputs={"value": "one"}))
    new = replaced(plan, {"one": Plan("longer", two, Step(double, "twice"))})
    assert new.run("k", registry=Registry(tmp_path))["double"] == 8


def test_a_stand_in_may_take_fewer_inputs_but_not_other_ones():
    def renamed(number: int) -> int:
        return number

    plan = Plan("p", one, Step(double, inputs={"value": from_resource("feed")}))
    assert not replaced(plan, {"double": two}).wiring.assets["double"].resources
    with pytest.raises(PlanError, match="inputs names 'value'"):
        replaced(plan, {"double": renamed})


@pytest.mark.parametrize(
    ("replacements", "message"),
    [
        ({"one": text}, "wants int, but 'one' gives str"),
        ({"duble": two}, "p/duble: the plan has no node .* Did you mean 'double'"),
        ({"zzz": two}, "Its nodes are inner, one, double"),
        ({"inner": two, "one": two}, "p/one: it is inside another node that is replaced"),
    ],
)
def test_a_bad_replacement_is_a_build_error(replacements, message):
    with pytest.raises(PlanError, match=message):
        replaced(Plan("p", Plan("inner", one), double), replacements)
