"""Mail as a receiver would hand it over, and an inbox that notes what it handles."""

from datetime import UTC, datetime
from email.utils import format_datetime
from pathlib import Path

from lazy_dagster import AtMostOnce, NotPerformed, Step
from lazy_dagster.inbox import Folder, Inbox, InboxPolicy, Message

TRUSTED, KNOWN = "treasury@bank.example", "sales@vendor.example"
POLICY = InboxPolicy(receivers=["mx.example"], allow=[TRUSTED], queue=["@vendor.example"])
TODAY = format_datetime(datetime.now(UTC))


def mail(
    subject, sender=TRUSTED, *, id=None, dmarc="pass", above="", date=TODAY, rest="\nHello.\n"
):
    domain = sender.rpartition("@")[2].rstrip(">")
    text = (
        f"{above}Authentication-Results: mx.example;\n\tdmarc={dmarc} header.from={domain}\n"
        f"From: {sender}\nTo: desk@firm.example\nDate: {date}\nSubject: {subject}\n"
        + ("" if id == "" else f"Message-ID: <{id or subject}@mail.example>\n")
        + rest
    )
    return text.replace("\n", "\r\n").encode()


class Desk:
    """A mail folder, and a log of the subjects that the inbox's effect has handled."""

    def __init__(self, root):
        self.folder, self.log = Path(root) / "mail", Path(root) / "handled"
        self.folder.mkdir(exist_ok=True)
        self.log.touch()

    def drop(self, *messages):
        for raw in messages:
            (self.folder / f"{len(list(self.folder.iterdir())):04}.eml").write_bytes(raw)

    def inbox(self, *before, **options):
        log = str(self.log)

        def handle(message: Message) -> None:
            with open(log, "a") as file:
                print(message.subject, file=file)

        def was_handled(message: Message) -> bool:
            if message.subject not in Path(log).read_text().splitlines():
                raise NotPerformed
            return True

        options = {"mailbox": Folder(self.folder, quiet=0), "policy": POLICY, **options}
        effect = AtMostOnce(reconcile=was_handled, settles_after=0)
        return Inbox("desk", *before, Step(handle, effect=effect), **options)

    @property
    def handled(self):
        return self.log.read_text().splitlines()


def states(inbox, registry):
    return [status.state for status in inbox.statuses(registry)]
