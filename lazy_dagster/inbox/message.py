"""A message as it is stored, and as a plan's steps see it."""

from datetime import datetime

from pydantic import BaseModel, Field

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.inbox.headers import Headers, Sender
from lazy_dagster.inbox.mime import take_apart
from lazy_dagster.registry import Registry


class Delivery(BaseModel, frozen=True):
    """The stored input of a key. `raw` is the whole message, or None if it was too large.

    `repeats` is the key of an earlier message of which this may be another copy.
    """

    head: str
    raw: ArtifactRef[bytes] | None
    received_at: datetime
    repeats: str | None = None


class Attachment(BaseModel, frozen=True):
    """A part beside the text. `name` is the sender's choice: do not use it as a path.

    An agent is shown the name, type and size. A step reads `ctx.registry.get(content)`.
    """

    name: str
    content_type: str
    size: int
    content: ArtifactRef[bytes] = Field(exclude=True)


class Message(BaseModel, frozen=True):
    """A decoded message. `text` is its plain body, else its HTML. `to` and `cc` are as written."""

    id: str
    sender: str
    verified: bool
    to: str
    cc: str
    subject: str
    date: datetime | None
    text: str
    attachments: tuple[Attachment, ...]


def decode(delivery: Delivery, sender: Sender, registry: Registry) -> Message:
    """Parse a stored message, or raise `ValueError` if it is past a limit."""
    if delivery.raw is None:
        raise ValueError("the message was too large to be stored")
    subject, text, files = take_apart(registry.get(delivery.raw, as_=bytes))
    headers = Headers(delivery.head)
    return Message(
        id=headers.first("Message-ID"),
        sender=sender.address,
        verified=sender.verified,
        to=", ".join(headers.all("To")),
        cc=", ".join(headers.all("Cc")),
        subject=subject,
        date=headers.date(),
        text=text,
        attachments=tuple(
            Attachment(
                name=name, content_type=kind, size=len(data), content=registry.put(data, as_=bytes)
            )
            for name, kind, data in files
        ),
    )
