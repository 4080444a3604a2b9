"""Files as inputs: whether one is complete, and whether its content has changed."""

import glob
import os
import re
import stat
import time
from contextlib import suppress
from functools import cached_property

from blake3 import blake3

from lazy_dagster.journal.checkpoints import Files
from lazy_dagster.registry import Registry

QUIET_SECONDS = 2.0


def absolute(path: str | os.PathLike[str]) -> str:
    """The file to watch. A URL or a pattern is refused, since it would be waited for for ever."""
    given = os.fspath(path)
    full = os.path.abspath(os.path.expanduser(given))
    if re.match(r"[a-z][a-z0-9+]+:/|.*\*", given) and not os.path.exists(full):
        raise ValueError(
            "only one local file can be waited for, not a URL or a pattern. Look for it in the "
            "step, and raise PlanPaused(reason) to be polled."
        )
    return full


def stamp(path: str) -> str | None:
    """Changes whenever the file is written. `None` if there is no such file."""
    try:
        found = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return f"{found.st_size}:{found.st_mtime_ns}:{found.st_ctime_ns}"


def content_hash(path: str, registry: Registry) -> str | None:
    """Keyed like a value's hash, so that an encrypted catalog confirms no guess at the content."""
    digest = blake3()
    try:
        with open(path, "rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return registry.cipher.disguise(digest.hexdigest())


def changed(files: Files, registry: Registry) -> dict[str, str]:
    """The new hash of each file that differs. One that was archived or deleted has not changed."""
    now = {path: content_hash(path, registry) for path in files}
    return {path: found for path, found in now.items() if found and found != files[path][0]}


def unsettled_for(path: str, quiet: float) -> float | None:
    """Seconds until the file has been left alone for `quiet`; `None` if it is absent or empty."""
    try:
        found = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    now = time.time()
    # A sender's clock may run ahead of ours; the change time is always our own.
    written = found.st_mtime if found.st_mtime <= now else found.st_ctime
    return min(max(written + quiet - now, 0.0), quiet) if found.st_size else None


class Writers:
    """The files that processes of this host hold open for writing, where /proc tells."""

    @cached_property
    def _descriptors(self) -> dict[str, list[str]]:
        by_file: dict[str, list[str]] = {}
        for link in glob.iglob("/proc/[0-9]*/fd/*"):
            with suppress(OSError):
                by_file.setdefault(os.readlink(link), []).append(link)
        return by_file

    def hold(self, path: str) -> bool:
        for link in self._descriptors.get(os.path.realpath(path), ()):
            with suppress(OSError):
                if os.lstat(link).st_mode & stat.S_IWUSR:
                    return True
        return False


def is_complete(path: str, quiet: float, marker: str | None, writers: Writers) -> bool:
    """Whether the file exists and nobody is still writing it."""
    if marker is not None:
        return os.path.isfile(path) and os.path.exists(marker)
    return unsettled_for(path, quiet) == 0 and not writers.hold(path)
