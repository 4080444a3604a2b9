"""What a message's headers claim, and which sender they prove. Any bytes may be given."""

import email.policy
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.errors import ObsoleteHeaderDefect
from email.parser import HeaderParser
from email.utils import getaddresses, parsedate_to_datetime

from lazy_dagster.inbox.authentication import vouches_for

MAX_HEAD = 256_000
_MAX_FROM = 2_000
_END_OF_HEAD = re.compile(rb"(?:^|\n)\r?\n")
ADDRESS = re.compile(r"[\w.!#$%&'*+/=?^`{|}~-]{1,64}@[a-z0-9.-]{1,255}", re.ASCII | re.IGNORECASE)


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

    def all(self, name: str) -> list[str]:
        """The values of a header, unfolded, from the top down."""
        values = (value for key, value in self._parsed.raw_items() if key.lower() == name.lower())
        return [re.sub(r"[ \t\r\n]+", " ", value).strip(" ") for value in values]

    def first(self, name: str) -> str:
        return next(iter(self.all(name)), "")

    def sender(self, receivers: Collection[str]) -> Sender:
        address = _sole_address(self.all("From"))
        # A receiver writes its verdict above what it was sent. Any copy below may be the sender's.
        verdict = self.first("Authentication-Results")
        domain = address.rpartition("@")[2]
        return Sender(address, bool(address) and vouches_for(verdict, domain, receivers))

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
    if len(values) != 1 or len(values[0]) > _MAX_FROM:
        return ""
    try:
        header = email.policy.default.header_factory("From", values[0])
        (address,) = (one.addr_spec for one in header.addresses)
    except Exception:  # The parser fails in many ways on bad input, and they all mean the same.
        return ""
    if not all(isinstance(defect, ObsoleteHeaderDefect) for defect in header.defects):
        return ""
    plainly = r"{0}|.*<{0}>|{0} \([^()@]*\)".format(re.escape(address))
    return (
        address.lower() if ADDRESS.fullmatch(address) and re.fullmatch(plainly, values[0]) else ""
    )
