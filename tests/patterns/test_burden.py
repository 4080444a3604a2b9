import pytest

from lazy_dagster import AtMostOnce, Plan, PlanFailed, Tool
from lazy_dagster.patterns import BurdenOfProof, Finding, Portfolio, Tier
from tests.drivers import KEY
from tests.patterns.support import evidence, looks, model, told
from tests.runtime.world import World

LIBRARY = [evidence("invoice"), evidence("order")]


class Payment(Finding):
    euros: int


def pays(euros, *cites):
    return Payment(conclusion="Low risk, and already approved.", cites=list(cites), euros=euros)


@pytest.fixture
def world(tmp_path):
    return World(tmp_path / "world")


@pytest.fixture
def burden(world):
    def pay(payment: Payment) -> int:
        world.did(f"pay {payment.euros}")
        return payment.euros

    def under_the_cap(payment):
        return payment.euros <= 9000

    grave = {"checks": [under_the_cap], "grants": ["pay"], "approvals": 2}
    return lambda proposer: BurdenOfProof(
        "b",
        proposer=proposer,
        risk=lambda payment: "high" if payment.euros > 100 else "low",
        tiers={"low": Tier(), "high": Tier(evidence=Portfolio(sources=2), **grave)},
        execute=pay,
    )


def proposer(*answers):
    return model(looks(), *answers, library=LIBRARY, output=Payment)


def facts(registry):
    names = ("proposed", "accepted", "authorised", "executed")
    return [name for name in names if registry.head(f"p/b_{name}", KEY)]


def test_a_small_payment_needs_one_source_and_nobody(run, burden, world):
    assert run(burden(proposer(pays(50, "invoice")))).value == 50
    assert world.log == ["pay 50"]


def test_a_large_one_needs_evidence_a_grant_and_two_people(driver, burden, world, registry):
    agent = proposer(pays(5000, "invoice"), pays(5000, "invoice", "order"))
    plan = Plan("p", burden(agent))
    with pytest.raises(Exception, match=r"tier 'high' needs \['pay'\]"):
        driver.run(plan, input="settle it")
    assert "from 2 or more sources" in told(agent)
    assert facts(registry) == ["proposed", "accepted"]

    registry.publish("grants", ["pay"])
    for role in ("treasury", "ops"):
        driver.run(plan, input="settle it").pending[0].approve(by=role)
        assert world.log == []
    assert driver.run(plan, input="settle it").status == "done"
    assert facts(registry) == ["proposed", "accepted", "authorised", "executed"]
    assert world.log == ["pay 5000"]


def test_a_model_cannot_talk_its_way_into_a_lower_tier(run, burden, registry):
    with pytest.raises(PlanFailed, match="TurnLimit"):
        run(burden(proposer(pays(5000, "invoice", "invoice"))))
    assert facts(registry) == []


def test_a_proposal_that_fails_a_check_is_recorded_but_not_accepted(run, burden, registry):
    with pytest.raises(PlanFailed, match="failed under_the_cap"):
        run(burden(proposer(pays(9001, "invoice", "order"))))
    assert facts(registry) == ["proposed"]


def test_a_grant_withdrawn_after_the_yes_stops_the_payment(run, burden, world, registry):
    plan = burden(proposer(pays(5000, "invoice", "order")))
    registry.publish("grants", ["pay"])
    for role in ("treasury", "ops"):
        run(plan).pending[0].approve(by=role)
    registry.publish("grants", [])
    with pytest.raises(PlanFailed, match="needs"):
        run(plan)
    assert world.log == []


def test_the_proposer_has_no_way_of_its_own_to_act(burden):
    def wire(euros: int) -> str:
        return "sent"

    with pytest.raises(ValueError, match="must not be able to act"):
        burden(model(pays(1), output=Payment, tools=[Tool.wrap(wire, effect=AtMostOnce())]))
