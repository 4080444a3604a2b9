import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from email.message import EmailMessage
from itertools import count

import pytest

from lazy_dagster import Context, Registry
from lazy_dagster.inbox import Delivery, Folder, Inbox, Item, MailboxError, Message, intake
from lazy_dagster.inbox.headers import split
from lazy_dagster.recipes import Router
from lazy_dagster.registry import faults
from lazy_dagster.runtime import pending
from lazy_dagster.testing.agents import MockAgent
from tests.inbox.mail import KNOWN, POLICY, TODAY, TRUSTED, Desk, mail, states

SEPARATE_CHECK = "Authentication-Results: mx.example; spf=pass\n"


def test_each_message_has_its_own_key_input_and_lifecycle(desk, registry, tmp_path):
    annex = tmp_path / "annex"

    def vet(message: Message, ctx: Context) -> str:
        if message.subject == "bad":
            raise ValueError("no such account")
        return ctx.wait_for_file(annex, quiet=0).name if message.subject == "slow" else "fine"

    inbox = desk.inbox(vet)
    desk.drop(mail("bad"), mail("ask", KNOWN), mail("slow"), mail("spam", dmarc="fail"), mail("ok"))
    inbox.collect(registry)
    assert states(inbox, registry) == ["received"] * 5
    inbox.drain(registry)

    bad, ask, _, spam, _ = inbox.statuses(registry)
    assert states(inbox, registry) == ["failed", "queued", "paused", "rejected", "done"]
    assert "no such account" in bad.reason
    assert ask.reason == f"{KNOWN} is on the queue list"
    assert spam.reason == f"no trusted receiver confirms that it is from {TRUSTED}"
    assert (desk.handled, inbox.drain(registry)) == (["ok"], [])

    for file in desk.folder.iterdir():
        file.unlink()
    registry.gc(grace=0)
    annex.write_text("here")
    (request,) = pending(registry, "desk", ask.key)
    assert registry.get(request.covers["message"], as_=Message).subject == "ask"
    request.approve(by="ops")
    inbox.drain(registry)
    assert sorted(desk.handled) == ["ask", "ok", "slow"]
    assert desk.inbox().run(bad.key, registry=registry, mode="resume").status == "done"
    assert states(inbox, registry) == ["done", "done", "done", "rejected", "done"]


def test_triage_hands_the_message_to_one_specialist(desk, registry):
    team = {name: MockAgent([name]) for name in ("research", "calendar", "reply")}
    triage = MockAgent(["research"])
    inbox = desk.inbox(Router("front", triage=triage, specialists=team))
    desk.drop(mail("spam", dmarc="fail"), mail("ask", KNOWN), mail("Why did the franc jump?"))
    inbox.drain(registry)

    triage.assert_call_count(1)
    assert [len(agent.calls) for agent in team.values()] == [1, 0, 0]
    assert json.loads(team["research"].calls[0])["subject"] == "Why did the franc jump?"


def test_a_no_or_a_stricter_policy_ends_a_queued_message(desk, registry):
    inbox = desk.inbox()
    desk.drop(mail("a", KNOWN), mail("b", KNOWN))
    first, second = inbox.drain(registry)
    first.pending[0].reject(by="ops")
    inbox.drain(registry)
    second.pending[0].approve(by="ops")
    desk.inbox(policy=replace(POLICY, queue=[])).drain(registry)
    assert (states(inbox, registry), desk.handled) == (["rejected", "rejected"], [])


def test_the_command_lists_and_approves_a_queued_message(desk, registry):
    def command(*words):
        program = [sys.executable, "-c", "from lazy_dagster.cli import main; main()", *words]
        env = {**os.environ, "LAZY_DAGSTER_HOME": registry.location, "COLUMNS": "300"}
        return subprocess.check_output(program, env=env, cwd=desk.folder, text=True)

    inbox = desk.inbox()
    desk.drop(mail("New prices", KNOWN))
    (result,) = inbox.drain(registry)
    assert result.key in command("pending")
    assert "New prices" in command("pending", "desk", result.key)
    command("approve", "desk", result.key, "--yes", "--by", "ops")
    inbox.drain(registry)
    assert desk.handled == ["New prices"]


@pytest.mark.parametrize("id", ["1", ""])
def test_a_redelivery_runs_nothing(desk, registry, id):
    inbox = desk.inbox()
    desk.drop(mail("pay", id=id))
    inbox.drain(registry)
    desk.drop(
        mail("pay", id=id, above="Received: by another route\n"),
        mail("pay", id=id).replace(b"\r\n", b"\n"),
        mail("pay", id=id, dmarc="temperror"),
    )
    assert inbox.drain(registry) == []
    assert (states(inbox, registry), desk.handled) == (["done"], ["pay"])


