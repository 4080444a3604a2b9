"""A value knows when something that it was made from has changed."""

import pytest

from lazy_dagster import (
    Context,
    Fallback,
    Map,
    Plan,
    PlanFailed,
    Route,
    Step,
    Stop,
    from_artifact,
    restate,
    stale,
)
from tests.runtime.bank import Bank, run
from tests.runtime.books import DAY, DAYS, Feed, listed


@pytest.fixture
def fx(registry):
    return Feed(registry)


def billed(registry, fx, **settings):
    bill = Plan("bill", fx.derived("net", "fx/rate"), fx.derived("total", "net", abs, **settings))
    fx.gives(50)
    bill.run(DAY, registry=registry)
    return bill


@pytest.mark.parametrize("name", ["bill/total", "totals"])
def test_a_correction_is_refused_through_any_number_of_plans(registry, fx, name):
    billed(registry, fx, produces=name)
    tax = Plan("tax", fx.derived("due", from_artifact(name)))
    tax.run(DAY, registry=registry)
    fx.gives(5)
    bank = Bank()
    out = Plan("out", bank.step(inputs={"amount": from_artifact("tax/due")}))
    with pytest.raises(PlanFailed, match=r"fx/rate.* has changed.*lazy-dagster restate"):
        out.run(DAY, registry=registry)
    assert bank.payments == []
    assert {row[0] for row in listed(registry)} == {"bill/net", name, "tax/due"}
    (item,) = stale(tax, registry=registry)
    assert (item.plan, item.step, item.key, item.cause) == ("tax", "due", DAY, "corrected")


def test_a_value_that_is_changed_back_outdates_nothing(registry, fx):
    billed(registry, fx)
    fx.gives(5)
    assert listed(registry)
    registry.rollback("fx/rate", DAY)
    assert listed(registry) == []


def test_a_stale_value_is_read_on_request_and_what_is_made_from_it_is_stale(registry, fx):
    billed(registry, fx)
    fx.gives(5)
    peek = Plan("peek", fx.derived("seen", from_artifact("bill/total", allow_stale=True), abs))
    assert peek.run(DAY, registry=registry).value == 5000
    assert listed(registry, peek) == [("peek/seen", DAY, "corrected")]


def test_a_window_does_not_take_a_stale_day_for_a_gap(registry, fx):
    billed(registry, fx)
    fx.gives(5)
    week = Plan("week", fx.total("sum", "bill/total", window=3, allow_missing=True))
    assert "it is stale" in run(week, registry, DAYS[1]).reason


def test_a_late_partition_leaves_its_readers_behind_but_readable(registry, fx):
    week = Plan("week", fx.total("sum", "fx/rate", window=3, allow_missing=True))
    after = Plan("after", fx.derived("copy", "week/sum", abs))
    fx.gives(1, DAYS[0])
    week.run(DAYS[3], registry=registry)
    fx.gives(1, DAYS[1], DAYS[4])
    assert after.run(DAYS[3], registry=registry).value == 1
    assert listed(registry) == [("after/copy", DAYS[3], "behind"), ("week/sum", DAYS[3], "behind")]


def test_an_unpartitioned_source_leaves_behind_only_what_is_unpartitioned(registry, fx):
    daily, whole = (Plan(n, fx.derived("n", "crm/count")) for n in ("daily", "whole"))
    registry.publish("crm/count", 1)
    daily.run(DAY, registry=registry), whole.run(registry=registry)
    registry.publish("crm/count", 2)
    assert listed(registry) == [("whole/n", None, "behind")]


def test_a_mart_stays_corrected_until_it_is_rebuilt_from_a_current_source(registry, fx):
    mart = Plan("mart", fx.total("all", "fx/rate"))
    risk = Plan("risk", fx.derived("limit", "mart/all"))
    fx.gives(1, *DAYS[:2])
    mart.run(registry=registry), risk.run(registry=registry)
    fx.gives(1, DAYS[2])
    assert {cause for *_, cause in listed(registry)} == {"behind"}
    fx.gives(7, DAYS[0])
    assert {cause for *_, cause in listed(registry)} == {"corrected"}
    assert mart.run(registry=registry).value == 9
    assert listed(registry) == [("risk/limit", None, "corrected")]


