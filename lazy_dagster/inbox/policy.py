"""Who may set an inbox's plan to work."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from pydantic import BaseModel

from lazy_dagster.inbox.headers import ADDRESS, Headers, Sender
from lazy_dagster.inbox.message import Delivery
from lazy_dagster.plan.policies import Duration, seconds

Action = Literal["allow", "queue", "reject"]


class Screening(BaseModel, frozen=True):
    """What a policy decided about a message, and why."""

    action: Action
    reason: str
    sender: Sender


@dataclass(frozen=True, kw_only=True)
class InboxPolicy:
    """Allows a message, queues it for a person's approval, or rejects it, which is the default.

    `receivers` names your own mail servers, as they sign `Authentication-Results`, or is
    `["microsoft365"]`, which signs with no name. `allow`, `queue` and `reject` list the senders
    that those verify, as "a@b.example", "@b.example" or "*"; the closest match decides. Other mail
    is `unverified`, and can never be allowed.

    Genuine mail can be sent again by anyone who holds a copy. So a message is queued instead of
    allowed if it is dated over `max_age` from its arrival, or is to none of `addressed_to`.
    """

    receivers: Collection[str] = ()
    allow: Collection[str] = ()
    queue: Collection[str] = ()
    reject: Collection[str] = ()
    unverified: Literal["queue", "reject"] = "reject"
    addressed_to: Collection[str] = ()
    max_age: Duration = timedelta(days=7)

    def __post_init__(self) -> None:
        for name in ("receivers", "allow", "queue", "reject", "addressed_to"):
            given = getattr(self, name)
            if isinstance(given, str) or not all(given):
                raise ValueError(f"{name} is a list of names, not {given!r}.")
            vars(self)[name] = frozenset(entry.lower() for entry in given)
        for entry in (*self.allow, *self.queue, *self.reject):
            address = f"anyone{entry}" if entry.startswith("@") else entry
            if entry != "*" and ("*" in entry or not ADDRESS.fullmatch(address)):
                raise ValueError(f'A sender is "a@b.example", "@b.example" or "*", not {entry!r}.')
        if (self.allow or self.queue) and not self.receivers:
            raise ValueError("A From header proves nothing. Name your mail server in receivers=.")
        if self.unverified not in ("queue", "reject"):
            raise ValueError(f'unverified is "queue" or "reject", not {self.unverified!r}.')

    def screen(self, delivery: Delivery) -> Screening:
        """Decide from the headers alone. A subclass may override this."""
        headers = Headers(delivery.head)
        sender = headers.sender(self.receivers)
        action, reason = self._by_sender(sender)
        if delivery.raw is None:
            action, reason = "reject", "it is over the size limit"
        elif action == "allow" and (doubt := self._doubt(delivery, headers)):
            action, reason = "queue", doubt
        return Screening(action=action, reason=reason, sender=sender)

    def _by_sender(self, sender: Sender) -> tuple[Action, str]:
        address = sender.address
        if not sender.verified:
            claim = f"it is from {address}" if address else "it has one plain sender"
            return self.unverified, f"no trusted receiver confirms that {claim}"
        lists: dict[Action, Collection[str]]
        lists = {"reject": self.reject, "queue": self.queue, "allow": self.allow}
        for entry in (address, address[address.index("@") :], "*"):
            for action, listed in lists.items():
                if entry in listed:
                    return action, f"{address} is on the {action} list"
        return "reject", f"{address} is on no list"

    def _doubt(self, delivery: Delivery, headers: Headers) -> str | None:
        if delivery.repeats:
            return f"it may be another copy of {delivery.repeats}"
        sent = headers.date()
        if sent is None or abs(seconds(delivery.received_at - sent)) > seconds(self.max_age):
            return "its date is missing, or far from when it was received"
        if self.addressed_to and headers.recipients().isdisjoint(self.addressed_to):
            return "it is addressed to someone else"
        return None
