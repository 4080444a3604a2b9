"""The catalog in a SQLite file, for the processes of one host.

Writers take turns at a file lock instead of SQLite's ever longer sleeps, which starve some of them.
Closing takes that lock too: the last close checkpoints the write-ahead log, and SQLite
before 3.51.3 can corrupt a log whose checkpoint overlaps a write.
"""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from math import nan
from pathlib import Path
from typing import IO, Any

from lazy_dagster.registry.backends.heartbeat import INTERVAL
from lazy_dagster.registry.backends.local.blobs import flush
from lazy_dagster.registry.backends.local.locks import RunnerLocks
from lazy_dagster.registry.backends.local.write_lock import Suspended, WriteLock
from lazy_dagster.registry.catalog import Reader, Row, Transaction, View
from lazy_dagster.registry.errors import NESTED_WRITE, RegistryError
from lazy_dagster.registry.faults import crash_point

FILE = "catalog.sqlite"
_BUSY_SECONDS = 60  # Only a program that ignores the file lock, such as a shell, makes us wait.


class _Log:
    """The write-ahead log. It stays open while any thread still needs to sync it."""

    def __init__(self, catalog: str) -> None:
        self.descriptor = os.open(f"{catalog}-wal", os.O_RDONLY)
        weakref.finalize(self, os.close, self.descriptor)


class _Session:
    """One lazily opened connection, used by one thread at a time."""

    def __init__(self) -> None:
        self.mutex = threading.RLock()
        self.connection: sqlite3.Connection | None = None
        # The writer keeps these open for as long as it is connected.
        self.lock_file: IO[bytes] | None = None
        self.log: _Log | None = None


class _Statements:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def rows(self, sql: str, params: Sequence[Any] = ()) -> list[Row]:
        return self._connection.execute(sql, params).fetchall()

    def stream(self, sql: str, params: Sequence[Any] = ()) -> Iterator[Row]:
        return self._connection.execute(sql, params)

    def execute(self, sql: str, params: Sequence[Any] = ()) -> int:
        # SQLite takes NaN as NULL. For each None, `sqlite3` would search in vain for an adapter.
        cells = [nan if cell is None else cell for cell in params]
        return self._connection.execute(sql, cells).rowcount

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self._connection.executemany(sql, rows)


