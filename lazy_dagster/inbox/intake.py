"""Take new mail into the registry, each message once, as the input of a key.

The key is committed before its receipt. After a crash between the two the message is read again
and found to be a duplicate, so nothing is lost and nothing repeated.
"""

import logging
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from lazy_dagster.inbox.headers import Headers, split
from lazy_dagster.inbox.identity import Identity
from lazy_dagster.inbox.mailbox import Item, Mailbox
from lazy_dagster.inbox.message import Delivery
from lazy_dagster.journal import passes
from lazy_dagster.registry import Registry
from lazy_dagster.registry.faults import crash_point
from lazy_dagster.runtime import Request

READ_AGAIN_AFTER = 600.0
RECEIPTS, UNREADABLE = "{}/mailbox/receipts", "{}/mailbox/unreadable"


@dataclass(frozen=True)
class Intake:
    plan: str
    mailbox: Mailbox
    receivers: Collection[str]
    max_bytes: int
    was: str | None

    def collect(self, request: Request, limit: int, within: float) -> None:
        """Take up to `limit` messages. The caller holds the inbox's lock."""
        registry = request.registry
        deadline = time.monotonic() + within
        while limit > 0 and time.monotonic() < deadline:
            with self.mailbox.open() as items:
                for item in self._new(registry, items)[:limit]:
                    limit -= 1
                    raw = self._read(registry, item, request.log)
                    if raw is None:
                        break  # The failure may have cost the connection.
                    key = self._store(request, raw)
                    crash_point("inbox.stored")
                    registry.publish(RECEIPTS.format(self.plan), key, partition=item.receipt)
                    if time.monotonic() >= deadline:
                        return
                else:
                    return

    def _new(self, registry: Registry, items: Iterable[Item]) -> list[Item]:
        by_receipt = {item.receipt: item for item in items}
        names = [RECEIPTS.format(plan) for plan in (self.plan, self.was) if plan]
        taken = {receipt for name in names for receipt in registry.heads(name, by_receipt)}
        new = [receipt for receipt in by_receipt if receipt not in taken]
        failures = registry.heads(UNREADABLE.format(self.plan), new)
        failed_at = {receipt: registry.get(head.ref)["at"] for receipt, head in failures.items()}
        ready = [r for r in new if failed_at.get(r, 0) + READ_AGAIN_AFTER <= time.time()]
        return [by_receipt[receipt] for receipt in sorted(ready, key=failed_at.__contains__)]

    def _read(self, registry: Registry, item: Item, log: logging.Logger) -> bytes | None:
        try:
            return item.read(self.max_bytes + 1)
        except Exception as error:
            log.error("%s: %s is left for later: %s", self.plan, item.receipt, error)
            failure = {"at": time.time(), "reason": str(error)}
            registry.publish(UNREADABLE.format(self.plan), failure, partition=item.receipt)
            return None

    def _store(self, request: Request, raw: bytes) -> str:
        registry = request.registry
        head, body = split(raw)
        headers = Headers(head)
        identity = Identity.of(headers, body, self.receivers)
        earlier = self._namesakes(registry, identity, headers)
        if original := identity.duplicates(earlier):
            return earlier[original]
        repeated = identity.repeats(earlier)
        delivery = Delivery(
            head=head,
            raw=registry.put(raw, as_=bytes) if len(raw) <= self.max_bytes else None,
            received_at=datetime.now(UTC),
            repeats=earlier[repeated] if repeated else None,
        )
        request.enqueue(*request.open([identity.key], input=delivery))
        return identity.key

    def _namesakes(
        self, registry: Registry, identity: Identity, headers: Headers
    ) -> dict[Identity, str]:
        """The keys of earlier messages of this name, by what each would be taken for today."""
        found: dict[Identity, str] = {}
        for name in sorted(identity.names(headers)):
            for key in passes.keys_between(registry, self.plan, name, f"{name}z"):
                if len(parts := key.split("-")) != 3:
                    continue
                stored = Identity(*parts)
                may_match = identity.proof == "v" or identity.content == stored.content
                if stored.proof == "u" and may_match:
                    first = passes.numbered(registry, self.plan, key, 1)
                    assert first and first.input, "every message is stored as an input"
                    head = Headers(registry.get(first.input, as_=Delivery).head)
                    stored = Identity.of_content(head, stored.content, self.receivers)
                if stored.name == identity.name:
                    found.setdefault(stored, key)
        return found
