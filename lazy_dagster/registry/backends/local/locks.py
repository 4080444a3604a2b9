"""Runner locks for one host, as byte ranges of one file. The kernel frees a dead holder's.

A name hashes to a few adjacent bytes, called its seats. The holder locks one seat, and a thread
writes a heartbeat for it. A waiter locks a seat once every seat is either free or has had no
heartbeat for a whole lease. That is how it takes over from a suspended holder, whose byte is still
locked.

Byte locks belong to the process and all vanish when any descriptor of the file is closed. So the
process has one descriptor per file, and its threads take turns through a condition.
"""

import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Self

from blake3 import blake3

from lazy_dagster.registry.backends.heartbeat import SHORTEST_PATIENCE, Heartbeat
from lazy_dagster.registry.backends.local.write_lock import Suspended

_SEATS = 8
_HEARTBEAT_SLOTS = 65_521  # Seats that share a slot can only make a silent holder look alive.
_LONGEST_POLL = 0.05
_LOOKS = (0.0, 0.003, 0.02)


@dataclass
class _File:
    """A lock file that this process has open. The last of its `users` to leave it closes it."""

    path: str
    descriptor: int
    users: int = 0
    claimed: set[int] = field(default_factory=set)  # First seats that a thread holds or awaits.
    seats: set[int] = field(default_factory=set)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with _mutex:
            self.users -= 1
            if not self.users and _files.get(self.path) is self:
                os.close(_files.pop(self.path).descriptor)

    def try_lock(self, start: int, length: int, mode: int = fcntl.LOCK_EX) -> bool:
        try:
            fcntl.lockf(self.descriptor, mode | fcntl.LOCK_NB, length, start)
        except (BlockingIOError, PermissionError):  # POSIX allows either for "taken".
            return False
        return True

    def unlock(self, start: int, length: int) -> None:
        fcntl.lockf(self.descriptor, fcntl.LOCK_UN, length, start)

    def is_taken(self, start: int, length: int, after: float = 0.0) -> bool:
        if after:
            time.sleep(after)
        if is_free := self.try_lock(start, length, fcntl.LOCK_SH):
            self.unlock(start, length)
        return not is_free


_mutex = threading.Lock()
_released = threading.Condition(_mutex)
_files: dict[str, _File] = {}
_heartbeat_for = cache(Heartbeat)  # One thread for all the registries that have the same lease.


class RunnerLocks:
    """The locks in the file at `path`. See `Catalog.lock`. They are not re-entrant."""

    def __init__(self, path: str, lease: float) -> None:
        self._lock_path, self._lease, self._heartbeat = path, lease, _heartbeat_for(lease)

    @contextmanager
    def lock(self, name: str, on_wait: Callable[[], object] | None = None) -> Iterator[bool]:
        first = seat = _first_seat(name)
        announce, passed_over = on_wait or (lambda: None), False
        with self._opened() as file:
            if has_waited := not _claim(file, first, wait=False):
                announce()
                _claim(file, first, wait=True)
            try:
                if file.try_lock(first, _SEATS):
                    file.unlock(first + 1, _SEATS - 1)
                else:
                    if not has_waited:
                        announce()
                    seat, passed_over = self._await_seat(file, first)
                with _mutex:
                    file.seats.add(seat)
                    self._heartbeat.start(partial(_beat, self._heartbeat))
                yield passed_over
            finally:
                with _mutex:
                    if _files.get(self._lock_path) is file:  # A forked child never held it.
                        file.unlock(first, _SEATS)
                        file.seats.discard(seat)
                        file.claimed.remove(first)
                        _released.notify_all()

    def is_locked(self, name: str) -> bool:
        """Whether a live process, suspended or not, holds `name`."""
        first = _first_seat(name)
        with self._opened() as file, _mutex:
            return first in file.claimed or file.is_taken(first, _SEATS)

    def has_rival(self, name: str) -> bool:
        """Whether another process has locked a seat of `name`, besides this one."""
        first = _first_seat(name)
        with self._opened() as file, _mutex:
            others = set(range(first, first + _SEATS)) - file.seats
            # A waiter locks the free seats only briefly. Another holder is there at every check.
            return any(all(file.is_taken(seat, 1, wait) for wait in _LOOKS) for seat in others)

    def has_runners(self) -> bool:
        """Whether any thread or process holds any name."""
        with self._opened() as file, _mutex:
            return bool(file.claimed) or file.is_taken(0, 0)

    def _opened(self) -> _File:
        path = self._lock_path
        with _mutex:
            file = _files.get(path) or _File(path, os.open(path, os.O_RDWR | os.O_CREAT, 0o666))
            _files[path] = file
            file.users += 1
        return file

    def _await_seat(self, file: _File, first: int) -> tuple[int, bool]:
        seats = range(first, first + _SEATS)
        # Silence is counted in sleeps, not by the clock, so that a waiter that was suspended
        # along with the holder does not wake up and conclude that the holder is gone.
        silence: dict[tuple[int, bytes], float] = {}
        pause = 0.001
        while True:
            free = [seat for seat in seats if file.try_lock(seat, 1)]
            taken = (seat for seat in seats if seat not in free)
            beats = [(seat, os.pread(file.descriptor, 8, _slot(seat))) for seat in taken]
            silence = {beat: silence.get(beat, -pause) + pause for beat in beats}
            if free and all(seconds >= self._lease for seconds in silence.values()):
                for seat in free[1:]:
                    file.unlock(seat, 1)
                os.pwrite(file.descriptor, os.urandom(8), _slot(free[0]))
                return free[0], bool(silence)
            # A process that was stopped while it looked for a free seat has them all.
            if not free and min(silence.values()) >= (limit := max(self._lease, SHORTEST_PATIENCE)):
                raise Suspended.holder_of(self._lock_path, limit, seats[-1])
            file.unlock(first, _SEATS)
            time.sleep(pause := min(pause * 2, _LONGEST_POLL))


def _claim(file: _File, first: int, wait: bool) -> bool:
    """Take this process's turn at a name."""
    with _mutex:
        while wait and first in file.claimed:
            _released.wait()
        if is_free := first not in file.claimed:
            file.claimed.add(first)
        return is_free


def _beat(heartbeat: Heartbeat) -> None:
    with _mutex:
        if not _files:
            heartbeat.stop()
        for file in _files.values():
            for seat in file.seats:
                with suppress(OSError):  # A full disk must not end the heartbeats.
                    os.pwrite(file.descriptor, os.urandom(8), _slot(seat))


def _first_seat(name: str) -> int:
    return int.from_bytes(blake3(name.encode(errors="surrogatepass")).digest(7)) * _SEATS


def _slot(seat: int) -> int:
    return seat % _HEARTBEAT_SLOTS * 8


def _forget_parent() -> None:
    global _mutex, _released
    _mutex = threading.Lock()
    _released = threading.Condition(_mutex)
    while _files:
        os.close(_files.popitem()[1].descriptor)


os.register_at_fork(after_in_child=_forget_parent)
