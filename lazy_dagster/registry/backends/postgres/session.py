"""A connection that opens when it is needed, and again after a restart or a fork."""

import os
import re
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from lazy_dagster.registry.backends.postgres.dialect import NumberLoader
from lazy_dagster.registry.backends.postgres.url import SharedUrl
from lazy_dagster.registry.errors import RegistryError, Unreachable

T = TypeVar("T")
Connection = psycopg.Connection[Any]

# Each end notices within about a minute that the other's host has vanished.
_DEFAULTS = {
    "connect_timeout": "10",
    "keepalives_idle": "20",
    "keepalives_interval": "10",
    "keepalives_count": "4",
    "tcp_user_timeout": "60000",
    "fallback_application_name": "lazy_dagster",
}
_SETUP = """
    SET search_path = "{schema}"; SET default_transaction_isolation = 'read committed';
    SET extra_float_digits = 3; SET jit = off; SET cursor_tuple_fraction = 1;
    SET tcp_keepalives_idle = 20; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 4;
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off';"""
_FIRST_PATIENCE = 10.0  # A server that has never answered may just be misspelt.
# SQLSTATE 53300. For a connection that was refused, libpq gives the text alone.
_SLOTS_FULL = re.compile("too many (clients|connections)|remaining connection slots")


class Server:
    """Where connections go."""

    def __init__(self, url: SharedUrl) -> None:
        try:
            given = conninfo_to_dict(url.server)
        except psycopg.ProgrammingError as error:
            raise RegistryError(f"The registry's URL is not valid: {error}".strip()) from None
        self.url = url
        self._conninfo = make_conninfo("", **{**_DEFAULTS, **given, "client_encoding": "UTF8"})
        self._has_answered = False
        self.patience = min(url.patience, _FIRST_PATIENCE)
        self.failovers = 0  # Each one makes every session reconnect.

    def connect(self) -> Connection:
        """Raises psycopg's `OperationalError` where trying again may help."""
        try:
            connection = self._dial()
        except psycopg.OperationalError:
            if pq.PGconn.ping(self._conninfo.encode()) != pq.Ping.OK:
                raise
            try:  # It is up, so either it has only just come back or it is refusing us.
                connection = self._dial()
            except psycopg.OperationalError as error:
                if not (self._has_answered or _SLOTS_FULL.search(str(error))):
                    raise self.error("refused the connection", error) from None
                self.patience = self.url.patience
                raise
        if connection.info.parameter_status("server_encoding") != "UTF8":
            connection.close()
            raise RegistryError(f"The database at {self.url.server} must have the encoding UTF8.")
        connection.adapters.register_loader("numeric", NumberLoader)
        self._has_answered, self.patience = True, self.url.patience
        return connection

    def error(
        self, problem: str, cause: Exception, kind: type[RegistryError] = RegistryError
    ) -> RegistryError:
        """Only the first line: the detail after it can quote a row."""
        said = str(cause).partition("\n")[0].rstrip(".")
        return kind(f"PostgreSQL at {self.url.server} {problem}: {said}.")

    def _dial(self) -> Connection:
        """After a failover, prefer a host that takes writes. A standby still serves reads."""
        options: dict[str, Any] = {"autocommit": True, "cursor_factory": psycopg.RawCursor}
        if self.failovers:
            with suppress(psycopg.OperationalError):
                return psycopg.connect(self._conninfo, target_session_attrs="read-write", **options)
        return psycopg.connect(self._conninfo, **options)


class Session:
    """One connection, for the thread that holds `mutex`. `setup` runs whenever it opens."""

    def __init__(self, server: Server, setup: str = "") -> None:
        self.server, self.mutex = server, threading.RLock()
        self._setup = (_SETUP.format(schema=server.url.schema) + setup).encode()
        self._open: list[Connection] = []
        self._failovers = server.failovers
        _sessions.add(self)
        weakref.finalize(self, _close, self._open)

    @property
    def is_open(self) -> bool:
        return bool(self._open)

    def run(self, work: Callable[[Connection], T], patient: bool = True) -> T:
        """Call `work`, again on a new connection for as long as the server is down or read-only."""
        deadline, pause = None, 0.01
        with self.mutex:
            while True:
                try:
                    if not self._open or self._failovers != self.server.failovers:
                        self._connect()
                    return work(self._open[0])
                except psycopg.Error as error:
                    if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
                        self.server.failovers += 1
                    elif self._open and not self._open[0].closed:
                        raise self.server.error("refused a statement", error) from None
                    self.close()
                    deadline = deadline or time.monotonic() + self.server.patience * patient
                    if time.monotonic() > deadline and pause > 0.01:
                        raise self.server.error("cannot be reached", error, Unreachable) from None
                    time.sleep(pause)
                    pause = min(pause * 2, 1.0)

    def _connect(self) -> None:
        self.close()
        self._failovers = self.server.failovers
        self._open.append(connection := self.server.connect())
        try:
            connection.execute(self._setup)
        except BaseException:
            self.close()
            raise

    def ping(self) -> bool:
        """Show the server that this process runs. False if the connection is in use."""
        if not self.mutex.acquire(blocking=False):
            return False
        try:
            for connection in self._open:
                with suppress(psycopg.Error):  # The next statement finds out, and reconnects.
                    connection.execute(b"SELECT 1")
        finally:
            self.mutex.release()
        return True

    def roll_back(self) -> None:
        """End the open transaction, if there is one."""
        with self.mutex:
            for connection in self._open:
                status = connection.pgconn.transaction_status
                if status in (pq.TransactionStatus.INTRANS, pq.TransactionStatus.INERROR):
                    with suppress(psycopg.Error):
                        connection.rollback()
                if connection.pgconn.transaction_status != pq.TransactionStatus.IDLE:
                    self.close()

    def close(self) -> None:
        with self.mutex:
            _close(self._open)


def _close(connections: list[Connection]) -> None:
    while connections:
        connections.pop().close()


_sessions: weakref.WeakSet[Session] = weakref.WeakSet()
_inherited: list[Connection] = []


def _disown() -> None:
    """A child must not use its parent's sockets, nor keep them open once the parent dies."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for session in _sessions:
        session.mutex = threading.RLock()
        while session._open:
            _inherited.append(connection := session._open.pop())
            with suppress(psycopg.Error):
                os.dup2(nothing, connection.fileno(), inheritable=False)
    os.close(nothing)


os.register_at_fork(after_in_child=_disown)
