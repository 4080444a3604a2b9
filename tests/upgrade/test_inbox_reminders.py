"""The messages that the released version answered still count."""

from lazy_dagster import AtMostOnce, Step
from lazy_dagster.inbox import Folder, Inbox, InboxPolicy, Message
from tests.upgrade import plans


def inbox(world, name, *nodes, **options):
    policy = InboxPolicy(receivers=["mx.example"], allow=["@bank.example"], queue=["@shop.example"])
    return Inbox(name, *nodes, mailbox=Folder(world.folder, quiet=0), policy=policy, **options)


def test_a_reminder_of_an_answered_message_is_a_duplicate(world, registry):
    old = plans.inbox(world)
    (key,) = (status.key for status in old.statuses(registry) if status.state == "done")
    answered = registry.load("desk/message", key, as_=Message)

    def quoted(message: Message) -> Message:
        return answered if message.subject == "reminder" else message

    reply = Step(old.nodes[-1].target, inputs={"message": "quoted"}, effect=AtMostOnce())
    plans.deliver(world, "reminder", "bank.example")
    plans.deliver(world, "other", "bank.example")
    results = inbox(world, "desk", quoted, reply).drain(registry)

    assert [wait.kind for result in results for wait in result.pending] == ["duplicate"]
    assert world.news() == ["reply other"]


def test_a_renamed_inbox_answers_nothing_again(world, registry):
    renamed = inbox(world, "front", plans.inbox(world).nodes[-1], was="desk")
    assert (renamed.drain(registry), world.news()) == ([], [])
    assert sorted(status.state for status in renamed.statuses(registry)) == ["done", "queued"]
