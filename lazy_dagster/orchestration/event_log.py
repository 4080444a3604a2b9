"""Dagster's SQLite event log, without a new engine and connection for every statement."""

import atexit
import fcntl
import os
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from itertools import groupby
from typing import Any, Self

import dagster as dg
import sqlalchemy as sa

from lazy_dagster.orchestration._dagster import (
    ASSET_CHECK_EVENTS,
    ASSET_EVENTS,
    EVENT_TYPE_TO_PIPELINE_RUN_STATUS,
    SQLITE_BUSY_TIMEOUT_SECONDS,
    AssetKeyTable,
    SqlEventLogStorageTable,
    SqliteEventLogStorage,
)

MAX_OPEN_DATABASES = 8
BATCH_SIZE = 1000

_Row = dict[str, Any]

_INDEXED = {*ASSET_EVENTS, *ASSET_CHECK_EVENTS, *EVENT_TYPE_TO_PIPELINE_RUN_STATUS}
_INSERT_EVENT = SqlEventLogStorageTable.insert()
_INSERT_ASSET = AssetKeyTable.insert()
_UPDATE_ASSET = AssetKeyTable.update().where(AssetKeyTable.c.asset_key == sa.bindparam("asset"))

# One set for the process, least recently used first: Dagster makes instances freely and does not
# always dispose of them.
_open: OrderedDict[str, sa.Connection] = OrderedDict()
_held: set[str] = set()
_lock = threading.RLock()


class FastSqliteEventLogStorage(SqliteEventLogStorage):
    """A faster writer of the same files as Dagster's default storage, just as durable.

    Name it in `dagster.yaml`; remove it again at any time, with no migration:

        event_log_storage:
          module: lazy_dagster.orchestration.event_log
          class: FastSqliteEventLogStorage

    `base_dir` is optional and defaults to where Dagster keeps these files. A process holds at most
    `MAX_OPEN_DATABASES` databases open, with three files each. Writers take turns, so a process
    that is suspended in the middle of a write holds up the others until it resumes or dies.
    """

    def __init__(self, base_dir: str | None = None, inst_data: Any = None) -> None:
        self._inst_data, self._base_dir = inst_data, ""
        if base_dir is not None:
            self._locate(base_dir)

    @classmethod
    def config_type(cls) -> dict[str, Any]:
        """The `config` block of `dagster.yaml`."""
        return {"base_dir": dg.Field(dg.StringSource, is_required=False)}

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> Self:
        """Build the storage that `dagster.yaml` describes."""
        return cls(config_value.get("base_dir"), inst_data)

    def register_instance(self, instance: dg.DagsterInstance) -> None:
        """Join an instance, which is the first chance to learn where its files are."""
        if not self._base_dir:
            history = os.path.join(instance.root_directory, "history")
            if not os.path.exists(os.path.join(history, "runs.db")):
                raise dg.DagsterInvariantViolationError(
                    f"This instance does not keep its runs in {history}, so the folder of its "
                    "event log is unknown. Set `base_dir` in the `config` of `event_log_storage` "
                    "in dagster.yaml."
                )
            self._locate(os.path.join(history, "runs"))
        # A range run writes two events for each asset and date. Dagster marks them as batches, but
        # unless this is set, it hands them over one by one.
        if "DAGSTER_EVENT_BATCH_SIZE" not in os.environ:
            vars(instance)["_get_event_batch_size"] = lambda: BATCH_SIZE
        super().register_instance(instance)

    def store_event(self, event: dg.EventLogEntry) -> None:
        """Store one event. It is on disk when this returns."""
        self.store_event_batch([event])

    def store_event_batch(self, events: Sequence[dg.EventLogEntry]) -> None:
        """Store events with one commit to each file, or none of them if one is refused."""
        rows = [self._event_to_row(event) for event in events]
        # The index commits last, as in Dagster, so it never shows what a run's log lacks.
        with _writing(self._base_dir), self.index_connection() as index:
            for _, alike in groupby(zip(events, rows, strict=True), _type_and_asset):
                self._index(index, *zip(*alike, strict=True))
            for run_id in dict.fromkeys(row["run_id"] for row in rows):
                with self.run_connection(run_id) as log:
                    log.execute(_INSERT_EVENT, [row for row in rows if row["run_id"] == run_id])
                # The UI follows a run by watching this file, but a commit changes only its WAL.
                with suppress(FileNotFoundError):
                    os.utime(self.path_for_shard(run_id))

    def has_table(self, table_name: str) -> bool:
        """Whether the index has this table. Dagster asks at every write."""
        with self.index_connection() as index:
            return _has_table(index, table_name)

    def dispose(self) -> None:
        """Stop watching and close this storage's files. Using it again reopens them."""
        super().dispose()
        _close(self._base_dir)

    def wipe(self) -> None:
        """Delete every event."""
        with _writing(self._base_dir):
            _close(self._base_dir)
            super().wipe()

    def _locate(self, base_dir: str) -> None:
        os.makedirs(base_dir, exist_ok=True)
        with _writing(os.path.abspath(base_dir)):
            super().__init__(base_dir, self._inst_data)

    def _index(
        self, index: sa.Connection, events: Sequence[dg.EventLogEntry], rows: Sequence[_Row]
    ) -> None:
        """Enter events of one type and asset. The asset's own row keeps only the last."""
        kind = events[0].dagster_event_type
        if kind not in _INDEXED:
            return
        ids = [index.execute(_INSERT_EVENT, row).lastrowid for row in rows]
        if kind in ASSET_EVENTS:
            self._store_asset_event_tags(index, events, ids)
            self._store_asset_event(index, events[-1], ids[-1])
        if kind in ASSET_CHECK_EVENTS:
            for event, event_id in zip(events, ids, strict=True):
                self.store_asset_check_event(event, event_id)

    def _store_asset_event(
        self, conn: sa.Connection, event: dg.EventLogEntry, event_id: int
    ) -> None:
        key = event.get_dagster_event().asset_key
        migrated = self._has_asset_key_index_cols_on_connection(conn)
        if key and (values := self._get_asset_entry_values(event, event_id, migrated)):
            name = key.to_string()
            if not conn.execute(_UPDATE_ASSET, {"asset": name, **values}).rowcount:
                conn.execute(_INSERT_ASSET, {"asset_key": name, **values})

    def _has_asset_key_col_on_connection(self, conn: sa.Connection, column_name: str) -> bool:
        query = "SELECT 1 FROM pragma_table_info(?) WHERE name = ?"
        return _exists(conn, query, AssetKeyTable.name, column_name)

    @contextmanager
    def _connect(self, shard: str) -> Iterator[sa.Connection]:
        with _lock:
            connection = self._connection(shard)
            with nullcontext() if connection.in_transaction() else connection.begin():
                yield connection

    def _connection(self, shard: str) -> sa.Connection:
        path = self.path_for_shard(shard)
        if kept := _open.get(path):
            # Another process may have wiped the log, and writes to a deleted file would vanish.
            if kept.in_transaction() or kept.info["inode"] == _inode(path):
                _open.move_to_end(path)
                return kept
            _open.pop(path).close()
        for idle in _idle()[: max(len(_open) + 1 - MAX_OPEN_DATABASES, 0)]:
            _open.pop(idle).close()

        engine = sa.create_engine(
            self.conn_string_for_shard(shard),
            poolclass=sa.NullPool,
            connect_args={"timeout": SQLITE_BUSY_TIMEOUT_SECONDS, "check_same_thread": False},
        )
        connection = engine.connect()
        # Dagster's own test loads all its migration scripts, which each new process would pay for.
        if not _is_stamped(connection):
            with _writing(self._base_dir):
                connection.exec_driver_sql("PRAGMA journal_mode=WAL").close()
                if not _is_stamped(connection):
                    self._initdb(engine)
        connection.rollback()
        _open[path], connection.info["inode"] = connection, _inode(path)
        return connection


