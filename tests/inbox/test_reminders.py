"""The same invoice in two messages, and an inbox that is renamed."""

import pytest

from lazy_dagster import AtLeastOnce, AtMostOnce, Step
from lazy_dagster.inbox import Folder, Inbox, Message
from lazy_dagster.runtime import pending
from tests.inbox.mail import KNOWN, POLICY, mail, states


def invoice(message: Message) -> tuple[str, int]:
    number, amount = message.text.split()
    return number, int(amount)


def number_of(invoice: tuple[str, int]) -> str:
    return invoice[0]


@pytest.fixture
def payables(desk):
    log = str(desk.log)

    def pay(invoice: tuple[str, int]) -> None:
        with open(log, "a") as file:
            print(*invoice, file=file)

    def build(effect, name="payables", **options):
        mailbox = Folder(desk.folder, quiet=0)
        step = Step(pay, effect=effect)
        return Inbox(name, invoice, step, mailbox=mailbox, policy=POLICY, **options)

    return build


def bill(subject, text="INV-1 100", **options):
    return mail(subject, rest=f"\n{text}\n", **options)


@pytest.mark.parametrize(("verdict", "payments"), [("same", 1), ("different", 2)])
def test_a_reminder_waits_for_a_person(desk, payables, registry, verdict, payments):
    inbox = payables(AtMostOnce())
    desk.drop(bill("Invoice"), bill("Reminder"), bill("Next", "INV-2 100"))
    first, reminder, _ = inbox.drain(registry)

    assert states(inbox, registry) == ["done", "paused", "done"]
    assert first.key in inbox.statuses(registry)[1].reason
    assert (inbox.drain(registry), desk.handled) == ([], ["INV-1 100", "INV-2 100"])

    (wait,) = reminder.pending
    assert wait.kind == "duplicate"
    wait.settle(verdict, by="ops")
    inbox.drain(registry)
    assert (states(inbox, registry), desk.handled.count("INV-1 100")) == (["done"] * 3, payments)


def test_a_business_id_needs_a_person_only_for_another_amount(desk, payables, registry):
    inbox = payables(AtMostOnce("payment", once_per=number_of))
    desk.drop(bill("Invoice"), bill("Reminder"), bill("With interest", "INV-1 105"))
    inbox.drain(registry)

    assert (states(inbox, registry), desk.handled) == (["done", "done", "paused"], ["INV-1 100"])
    assert [wait.kind for wait in pending(registry)] == ["changed"]


def test_an_effect_that_may_be_repeated_is_sent_for_each_message(desk, payables, registry):
    desk.drop(bill("Invoice"), bill("Reminder"))
    payables(AtLeastOnce()).drain(registry)
    assert desk.handled == ["INV-1 100"] * 2


def test_an_effect_without_arguments_is_sent_for_each_message(desk, registry):
    log = str(desk.log)

    def ring() -> None:
        with open(log, "a") as file:
            print("ring", file=file)

    inbox = desk.inbox(Step(ring, effect=AtMostOnce()))
    desk.drop(mail("a"), mail("b"))
    inbox.drain(registry)
    assert desk.handled == ["ring", "a", "ring", "b"]


@pytest.mark.parametrize("mail_is_archived", [False, True])
def test_a_renamed_inbox_takes_over_its_messages(desk, payables, registry, mail_is_archived):
    old, new = payables(AtMostOnce()), payables(AtMostOnce(), "bills", was="payables")
    desk.drop(bill("Invoice"), bill("Queued", "INV-2 5", sender=KNOWN), bill("Spam", dmarc="fail"))
    old.drain(registry)[1].pending[0].approve(by="ops")
    desk.drop(bill("Stored", "INV-3 7"))
    old.collect(registry)
    assert new.statuses(registry) == old.statuses(registry)

    for file in desk.folder.iterdir() if mail_is_archived else ():
        file.unlink()
    assert len(new.drain(registry)) == 2
    assert states(new, registry) == ["done", "done", "rejected", "done"]

    (desk.folder / "reminder.eml").write_bytes(bill("Reminder"))
    (reminder,) = new.drain(registry, limit=1)
    assert [wait.kind for wait in reminder.pending] == ["duplicate"]
    assert sorted(desk.handled) == ["INV-1 100", "INV-2 5", "INV-3 7"]
