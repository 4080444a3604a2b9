"""A deed that is on record under another plan, key or launch is not sent again unasked."""

import os
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from functools import partial

import dagster as dg
import pytest
from pydantic import create_model

from lazy_dagster import (
    Approval,
    AtLeastOnce,
    AtMostOnce,
    Context,
    Map,
    Plan,
    Registry,
    Step,
)
from lazy_dagster.runtime import DecisionError, Request, due, pending, release
from tests.drivers import KEY
from tests.runtime.bank import Bank, amount, only_wait, run, shown


@pytest.mark.parametrize(("verdict", "payments"), [("same", [100]), ("different", [100, 100])])
def test_a_renamed_plan_asks_before_it_pays_the_same_partition(registry, bank, verdict, payments):
    run(Plan("old", amount, bank.step()), registry)
    renamed = Plan("new", amount, bank.step(name="wire"))
    wait = only_wait(run(renamed, registry), "duplicate")
    assert f"old/pay [{KEY}]" in wait.reason
    assert shown(wait) == [{"amount": 100}, {"amount": 100}]
    assert only_wait(run(renamed, registry, mode="fresh"), "duplicate").id == wait.id
    wait.settle(verdict, by="ops")
    assert [wake.key for wake in due(registry, "new")] == [KEY]
    assert run(renamed, registry).value == f"receipt {len(payments)}"
    assert run(renamed, registry, mode="fresh").status == "done"
    assert (bank.payments, pending(registry)) == (payments, [])


def test_a_verdict_settles_one_record_and_a_copy_is_no_second_one(registry, bank):
    def plan(name):
        return Plan(name, amount, bank.step())

    run(plan("a"), registry)
    for name, verdict in (("b", "same"), ("c", "different")):
        only_wait(run(plan(name), registry), "duplicate").settle(verdict, by="ops")
        assert run(plan(name), registry).status == "done"
    for _ in range(2):
        only_wait(run(plan("d"), registry), "duplicate").settle("different", by="ops")
    assert run(plan("d"), registry).status == "done"
    assert bank.payments == [100] * 3


def test_two_plans_can_be_told_apart_for_all_keys(registry, bank):
    days = ["2015-01-01", "2015-01-02", "2015-01-03"]
    one, other = (Plan(name, amount, bank.step()) for name in ("one", "other"))
    one.run_many(days, registry=registry)
    first, _ = other.run_many(days[:2], registry=registry)
    with pytest.raises(DecisionError, match="only 'different'"):
        first.pending[0].settle("same", by="ops", all_keys=True)
    first.pending[0].settle("different", by="ops", all_keys=True)
    assert [wake.key for wake in due(registry, "other")] == days[:2]
    assert {result.status for result in other.run_many(days, registry=registry)} == {"done"}
    assert len(bank.payments) == 6


def test_other_arguments_settings_or_items_are_other_deeds(registry, bank):
    def pay_to(account, amount: int, ctx: Context) -> str:
        return bank.take(ctx, (account, amount))

    def more() -> int:
        return 200

    def plan(name, source, account):
        return Plan(name, source, Step(partial(pay_to, account), effect=AtMostOnce()))

    plans = [plan("a", amount, "x"), plan("b", more, "x"), plan("c", amount, "y")]
    plans += [Plan(key, Map(bank.step(), over=[1], key=lambda _, k=key: k)) for key in "de"]
    assert [run(each, registry).status for each in plans] == ["done"] * 5


def test_plans_that_are_defined_together_differ_unless_they_share_the_step(registry, bank):
    shared = bank.step()
    plans = [Plan("a", amount, shared), Plan("b", amount, bank.step()), Plan("c", amount, shared)]
    results = [each.run_many([KEY], registry=registry, beside=plans)[0] for each in plans]
    assert [result.status for result in results] == ["done", "done", "paused"]

    def wrapper(ctx: Context) -> str:
        return ctx.run(plans[0])

    outer = Plan("outer", wrapper)
    only_wait(outer.run_many([KEY], registry=registry, beside=[*plans, outer])[0], "duplicate")