@contextmanager
def _writing(folder: str) -> Iterator[None]:
    # SQLite before 3.51.3 can corrupt a WAL when one process writes while another checkpoints.
    with _lock:
        if folder in _held:
            yield
            return
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            _held.add(folder)
            yield
        finally:
            _held.discard(folder)
            os.close(descriptor)


def _type_and_asset(entry: tuple[dg.EventLogEntry, _Row]) -> tuple[str | None, str | None]:
    return entry[1]["dagster_event_type"], entry[1]["asset_key"]


def _exists(connection: sa.Connection, query: str, *parameters: str) -> bool:
    return bool(connection.connection.cursor().execute(query, parameters).fetchall())


def _has_table(connection: sa.Connection, name: str) -> bool:
    return _exists(connection, "SELECT 1 FROM sqlite_master WHERE type='table' AND name=?", name)


def _is_stamped(connection: sa.Connection) -> bool:
    stamps = "alembic_version"
    return _has_table(connection, stamps) and _exists(connection, f"SELECT 1 FROM {stamps}")


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except FileNotFoundError:
        return None


def _idle() -> list[str]:
    return [path for path, kept in _open.items() if not kept.in_transaction()]


def _close(folder: str | None = None) -> None:
    with _lock:
        for path in _idle():
            if folder in (None, os.path.dirname(path)):
                _open.pop(path).close()


def _before_fork() -> None:
    # A child inherits SQLite's record of the locks it holds, but not the locks.
    _lock.acquire()
    _close()


atexit.register(_close)
os.register_at_fork(
    before=_before_fork, after_in_parent=_lock.release, after_in_child=_lock.release
)
