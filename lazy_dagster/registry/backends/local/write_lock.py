"""The file lock at which writers queue, and which they give up on if its holder is suspended.

Holders write a new mark into the file about twice a second. So the mark keeps changing through a
long transaction and along a long queue, and stops changing only if the holder is suspended.
"""

import fcntl
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from lazy_dagster.registry.backends.heartbeat import INTERVAL, SHORTEST_PATIENCE, Heartbeat
from lazy_dagster.registry.errors import RegistryError

# Most turns are short, and a few tries cost less than the thread that a place in the queue takes.
_PAUSES = (0.0001, 0.0003, 0.001, 0.002, 0.004, 0.008)


class Suspended(RegistryError):
    """A process holds a lock that cannot be taken over, and sent no heartbeat for the lease."""

    @classmethod
    def holder_of(cls, descriptor: int, path: str, seconds: float, byte: int = 0) -> "Suspended":
        pid = _holder(descriptor, byte)
        return cls(
            f"{f'Process {pid}' if pid else 'One of the processes that `lsof` lists for it'} holds "
            f"{path} and has shown no sign of life for {seconds:g} seconds. It is probably "
            "suspended. Resume it or end it, then try again."
        )


class WriteLock:
    """The lock file at `path`. It keeps threads apart as well as processes."""

    def __init__(self, path: str, lease: float) -> None:
        self._path, self._patience = path, max(lease, SHORTEST_PATIENCE)
        self._heartbeat, self._marked_at = Heartbeat(), 0.0
        self._abandoned: list[_Request] = []
        # Kept between waits, so that threads which queue here do not each wait a whole lease.
        self._last_mark, self._silence = b"", 0.0

    @contextmanager
    def held(self, file: IO[bytes], wait: bool = True) -> Iterator[None]:
        """Lock a file from `open`. Raises `Suspended` or, without `wait`, `BlockingIOError`."""
        descriptor = own = file.fileno()
        try:
            if not _try(own):
                if not wait:
                    raise BlockingIOError(self._path)
                if not any(_try(own, after=pause) for pause in _PAUSES):
                    descriptor = self._wait()
            if time.monotonic() > self._marked_at + INTERVAL:  # A write costs more than the lock.
                self._mark()
            if wait:  # Otherwise this may be the garbage collector, which must start no thread.
                self._heartbeat.start(self._mark)
            try:
                yield
            finally:
                self._heartbeat.stop()
        finally:
            fcntl.flock(own, fcntl.LOCK_UN)
            if descriptor != own:
                _release(descriptor)

    def check_holder(self) -> None:
        """Call this after each `INTERVAL` of waiting. Raises `Suspended` after a silent lease."""
        with self.open() as file:
            mark = os.pread(file.fileno(), 8, 0)
            # Silence is counted in waits and not by the clock, as this process may be stopped too.
            self._silence = self._silence + INTERVAL if mark == self._last_mark else 0
            self._last_mark = mark
            if self._silence >= self._patience:
                raise Suspended.holder_of(file.fileno(), self._path, self._silence)

    def open(self) -> IO[bytes]:
        """The lock file, for one thread at a time. A fork must not inherit it."""
        return open(self._path, "a+b", buffering=0)

    def _wait(self) -> int:
        request = self._request()
        try:
            while not request.answered.acquire(timeout=INTERVAL):
                self.check_holder()
        except BaseException:
            request.abandon()
            self._abandoned.append(request)
            raise
        return request.descriptor

    def _request(self) -> "_Request":
        """Reuse an abandoned request if one still waits, so that retries add no threads."""
        with suppress(IndexError):
            while not (request := self._abandoned.pop()).resume():
                pass
            return request
        return _Request(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666))

    def _mark(self) -> None:
        self._marked_at = time.monotonic()
        # A full disk must not keep gc from making room.
        with suppress(OSError), open(self._path, "r+b") as file:
            file.write(os.urandom(8))


class _Request:
    """A place in the kernel's queue. A thread waits there, because `flock` has no timeout."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor, self.answered = descriptor, threading.Lock()
        self._mutex, self._pid = threading.Lock(), os.getpid()
        self._is_wanted, self._is_granted = True, False
        self.answered.acquire()
        try:
            threading.Thread(target=self._wait, name="lazy-dagster-queue", daemon=True).start()
        except RuntimeError:  # Python starts no thread while it exits.
            self._wait()

    def _wait(self) -> None:
        fcntl.flock(self.descriptor, fcntl.LOCK_EX)
        with self._mutex:
            self._is_granted = True
            if not self._is_wanted:
                _release(self.descriptor)
        self.answered.release()

    def abandon(self) -> None:
        with self._mutex:
            self._is_wanted = False
            if self._is_granted:
                _release(self.descriptor)

    def resume(self) -> bool:
        if self._pid != os.getpid():
            return False
        with self._mutex:
            self._is_wanted = not self._is_granted
            return self._is_wanted


def _try(descriptor: int, after: float = 0.0) -> bool:
    if after:
        time.sleep(after)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _release(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing is not enough if a fork has copied it.
    os.close(descriptor)


def _holder(descriptor: int, byte: int) -> int | None:
    """The process that has locked this byte of the file, if the kernel tells, as Linux does."""
    inode = os.fstat(descriptor).st_ino
    with suppress(OSError), open("/proc/locks") as table:
        for *_, pid, file, first, last in (line.split() for line in table if "->" not in line):
            covers = int(first) <= byte and (last == "EOF" or byte <= int(last))
            if covers and file.endswith(f":{inode}"):
                return int(pid)
    return None
