"""A folder with one file for each message."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial
from urllib.parse import quote

from lazy_dagster.inbox.mailbox import Item, MailboxError
from lazy_dagster.plan.policies import Duration, seconds
from lazy_dagster.runtime import files


@dataclass(frozen=True)
class Folder:
    """The files in `path` that match `pattern`. Links are not followed, and nothing is moved.

    A file is taken once it has not changed for `quiet` and is not open for writing on this host.
    """

    path: str | os.PathLike[str]
    pattern: str = "*.eml"
    quiet: Duration = files.QUIET_SECONDS

    @contextmanager
    def open(self) -> Iterator[list[Item]]:
        try:
            with os.scandir(self.path) as entries:
                named = [entry for entry in entries if fnmatch(entry.name, self.pattern)]
        except OSError as error:
            raise MailboxError(f"The mail folder cannot be listed: {error}") from error
        writers, found = files.Writers(), []
        for entry in named:
            with suppress(FileNotFoundError):  # Its owner may tidy up at any time.
                if entry.is_symlink() or not entry.is_file():
                    continue
                stamp = files.stamp(entry.path)
                if stamp and files.is_complete(entry.path, seconds(self.quiet), None, writers):
                    receipt = f"file:{quote(os.fsencode(entry.name))}:{stamp}"
                    item = Item(receipt, partial(_read, entry.path, stamp))
                    found.append((entry.stat().st_mtime_ns, receipt, item))
        yield [item for *_, item in sorted(found)]


def _read(path: str, stamp: str, limit: int) -> bytes:
    with open(path, "rb") as file:
        content = file.read(limit)
    if files.stamp(path) != stamp:
        raise MailboxError(f"{path} changed while it was being read.")
    return content
