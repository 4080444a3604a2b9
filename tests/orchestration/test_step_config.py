"""A parameter typed `Config`, and a plan's typed input."""

from enum import Enum

import dagster as dg
import pytest
from pydantic import BaseModel

from lazy_dagster import (
    Approval,
    AtMostOnce,
    Plan,
    PlanFailed,
    Step,
    from_artifact,
    restate,
    stale,
)
from lazy_dagster.orchestration import run_config
from lazy_dagster.runtime import approve
from tests.orchestration.support import D1, D2

SECRET = "correct-horse-battery"


class Unit(Enum):
    CENTS = "c"
    EUROS = "e"


class Scale(dg.Config):
    factor: int = 2
    unit: Unit = Unit.CENTS
    key: str = "order_id"
    labels: dict[str, str] = {}  # noqa: RUF012


class Login(dg.Config):
    password: str


def one() -> int:
    return 1


def scaled(config: Scale, value: int) -> str:
    return f"{value * config.factor}{config.unit.value}"


def logged_in(config: Login) -> int:
    return len(config.password)


GATED = Plan("p", one, Approval("ok"), scaled)


def say_yes(site):
    for wait in site.pending():
        approve(site.registry, wait.id, by="a tester")


def everything_in(registry):
    tables = ("passes", "checkpoints", "artifacts", "approvals", "effects")
    return str([registry.catalog.rows(f"SELECT * FROM {table}") for table in tables])


def test_config_is_an_input_of_the_checkpoint(registry):
    plan = Plan("p", one, scaled)

    def run(config=None, mode="resume"):
        result = plan.run(D1, registry=registry, mode=mode, config=config and {"scaled": config})
        return result.value, result.nodes["scaled"].state

    assert run() == ("2c", "ran")
    assert run(Scale(factor=2)) == ("2c", "kept")
    assert run(Scale(key="line_id", labels={"env": "prod"})) == ("2c", "ran")
    assert run(Scale(factor=3, unit=Unit.EUROS)) == ("3e", "ran")
    assert run() == ("3e", "kept")
    assert run(mode="auto") == ("2c", "ran")


def test_the_launchpad_is_typed(site):
    job = site.load(Plan("p", one, scaled)).defs.resolve_job_def("p")
    with pytest.raises(dg.DagsterInvalidConfigError, match="steps:scaled:factor"):
        dg.validate_run_config(job, run_config(site.plan, config={"scaled": {"factor": "many"}}))
    assert site.run(D1, D2, config={"scaled": {"factor": 5, "unit": "EUROS"}}).success
    assert site.registry.load("p/scaled", D2) == "5e"


def test_a_resume_has_each_launchs_config(site):
    site.load(GATED)
    site.run(D1, config={"scaled": Scale(factor=3)}), site.run(D2, config={"scaled": {"factor": 4}})
    say_yes(site)
    assert all(ran.success for ran in site.resume())
    assert [site.registry.load("p/scaled", day) for day in (D1, D2)] == ["3c", "4c"]


def test_a_yes_covers_the_config_of_a_later_effect(one_site):
    plan = Plan("p", one, Approval("ok"), Step(scaled, effect=AtMostOnce()))
    one_site.load(plan).run(D1)
    say_yes(one_site)
    assert one_site.run(D1, config={"scaled": {"factor": 9}}).days("p/scaled") == []
    say_yes(one_site)
    assert plan.run(D1, registry=one_site.registry).value == "9c"


def test_a_restatement_and_a_replay_have_the_launchs_config(registry):
    plan = Plan("p", Step(scaled, inputs={"value": from_artifact("value")}))
    registry.publish("value", 1, partition=D1)
    plan.run(D1, registry=registry, config={"scaled": {"factor": 7}})
    assert plan.replay(D1, registry=registry, replace={"scaled": scaled})["scaled"] == "7c"
    registry.publish("value", 2, partition=D1)
    restate(plan, registry=registry)
    assert (registry.load("p/scaled", D1), stale(registry=registry)) == ("14c", [])


@pytest.mark.parametrize("password", [SECRET, dg.EnvVar("SHOP_LOGIN")], ids=["text", "variable"])
def test_a_secret_reaches_a_resume_and_is_not_stored(site, monkeypatch, password):
    monkeypatch.setenv("SHOP_LOGIN", SECRET)
    site.load(Plan("p", one, Approval("ok"), logged_in))
    site.run(D1, config={"logged_in": Login(password=password)})
    say_yes(site)
    (ran,) = site.resume()
    assert ran.success, ran.error
    assert site.registry.load("p/logged_in", D1) == len(SECRET)
    assert SECRET not in everything_in(site.registry)


def test_a_secret_that_was_not_stored_is_asked_for(one_site):
    plan, config = Plan("p", one, Approval("ok"), logged_in), {"logged_in": {"password": SECRET}}
    plan.run(D1, registry=one_site.registry, config=config)
    say_yes(one_site.load(plan))
    with pytest.raises(PlanFailed, match="secret, which is not stored"):
        plan.run(D1, registry=one_site.registry)
    assert plan.run(D1, registry=one_site.registry, config=config).value == len(SECRET)


def test_a_token_that_is_a_symbol_is_an_input(registry):
    class Coin(dg.Config):
        token: str

    def name(config: Coin) -> str:
        return config.token

    for token in ("BTC", "ETHEREUM"):
        config = {"name": Coin(token=token)}
        assert (
            Plan("p", name).run(D1, registry=registry, mode="resume", config=config).value == token
        )


def test_missing_or_misdirected_config_is_named(registry):
    plan = Plan("p", logged_in)
    with pytest.raises(PlanFailed, match=r"does not fit Login: .*password"):
        plan.run(registry=registry)
    with pytest.raises(ValueError, match="Did you mean 'logged_in'"):
        plan.run(registry=registry, config={"loged_in": {}})


def test_a_config_that_is_the_declared_input_stays_a_value(registry):
    plan = Plan("p", logged_in, input=Login)
    assert plan.run(registry=registry, input=Login(password="abc")).value == 3


class Order(BaseModel):
    amount: float
    note: str | None = None
    parts: list["Order"] = []


def test_a_plans_input_is_typed_in_the_launchpad(site):
    def amount(order: Order) -> float:
        return order.amount + sum(part.amount for part in order.parts)

    job = site.load(Plan("p", amount)).defs.resolve_job_def("p")
    with pytest.raises(dg.DagsterInvalidConfigError, match='"amount"'):
        dg.validate_run_config(job, run_config(site.plan, input={"note": None}))
    assert site.run(D1, input={"amount": 1, "parts": [{"amount": 2.5}]}).success
    assert site.run(D1).success
    assert site.registry.load("p/amount", D1) == 3.5
