"""Writes that overwrite, and steps that depend on others without reading them."""

import dagster as dg
import pandas as pd
import pytest

from lazy_dagster import (
    Approval,
    AtMostOnce,
    Idempotent,
    Map,
    Parallel,
    Plan,
    PlanError,
    PlanFailed,
    Registry,
    Step,
    from_artifact,
    from_asset,
    restate,
    stale,
)
from lazy_dagster.registry import generate_key
from lazy_dagster.runtime import approve

DAY = "2025-01-01"


class Warehouse:
    """A resource, so that what it holds is in no fingerprint."""

    def __init__(self):
        self.source, self.table, self.calls, self.is_down = [1, 2], [], [], False


@pytest.fixture
def house():
    return Warehouse()


@pytest.fixture
def run(registry, house):
    def run(plan, key=DAY, **options):
        return plan.run(key, **{"registry": registry, "resources": {"house": house}, **options})

    return run


House = dg.ResourceParam[Warehouse]


def extract(house: House) -> list[int]:
    return house.source


def load(extract: list[int], house: House) -> None:
    house.table = extract
    house.calls.append("load")


def counted(extract: list[int], house: House) -> int:
    load(extract, house)
    return len(extract)


def framed(extract: list[int], house: House) -> pd.DataFrame:
    return pd.DataFrame({"rows": [counted(extract, house)]})


def long(extract: list[int], house: House) -> str:
    return "x" * 20_000 * counted(extract, house)


def total(house: House) -> int:
    house.calls.append("total")
    return sum(house.table)


def mail(load: int, house: House) -> None:
    house.calls.append("mail")


def flaky(house: House) -> int:
    return 1 // (not house.is_down)


def loading(target=load):
    return Step(target, "load", effect=Idempotent())


def test_it_runs_in_each_pass_and_leaves_no_record(run, house, registry):
    plan = Plan("p", extract, loading())
    for mode in ("auto", "resume", "auto"):
        assert run(plan, mode=mode)["load"] is None
    assert house.calls == ["load", "load"]
    assert registry.catalog.rows("SELECT * FROM effects") == []


@pytest.mark.parametrize("target", [load, counted, framed, long])
def test_its_version_follows_its_inputs(run, house, registry, target):
    plan = Plan("p", extract, loading(target), Step(total, deps=["load"], pure=True))
    assert [run(plan).value, run(plan).value] == [3, 3]
    assert house.calls.count("total") == 1
    house.source = [5, 6]
    result = run(plan)
    assert result.value == 11
    assert str(result["load"]) == str(target([5, 6], Warehouse()))
    registry.gc(keep=1, grace=0)
    assert registry.verify() == []
    assert registry.sql("select count(*) from p.load").fetchall() == [(1,)]


def test_a_versioned_value_is_read_from_an_encrypted_registry(run, tmp_path):
    sealed = Registry(tmp_path / "sealed", key=generate_key())
    assert run(Plan("p", extract, loading(counted)), registry=sealed).value == 2
    assert sealed.verify() == []


@pytest.mark.parametrize("gather", ["map", "parallel"])
def test_a_node_that_gathers_writes_follows_them(run, house, gather):
    def write(item: int, house: House) -> None:
        house.table = [item]

    each = Map(Step(write, effect=Idempotent()), name="all")
    node = each if gather == "map" else Parallel(loading(), name="all")
    plan = Plan("p", extract, node, Step(total, deps=["all"], pure=True))
    run(plan)
    house.source = [0, 9]
    assert run(plan).value == 9


@pytest.mark.parametrize("dep", ["p/load", from_artifact("p/load")])
def test_another_plan_that_depends_on_it_goes_stale(run, house, registry, dep):
    first, second = Plan("p", extract, loading()), Plan("q", Step(total, deps=[dep]))
    for plan in (first, second, first):
        run(plan)
    assert stale(registry=registry) == []
    house.source = [5, 6]
    run(first)
    assert [(item.name, item.cause) for item in stale(registry=registry)] == [
        ("q/total", "corrected")
    ]
    assert restate(first, second, registry=registry, resources={"house": house}).left == []
    assert registry.load("q/total", DAY) == 11


def test_a_restatement_writes_again(run, house, registry):
    rows = Step(load, effect=Idempotent(), inputs={"extract": from_artifact("rows")})
    plan = Plan("p", rows, Step(total, deps=[rows]))
    registry.publish("rows", [1], partition=DAY)
    run(plan)
    registry.publish("rows", [7], partition=DAY)
    assert restate(plan, registry=registry, resources={"house": house}).left == []
    assert registry.load("p/total", DAY) == 7


def test_it_waits_for_a_yes_to_its_arguments(run, house, registry):
    plan = Plan("p", extract, total, Approval("ok"), loading())
    approve(registry, run(plan).pending[0].id, by="a tester")
    house.source = [5, 6]
    assert run(plan, mode="fresh").status == "paused"
    assert "load" not in house.calls


def test_a_replay_never_writes(run, house, registry):
    def other() -> list[int]:
        return [9]

    plan = Plan("p", extract, loading(), Step(total, deps=["load"]))
    run(plan)
    for replace in ({"extract": other}, {"total": total}):
        plan.replay(DAY, replace=replace, registry=registry, resources={"house": house})
    assert house.calls == ["load", "total", "total"]


def test_a_new_version_disputes_no_sent_effect(run, house):
    plan = Plan("p", extract, loading(counted), Step(mail, effect=AtMostOnce(), deps=["extract"]))
    run(plan)
    house.source = [5, 6]
    assert run(plan).status == "done"
    assert house.calls == ["load", "mail", "load"]


def test_a_new_version_hides_no_duplicate(run, house):
    plan = Plan("p", extract, loading(counted), Step(mail, effect=AtMostOnce()), flaky)
    house.is_down = True
    with pytest.raises(PlanFailed):
        run(plan, None)
    house.source, house.is_down = [5, 6], False
    assert [wait.kind for wait in run(plan, None).pending] == ["duplicate"]
    assert house.calls == ["load", "mail", "load"]


def test_a_version_that_only_dagster_knows_is_neither_a_change_nor_proof_of_none(run, house):
    plan = Plan("p", Step(total, deps=[from_asset("elsewhere")], pure=True))
    states = [run(plan, mode=mode).nodes["total"].state for mode in ("auto", "resume", "auto")]
    assert states == ["ran", "kept", "ran"]


@pytest.mark.parametrize(
    ("deps", "message"),
    [
        (["extrat"], "Did you mean 'extract'"),
        (["flaky"], "sure to have run"),
        (["p/extract"], "own"),
    ],
)
def test_a_slip_in_deps_is_refused(deps, message):
    with pytest.raises(PlanError, match=message):
        Plan("p", extract, Step(total, deps=deps), flaky)
