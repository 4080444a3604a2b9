"""A message as it is stored, and as a plan's steps see it."""

import email.policy
from collections.abc import Iterator
from datetime import datetime
from email.message import EmailMessage
from functools import cache
from typing import Any

from pydantic import BaseModel, Field

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.inbox.headers import MAX_HEAD, Headers, Sender
from lazy_dagster.registry import Registry

MAX_PARTS = 1_000
MAX_DEPTH = 20
MAX_PARSED_HEADER = 4_000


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
    raw = registry.get(delivery.raw, as_=bytes)
    # Left to itself, the library parses a header anew each time that it looks at it.
    policy = email.policy.default.clone(header_factory=cache(email.policy.default.header_factory))
    mail = email.message_from_bytes(raw, _Part, policy=policy)
    bodies = [part for kind in ("plain", "html") if (part := mail.get_body([kind])) is not None]
    headers = Headers(delivery.head)
    return Message(
        id=headers.first("Message-ID"),
        sender=sender.address,
        verified=sender.verified,
        to=", ".join(headers.all("To")),
        cc=", ".join(headers.all("Cc")),
        subject=str(mail["Subject"] or ""),
        date=headers.date(),
        text=_text(bodies[0]) if bodies else "",
        attachments=tuple(_attach(part, registry) for part in _leaves(mail) if part not in bodies),
    )


class _Part(EmailMessage):
    """Stops the parser at the limits, past which its time grows faster than the message."""

    def __init__(self, policy: Any = None) -> None:
        super().__init__(policy)
        self.root, self.depth, self.parts, self.characters = self, 0, 1, 0

    def attach(self, payload: Any) -> None:
        payload.root, payload.depth = self.root, self.depth + 1
        self.root.parts += 1
        if self.root.parts > MAX_PARTS or payload.depth > MAX_DEPTH:
            raise ValueError(f"a message has at most {MAX_PARTS:,} parts, {MAX_DEPTH} deep")
        super().attach(payload)

    def set_raw(self, name: str, value: str) -> None:
        self.root.characters += len(name) + len(value)
        if self.root.characters > MAX_HEAD:
            raise ValueError(f"a message has at most {MAX_HEAD:,} characters of headers")
        if len(value) > MAX_PARSED_HEADER and name.lower().startswith(("content-", "subject")):
            raise ValueError(f"the header {name!r:.40} has over {MAX_PARSED_HEADER:,} characters")
        super().set_raw(name, value)


def _text(part: Any) -> str:
    content: bytes = part.get_payload(decode=True)
    return content.decode(part.get_content_charset("utf-8"), "replace").replace("\r\n", "\n")


def _leaves(part: Any) -> Iterator[Any]:
    if part.get_content_maintype() == "multipart" and part.is_multipart():
        for inner in part.iter_parts():
            yield from _leaves(inner)
    else:
        yield part


def _attach(part: Any, registry: Registry) -> Attachment:
    # A forwarded message has been parsed into parts of its own.
    enclosed = part.is_multipart()
    content = (
        b"".join(map(bytes, part.get_payload())) if enclosed else part.get_payload(decode=True)
    )
    return Attachment(
        name=part.get_filename(""),
        content_type=part.get_content_type(),
        size=len(content),
        content=registry.put(content, as_=bytes),
    )
