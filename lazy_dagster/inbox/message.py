"""A message as it is stored, and as a plan's steps see it."""

from datetime import datetime

from pydantic import BaseModel, Field

from lazy_dagster.codecs import ArtifactRef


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