def test_a_correction_while_a_step_runs_is_not_missed(registry, fx):
    def slow(rate):
        registry.publish("fx/rate", 5, partition=DAY)
        return rate

    fx.gives(50)
    Plan("bill", fx.derived("net", "fx/rate", slow)).run(DAY, registry=registry)
    assert listed(registry) == [("bill/net", DAY, "corrected")]


def test_a_removed_source_outdates_what_was_made_from_it(registry, fx):
    billed(registry, fx)
    registry.rm("fx/rate", DAY)
    assert "has been removed" in stale(registry=registry)[0].reason
    registry.publish("bill/net", 5000, partition=DAY)  # A person vouches for it.
    assert listed(registry) == []


def in_a_map(step):
    def items() -> list[int]:
        return [1]

    return [items, Map(step, name="out")]


def in_a_fallback(step):
    def nothing() -> int:
        return 0

    return [Fallback(step, nothing, name="out")]


def in_a_step(step):
    def out(ctx: Context) -> int | str:
        return ctx.run(Plan("inner", step))

    return [out]


def in_a_checkpoint(step):
    def out(ctx: Context) -> int:
        return ctx.checkpoint("once", lambda: ctx.run(Plan("inner", step)), int)

    return [out]


@pytest.mark.parametrize("around", [lambda step: [step], in_a_fallback, in_a_step])
def test_a_correction_while_a_step_runs_is_not_paid(registry, fx, bank, around):
    def slow(rate):
        registry.publish("fx/rate", 5, partition=DAY)
        return rate

    fx.gives(50)
    both = Plan("both", fx.derived("amount", "fx/rate", slow), bank.step())
    Plan("bill", *around(both)).run(DAY, registry=registry)
    assert (bank.payments, listed(registry)) == ([5], [])


def test_a_route_and_its_branch_rest_on_what_chose_the_branch(registry, fx):
    def much() -> int:
        return 5000

    def little() -> int:
        return 500

    big = fx.derived("big", "fx/rate", lambda rate: int(rate > 10))
    plan = Plan("p", Route(big, {1: much}, default=little, name="fee"))
    fx.gives(50)
    plan.run(DAY, registry=registry)
    for rate, fee in ((60, 5000), (5, 500)):
        fx.gives(rate)
        assert {row[0] for row in listed(registry)} == {"p/big", "p/much", "p/fee"}
        assert (restate(plan, registry=registry).left, registry.load("p/fee", DAY)) == ([], fee)


def test_no_fallback_stands_in_for_a_stale_value(registry, fx):
    billed(registry, fx)
    fx.gives(5)
    plan = Plan("p", *in_a_fallback(fx.derived("n", "bill/total")))
    assert "it is stale" in run(plan, registry, DAY).reason


@pytest.mark.parametrize("around", [in_a_map, in_a_fallback, in_a_step, in_a_checkpoint])
@pytest.mark.parametrize("corrected", [-50, 5])
def test_a_read_inside_a_node_counts_for_that_node(registry, fx, around, corrected):
    plan = Plan("p", *around(fx.derived("size", "fx/rate", abs)))
    fx.gives(50)
    plan.run(DAY, registry=registry)
    fx.gives(corrected)
    assert listed(registry) == [("p/out", DAY, "corrected")]
    assert plan.run(DAY, registry=registry, mode="resume").value in (
        abs(corrected),
        [abs(corrected)],
    )
    assert listed(registry) == []


def test_a_step_that_stopped_is_stale_when_its_source_is_corrected(registry, fx):
    def unless_zero(rate):
        if not rate:
            raise Stop("nothing to do")
        return rate

    fx.gives(0)
    Plan("bill", fx.derived("net", "fx/rate", unless_zero)).run(DAY, registry=registry)
    assert listed(registry) == []
    fx.gives(5)
    assert listed(registry) == [("bill/net", DAY, "corrected")]


