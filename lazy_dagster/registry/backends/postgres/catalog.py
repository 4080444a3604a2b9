"""The catalog in a PostgreSQL schema. Writers take turns at one advisory lock."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from lazy_dagster.registry.backends.heartbeat import SHORTEST_PATIENCE, Heartbeat
from lazy_dagster.registry.backends.postgres import locks
from lazy_dagster.registry.backends.postgres.dialect import parameters, statement
from lazy_dagster.registry.backends.postgres.session import Server, Session
from lazy_dagster.registry.backends.postgres.transaction import Statements
from lazy_dagster.registry.backends.postgres.url import SharedUrl
from lazy_dagster.registry.catalog import Reader, Row, Transaction, View
from lazy_dagster.registry.errors import NESTED_WRITE, RegistryError
from lazy_dagster.registry.faults import crash_point

_OWN_TABLES = (
    "CREATE TABLE pairing (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    # Each writer's last commit. See `Statements.commit`.
    "CREATE TABLE receipts (writer TEXT PRIMARY KEY, receipt TEXT NOT NULL, at TIMESTAMPTZ)",
    locks.TABLE,
)
_TABLES = "SELECT tablename FROM pg_catalog.pg_tables WHERE schemaname = ? ORDER BY tablename"
_LONGEST_IDLE_TURN = 60.0
# The server's own timeout misses a writer that was stopped in the middle of a statement or answer.
_DISCONNECT_SILENT_WRITER = """
    WITH turn AS (SELECT pid, granted FROM pg_locks
        WHERE locktype = 'advisory' AND (classid::bigint << 32 | objid::bigint) = ?)
    SELECT pg_terminate_backend(pid) FROM turn JOIN pg_stat_activity USING (pid)
    WHERE granted AND datname = current_database() AND wait_event_type = 'Client'
        AND extract(epoch FROM now() - state_change) > ?
        AND EXISTS (SELECT 1 FROM turn WHERE NOT granted)"""


class PostgresCatalog:
    """A `Catalog` with up to four connections: to write, to read, for views and for locks."""

    clustered = ""

    def __init__(self, url: SharedUrl, lease: float) -> None:
        self._server, self._lease, self._schema = Server(url), lease, url.schema
        # A suspended writer loses the write lock, and takes it again when it continues.
        idle = min(int(max(lease, _LONGEST_IDLE_TURN) * 1000), 2**31 - 1)
        self._writer = Session(self._server, f"SET idle_in_transaction_session_timeout = {idle}")
        self._reader, self._viewer = Session(self._server), Session(self._server)
        self._begin = f"BEGIN; SELECT pg_advisory_xact_lock({locks.number(url.schema)});"
        self._processes: dict[int, _Process] = {}

    def install(self) -> None:
        """Make the schema and the tables that this back end itself needs, if nobody has."""
        with self.write() as tx:
            # Even with IF NOT EXISTS it would take a right that the schema's owner may lack.
            if not tx.rows("SELECT 1 FROM pg_namespace WHERE nspname = ?", (self._schema,)):
                tx.execute(f'CREATE SCHEMA "{self._schema}"')
            if not tx.rows(_TABLES, (self._schema,)):
                for table in _OWN_TABLES:
                    tx.execute(table)

    @contextmanager
    def write(self, durable: bool = True) -> Iterator[Transaction]:
        process = self._process
        with process.writing:
            if process.is_writing:
                raise RegistryError(NESTED_WRITE)
            relax = "" if durable else "SET LOCAL synchronous_commit = off"
            tx = Statements(self._writer, self._begin + relax)
            process.is_writing = True
            try:
                process.heartbeat.start(self._beat)
                tx.start()
                yield tx
                crash_point("catalog.before_commit")
                tx.commit(process.name)
            finally:
                process.heartbeat.stop()
                process.is_writing = False
                self._writer.roll_back()
        crash_point("catalog.after_commit")

    def _beat(self) -> None:
        """Send this writer's heartbeat. If it is waiting, check that of the lock's holder."""
        if not self._writer.ping():
            silence = (locks.number(self._schema), max(self._lease, SHORTEST_PATIENCE))
            query = statement(_DISCONNECT_SILENT_WRITER)
            with suppress(RegistryError):
                self._reader.run(lambda c: c.execute(query, silence), patient=False)

    @contextmanager
    def read(self) -> Iterator[View]:
        process = self._process
        with self._viewer.mutex:
            if process.view:
                yield process.view
                return
            begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
            process.view = Statements(self._viewer, begin)
            try:
                yield process.view
            finally:
                process.view = None
                self._viewer.roll_back()

    def rows(self, sql: str, params: Sequence[Any] = ()) -> list[Row]:
        return self._reader.run(lambda c: c.execute(statement(sql), parameters(params)).fetchall())

    def lock(
        self, name: str, on_wait: Callable[[], object] | None = None
    ) -> AbstractContextManager[bool]:
        return self._process.locks.hold(name, on_wait)

    def is_locked(self, name: str) -> bool:
        return self._process.locks.is_locked(name)

    def has_rival(self, name: str) -> bool:
        return self._process.locks.has_rival(name)

    def tables(self) -> list[str]:
        return [name for (name,) in self.rows(_TABLES, (self._schema,))]

    def triggers(self, db: Reader) -> dict[str, str]:
        return {}

    def damage(self) -> list[str]:
        return []

    def close(self) -> None:
        with self._viewer.mutex, self._process.writing:
            if self._process.is_writing:
                raise RegistryError("A registry cannot be closed inside its own transaction.")
            for session in (self._viewer, self._writer, self._reader):
                session.close()
        self._process.locks.close()

    @property
    def _process(self) -> "_Process":
        if (pid := os.getpid()) not in self._processes:
            self._processes.setdefault(pid, _Process(self._server, self._lease))
        return self._processes[pid]


class _Process:
    """What a forked child must not take over from its parent."""

    def __init__(self, server: Server, lease: float) -> None:
        self.name = os.urandom(8).hex()
        self.locks = locks.RunnerLocks(server, lease)
        self.writing, self.is_writing = threading.RLock(), False
        self.heartbeat = Heartbeat()
        self.view: Statements | None = None
