"""The key of a message: `<sender and id>-<content>-<v if verified, else u>`.

A message is a duplicate only of one with the same sender, id and content, and a verified message
only of a verified one. So no forgery can take the place of another's mail, whichever comes first.
"""

import json
from collections.abc import Collection, Iterable
from typing import NamedTuple, Self

from blake3 import blake3

from lazy_dagster.inbox.headers import Headers

# All that steps can see. Servers add other headers, which differ from one delivery to the next.
_CONTENT = (
    *("From", "To", "Cc", "Subject", "Date"),
    *("Content-Type", "Content-Transfer-Encoding", "Content-Disposition"),
)


class Identity(NamedTuple):
    name: str
    content: str
    proof: str

    @classmethod
    def of(cls, headers: Headers, body: bytes, receivers: Collection[str]) -> Self:
        lines = body.replace(b"\r\n", b"\n").rstrip(b"\n")
        content = _digest([*map(headers.all, _CONTENT), blake3(lines).hexdigest()])
        return cls.of_content(headers, content, receivers)

    @classmethod
    def of_content(cls, headers: Headers, content: str, receivers: Collection[str]) -> Self:
        sender = headers.sender(receivers)
        proof = "v" if sender.verified else "u"
        return cls(_name(sender.address, headers, content), content, proof)

    def names(self, headers: Headers) -> set[str]:
        """The names that a stored copy may have: its own, and the one of an unread `From`."""
        return {self.name, _name("", headers, self.content)}

    @property
    def key(self) -> str:
        return "-".join(self)

    def duplicates(self, earlier: Collection["Identity"]) -> "Identity | None":
        """The earlier message that makes this one needless."""
        return next((same for same in (self, self._replace(proof="v")) if same in earlier), None)

    def repeats(self, earlier: Iterable["Identity"]) -> "Identity | None":
        """An earlier message of this name that may have been acted on as if it were this one."""
        alike = (other for other in earlier if other.proof == "v" or other.content == self.content)
        return next(alike, None)


def _name(address: str, headers: Headers, content: str) -> str:
    return _digest([address, headers.first("Message-ID") or content])


def _digest(value: object) -> str:
    return blake3(json.dumps(value).encode()).hexdigest(8)
