import imaplib
import multiprocessing
import os
import signal
import tempfile
import traceback
from itertools import count
from pathlib import Path

import pytest

from lazy_dagster import Registry
from lazy_dagster.inbox import Imap, MailboxError, intake
from lazy_dagster.plan.fingerprint import fingerprint
from lazy_dagster.registry import faults
from tests.inbox.dovecot import ASCII_PASSWORD, PASSWORD, Dovecot
from tests.inbox.mail import Desk, mail, states

services = pytest.mark.services


@pytest.fixture
def server():
    # Not under tmp_path: Dovecot's own users must reach it, and a socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="imap") as root:
        dovecot = Dovecot(Path(root))
        try:
            dovecot.start()
            yield dovecot
        finally:
            dovecot.kill()
            dovecot.issuer.shutdown()
            dovecot.issuer.server_close()


def test_the_password_is_in_no_repr_or_fingerprint():
    def reading(mailbox):
        return fingerprint(lambda: mailbox)

    one, other = (Imap("127.0.0.1", "desk", password) for password in ("hunter2", "changed"))
    assert "hunter2" not in f"{one} {vars(one)}"
    assert reading(one) == reading(other) != reading(Imap("127.0.0.1", "ops", "hunter2"))


@pytest.mark.parametrize("options", [{"security": "none"}, {"folder": "a\r\nb"}, {"folder": "é"}])
def test_plain_text_and_unsendable_folders_are_refused(options):
    with pytest.raises(ValueError, match=r"security is|Give the folder"):
        Imap("127.0.0.1", "desk", "hunter2", **options)


@services
@pytest.mark.parametrize("security", ["tls", "starttls"])
def test_mail_is_read_and_left_as_it_was(server, desk, registry, security, caplog):
    inbox = desk.inbox(mailbox=server.mailbox(lambda: PASSWORD, security), max_bytes=10_000)
    assert inbox.drain(registry) == []
    server.deliver(mail("a"), mail("big", rest="\n" + "x\n" * 10_000), mail("a"), mail("b"))
    inbox.drain(registry)

    assert (states(inbox, registry), desk.handled) == (["done", "rejected", "done"], ["a", "b"])
    with server.client() as client:
        client.select(readonly=True)
        assert client.search(None, "UNSEEN")[1] == [b"1 2 3 4"]
    files = (path for path in Path(registry.location).rglob("*") if path.is_file())
    assert b"w0rd" not in b"".join(map(Path.read_bytes, files)) + caplog.text.encode()


@services
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cafile": None}, "CERTIFICATE_VERIFY_FAILED"),
        ({"cafile": None, "security": "starttls"}, "CERTIFICATE_VERIFY_FAILED"),
        ({"password": "wrong-w0rd"}, "the login failed"),
        ({"password": "w0rd\udce9"}, "the login failed"),
        ({"password": None, "token": lambda: "expired-w0rd"}, "Check the user and the token"),
        ({"folder": 'No "such" folder'}, "Mailbox doesn't exist"),
    ],
)
def test_a_failure_names_its_cause_and_not_the_password(server, options, message):
    with pytest.raises(MailboxError, match=message) as caught, server.mailbox(**options).open():
        pass
    told = traceback.TracebackException.from_exception(caught.value, capture_locals=True)
    told.stack.pop(0)  # This test's own frame.
    assert "w0rd" not in "".join(told.format())


@pytest.mark.parametrize("secrets", [{}, {"token": "text"}, {"password": "a", "token": str}])
def test_a_login_needs_one_password_or_one_source_of_tokens(secrets):
    with pytest.raises(ValueError, match="Give either a password, or token="):
        Imap("127.0.0.1", "desk", **secrets)


@services
@pytest.mark.parametrize("security", ["tls", "starttls"])
def test_each_oauth_2_login_gets_a_new_token(server, desk, registry, security, caplog):
    numbers = count()

    def issue():
        server.tokens.clear()
        server.tokens[token := f"w0rd.{next(numbers)}.{'x' * 2_000}"] = "desk"
        return token

    inbox = desk.inbox(mailbox=server.mailbox(None, security, token=issue))
    for subject in "ab":
        server.deliver(mail(subject))
        inbox.drain(registry)
    assert (desk.handled, next(numbers)) == (["a", "b"], 2)
    assert (server.root / "log").read_text().count("Login: user=<desk>, method=XOAUTH2") == 2
    files = (path for path in Path(registry.location).rglob("*") if path.is_file())
    assert b"w0rd" not in b"".join(map(Path.read_bytes, files)) + caplog.text.encode()

    desk.inbox(mailbox=server.mailbox(security=security)).drain(registry)
    assert len(registry.heads("desk/mailbox/receipts")) == 2  # A password finds the same receipts.


