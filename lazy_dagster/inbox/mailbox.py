"""What an inbox needs of a place that holds mail. It only ever reads."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol


class MailboxError(Exception):
    """A mailbox cannot be opened, or a message in it cannot be read."""


class Item(NamedTuple):
    """A message where it lies. `read(n)` gives its first `n` bytes, in RFC 5322 form.

    `receipt` names the place, and must never come to name another message. One message may come
    under many receipts. A receipt is stored as plain text of at most 2,000 bytes.
    """

    receipt: str
    read: Callable[[int], bytes]


class Mailbox(Protocol):
    """A source of mail."""

    def open(self) -> AbstractContextManager[Iterable[Item]]:
        """Every message that is there, oldest first, readable until the block ends."""
