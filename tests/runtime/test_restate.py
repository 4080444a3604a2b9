"""`restate` runs exactly what is stale."""

import pytest

from lazy_dagster import (
    Approval,
    AtMostOnce,
    Context,
    Map,
    Plan,
    PlanFailed,
    Step,
    Stop,
    from_artifact,
    from_asset,
    restate,
)
from lazy_dagster.runtime import due, pending
from tests.runtime.bank import Bank, only_wait
from tests.runtime.books import DAY, DAYS, Feed, listed


@pytest.fixture
def fx(registry):
    return Feed(registry)


def running(fx, floor=0):
    def balance(rate: int, past: list[int], ctx: Context) -> int:
        fx.calls.append(f"balance {ctx.key}")
        return max(rate + sum(past), floor)

    past = from_artifact("fx/balance", window=1, allow_missing=True)
    fx.plan = Plan("fx", fx.step, Step(balance, inputs={"past": past}))
    return fx.plan


def test_a_running_balance_is_restated_in_order_without_reading_a_source_again(registry, fx):
    plan = running(fx)
    fx.gives(10, *DAYS)
    fx.gives(1000, DAYS[1])
    fx.facts.clear()
    done = restate(plan, registry=registry)
    assert fx.calls == [f"balance {day}" for day in DAYS[2:]]
    assert registry.load("fx/balance", DAYS[-1]) == 1040
    assert ([result.status for result in done.results], done.left) == (["done"] * 3, [])
    assert restate(plan, registry=registry).results == []


def test_days_that_met_a_stale_balance_are_no_gaps(registry, fx):
    plan = running(fx)
    fx.gives(10, *DAYS[:2])
    fx.gives(1000, DAYS[0])
    with pytest.raises(PlanFailed) as failure:
        fx.gives(10, *DAYS[2:])
    assert [result.status for result in failure.value.results] == ["failed"] * 3
    assert restate(plan, registry=registry).left == []
    assert plan.run_many(DAYS[2:], registry=registry)[-1].value == 1040


def test_it_stops_where_a_value_comes_out_the_same(registry, fx):
    plan = running(fx)
    fx.gives(10, DAYS[0]), fx.gives(-500, DAYS[1]), fx.gives(10, *DAYS[2:])
    fx.gives(20, DAYS[0])
    assert len(restate(plan, registry=registry).stale) == 4
    assert (fx.calls, listed(registry)) == ([f"balance {DAYS[1]}"], [])


def test_plans_are_restated_in_order_however_they_are_given(registry, fx):
    first, last = fx.derived("net", "fx/rate"), fx.derived("gross", "tax/due", abs)
    tax, bill = Plan("tax", fx.derived("due", "bill/net", abs)), Plan("bill", first, last)
    fx.gives(50)
    bill.run(DAY, registry=registry, select=["net"])
    tax.run(DAY, registry=registry), bill.run(DAY, registry=registry)
    fx.gives(5)
    done = restate(tax, bill, registry=registry)
    assert fx.calls == [f"{step} {DAY}" for step in ("net", "due", "gross")]
    assert (registry.load("bill/gross", DAY), done.left) == (500, [])