def test_of_two_plans_that_race_for_one_deed_one_pays(registry, bank):
    for day in (f"2015-02-{n:02}" for n in range(1, 9)):
        plans = [Plan(name, amount, bank.step()) for name in "ab"]
        with ThreadPoolExecutor() as pool:
            results = list(pool.map(partial(run, registry=registry, key=day), plans))
        assert sorted(result.status for result in results) == ["done", "paused"]
    assert len(bank.payments) == 8


def days(fmt):
    start = date(2015, 1, 1).strftime(fmt)
    return dg.DailyPartitionsDefinition(start, fmt=fmt)


def by_region(name):
    regions = dg.StaticPartitionsDefinition(["EU"])
    return dg.MultiPartitionsDefinition({name: days("%Y-%m-%d"), "region": regions})


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((None, KEY), (days("%d %b %Y"), "15 Jan 2015")),
        ((days("%j-%Y"), "015-2015"), (None, "20150115")),
        ((by_region("day"), f"{KEY}|EU"), (by_region("when"), f"EU|{KEY}")),
    ],
)
def test_a_partition_is_the_same_under_any_spelling(registry, bank, first, second):
    def attempt(name, spelling):
        return run(Plan(name, amount, bank.step()), registry, spelling[1], partitions=spelling[0])

    assert attempt("p", first).status == "done"
    with pytest.raises(ValueError, match="another spelling"):
        attempt("p", second)
    only_wait(attempt("q", second), "duplicate")


def test_days_that_only_look_alike_are_paid(registry, bank):
    plan = Plan("p", amount, bank.step())
    for key in ("01.02.2015", "02.01.2015"):
        assert run(plan, registry, key, partitions=days("%d.%m.%Y")).status == "done"
    for key in ("EUR|USD", "USD|EUR", "2015111", "20150111"):
        assert run(plan, registry, key).status == "done"


def test_an_adopted_send_goes_on_with_its_idempotency_key(registry):
    bank = Bank(honours_keys=True)
    bank.error = ConnectionResetError()
    run(Plan("old", amount, bank.step(AtLeastOnce())), registry)
    renamed = Plan("new", amount, bank.step(AtLeastOnce()))
    only_wait(run(renamed, registry), "duplicate").settle("same", by="ops")
    assert (run(renamed, registry).status, bank.payments) == ("done", [100])


def test_an_unfinished_send_that_the_plan_has_lost_is_asked_about(registry, bank):
    bank.error = ValueError()
    run(Plan("p", amount, bank.step(AtLeastOnce())), registry)
    renamed = Plan("p", amount, bank.step(AtLeastOnce(), name="wire"))
    assert "may have happened" in only_wait(run(renamed, registry), "abandoned").reason


def test_an_effect_lifted_out_of_a_later_step_is_asked_about(registry, bank):
    inner = Plan("inner", bank.step(), input=int)

    def settle(amount: int, ctx: Context) -> str:
        return ctx.run(inner, amount)

    def note(ctx: Context) -> str:
        return ctx.key

    run(Plan("p", amount, settle), registry)
    lifted = Plan("p", amount, bank.step(name="wire"), Step(note, "settle"))
    only_wait(run(lifted, registry), "duplicate").settle("same", by="ops")
    assert (run(lifted, registry)["wire"], bank.payments) == ("receipt 1", [100])


def test_a_new_effect_before_an_unedited_step_is_sent(registry, bank):
    inner = Plan("inner", bank.step(), input=int)

    def settle(amount: int, ctx: Context) -> str:
        return ctx.run(inner, amount)

    run(Plan("p", amount, settle), registry)
    assert run(Plan("p", amount, bank.step(name="fee"), settle), registry).status == "done"