@pytest.mark.parametrize("forgery_first", [True, False])
@pytest.mark.parametrize(
    "forgery", [mail("fake", id="1", dmarc="fail"), mail("fake", KNOWN, id="1")]
)
def test_a_forged_id_neither_suppresses_nor_replaces(desk, registry, forgery, forgery_first):
    inbox, real = desk.inbox(), mail("real", id="1")
    for raw in (forgery, real) if forgery_first else (real, forgery):
        desk.drop(raw)
        inbox.drain(registry)
    assert (len(inbox.statuses(registry)), desk.handled) == (2, ["real"])


def test_a_forged_id_does_not_suppress_unverified_mail_either(desk, registry):
    inbox = desk.inbox(policy=replace(POLICY, unverified="queue"))
    desk.drop(mail("fake", id="1", dmarc="none"), mail("real", id="1", dmarc="none"))
    assert [result["message"].subject for result in inbox.drain(registry)] == ["fake", "real"]


@pytest.mark.parametrize("earlier", [mail("pay 5", id="1"), mail("pay 50", id="1", dmarc="none")])
def test_what_may_be_a_second_copy_is_neither_run_nor_lost(desk, registry, earlier):
    inbox = desk.inbox()
    desk.drop(earlier, mail("pay 50", id="1"))
    inbox.drain(registry)
    first, second = inbox.statuses(registry)
    assert (second.state, second.reason) == ("queued", f"it may be another copy of {first.key}")


@pytest.mark.parametrize(
    ("raw", "receivers", "key"),
    [
        (
            mail("pay", f"Desk, Treasury <{TRUSTED}>"),
            ["mx.example"],
            "0f807ba4e3ea02a9-209fabe6865e364a-u",
        ),
        (
            mail("pay", f"Desk, Treasury <{TRUSTED}>", id=""),
            ["mx.example"],
            "1722036d3546ef1d-209fabe6865e364a-u",
        ),
        (mail("pay", above=SEPARATE_CHECK), ["mx.example"], "b77688186b564553-f056227660010974-u"),
        (
            mail("pay").replace(b"mx.example;", b"spf=pass;"),
            ["microsoft365"],
            "b77688186b564553-f056227660010974-u",
        ),
    ],
    ids=["odd name", "odd name and no id", "several headers", "Microsoft 365"],
)
def test_a_message_keeps_its_key_when_its_sender_becomes_verifiable(
    desk, registry, raw, receivers, key
):
    """Each key is the one that version 0.1.0 gave, which could not verify these senders."""
    raw = raw.replace(TODAY.encode(), b"Thu, 15 Jan 2015 10:30:00 +0100")
    inbox = desk.inbox(policy=replace(POLICY, receivers=receivers))
    stored = Delivery(head=split(raw)[0], raw=registry.put(raw), received_at=datetime.now(UTC))
    inbox.run(key, input=stored, registry=registry)
    desk.drop(raw, b"Received: from localhost by mx.example with LMTP\r\n" + raw)
    assert inbox.drain(registry) == []
    assert [status.key for status in inbox.statuses(registry)] == [key]
    assert {registry.get(h.ref) for h in registry.heads("desk/mailbox/receipts").values()} == {key}

    if b"Message-ID" in raw:
        desk.drop(raw + b"A footer.")
        inbox.drain(registry)
        assert inbox.statuses(registry)[1].reason == f"it may be another copy of {key}"


def nested(depth):
    part = "Content-Type: multipart/mixed; boundary=b{0}\n\n--b{0}\n"
    return "".join(map(part.format, range(depth))) + "\nHello.\n"


