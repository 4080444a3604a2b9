"""Mail as a plan's input: each message is a key of its own, behind a policy that denies by default.

A `mailbox` lists mail, `intake` stores each new message once, and `inbox` runs it through `policy`.
"""

from lazy_dagster._exports import public_names
from lazy_dagster.inbox.folder import Folder as Folder
from lazy_dagster.inbox.headers import Sender as Sender
from lazy_dagster.inbox.imap import Imap as Imap
from lazy_dagster.inbox.inbox import Inbox as Inbox
from lazy_dagster.inbox.lifecycle import Status as Status
from lazy_dagster.inbox.mailbox import (
    Item as Item,
    Mailbox as Mailbox,
    MailboxError as MailboxError,
)
from lazy_dagster.inbox.message import (
    Attachment as Attachment,
    Delivery as Delivery,
    Message as Message,
)
from lazy_dagster.inbox.policy import InboxPolicy as InboxPolicy, Screening as Screening

__all__ = public_names(globals())