def test_a_backup_holds_its_effects_until_they_are_settled_or_released(registry, bank, tmp_path):
    plan = Plan("p", amount, bank.step())
    run(plan, registry, "before")
    restored = Registry(registry.backup(tmp_path / "backup"))
    run(plan, registry, "lost")
    assert run(plan, restored, "before", mode="fresh").status == "done"
    keys = ["lost", "new", "later"]
    lost, new, later = (only_wait(run(plan, restored, key), "held") for key in keys)
    assert ("is a backup" in lost.reason, len(bank.payments)) == (True, 2)
    lost.settle("happened", by="ops")
    new.settle("not_happened", by="ops")
    assert [run(plan, restored, key).status for key in keys] == ["done", "done", "paused"]
    later.settle("release", by="ops")
    assert [wake.key for wake in due(restored, "p")] == ["later"]
    assert [run(plan, restored, key).status for key in ("later", "next")] == ["done", "done"]
    assert len(bank.payments) == 5
    with pytest.raises(DecisionError, match="not holding"):
        release(restored, by="ops")


def test_a_runner_stops_at_an_effect_that_other_code_has_sent_meanwhile(registry, bank):
    old = Plan("p", bank.step(), input=int)

    def slow(given: int) -> int:
        run(old, registry, mode="resume")
        return given

    result = run(Plan("p", slow, bank.step(name="wire"), input=int), registry, input=100)
    assert (result.status != "done", bank.payments) == (True, [100])


def test_a_plan_that_is_renamed_and_corrected_at_once_asks(registry, bank, world):
    source = world.source("amount", 100)
    run(Plan("old", source, bank.step()), registry)
    world.set("amount", 120)
    renamed = Plan("new", source, bank.step())
    wait = only_wait(run(renamed, registry), "duplicate")
    assert shown(wait) == [{"amount": 100}, {"amount": 120}]
    wait.settle("same", by="ops")
    only_wait(run(renamed, registry), "changed")
    assert run(Plan("other", world.source("fee", 5), bank.step()), registry).status == "done"


def test_a_map_that_is_lifted_out_of_a_step_adopts_each_item(registry, bank):
    each = Map(bank.step(), over=[1, 2], key=str)
    inner = Plan("inner", each)

    def settle(ctx: Context) -> list[str]:
        return ctx.run(inner)

    def note(ctx: Context) -> str:
        return ctx.key

    run(Plan("p", settle), registry)
    lifted = Plan("p", each, Step(note, "settle"))
    for wait in run(lifted, registry).pending:
        assert wait.sent == wait.would_send
        wait.settle("same", by="ops")
    for wait in run(lifted, registry).pending:
        wait.settle("keep", by="ops")
    assert (run(lifted, registry).status, bank.payments) == ("done", [1, 2])


def test_a_clients_address_tells_deeds_apart_and_its_session_does_not(registry):
    class Client:
        def __init__(self, url, api_key):
            self.url, self.api_key, self.session = url, api_key, os.urandom(4).hex()

    def pay(client: dg.ResourceParam[Client]) -> None: ...

    def status(name, *settings):
        plan = Plan(name, Step(pay, effect=AtMostOnce()))
        return run(plan, registry, resources={"client": Client(*settings)}).status

    statuses = [status("a", "eu", "old"), status("b", "us", "old"), status("c", "eu", "new")]
    assert statuses == ["done", "done", "paused"]


def test_hours_outside_utc_are_not_taken_for_each_other(registry, bank):
    hours = dg.HourlyPartitionsDefinition(
        f"{KEY}-00:00", f"{KEY}-08:00", timezone="America/New_York"
    )
    keys = hours.get_partition_keys()
    Plan("p", amount, bank.step()).run_many(keys, registry=registry, partitions=hours)
    assert len(bank.payments) == len(keys) == 8