def test_the_value_of_a_removed_step_is_refused_once_its_key_has_run_without_it(registry, fx):
    billed(registry, fx)
    Plan("tax", fx.derived("due", "bill/total")).run(DAY, registry=registry)
    Plan("bill", fx.derived("net", "fx/rate")).run(DAY, registry=registry)
    assert listed(registry) == [("bill/total", DAY, "corrected"), ("tax/due", DAY, "corrected")]
    refused = run(Plan("other", fx.derived("n", "bill/total")), registry, DAY)
    assert "no longer has the step 'total'" in refused.reason


def test_a_declared_rename_keeps_the_links(registry, fx):
    billed(registry, fx)
    Plan("tax", fx.derived("due", "bill/total")).run(DAY, registry=registry)
    steps = fx.derived("net", "fx/rate"), fx.derived("sum", "net", abs, was="total")
    invoice = Plan("invoice", *steps, was="bill")
    fx.gives(7)
    assert [item.step for item in stale(invoice, registry=registry)] == ["net", "sum"]
    fx.gives(50)
    assert (restate(invoice, registry=registry).results, listed(registry)) == ([], [])
    fx.gives(5)
    assert [row[0] for row in listed(registry)] == ["invoice/net", "invoice/sum", "tax/due"]


def test_plans_that_read_each_other_do_not_block_each_other(registry, fx):
    def reading(name, other):
        source = from_artifact(f"{other}/n", allow_missing=True)
        return Plan(name, fx.derived("n", source, lambda n: (n or 0) + 1, int | None))

    plans = [reading("a", "b"), reading("b", "a")] * 3
    assert [plan.run(DAY, registry=registry).value for plan in plans] == [1, 2, 3, 4, 5, 6]


def test_an_edit_is_listed_only_on_request_with_all_that_it_could_change(registry, fx):
    billed(registry, fx)
    tax = Plan("tax", fx.derived("due", "bill/total"))
    tax.run(DAY, registry=registry)
    edited = Plan("bill", fx.derived("net", "fx/rate"), fx.derived("total", "net", round))
    assert listed(registry, edited, tax) == []
    both = [("bill/total", DAY, "code"), ("tax/due", DAY, "code")]
    assert listed(registry, edited, tax, code=True) == both


def test_sql_says_whether_each_head_is_current(registry, fx):
    bill = billed(registry, fx)
    fx.gives(1, *DAYS[1:3])
    bill.run_many(DAYS[1:3], registry=registry)
    fx.gives(5)
    broken = Plan("bill", fx.derived("net", "fx/rate", lambda _: 1 / 0), bill.nodes[1])
    run(broken, registry, DAYS[1])
    query = (
        "SELECT is_current, stale, why FROM catalog.heads WHERE step = 'total' ORDER BY partition"
    )
    assert registry.sql(query).fetchall() == [
        (False, "corrected", f"fx/rate [{DAY}] has changed"),
        (False, None, "'net' is failed"),
        (True, None, None),
    ]
    bill.run(DAYS[1], registry=registry)
    assert registry.sql(query).fetchall()[1] == (True, None, None)


def test_a_failure_on_a_kept_input_says_how_to_read_it_afresh(registry, fx):
    plan = Plan("p", fx.step, fx.derived("inverse", "rate", lambda rate: 10 // rate))
    fx.facts[DAY] = 0
    assert "kept" not in run(plan, registry, DAY).reason
    fx.facts[DAY] = 5
    with pytest.raises(PlanFailed, match=r"""'rate' was kept from an earlier run.*mode="fresh\""""):
        plan.run(DAY, registry=registry)
    assert plan.run(DAY, registry=registry, mode="fresh").value == 2


def test_a_pure_step_reuses_its_newest_valid_value(registry):
    calls = []

    def answer() -> int:
        calls.append(1)
        return len(calls)

    first = Plan("p", Step(answer, pure=True))
    first.run("a", registry=registry)
    Plan("p", Step(answer, pure=True, version=2)).run("a", registry=registry)
    registry.gc(keep=1, grace=0)
    assert [first.run(key, registry=registry).value for key in "bcd"] == [3, 3, 3]
