"""`once_per` names a deed in the whole registry."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lazy_dagster import (
    AtLeastOnce,
    AtMostOnce,
    Plan,
    Registry,
)
from lazy_dagster.plan import PlanError
from tests.drivers import KEY
from tests.runtime.bank import Bank, amount, invoices, only_wait, run, shown


def test_a_business_id_is_paid_once_in_the_whole_registry(registry, bank):
    plan = invoices(bank)
    jobs = [(plan(name), key) for name in "ab" for key in (KEY, "2015-02-01", None)]
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda job: run(job[0], registry, job[1], input=("7", 5)), jobs))
    assert {result.value for result in results} == {"receipt 1"}
    assert run(plan("c"), registry, input=("8", 5)).status == "done"
    assert bank.payments == [("7", 5), ("8", 5)]


@pytest.mark.parametrize(("verdict", "count"), [("keep", 1), ("repeat", 2)])
def test_a_business_id_with_other_arguments_is_disputed(registry, bank, verdict, count):
    plan = invoices(bank)("p")
    run(plan, registry, "first", input=("7", 5))
    wait = only_wait(run(plan, registry, "second", input=("7", 6)), "changed")
    assert shown(wait) == [{"invoice": ("7", 5)}, {"invoice": ("7", 6)}]
    wait.settle(verdict, by="ops")
    assert run(plan, registry, "second").status == "done"
    assert run(plan, registry, "third", input=("7", 5)).value == "receipt 1"
    assert len(dict(bank.by_key)) == len(bank.payments) == count


def test_a_business_id_gives_the_idempotency_key(registry, tmp_path):
    bank = Bank(honours_keys=True)
    plan, bank.error = invoices(bank, AtLeastOnce), ConnectionResetError()
    run(plan("a"), registry, input=("7", 5))
    assert run(plan("b"), registry, "other", input=("7", 5)).status == "done"
    assert run(plan("c"), Registry(tmp_path / "other"), input=("7", 5)).status == "done"
    assert len(bank.payments) == 1


def test_a_business_id_must_be_named_and_not_empty(registry, bank):
    with pytest.raises(PlanError, match="once_per needs id="):
        Plan("p", amount, bank.step(AtMostOnce(once_per=lambda amount: amount)))
    result = run(invoices(bank)("p"), registry, input=(" ", 5))
    assert ("once_per must give" in result.reason, bank.payments) == (True, [])


@pytest.mark.parametrize("way", ["added later", "same", "happened"])
def test_a_business_id_is_on_record_however_the_deed_came_to_be_done(registry, bank, tmp_path, way):
    plain = bank.step(AtMostOnce(id="pay"))
    once = Plan("p", bank.step(AtMostOnce(id="pay", once_per=lambda amount: amount)), input=int)
    if way == "happened":
        registry = Registry(registry.backup(tmp_path / "backup"))
    else:
        run(Plan("p" if way == "added later" else "old", plain, input=int), registry, input=5)
    for wait in run(once, registry, input=5).pending:
        wait.settle(way, by="ops")
    sent = len(bank.payments)
    assert [run(once, registry, key, input=5).status for key in (KEY, "next")] == ["done"] * 2
    assert len(bank.payments) == sent
