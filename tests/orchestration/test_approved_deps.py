"""A yes covers the versions of the dependencies that a payment is made from."""

import pytest

from lazy_dagster import (
    Approval,
    AtMostOnce,
    Context,
    Idempotent,
    Parallel,
    Plan,
    PlanFailed,
    Step,
    from_artifact,
    restate,
)
from lazy_dagster.runtime import approve, pending
from tests.orchestration.support import D1
from tests.orchestration.test_deps import one, report
from tests.runtime.test_idempotent import House, Warehouse, extract, load, total


def pay(total: int, house: House) -> None:
    house.calls.append(f"paid {total}")


def asks(ctx: Context) -> int:
    return ctx.run(Plan("inner", one, Approval("ok")))


def paying(dep):
    return Step(total, deps=[dep]), Step(pay, effect=AtMostOnce())


def settles(ctx: Context) -> str:
    ctx.run(Plan("inner", *paying("w/load")))
    return "settled"


def paid(house):
    return [call for call in house.calls if call.startswith("paid")]


@pytest.mark.parametrize("shape", ["node", "head", "inside", "beside", "later"])
def test_another_load_asks_again(registry, shape):
    house, loads = Warehouse(), Plan("w", extract, Step(load, effect=Idempotent()))
    write = Step(load, effect=Idempotent())
    nodes = {
        "node": (extract, write, one, Approval("ok"), *paying("load")),
        "head": (one, Approval("ok"), *paying("w/load")),
        "inside": (extract, write, asks, *paying("load")),
        "later": (one, Approval("ok"), settles),
        "beside": (extract, one, Parallel(write, Approval("ok"), name="both"), *paying("load")),
    }
    plan = Plan("p", *nodes[shape])

    def run():
        for each in (loads, plan):
            result = each.run(D1, registry=registry, resources={"house": house}, mode="fresh")
        return result

    approve(registry, run().pending[0].id, by="a tester")
    house.source = [500]
    (again,) = run().pending
    assert paid(house) == []
    assert any("load" in label for label in again.covers)
    approve(registry, again.id, by="a tester")
    assert (run().status, paid(house)) == ("done", ["paid 500"])


def test_a_dependency_that_leads_to_no_effect_voids_no_yes(registry):
    plan = Plan("p", one, Approval("ok"), Step(one, "after", deps=[from_artifact("rows")]))
    approve(registry, plan.run(D1, registry=registry).pending[0].id, by="a tester")
    registry.publish("rows", [7], partition=D1)
    assert plan.run(D1, registry=registry).status == "done"


def test_a_load_just_after_the_gate_is_not_paid(registry):
    def meanwhile(ctx: Context) -> int:
        ctx.registry.publish("rows", [500])
        return 0

    house = Warehouse()
    plan = Plan("p", one, Approval("ok"), meanwhile, *paying(from_artifact("rows")))
    options = {"registry": registry, "resources": {"house": house}}
    registry.publish("rows", [1])
    approve(registry, plan.run(D1, **options).pending[0].id, by="a tester")
    with pytest.raises(PlanFailed, match="has changed since the approval"):
        plan.run(D1, **options)
    assert (plan.run(D1, **options).status, paid(house)) == ("paused", [])


def send(amount: int) -> None: ...


@pytest.fixture(params=[Approval("ok"), asks], ids=["plain", "inside"])
def approved(site, request):
    later = Step(one, "amount", deps=["table"]), Step(send, effect=AtMostOnce())
    site.load(Plan("p", one, request.param, *later))
    report(site, "a")
    assert site.run(D1).success
    approve(site.registry, site.pending()[0].id, by="a tester")
    return site


@pytest.mark.slow
def test_a_new_version_of_an_external_asset_asks_again(approved):
    report(approved, "b")
    (ran,) = approved.resume()
    assert (ran.success, ran.days("p/send")) == (True, [])
    assert approved.resume() == []
    approve(approved.registry, approved.pending()[0].id, by="a tester")
    assert [ran.days("p/send") for ran in approved.resume()] == [[D1]]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["resume", "fresh"])
def test_a_run_that_cannot_see_the_version_keeps_the_yes(approved, mode):
    assert approved.plan.run(D1, registry=approved.registry, mode=mode).status == "done"


@pytest.mark.slow
def test_selecting_only_the_later_steps_does_not_get_round_the_gate(approved):
    gate = approved.plan.wiring.selectable[1]
    assert approved.run(D1, select=[f"p/{gate}"], mode="resume").success
    report(approved, "b")
    ran = approved.run(D1, select=["p/amount", "p/send"], mode="resume")
    assert (ran.success, ran.days("p/send")) == (False, [])


@pytest.mark.slow
@pytest.mark.parametrize(("version", "asked"), [("a", []), ("b", ["first", "second"])])
def test_the_sensor_looks_again_at_a_gate_that_has_passed(site, version, asked):
    gates = Approval("first"), Step(one, "between"), Approval("second")
    later = Step(one, "amount", deps=["table"]), Step(send, effect=AtMostOnce())
    site.load(Plan("p", one, *gates, *later))
    report(site, "a")
    site.run(D1)
    approve(site.registry, site.pending()[0].id, by="a tester")
    site.resume()
    report(site, version)
    for gate in ["second", *asked]:
        (wait,) = site.pending()
        assert wait.node == gate
        approve(site.registry, wait.id, by="a tester")
        (ran,) = site.resume()
        assert ran.success, ran.error
    assert (ran.days("p/send"), site.resume()) == ([D1], [])


def test_a_restatement_asks_before_it_pays_another_amount(registry):
    house, loads = Warehouse(), Plan("w", extract, Step(load, effect=Idempotent()))
    plan = Plan("p", one, Approval("ok"), *paying("w/load"))
    options = {"registry": registry, "resources": {"house": house}}
    loads.run(D1, **options)
    approve(registry, plan.run(D1, **options).pending[0].id, by="a tester")
    plan.run(D1, **options)
    house.source = [500]
    loads.run(D1, **options)
    restate(loads, plan, **options)
    assert [wait.node for wait in pending(registry, "p")] == ["ok"]
    assert paid(house) == ["paid 3"]
