"""Mail as a plan's input: each message is a key of its own, behind a policy that denies by default.

A `mailbox` lists mail, `intake` stores each new message once, and `inbox` runs it through `policy`.
"""

from lazy_dagster.inbox.folder import Folder
from lazy_dagster.inbox.headers import Sender
from lazy_dagster.inbox.imap import Imap
from lazy_dagster.inbox.inbox import Inbox
from lazy_dagster.inbox.lifecycle import Status
from lazy_dagster.inbox.mailbox import Item, Mailbox, MailboxError
from lazy_dagster.inbox.message import Attachment, Delivery, Message
from lazy_dagster.inbox.policy import InboxPolicy, Screening

__all__ = [
    "Attachment",
    "Delivery",
    "Folder",
    "Imap",
    "Inbox",
    "InboxPolicy",
    "Item",
    "Mailbox",
    "MailboxError",
    "Message",
    "Screening",
    "Sender",
    "Status",
]
