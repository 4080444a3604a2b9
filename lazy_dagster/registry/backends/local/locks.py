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

from blake3 import blake3

from lazy_dagster.registry.backends.heartbeat import SHORTEST_PATIENCE
from lazy_dagster.registry.backends.local.write_lock import Suspended

_SEATS = 8
_HEARTBEAT_SLOTS = 65_521  # Seats that share a slot can only make a silent holder look alive.
_LONGEST_POLL = 0.05
_LOOKS = (0.0, 0.003, 0.02)


@dataclass
class _File:
    descriptor: int
    users: int = 0
    claimed: set[int] = field(default_factory=set)  # First seats that a thread holds or awaits.
    seats: set[int] = field(default_factory=set)


class _Process:
    def __init__(self) -> None:
        self.mutex = threading.Lock()
        self.released = threading.Condition(self.mutex)
        self.files: dict[str, _File] = {}
        self.pulses: set[float] = set()

    def open(self, path: str) -> _File:
        if path not in self.files:
            self.files[path] = _File(os.open(path, os.O_RDWR | os.O_CREAT, 0o666))
        self.files[path].users += 1
        return self.files[path]

    def close(self, path: str) -> None:
        self.files[path].users -= 1
        if not self.files[path].users:
            os.close(self.files.pop(path).descriptor)

    def keep_beating(self, interval: float) -> None:
        if interval not in self.pulses:
            self.pulses.add(interval)
            name = "lazy-dagster-heartbeat"
            threading.Thread(target=self._beat, args=(interval,), name=name, daemon=True).start()

    def _beat(self, interval: float) -> None:
        while True:
            time.sleep(interval)
            with self.mutex:
                if not self.files:
                    self.pulses.remove(interval)
                    return
                for file in self.files.values():
                    for seat in file.seats:
                        with suppress(OSError):  # A full disk must not end the heartbeats.
                            os.pwrite(file.descriptor, os.urandom(8), _slot(seat))


_process = _Process()


def _forget_parent() -> None:
    global _process
    for file in _process.files.values():
        os.close(file.descriptor)
    _process = _Process()


os.register_at_fork(after_in_child=_forget_parent)


class RunnerLock:
    """A context manager that holds `name` in the lock file at `path`. It is not re-entrant."""

    def __init__(
        self, path: str, name: str, lease: float, on_wait: Callable[[], object] | None
    ) -> None:
        self._path, self._lease, self._on_wait = path, lease, on_wait
        self._first = self._seat = _first_seat(name)
        self._process = _process
        self._claimed = False

    def __enter__(self) -> bool:
        process, passed_over = self._process, False
        with process.mutex:
            self._file = process.open(self._path)
        try:
            while not self._claim():
                self._announce_wait()
            if _try(self._file, self._first, _SEATS):
                _free(self._file, self._first + 1, _SEATS - 1)
            else:
                self._announce_wait()
                self._seat, passed_over = self._await_seat()
            with process.mutex:
                self._file.seats.add(self._seat)
                process.keep_beating(min(self._lease / 4, 5.0))
        except BaseException:
            self.__exit__()
            raise
        return passed_over

    def __exit__(self, *_: object) -> None:
        if self._process is not _process:  # A forked child never held it.
            return
        with self._process.mutex:
            if self._claimed:
                _free(self._file, self._first, _SEATS)
                self._file.seats.discard(self._seat)
                self._file.claimed.remove(self._first)
                self._claimed = False
                self._process.released.notify_all()
            self._process.close(self._path)

    def _claim(self) -> bool:
        """Take this process's turn at the name. False if the wait has yet to be announced."""
        with self._process.mutex:
            while self._first in self._file.claimed:
                if self._on_wait is not None:
                    return False
                self._process.released.wait()
            self._file.claimed.add(self._first)
            self._claimed = True
            return True

    def _announce_wait(self) -> None:
        on_wait, self._on_wait = self._on_wait, None
        if on_wait is not None:
            on_wait()

    def _await_seat(self) -> tuple[int, bool]:
        seats = range(self._first, self._first + _SEATS)
        # Silence is counted in sleeps, not by the clock, so that a waiter that was suspended
        # along with the holder does not wake up and conclude that the holder is gone.
        silence: dict[tuple[int, bytes], float] = {}
        pause = 0.001
        while True:
            free = [seat for seat in seats if _try(self._file, seat, 1)]
            beats = [
                (seat, os.pread(self._file.descriptor, 8, _slot(seat)))
                for seat in seats
                if seat not in free
            ]
            silence = {beat: silence.get(beat, -pause) + pause for beat in beats}
            if free and all(seconds >= self._lease for seconds in silence.values()):
                for seat in free[1:]:
                    _free(self._file, seat, 1)
                os.pwrite(self._file.descriptor, os.urandom(8), _slot(free[0]))
                return free[0], bool(silence)
            # A process that was stopped while it looked for a free seat has them all.
            if not free and min(silence.values()) >= (limit := max(self._lease, SHORTEST_PATIENCE)):
                raise Suspended.holder_of(self._file.descriptor, self._path, limit, seats[-1])
            _free(self._file, self._first, _SEATS)
            pause = min(pause * 2, _LONGEST_POLL)
            time.sleep(pause)


def is_locked(path: str, name: str) -> bool:
    """Whether a live process, suspended or not, holds `name` in the lock file at `path`."""
    first = _first_seat(name)
    with _looking(path) as file:
        return first in file.claimed or _is_taken(file, first, _SEATS)


def has_rival(path: str, name: str) -> bool:
    """Whether another process has locked a seat of `name`, besides this one."""
    first = _first_seat(name)
    with _looking(path) as file:
        others = set(range(first, first + _SEATS)) - file.seats
        # A waiter locks the free seats only briefly. Another holder is there at every check.
        return any(all(_is_taken(file, seat, 1, wait) for wait in _LOOKS) for seat in others)


def any_locked(path: str) -> bool:
    """Whether a live process holds any name."""
    with _looking(path) as file:
        return bool(file.claimed) or _is_taken(file, 0, 0)


@contextmanager
def _looking(path: str) -> Iterator[_File]:
    with _process.mutex:
        file = _process.open(path)
        try:
            yield file
        finally:
            _process.close(path)


def _is_taken(file: _File, start: int, length: int, after: float = 0.0) -> bool:
    if after:
        time.sleep(after)
    if not _try(file, start, length, fcntl.LOCK_SH):
        return True
    _free(file, start, length)
    return False


def _first_seat(name: str) -> int:
    return int.from_bytes(blake3(name.encode(errors="surrogatepass")).digest(7)) * _SEATS


def _slot(seat: int) -> int:
    return seat % _HEARTBEAT_SLOTS * 8


def _try(file: _File, start: int, length: int, mode: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.lockf(file.descriptor, mode | fcntl.LOCK_NB, length, start)
    except (BlockingIOError, PermissionError):  # POSIX allows either for "taken".
        return False
    return True


def _free(file: _File, start: int, length: int) -> None:
    fcntl.lockf(file.descriptor, fcntl.LOCK_UN, length, start)