class SqliteCatalog(RunnerLocks):
    """A `Catalog` in `folder`, which must be on a local disk."""

    clustered = "WITHOUT ROWID"

    def __init__(self, folder: Path, lease: float) -> None:
        super().__init__(str(folder / "runners.lock"), lease)
        self._path = str(folder / FILE)
        self._write_lock = WriteLock(str(folder / "write.lock"), lease)
        self._sessions = [_Session(), _Session(), _Session()]
        self._viewer, self._writer, self._reader = self._sessions  # In the order they are locked.
        with _opening:
            _catalogs.add(self)
        weakref.finalize(self, _close_unused, self._write_lock, self._sessions)

    @contextmanager
    def write(self, durable: bool = True) -> Iterator[Transaction]:
        writer = self._writer
        with writer.mutex:
            connection = writer.connection or self._connect(writer)
            if connection.in_transaction:
                raise RegistryError(NESTED_WRITE)
            writer.lock_file = writer.lock_file or self._write_lock.open()
            with self._write_lock.held(writer.lock_file):
                try:
                    connection.execute("BEGIN IMMEDIATE")
                    yield _Statements(connection)
                    crash_point("catalog.before_commit")
                    connection.execute("COMMIT")
                except (sqlite3.OperationalError, sqlite3.IntegrityError) as error:
                    raise RegistryError(f"Could not write to {self._path}: {error}.") from error
                finally:
                    connection.rollback()
            log = writer.log = writer.log or _Log(self._path)
        if durable:
            crash_point("catalog.before_sync")
            self._sync_log(log)
        crash_point("catalog.after_commit")

    def _sync_log(self, log: _Log) -> None:
        """What `synchronous = FULL` adds, but outside the write lock, so writers share syncs.

        The log is in commit order, so this also makes durable every commit that ours has seen.
        """
        try:
            flush(log.descriptor, data_only=True)
        except OSError as error:
            raise RegistryError(
                f"A commit to {self._path} was made, but the disk did not confirm it ({error}), so "
                "a power cut may undo it. Check the disk."
            ) from error

    @contextmanager
    def read(self) -> Iterator[View]:
        with self._viewer.mutex:
            connection = self._viewer.connection or self._connect(self._viewer)
            connection.execute("SAVEPOINT reading")  # Unlike BEGIN, it nests.
            try:
                yield _Statements(connection)
            finally:
                connection.execute("RELEASE reading")

    def rows(self, sql: str, params: Sequence[Any] = ()) -> list[Row]:
        # An idle writer's connection has the schema parsed and its own commits' pages cached.
        if self._writer.mutex.acquire(blocking=False):
            try:
                connection = self._writer.connection or self._connect(self._writer)
                if not connection.in_transaction:
                    return connection.execute(sql, params).fetchall()
            finally:
                self._writer.mutex.release()
        with self._reader.mutex:
            connection = self._reader.connection or self._connect(self._reader)
            return connection.execute(sql, params).fetchall()

    def tables(self) -> list[str]:
        return [name for (name,) in self.rows("SELECT name FROM sqlite_schema WHERE type='table'")]

    def triggers(self, db: Reader) -> dict[str, str]:
        return dict(db.rows("SELECT name, sql FROM sqlite_schema WHERE name GLOB 'moved_*'"))

    def damage(self) -> list[str]:
        with self.read() as view:
            return [found for (found,) in view.rows("PRAGMA integrity_check") if found != "ok"]

    def close(self) -> None:
        with self._viewer.mutex, self._writer.mutex, self._reader.mutex:
            if self._writer.connection and self._writer.connection.in_transaction:
                raise RegistryError("A registry cannot be closed inside its own transaction.")
            _close(self._write_lock, self._sessions, wait=True)

    def _connect(self, session: _Session) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._path, timeout=INTERVAL, isolation_level=None, check_same_thread=False
        )
        try:
            mode = self._journal_mode(connection)
            connection.execute(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000}")
            connection.execute("PRAGMA fullfsync = ON")  # For macOS. It covers checkpoints too.
            if mode != "wal":
                with self._write_lock.open() as file, self._write_lock.held(file):
                    connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = NORMAL")
        except (sqlite3.DatabaseError, Suspended) as error:
            connection.close()
            problem = str(error).rstrip(".")
            raise RegistryError(f"Could not open the catalog {self._path}: {problem}.") from error
        session.connection = connection
        return connection

    def _journal_mode(self, connection: sqlite3.Connection) -> str:
        while True:
            try:
                return str(connection.execute("PRAGMA journal_mode").fetchone()[0])
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY"):
                    raise
            # The file is busy while its last connection closes, which is under the write lock.
            self._write_lock.check_holder()


def _close(lock: WriteLock, sessions: list[_Session], wait: bool) -> None:
    with ExitStack() as turn:
        # Either the folder is gone, or the lock's holder has the file open and so this connection
        # is not the last one, which alone checkpoints.
        with suppress(FileNotFoundError, BlockingIOError, Suspended):
            turn.enter_context(lock.held(turn.enter_context(lock.open()), wait))
        for session in sessions:
            if session.connection is not None and not session.connection.in_transaction:
                session.connection.close()
                if session.lock_file:
                    session.lock_file.close()
                session.connection = session.lock_file = session.log = None


def _close_unused(lock: WriteLock, sessions: list[_Session]) -> None:
    """Close without waiting, as the garbage collector may call this under any lock."""
    idle = [session for session in sessions if session.mutex.acquire(blocking=False)]
    _close(lock, idle, wait=False)
    for session in idle:
        session.mutex.release()


# A child that inherits an open connection believes it holds file locks that it does not, even on
# connections that it opens later. So every connection is closed before a fork.
_catalogs: weakref.WeakSet[SqliteCatalog] = weakref.WeakSet()
_opening = threading.RLock()
_paused = ExitStack()


def _before_fork() -> None:
    _opening.acquire()
    catalogs = list(_catalogs)
    # A thread may hold one session and want another, so release all of them to avoid deadlock.
    while not all(_pause(session) for catalog in catalogs for session in catalog._sessions):
        _paused.close()
        time.sleep(0.01)
    for catalog in catalogs:
        _close_unused(catalog._write_lock, catalog._sessions)


def _pause(session: _Session) -> bool:
    if paused := session.mutex.acquire(timeout=1):
        _paused.callback(session.mutex.release)
    return paused


def _after_fork() -> None:
    _paused.close()
    _opening.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
