"""A transaction that outlives its connection.

It records each statement and its result. On a new connection it repeats them all, and continues if
the results are the same, since its caller would then have done exactly the same.
"""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import psycopg

from lazy_dagster.registry.backends.postgres.dialect import parameters, statement
from lazy_dagster.registry.backends.postgres.session import Connection, Session
from lazy_dagster.registry.catalog import Row
from lazy_dagster.registry.errors import CommitUnknown, RegistryError

T = TypeVar("T")
_BATCH = 5000
_COMMIT = """INSERT INTO receipts VALUES ('{}', '{}', now())
    ON CONFLICT (writer) DO UPDATE SET receipt = excluded.receipt, at = now(); COMMIT"""
_TIDY = "DELETE FROM receipts WHERE at < now() - interval '7 days'"


class Statements:
    """A `Transaction` that starts with the SQL `begin`, on a session that it has to itself."""

    def __init__(self, session: Session, begin: str) -> None:
        self._session, self._begin = session, begin.encode()
        self._connection: Connection | None = None
        # None once there is too much to remember.
        self._said: list[tuple[Callable[[Connection], Any], Any]] | None = []

    def start(self) -> None:
        self._session.run(self._join)

    def rows(self, sql: str, params: Sequence[Any] = ()) -> list[Row]:
        values = parameters(params)
        return list(self._say(lambda c: c.execute(statement(sql), values).fetchall()))

    def execute(self, sql: str, params: Sequence[Any] = ()) -> int:
        values = parameters(params)
        return self._say(lambda c: c.execute(statement(sql), values).rowcount)

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        remaining = map(parameters, rows)
        while batch := list(itertools.islice(remaining, _BATCH)):
            if len(batch) == _BATCH:
                self._said = None
            self._say(partial(_execute_many, sql, batch))

    def stream(self, sql: str, params: Sequence[Any] = ()) -> Iterator[Row]:
        cursor = f"rows_{os.urandom(8).hex()}"
        self.execute(f"DECLARE {cursor} NO SCROLL CURSOR FOR {sql}", params)
        while len(batch := self.rows(f"FETCH {_BATCH} FROM {cursor}")) == _BATCH:
            self._said = None
            yield from batch
        self.execute(f"CLOSE {cursor}")
        yield from batch

    def commit(self, writer: str) -> None:
        """Commit with a receipt, which shows whether it was applied if the answer is lost.

        Transaction ids cannot: after a crash the server may give ours to another.
        """
        receipt, sent = os.urandom(8).hex(), False
        tidy = f"{_TIDY};" if receipt < "01" else ""  # One commit in 256 keeps the receipts few.

        def attempt(connection: Connection) -> None:
            nonlocal sent
            if connection is not self._connection:
                connection.execute(self._begin)  # Our turn comes only once the old one has ended.
                # A replica, which may not have the receipt yet, refuses FOR UPDATE.
                query = b"SELECT 1 FROM receipts WHERE writer = $1 AND receipt = $2 FOR UPDATE"
                if sent and connection.execute(query, (writer, receipt)).fetchall():
                    return
                sent = False
                self._replay(connection)
            sent = True
            try:
                connection.execute((tidy + _COMMIT.format(writer, receipt)).encode())
            except psycopg.Error:
                sent = connection.closed  # Otherwise the server has refused the commit.
                raise

        try:
            self._session.run(attempt)
        except RegistryError as error:
            if not sent:
                raise
            raise CommitUnknown(
                f"A commit was sent and may or may not have landed. {error} "
                "Run it again once the server is back."
            ) from None

    def _say(self, say: Callable[[Connection], T]) -> T:
        answer = self._session.run(lambda connection: say(self._join(connection)))
        if self._said is not None:
            self._said.append((say, answer))
        return answer

    def _join(self, connection: Connection) -> Connection:
        if connection is not self._connection:
            connection.execute(self._begin)
            self._replay(connection)
        return connection

    def _replay(self, connection: Connection) -> None:
        try:
            same = self._said is not None and all(say(connection) == was for say, was in self._said)
        except psycopg.IntegrityError:
            same = False
        if not same:
            self._said = None
            raise RegistryError(
                f"The connection to {self._session.server.url.server} broke in a transaction that "
                "could not be taken up again. Nothing of it was written. Run it again."
            )
        self._connection = connection


def _execute_many(sql: str, rows: list[list[Any]], connection: Connection) -> None:
    connection.cursor().executemany(statement(sql), rows)