@services
def test_stored_mail_runs_while_no_token_can_be_had(server, desk, registry):
    def issue():
        raise RuntimeError("invalid_grant")

    server.deliver(mail("a"))
    desk.inbox(mailbox=server.mailbox()).collect(registry)
    with pytest.raises(MailboxError, match="gets the token raised RuntimeError"):
        desk.inbox(mailbox=server.mailbox(None, token=issue)).drain(registry)
    assert desk.handled == ["a"]


@services
def test_a_token_is_never_sent_as_a_password(server, monkeypatch):
    monkeypatch.setattr(imaplib.IMAP4, "capability", lambda _: ("OK", [b"IMAP4rev1 AUTH=PLAIN"]))
    mailbox = server.mailbox(None, token=lambda: PASSWORD)
    with pytest.raises(MailboxError, match="offers no OAuth 2 login"), mailbox.open():
        pass


@services
def test_a_server_that_offers_no_sasl_gets_a_plain_login(server, monkeypatch):
    server.deliver(mail("a"))
    monkeypatch.setattr(imaplib.IMAP4, "capability", lambda _: ("OK", [b"IMAP4rev1"]))
    with server.mailbox(ASCII_PASSWORD, user="ops").open() as items:
        assert [item.read(10_000) for item in items] == [mail("a")]


@services
def test_a_renumbered_folder_loses_and_repeats_nothing(server, desk, registry):
    inbox = desk.inbox(mailbox=server.mailbox(folder="To do"))
    for subjects in ("ab", "cba"):  # The new message takes a UID that was seen before.
        with server.client() as client:
            client.delete('"To do"')
            client.create('"To do"')
        server.deliver(*map(mail, subjects), folder='"To do"')
        inbox.drain(registry)
    assert desk.handled == ["a", "b", "c"]
    assert (
        sum(receipt.endswith("UID=1") for receipt in registry.heads("desk/mailbox/receipts")) == 2
    )


@services
def test_a_message_that_the_server_cannot_read_stops_no_other(server, desk, registry, monkeypatch):
    inbox = desk.inbox(mailbox=server.mailbox())
    server.deliver(mail("broken"), mail("good"))
    stored = (path for path in (server.root / "mail").glob("*/*") if path.is_file())
    (file,) = (path for path in stored if b"broken" in path.read_bytes())
    file.chmod(0)
    inbox.drain(registry)
    assert desk.handled == ["good"]

    file.chmod(0o600)
    monkeypatch.setattr(intake, "READ_AGAIN_AFTER", 0)
    inbox.drain(registry)
    assert desk.handled == ["good", "broken"]


def drain_until_killed(root, mailbox, point, times):
    reached = count(1)

    def kill(name):
        if name.startswith(point) and next(reached) == times:
            os.kill(os.getpid(), signal.SIGKILL)

    faults.hook = kill
    Desk(root).inbox(mailbox=mailbox).drain(Registry(root / "registry"), limit=10)


@services
def test_kill_9_loses_and_repeats_nothing(server, desk, registry, tmp_path):
    subjects = [f"m{number:03}" for number in range(150)]
    server.deliver(*map(mail, subjects[:100]), *map(mail, subjects[:5]))
    named = [("inbox.stored", 3), ("effect.claimed", 2), ("effect.performed", 4)]
    for point, times in [*named, *(("", times) for times in (1, 2, 5, 12, 31, 64, 97, 130))]:
        arguments = tmp_path, server.mailbox(), point, times
        child = multiprocessing.get_context("spawn").Process(
            target=drain_until_killed, args=arguments
        )
        child.start()
        child.join()
        assert child.exitcode == -signal.SIGKILL
    assert 0 < len(desk.handled) < 100

    server.deliver(*map(mail, subjects[100:]))
    inbox = desk.inbox(mailbox=server.mailbox())
    inbox.drain(registry, limit=1_000)
    assert sorted(desk.handled) == subjects
    assert states(inbox, registry) == ["done"] * 150


@services
def test_a_server_killed_in_mid_drain_loses_and_repeats_nothing(
    server, desk, registry, monkeypatch
):
    inbox, stored = desk.inbox(mailbox=server.mailbox()), count(1)
    server.deliver(*map(mail, "abcde"))
    with monkeypatch.context() as patch:
        patch.setattr(
            faults, "hook", lambda at: at == "inbox.stored" and next(stored) == 2 and server.kill()
        )
        with pytest.raises(MailboxError, match="could not connect"):
            inbox.drain(registry)
    assert desk.handled == ["a", "b"]

    server.start()
    monkeypatch.setattr(intake, "READ_AGAIN_AFTER", 0)
    inbox.drain(registry)
    assert sorted(desk.handled) == list("abcde")