def test_a_function_in_another_module_is_another_unless_the_plan_is_the_same(registry, bank, world):
    def plan(name, source):
        step = bank.step()
        step.target.__module__ = name
        return Plan(name, source, step)

    run(plan("billing", amount), registry)
    only_wait(run(plan("invoicing", amount), registry), "duplicate")
    assert run(plan("payroll", world.source("amount", 100)), registry).status == "done"


class Desk:
    def __init__(self, url):
        self.url = url


def test_the_same_steps_on_other_resources_or_recipients_are_other_deeds(registry, bank):
    def owed(desk: dg.ResourceParam[Desk]) -> int:
        return len(desk.url)

    def mail(to) -> None: ...

    for url in ("eu", "asia"):
        plan = Plan(url, owed, bank.step(), Step(partial(mail, to=[url]), effect=AtMostOnce()))
        assert run(plan, registry, resources={"desk": Desk(url)}).status == "done"


@pytest.mark.parametrize(("launched_by", "resumed_by"), [(None, "run 2"), ("run 1", None)])
def test_a_resume_between_python_and_dagster_keeps_to_its_resources(
    registry, world, launched_by, resumed_by
):
    def pay(desk: dg.ResourceParam[Desk]) -> None:
        world.did(desk.url)

    def attempt(url, run_id, mode):
        with Request(plan, registry, mode=mode, run_id=run_id, resources={"desk": Desk(url)}) as r:
            return r.run(*r.open([KEY]))

    plan = Plan("p", Approval("ok"), Step(pay, effect=AtMostOnce()))
    attempt("sandbox", launched_by, "auto").pending[0].approve(by="cfo")
    assert "with other resources" in attempt("production", resumed_by, "resume").reason
    assert [wake.key for wake in due(registry, "p")] == [KEY]
    assert (attempt("sandbox", resumed_by, "resume").status, world.log) == ("done", ["sandbox"])


def test_a_reminder_is_a_duplicate_after_its_model_has_gained_a_field(registry):
    class Mail(Plan):
        keys_are_messages = True

    def plan(**fields):
        model = create_model("Invoice", number=(int, ...), **fields)

        def invoice() -> model:
            return model(number=7)

        def pay(invoice: model) -> None: ...

        return Mail("p", invoice, Step(pay, effect=AtMostOnce()))

    run(plan(), registry, "first")
    only_wait(run(plan(currency=(str, "EUR")), registry, "reminder"), "duplicate")


def test_items_whose_key_has_changed_can_adopt_their_payments(registry, bank):
    run(Plan("p", Map(bank.step(), over=[1, 2], key=str)), registry)
    rekeyed = Plan("p", Map(bank.step(), over=[1, 2, 3], key=hex))
    for verdict in ("keep", "same"):
        for wait in run(rekeyed, registry).pending:
            wait.settle(verdict, by="ops")
    assert (run(rekeyed, registry).status, bank.payments) == ("done", [1, 2, 3])


def test_what_was_sent_is_still_shown_after_a_correction_was_kept(registry, bank):
    plan = Plan("p", bank.step(), input=int)
    run(plan, registry, input=100)
    only_wait(run(plan, registry, input=5), "changed").settle("keep", by="ops")
    wait = only_wait(run(plan, registry, input=7), "changed")
    registry.gc(keep=1, grace=0)
    assert shown(wait) == [{"amount": 100}, {"amount": 7}]


def test_a_renamed_plan_with_a_new_item_key_asks_although_another_map_has_the_old(registry, bank):
    def bills() -> list[int]:
        return [1]

    def note(given: int) -> None: ...

    def plan(name, key):
        noting = Map(Step(note, effect=AtMostOnce()), over="bills", key=str)
        return Plan(name, bills, noting, Map(bank.step(), over="bills", key=key))

    run(plan("old", str), registry)
    for _ in range(2):
        only_wait(run(plan("new", hex), registry), "duplicate").settle("same", by="ops")
    assert (run(plan("new", hex), registry).status, bank.payments) == ("done", [1])