def test_what_reads_a_value_that_cannot_be_restated_is_left_as_it_is(registry, fx):
    bill = Plan("bill", fx.derived("net", "fx/rate", lambda rate: 100 // rate))
    tax = Plan("tax", fx.derived("due", "bill/net"))
    fx.gives(50, *DAYS[:2])
    bill.run_many(DAYS[:2], registry=registry), tax.run_many(DAYS[:2], registry=registry)
    fx.gives(0, DAYS[0]), fx.gives(5, DAYS[1])
    assert len(restate(tax, registry=registry).left) == 2
    assert fx.calls == []
    with pytest.raises(PlanFailed, match="ZeroDivisionError"):
        restate(bill, tax, registry=registry)
    assert sorted(fx.calls) == [f"due {DAYS[1]}", f"net {DAYS[0]}", f"net {DAYS[1]}"]


def test_a_partition_keeps_the_unpartitioned_value_that_it_first_read(registry, fx):
    def price(rate: int, fee: int) -> int:
        return rate + fee

    inputs = {"rate": from_artifact("fx/rate"), "fee": from_artifact("crm/fee")}
    plan = Plan("p", Step(price, inputs=inputs), Approval("ok"), fx.derived("z", "crm/fee", abs))
    registry.publish("crm/fee", 1), fx.gives(50)
    only_wait(plan.run(DAY, registry=registry), "approval").approve(by="cfo")
    plan.run(DAY, registry=registry)
    registry.publish("crm/fee", 2), fx.gives(70)
    registry.gc(keep=1, grace=0)
    only_wait(restate(plan, registry=registry).results[0], "approval").approve(by="cfo")
    result = plan.run(DAY, registry=registry, mode="resume")
    assert (result.status, result["price"], result["z"]) == ("done", 71, 1)
    assert plan.run(DAY, registry=registry)["price"] == 72


def paid(registry, fx):
    bank = Bank()
    steps = fx.derived("amount", "fx/rate"), Approval("ok"), bank.step()
    plan = Plan("pay", *steps, fx.derived("note", "pay", len, str))
    fx.gives(50)
    only_wait(plan.run(DAY, registry=registry), "approval").approve(by="cfo")
    plan.run(DAY, registry=registry)
    return plan, bank


def test_it_passes_through_approvals_and_effects_as_any_run_does(registry, fx):
    plan, bank = paid(registry, fx)
    fx.gives(5)
    forecast = restate(plan, registry=registry, dry_run=True)
    assert (len(forecast.stale), forecast.approvals, forecast.effects, fx.calls) == (4, 1, 1, [])
    only_wait(restate(plan, registry=registry).results[0], "approval").approve(by="cfo")
    only_wait(restate(plan, registry=registry).results[0], "changed").settle("keep", by="cfo")
    assert restate(plan, registry=registry).left == []
    assert (bank.payments, fx.calls, pending(registry)) == ([5000], [f"amount {DAY}"], [])


def test_an_undone_correction_leaves_an_effect_inside_a_checkpoint_undisputed(registry, fx, bank):
    inner = Plan("inner", bank.step(), input=int)

    def clerk(amount: int, ctx: Context) -> str:
        return ctx.checkpoint("pay", lambda: ctx.run(inner, amount), str)

    plan = Plan("pay", fx.derived("amount", "fx/rate"), clerk)
    fx.gives(50)
    plan.run(DAY, registry=registry)
    for rate, status in ((5, "paused"), (50, "done")):
        fx.gives(rate)
        assert restate(plan, registry=registry).results[0].status == status
    assert bank.payments == [5000]


def test_an_asset_outside_the_registry_is_not_taken_for_missing(registry, fx):
    def price(rate: int, discount: int | None) -> int:
        return rate - (discount or 0)

    def load(source, partitions, kind):
        return dict.fromkeys(partitions, registry.put(9))

    inputs = {"rate": from_artifact("fx/rate"), "discount": from_asset("cut", allow_missing=True)}
    plan = Plan("p", Step(price, inputs=inputs))
    fx.gives(50)
    assert plan.run_many([DAY], registry=registry, load_asset=load)[0].value == 41
    fx.gives(60)
    with pytest.raises(ValueError, match="registry_restate"):
        restate(plan, registry=registry)


def test_a_waiting_request_is_replaced_by_one_about_the_corrected_value(registry, fx):
    plan = Plan("pay", fx.derived("amount", "fx/rate"), Approval("ok"), Bank().step())
    fx.gives(50)
    plan.run(DAY, registry=registry)
    fx.gives(5)
    assert restate(plan, registry=registry).approvals == 1
    assert [registry.get(item.covers["amount"]) for item in pending(registry)] == [500]


def test_an_effect_that_was_added_later_is_not_sent_for_past_dates(registry, fx):
    amount, bank = fx.derived("amount", "fx/rate"), Bank()
    fx.gives(50)
    Plan("pay", amount).run(DAY, registry=registry)
    fx.gives(5)
    plan = Plan("pay", amount, bank.step())
    assert restate(plan, registry=registry, code=True).left == []
    assert (registry.load("pay/amount", DAY), bank.payments, due(registry, "pay")) == (500, [], [])


def test_nor_is_one_that_was_added_inside_a_map(registry, fx, bank):
    def items() -> list[int]:
        return [1]

    def plan(*more):
        return Plan(
            "pay", items, Map(Plan("each", fx.derived("amount", "fx/rate"), *more), key=str)
        )

    fx.gives(50)
    plan().run(DAY, registry=registry)
    fx.gives(5)
    with pytest.raises(PlanFailed, match="may have been added after the key ran"):
        restate(plan(bank.step()), registry=registry)
    assert bank.payments == []
    assert (plan(bank.step()).run(DAY, registry=registry).status, bank.payments) == ("done", [500])


def test_a_day_whose_restatement_failed_is_no_gap_and_stays_listed(registry, fx):
    bill = Plan("bill", fx.derived("net", "fx/rate", lambda rate: 100 // rate))
    week = Plan("week", fx.total("sum", "bill/net", window=1, allow_missing=True))
    fx.gives(50)
    bill.run(DAY, registry=registry)
    fx.gives(0)
    with pytest.raises(PlanFailed, match="ZeroDivisionError"):
        restate(bill, registry=registry)
    with pytest.raises(PlanFailed, match="lazy-dagster restate"):
        week.run(DAYS[1], registry=registry)
    fx.gives(50)
    assert restate(bill, registry=registry).results[0].status == "done"
    assert week.run(DAYS[1], registry=registry).value == 2


def test_keys_from_a_list_are_not_restated_without_it(registry, fx):
    plan = running(fx)
    fx.gives(1, "a", "b", partitions=["a", "b"]), fx.gives(5, "a", partitions=["a", "b"])
    with pytest.raises(ValueError, match="Pass them in partitions="):
        restate(plan, registry=registry)
    assert restate(plan, registry=registry, partitions=["a", "b"]).results[0].value == 6


def test_an_unpartitioned_plan_is_restated_in_its_launch_and_pays_nothing_anew(registry, fx):
    bank = Bank()
    plan = Plan("pay", fx.total("amount", "fx/rate"), bank.step(AtMostOnce()))
    fx.gives(1, *DAYS[:2])
    plan.run(registry=registry)
    fx.gives(1, DAYS[2])
    only_wait(restate(plan, registry=registry).results[0], "changed")
    assert (registry.load("pay/amount"), bank.payments) == (3, [2])


def test_a_correction_lifts_a_stop(registry, fx):
    def unless_zero(rate):
        if not rate:
            raise Stop("nothing to do")
        return rate

    bank = Bank()
    plan = Plan("pay", fx.derived("amount", "fx/rate", unless_zero), bank.step())
    week = Plan("week", fx.total("sum", "pay/amount", window=2, allow_missing=True))
    fx.gives(0)
    plan.run(DAY, registry=registry), week.run(DAYS[1], registry=registry)
    fx.gives(5)
    assert restate(plan, week, registry=registry).left == []
    assert (bank.payments, registry.load("week/sum", DAYS[1])) == ([5], 5)


def test_a_stop_that_one_correction_caused_is_lifted_by_the_next(registry, fx):
    def unless_zero(rate):
        if not rate:
            raise Stop("nothing to do")
        return rate

    plan = Plan("p", fx.derived("n", "fx/rate", unless_zero), fx.derived("apart", "crm/fee", abs))
    registry.publish("crm/fee", 1), fx.gives(5)
    plan.run(DAY, registry=registry)
    for rate, names in ((0, []), (7, ["p/apart", "p/n"])):
        fx.gives(rate)
        restate(plan, registry=registry)
        assert registry.names("p/") == names


def test_an_edited_step_runs_only_on_request(registry, fx):
    def plan(factor):
        def base() -> int:
            fx.calls.append("base")
            return factor

        def price(base: int, rate: int) -> int:
            return base * rate

        return Plan("p", base, Step(price, inputs={"rate": from_artifact("fx/rate")}))

    fx.gives(50)
    plan(1).run(DAY, registry=registry)
    fx.gives(5)
    (result,) = restate(plan(2), registry=registry).results
    assert (result.status, result.value, fx.calls) == ("done", 5, [])
    assert len(listed(registry, plan(2), code=True)) == 2
    assert restate(plan(2), registry=registry, code=True).results[0].value == 10
    assert listed(registry, plan(2), code=True) == []


def test_a_stricter_approval_is_not_taken_for_a_mere_edit(registry, fx):
    def plan(quorum):
        gate = Approval("ok", quorum=quorum)
        return Plan("p", fx.derived("n", "fx/rate", abs), gate, fx.derived("m", "ok"))

    fx.gives(50)
    only_wait(plan(1).run(DAY, registry=registry), "approval").approve(by="cfo")
    plan(1).run(DAY, registry=registry)
    fx.gives(-50)
    only_wait(restate(plan(2), registry=registry).results[0], "approval")


def test_with_code_a_renamed_step_takes_the_place_of_the_old_one(registry, fx):
    fx.gives(50)
    Plan("bill", fx.derived("net", "fx/rate")).run(DAY, registry=registry)
    renamed = Plan("bill", fx.derived("total", "fx/rate"))
    assert restate(renamed, registry=registry, code=True).left == []
    assert registry.names("bill/") == ["bill/total"]
