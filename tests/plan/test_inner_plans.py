"""What an inner plan may read of the plan around it depends only on how it is written."""

import pytest

from lazy_dagster import Map, Plan, PlanError, Route, Step


def price() -> int:
    return 3


def prices() -> list[int]:
    return [1, 2]


def is_open() -> bool:
    return True


def label() -> str:
    return "total"


def bill(label: str, price: int) -> str:
    return f"{label} {price}"


def price_first(price: int) -> str:
    return f"first {price}"


def double(amount: int) -> int:
    return amount * 2


class Billing(Plan):
    def __init__(self):
        super().__init__("billing", label, bill)


def test_plan_written_inside_another_reads_its_earlier_nodes(registry):
    plan = Plan(
        "shop",
        price,
        is_open,
        Plan("first", label, price_first, bill),
        Plan("near_miss", prices, Step(bill, "again", inputs={"label": "label"})),
        Plan("mapped", Map(double, over="prices", name="doubled")),
        Plan("routed", Route("is_open", {True: Step(price, "yes"), False: Step(price, "no")})),
    )
    result = plan.run(registry=registry)
    assert [result[name] for name in ("price_first", "bill", "again", "doubled", "routed")] == [
        *("first 3", "total 3", "total 3", [2, 4], 3)
    ]
    assert Plan("shop", price, Billing()).run(registry=registry).value == "total 3"


def test_plan_built_apart_reads_what_it_names(registry):
    inner = Plan("inner", label, bill, outer=["price"])
    middle = Plan("middle", inner)
    assert Plan("shop", price, middle).run(registry=registry).value == "total 3"
    with pytest.raises(PlanError, match="'price' matches no earlier step"):
        inner.run(registry=registry)


def test_other_plans_do_not_make_a_faulty_one_build():
    other = Plan("other", Step(price))

    def build():
        return Plan("inner", label, bill)

    with pytest.raises(PlanError, match=r"outer=\['price'\]"):
        Plan("inner", label, bill)
    with pytest.raises(PlanError, match=r"outer=\['price'\]"):
        Plan("shop", other, build())
    with pytest.raises(PlanError, match=r"outer=\['price'\]"):
        Billing()


def test_enclosing_plan_reports_what_it_does_not_supply():
    with pytest.raises(PlanError, match="shop/bill: parameter 'price' matches no earlier step"):
        Plan("shop", is_open, Plan("inner", label, bill))
    with pytest.raises(PlanError, match="'price' wants int, but 'price' gives str"):
        Plan("shop", Step(label, "price"), Plan("inner", label, bill))


def test_fault_that_no_enclosing_plan_can_mend_is_raised_at_once():
    with pytest.raises(PlanError, match="inner/double: parameter 'amount' wants int"):
        print(Plan("inner", label, Step(double, inputs={"amount": "label"})))


@pytest.mark.parametrize("first", [True, False])
def test_either_arm_of_a_condition_is_written_where_the_condition_is(first, registry):
    with pytest.raises(PlanError, match=r"outer=\['price'\]"):
        _ = Plan("a", label, bill) if first else Plan("b", label, bill)
    plan = Plan("shop", price, Plan("a", label, bill) if first else Plan("b", label, bill))
    assert plan.run(registry=registry).value == "total 3"


def test_plans_in_a_list_or_a_dict_read_the_plan_that_they_are_put_in(registry):
    def billing(name):
        return Step(label, f"{name}_label"), Step(bill, name, inputs={"label": f"{name}_label"})

    lines = [Plan(f"{name}_plan", *billing(name)) for name in ("a", "b")]
    branches = {True: Plan("yes", *billing("c")), False: Plan("no", *billing("d"))}
    result = Plan("shop", price, *lines, Route(is_open, branches)).run(registry=registry)
    assert [result[name] for name in "abc"] == ["total 3"] * 3
