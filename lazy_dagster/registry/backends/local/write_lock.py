"""The file lock at which writers take turns, and which they give up on if its holder is suspended.

Holders write a new mark into the file about twice a second. So the mark keeps changing through a
long transaction and along a long queue, and stops changing only if the holder is suspended.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from lazy_dagster.registry.backends.heartbeat import INTERVAL, SHORTEST_PATIENCE, Heartbeat
from lazy_dagster.registry.errors import RegistryError

POLL = 0.0007
"""Waiters poll, as `flock` has no timeout. A pause that grew would starve the longest waiter."""
_FIRST_PAUSES = (0.00001, 0.00001)  # Most turns are far shorter than `POLL`.


class Suspended(RegistryError):
    """A process holds a lock that cannot be taken over, and sent no heartbeat for the lease."""

    @classmethod
    def holder_of(cls, path: str, seconds: float, byte: int = 0) -> "Suspended":
        return cls(
            f"{_holder(path, byte)} holds {path} and has shown no sign of life for {seconds:g} "
            "seconds. It is probably suspended. Resume it or end it, then try again."
        )


class WriteLock:
    """The lock file at `path`. It keeps threads apart as well as processes."""

    def __init__(self, path: str, lease: float) -> None:
        self._path, self._patience = path, max(lease, SHORTEST_PATIENCE)
        self._heartbeat, self._marked_at = Heartbeat(), 0.0
        # Kept between waits, so that threads which queue here do not each wait a whole lease.
        self._last_mark, self._silence = b"", 0.0

    @contextmanager
    def held(self, file: IO[bytes], wait: bool = True) -> Iterator[None]:
        """Lock a file from `open`. Raises `Suspended` or, without `wait`, `BlockingIOError`."""
        try:
            self._acquire(file, wait)
            if time.monotonic() > self._marked_at + INTERVAL:  # A write costs more than the lock.
                self._mark()
            if wait:  # Otherwise this may be the garbage collector, which must start no thread.
                self._heartbeat.start(self._mark)
            try:
                yield
            finally:
                self._heartbeat.stop()
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)

    def check_holder(self) -> None:
        """Call this after each `INTERVAL` of waiting. Raises `Suspended` after a silent lease."""
        with self.open() as file:
            mark = os.pread(file.fileno(), 8, 0)
        # Silence is counted in waits and not by the clock, as this process may be stopped too.
        self._silence = self._silence + INTERVAL if mark == self._last_mark else 0
        self._last_mark = mark
        if self._silence >= self._patience:
            raise Suspended.holder_of(self._path, self._silence)

    def open(self) -> IO[bytes]:
        """The lock file, for one thread at a time. A fork must not inherit it."""
        return open(self._path, "a+b", buffering=0)

    def _acquire(self, file: IO[bytes], wait: bool) -> None:
        checked_at, pauses = time.monotonic(), iter(_FIRST_PAUSES)
        while True:
            try:
                return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if not wait:
                    raise
            time.sleep(next(pauses, POLL))
            if time.monotonic() > checked_at + INTERVAL:
                self.check_holder()
                checked_at = time.monotonic()

    def _mark(self) -> None:
        self._marked_at = time.monotonic()
        # A full disk must not keep gc from making room.
        with suppress(OSError), open(self._path, "r+b") as file:
            file.write(os.urandom(8))


def _holder(path: str, byte: int) -> str:
    """The process that has locked this byte of the file, if the kernel tells, as Linux does."""
    with suppress(OSError), open("/proc/locks") as table:
        for *_, pid, file, first, last in (line.split() for line in table if "->" not in line):
            covers = int(first) <= byte and (last == "EOF" or byte <= int(last))
            if covers and pid != "0" and file.endswith(f":{os.stat(path).st_ino}"):
                return f"Process {pid}"
    return "One of the processes that `lsof` lists for it"
