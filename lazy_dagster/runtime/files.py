"""Whether a file that a step waits for is complete."""

import glob
import os
import re
import stat
import time
from contextlib import suppress
from functools import cached_property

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
