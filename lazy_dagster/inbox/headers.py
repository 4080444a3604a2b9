"""What a message's headers claim, and which sender they prove. Any bytes may be given."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.parser import HeaderParser
from email.utils import getaddresses, parsedate_to_datetime

from lazy_dagster.inbox.authentication import is_authenticated

MAX_HEAD = 256_000
_MAX_FROM = 2_000
_END_OF_HEAD = re.compile(rb"(?:^|\n)\r?\n")
ADDRESS = re.compile(r"[\w.!#$%&'*+/=?^`{|}~-]{1,64}@[a-z0-9.-]{1,255}", re.ASCII | re.IGNORECASE)
_COMMENT = r"\((?:\\.|[^\\()])*\)"
_QUOTED_TEXT = re.compile(rf'"(?:\\.|[^"\\])*"|{_COMMENT}|=\?[^?\s]*\?[bBqQ]\?[^?]*\?=')
_FROM = re.compile(
    rf"(?P<name>.*)< ?(?P<angled>[^<> ]+) ?>(?: ?{_COMMENT})?|(?P<bare>[^ (]+)(?: ?\([^@]*\))?"
)


@dataclass(frozen=True)
class Sender:
    """The address in `From`, in lower case; empty unless there is exactly one, plainly written.

    It is `verified` if a trusted receiver found that the message comes from its domain.
    """

    address: str
    verified: bool


def split(raw: bytes) -> tuple[str, bytes]:
    """A message's headers as text, and its body."""
    end = _END_OF_HEAD.search(raw, 0, MAX_HEAD)
    cut = end.end() if end else MAX_HEAD
    return raw[:cut].decode(errors="replace"), raw[cut:]


class Headers:
    """Headers as they were written. Nothing in them is decoded, so nothing can hide in a code."""

    def __init__(self, head: str) -> None:
        self._parsed = HeaderParser().parsestr(head)

    def named(self, *names: str) -> list[tuple[str, str]]:
        """The headers with these lower-case names, unfolded, from the top down."""
        found = ((key.lower(), value) for key, value in self._parsed.raw_items())
        return [(k, re.sub(r"[ \t\r\n]+", " ", v).strip(" ")) for k, v in found if k in names]

    def all(self, name: str) -> list[str]:
        return [value for _, value in self.named(name.lower())]

    def first(self, name: str) -> str:
        return next(iter(self.all(name)), "")

    def sender(self, receivers: Collection[str]) -> Sender:
        address = _sole_address(self.all("From"))
        trace = self.named("received", "authentication-results")
        domain = address.rpartition("@")[2]
        return Sender(address, bool(address) and is_authenticated(trace, domain, receivers))

    def recipients(self) -> set[str]:
        """The addresses in the last `To` and `Cc`, which are those that a signature covers."""
        with suppress(RecursionError):
            named = getaddresses(self.all("To")[-1:] + self.all("Cc")[-1:])
            return {address.lower() for _, address in named}
        return set()

    def date(self) -> datetime | None:
        with suppress(ValueError, OverflowError):
            (written,) = self.all("Date")
            sent = parsedate_to_datetime(written)
            return sent if sent.tzinfo else sent.replace(tzinfo=UTC)
        return None


def _sole_address(values: list[str]) -> str:
    """Where parsers could disagree on the address, the receiver may have checked another one."""
    found = len(values) == 1 and len(values[0]) <= _MAX_FROM and _FROM.fullmatch(values[0])
    if not found:
        return ""
    address, name, removed = found["angled"] or found["bare"], found["name"] or "", 1
    while removed:  # Comments nest.
        name, removed = _QUOTED_TEXT.subn(" ", name)
    if '"' in name:  # After a stray quote, parsers disagree on what is quoted.
        name = found["name"]
    # Any display name will do, unless it holds what could be read as another address.
    others = re.sub(rf"(?i)(?<![^ <']){re.escape(address)}(?![^ >'])", "", name)
    if re.search(r"@\s*[\w-]+\s*\.\s*\w", others) or re.search(r"=\?.*\?=", address):
        return ""
    return address.lower() if ADDRESS.fullmatch(address) else ""
