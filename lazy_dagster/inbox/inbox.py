"""`Inbox`: a plan that runs once for each message of a mailbox."""

import math
from typing import Unpack

from lazy_dagster.inbox import lifecycle
from lazy_dagster.inbox.headers import Headers
from lazy_dagster.inbox.intake import Intake
from lazy_dagster.inbox.lifecycle import ADMISSION, SCREENING, Status
from lazy_dagster.inbox.mailbox import Mailbox, MailboxError
from lazy_dagster.inbox.message import Attachment, Delivery, Message
from lazy_dagster.inbox.mime import take_apart
from lazy_dagster.inbox.policy import InboxPolicy, Screening
from lazy_dagster.journal import passes
from lazy_dagster.plan import Approval, Route, Step, from_start
from lazy_dagster.plan.nodes import NodeLike
from lazy_dagster.plan.policies import Duration
from lazy_dagster.registry import Registry
from lazy_dagster.registry.registry import default_registry
from lazy_dagster.runtime import Context, Plan, Request, Result, Stop, due
from lazy_dagster.runtime.renaming import carry_over
from lazy_dagster.runtime.request import RequestOptions


class Inbox(Plan):
    """Runs `nodes` on each `Message` that `policy` lets in, with the message as a key of its own.

    The first node gets the message, and later ones may ask for `message`. A queued message waits
    for an approval, for up to `expires`. One of over `max_bytes` is rejected. `was` is the
    inbox's former name, whose messages it takes over.
    """

    keys_are_messages = True
    _intake: Intake

    def __init__(
        self,
        name: str,
        *nodes: NodeLike,
        mailbox: Mailbox,
        policy: InboxPolicy,
        max_bytes: int = 40_000_000,
        expires: Duration | None = None,
        was: str | None = None,
    ) -> None:
        if max_bytes < 1:
            raise ValueError(f"Inbox {name!r} needs max_bytes of 1 or more, not {max_bytes}.")

        def screen(delivery: Delivery) -> Screening:
            """What the policy makes of the message's headers. A rejection ends the pass here."""
            screening = policy.screen(delivery)
            if screening.action == "reject":
                raise Stop(screening.reason)
            return screening

        ask = Approval(ADMISSION, expires=expires, reason="The inbox's policy queued this message.")
        super().__init__(
            name,
            Step(screen, SCREENING),
            Step(_message, "message", inputs={"delivery": from_start, "screening": SCREENING}),
            Route(
                SCREENING,
                {"allow": Step(_allowed, "allowed")},
                by="action",
                default=ask,
                name="admitted",
            ),
            *nodes,
            input=Delivery,
            was=was,
        )
        vars(self)["_intake"] = Intake(name, mailbox, policy.receivers, max_bytes, was)

    def collect(self, registry: Registry, *, limit: int = 100, within: float = math.inf) -> None:
        """Store up to `limit` new messages, for about `within` seconds at most. Nothing runs."""
        if limit < 1:
            raise ValueError(f"limit must be at least 1, not {limit}.")
        lock = registry.catalog.lock(f"inbox intake {self.name}")
        with lock, Request(self, registry, mode="resume") as request:
            carry_over(self.wiring, registry)
            self._intake.collect(request, limit, within)

    def drain(
        self,
        registry: Registry | None = None,
        *,
        limit: int = 100,
        **options: Unpack[RequestOptions],
    ) -> list[Result]:
        """Collect new messages, run them, and resume the earlier ones that can go on.

        A message's failure is in its result and stops no other. A `MailboxError` is raised once the
        stored messages have run. `options` are those of `Request`, such as `resources`.
        """
        registry, outage = registry or default_registry(), None
        try:
            self.collect(registry, limit=limit)
        except MailboxError as error:
            outage = error
        results = []
        lock = registry.catalog.lock(f"inbox drain {self.name}")
        with lock, Request(self, registry, mode="resume", **options) as request:
            for key in lifecycle.runnable(registry, self.name):
                lifecycle.count_start(registry, self.name, key)
                results += request.run_all(request.open([key]))
            results += request.run_all(request.open(wake.key for wake in due(registry, self.name)))
        if outage:
            raise outage
        return results

    def statuses(self, registry: Registry | None = None) -> list[Status]:
        """The status of every message, oldest first."""
        registry = registry or default_registry()
        former = None if passes.has_run(registry, self.name) else self.was
        return lifecycle.statuses(registry, former or self.name)


def _message(delivery: Delivery, screening: Screening, ctx: Context) -> Message:
    """The decoded message."""
    if delivery.raw is None:
        raise ValueError("the message was too large to be stored")
    subject, text, files = take_apart(ctx.registry.get(delivery.raw, as_=bytes))
    headers, put = Headers(delivery.head), ctx.registry.put
    return Message(
        id=headers.first("Message-ID"),
        sender=screening.sender.address,
        verified=screening.sender.verified,
        to=", ".join(headers.all("To")),
        cc=", ".join(headers.all("Cc")),
        subject=subject,
        date=headers.date(),
        text=text,
        attachments=tuple(
            Attachment(name=name, content_type=kind, size=len(data), content=put(data, as_=bytes))
            for name, kind, data in files
        ),
    )


def _allowed(message: Message) -> Message:
    """The message, let in by the policy."""
    return message
