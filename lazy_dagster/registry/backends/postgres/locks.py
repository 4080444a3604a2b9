"""Runner locks across hosts: a row for each claim, so that a restart of the server forgets none.

A holder shows that it is alive by an advisory lock on its connection and by heartbeats. A closed
connection frees its claims at once, but does not prove that the process died: a proxy or the
network may have cut it. So a claim is deleted only when its holder releases it or is seen to be
dead from its own host. Until then, whoever takes that name is told that it has taken over from
another runner.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

from blake3 import blake3
from psycopg import ClientCursor

from lazy_dagster.registry.backends.heartbeat import Heartbeat
from lazy_dagster.registry.backends.postgres import liveness
from lazy_dagster.registry.backends.postgres.session import Connection, Server, Session
from lazy_dagster.registry.errors import RegistryError

TABLE = """CREATE TABLE claims (
    name BIGINT NOT NULL, id BIGINT NOT NULL, holder BIGINT NOT NULL, process TEXT NOT NULL,
    lease DOUBLE PRECISION NOT NULL, beat_at TIMESTAMPTZ NOT NULL, PRIMARY KEY (name, id))"""

# Durable, or after a crash an effect could be under way with no claim to show for it.
_CLAIM = """
    SELECT pg_advisory_xact_lock(%(name)s);
    INSERT INTO claims SELECT %(name)s, %(id)s, %(holder)s, %(process)s, %(lease)s, now()
    WHERE NOT EXISTS (
        SELECT 1 FROM claims WHERE name = %(name)s AND id <> ALL(%(passable)s::bigint[]))
    ON CONFLICT (name, id) DO UPDATE SET beat_at = now()"""
_LOSABLE = "SET LOCAL synchronous_commit = off;"
_RELEASE = f"{_LOSABLE} DELETE FROM claims WHERE name = %(name)s AND id = %(id)s"
_BEAT = f"""{_LOSABLE}
    DELETE FROM claims WHERE holder = %(holder)s AND id <> ALL(%(held)s::bigint[]);
    UPDATE claims SET beat_at = now() WHERE holder = %(holder)s"""
# Silence starts no earlier than the server did, since no heartbeat could arrive before.
_CLAIMS = """
    SELECT id, process, beat_at < pg_postmaster_start_time(),
        extract(epoch FROM now() - greatest(beat_at, pg_postmaster_start_time()))
            > greatest(lease, %(lease)s),
        EXISTS (SELECT 1 FROM pg_locks WHERE locktype = 'advisory'
            AND (classid::bigint << 32 | objid::bigint) = holder)
    FROM claims WHERE name = %(name)s"""
_LONGEST_POLL = 0.1
_PAUSES_FOR_A_HANG_UP = (0.0, 0.01, 0.1, 1.0)


class _Claim(NamedTuple):
    id: int
    alive: bool | None
    predates_server: bool
    silent: bool
    connected: bool

    @property
    def is_waited_for(self) -> bool:
        return not self.silent and bool(self.connected or self.alive or self.predates_server)

    @property
    def is_held(self) -> bool:
        return bool(self.connected or self.alive or not self.silent)


class RunnerLocks:
    """The locks of one registry in one process. See `Catalog.lock`."""

    def __init__(self, server: Server, lease: float) -> None:
        self._schema, self._heartbeat, self._pid = server.url.schema, Heartbeat(lease), os.getpid()
        holder = _random()
        self._session = Session(server, f"SELECT pg_advisory_lock_shared({holder})")
        self._me = {"holder": holder, "process": liveness.this_process(), "lease": lease}
        self._held: set[int] = set()

    @contextmanager
    def hold(self, name: str, on_wait: Callable[[], object] | None) -> Iterator[bool]:
        claim = {"name": number(self._schema, name), "id": _random()}
        try:
            passable: list[int] = []
            announce, pause = cache(on_wait or (lambda: None)), 0.001  # It is called once.
            while not self._claim(claim, passable):
                rivals = self._claims(name)
                passable = [rival.id for rival in rivals if not rival.is_waited_for]
                if len(passable) < len(rivals):
                    announce()
                    time.sleep(pause := min(pause * 2, _LONGEST_POLL))
            yield bool(passable)
        finally:
            if os.getpid() == self._pid:  # A forked child never held it.
                self._release(claim)

    def is_locked(self, name: str) -> bool:
        return any(claim.is_held for claim in self._claims(name))

    def has_rival(self, name: str) -> bool:
        return len(self._claims(name)) > 1

    def close(self) -> None:
        with self._session.mutex:
            if not self._held:
                self._session.close()

    def _claim(self, claim: dict[str, Any], passable: list[int]) -> bool:
        with self._session.mutex:
            self._held.add(claim["id"])
            self._heartbeat.start(self._beat)
            return self._run(_CLAIM, **claim, passable=[*passable, claim["id"]]).rowcount > 0

    def _release(self, claim: dict[str, Any]) -> None:
        # The work is done, so this must not fail it. The next heartbeat makes up for it.
        with self._session.mutex, suppress(RegistryError):
            self._held.discard(claim["id"])
            self._run(_RELEASE, **claim)

    def _claims(self, name: str) -> list[_Claim]:
        """The claims on a name, once those of the dead are removed."""
        key = number(self._schema, name)
        for pause in _PAUSES_FOR_A_HANG_UP:
            time.sleep(pause)
            rows = self._run(_CLAIMS, name=key).fetchall()
            claims = [_Claim(id, liveness.is_alive(who), *signs) for id, who, *signs in rows]
            # The server is about to notice, unless the holder is on a clone of this machine.
            if not any(claim.alive is False and claim.connected for claim in claims):
                break
        dead = [claim for claim in claims if claim.alive is False and not claim.connected]
        for claim in dead:
            self._run(_RELEASE, name=key, id=claim.id)
        return [claim for claim in claims if claim not in dead]

    def _beat(self) -> None:
        with self._session.mutex, suppress(RegistryError):
            was_closed = not self._session.is_open
            self._run(_BEAT, patient=False, held=list(self._held))
            if not self._held:
                self._heartbeat.stop()
                if was_closed:
                    self._session.close()

    def _run(self, sql: str, patient: bool = True, **values: Any) -> ClientCursor[Any]:
        """Several statements as one transaction and one round trip. Gives the last one's result."""

        def run(connection: Connection) -> ClientCursor[Any]:
            cursor = ClientCursor(connection).execute(sql.encode(), self._me | values)
            return cursor.set_result(-1)

        return self._session.run(run, patient)


def number(*names: str) -> int:
    """The advisory lock's key for a name."""
    return int.from_bytes(blake3("\0".join(names).encode(errors="surrogatepass")).digest(8)) >> 1


def _random() -> int:
    return int.from_bytes(os.urandom(8)) >> 1