@pytest.mark.parametrize(
    ("raw", "state", "reason"),
    [
        (bytes(range(256)), "rejected", "one plain sender"),
        (b"A" * 400_000, "rejected", "one plain sender"),
        (mail("big", rest="\n" + "x" * 600_000), "rejected", "size limit"),
        (mail("deep", rest=nested(2_000)), "failed", "20 deep"),
        (mail("wide", rest=nested(1) + "--b0\n\nx\n" * 2_000), "failed", "1,000 parts"),
        (mail("long", rest=f"Content-Type: a/b{';' * 50_000}\n\n"), "failed", "4,000 characters"),
        (mail("many", rest=nested(1) + f"--b0\nX: {'x' * 999}\n\n" * 300), "failed", "of headers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_bad_message_stops_no_other(desk, registry, raw, state, reason):
    inbox = desk.inbox(max_bytes=500_000)
    desk.drop(raw, mail("good"))
    inbox.drain(registry)
    status = inbox.statuses(registry)[0]
    assert (status.state, desk.handled) == (state, ["good"])
    assert reason in status.reason


def test_a_message_that_kills_its_run_goes_last_and_is_given_up(desk, registry):
    def vet(message: Message) -> str:
        if message.subject == "poison":
            raise KeyboardInterrupt
        return "fine"

    inbox = desk.inbox(vet)
    desk.drop(mail("poison"), mail("good"))
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            inbox.drain(registry)
    assert inbox.drain(registry) == []
    assert (states(inbox, registry), desk.handled) == (["failed", "done"], ["good"])


def test_an_unreadable_message_is_left_for_later(desk, registry, monkeypatch):
    outcomes = [MailboxError("disk fault"), mail("late")]

    def flaky(limit):
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    class Queue:
        @contextmanager
        def open(self):
            yield [Item("1", flaky), Item("2", lambda limit: mail("good"))]

    inbox = desk.inbox(mailbox=Queue())
    inbox.drain(registry)
    inbox.drain(registry)
    assert desk.handled == ["good"]
    assert registry.load("desk/mailbox/unreadable", "1")["reason"] == "disk fault"
    monkeypatch.setattr(intake, "READ_AGAIN_AFTER", 0)
    inbox.drain(registry)
    assert desk.handled == ["good", "late"]


def test_stored_messages_run_while_the_mailbox_is_away(desk, registry):
    inbox = desk.inbox()
    desk.drop(mail("a"))
    inbox.collect(registry)
    desk.folder.rename(desk.folder.with_name("gone"))
    with pytest.raises(MailboxError, match="cannot be listed"):
        inbox.drain(registry)
    assert desk.handled == ["a"]


@pytest.mark.slow
def test_a_crash_at_any_point_loses_and_repeats_nothing(tmp_path, monkeypatch):
    for point in count():
        (root := tmp_path / str(point)).mkdir()
        desk, points = Desk(root), count()
        desk.drop(mail("a"))

        def crash(name, points=points, point=point):
            if next(points) == point:
                raise KeyboardInterrupt

        with Registry(root / "registry") as registry:
            inbox = desk.inbox()
            with monkeypatch.context() as patch:
                patch.setattr(faults, "hook", crash)
                try:
                    inbox.drain(registry)
                except KeyboardInterrupt:
                    pass
                else:
                    break
            inbox.drain(registry)
            assert (states(inbox, registry), desk.handled) == (["done"], ["a"]), point
    assert point > 10


def test_drains_at_the_same_time_share_the_mail(desk, registry):
    inbox, subjects = desk.inbox(), [f"m{n:02}" for n in range(12)]
    desk.drop(*map(mail, subjects))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: inbox.drain(registry, limit=3), range(4)))
    assert desk.handled == subjects


def test_a_folder_skips_links_and_files_still_being_written(desk, registry, tmp_path):
    inbox = desk.inbox()
    (tmp_path / "private").write_bytes(mail("private"))
    (desk.folder / "link.eml").symlink_to(tmp_path / "private")
    (desk.folder / "notes.txt").write_bytes(mail("notes"))
    with open(os.fsencode(desk.folder) + b"/caf\xe9.eml", "wb", buffering=0) as file:
        file.write(mail("slow"))
        assert inbox.drain(registry) == []
    assert desk.inbox(mailbox=Folder(desk.folder, quiet=3600)).drain(registry) == []
    inbox.drain(registry)
    assert desk.handled == ["slow"]


def test_sloppy_mail_is_still_read(desk, registry):
    desk.drop(mail("a", rest="Cc: a@, <, undisclosed:;x\n\nGrüezi"))
    message = desk.inbox().drain(registry)[0]["message"]
    assert (message.cc, message.text) == ("a@, <, undisclosed:;x", "Grüezi")


def test_text_is_decoded_and_an_agent_sees_no_attachment(desk, registry):
    parts, forwarded = EmailMessage(), EmailMessage()
    forwarded["Subject"] = "Earlier"
    parts.set_content("Grüezi\n", charset="latin-1", cte="quoted-printable")
    parts.add_alternative("<p>Grüezi</p>", subtype="html")
    parts.add_attachment(b"\0" * 50_000, "application", "pdf", filename="../ü.pdf")
    parts.add_attachment(forwarded)
    desk.drop(mail("=?utf-8?q?Z=C3=BCrich?= é", id="1", rest=parts.as_string()))
    reader = MockAgent(["read"])
    inbox = Inbox("desk", reader, mailbox=Folder(desk.folder, quiet=0), policy=POLICY)
    message = inbox.drain(registry)[0]["message"]

    assert (message.subject, message.text, message.verified) == ("Zürich é", "Grüezi\n", True)
    pdf, earlier = message.attachments
    assert (pdf.name, registry.get(pdf.content)) == ("../ü.pdf", b"\0" * 50_000)
    assert b"Subject: Earlier" in registry.get(earlier.content)
    assert "ü.pdf" in reader.calls[0]
    assert len(reader.calls[0]) < 1_000
