"""Model calls on their way through a Message Batch: queued, claimed, submitted, then ended."""

import time
import uuid
from collections.abc import Mapping
from itertools import accumulate
from typing import Any, NamedTuple

from lazy_dagster.journal.states import BatchState
from lazy_dagster.journal.tables import SEALED, Table, Writer, stored_as
from lazy_dagster.registry import Registry


class BatchRequest(NamedTuple):
    """`claim` names the attempt to send it, and `remote` the batch. `result` is JSON text."""

    id: str
    custom_id: str
    state: BatchState
    attempts: int
    claim: str
    claimed_at: float
    remote: str
    result: str


_REQUESTS = Table("batch_requests", BatchRequest, state=stored_as(BatchState), result=SEALED)


def find(registry: Registry, id: str) -> BatchRequest | None:
    return _REQUESTS.first(registry, "id = ?", id)


def starting_with(registry: Registry, queue: str, prefix: str) -> list[BatchRequest]:
    return _REQUESTS.select(
        registry, "id > ? AND id < ? AND queue = ?", prefix, f"{prefix}~", queue
    )


def of_claim(registry: Registry, claim: str) -> list[BatchRequest]:
    return _REQUESTS.select(registry, "claim = ?", claim)


def enqueue(registry: Registry, queue: str, id: str, body: str) -> None:
    with Writer(registry) as tx:
        tx.catalog.execute(
            "INSERT INTO batch_requests (id, custom_id, queue, state, body, size, attempts) "
            "VALUES (?, ?, ?, ?, ?, ?, 1)",
            (id, uuid.uuid4().hex, queue, BatchState.QUEUED, tx.seal(body), len(body)),
        )


def queue_again(registry: Registry, request: BatchRequest) -> None:
    again = {"attempts": request.attempts + 1, "custom_id": uuid.uuid4().hex}
    cleared = dict.fromkeys(["claim", "remote", "result"])
    _update(registry, "id = ?", request.id, state=BatchState.QUEUED, **again, **cleared)


def claim(registry: Registry, queue: str, name: str, most: int, most_bytes: int) -> dict[str, str]:
    """Claim as many queued requests as fit in one batch. Gives their bodies by custom id."""
    with Writer(registry) as tx:
        sql = "SELECT id, size FROM batch_requests WHERE queue = ? AND state = ? LIMIT ?"
        queued = tx.catalog.rows(sql, (queue, BatchState.QUEUED, most))
        fitting = sum(total <= most_bytes for total in accumulate(size for _, size in queued))
        tx.catalog.executemany(
            "UPDATE batch_requests SET state = ?, claim = ?, claimed_at = ? WHERE id = ?",
            [(BatchState.CLAIMED, name, time.time(), id) for id, _ in queued[: max(fitting, 1)]],
        )
    sql = "SELECT custom_id, body FROM batch_requests WHERE claim = ?"
    return {id: registry.unseal(body) for id, body in registry.catalog.rows(sql, (name,))}


def unclaim(registry: Registry, claim: str) -> None:
    _update(registry, "claim = ?", claim, state=BatchState.QUEUED, claim=None)


def mark_submitted(registry: Registry, claim: str, remote: str) -> None:
    _update(registry, "claim = ?", claim, state=BatchState.SUBMITTED, remote=remote)


def store_results(registry: Registry, remote: str, results: Mapping[str, str]) -> None:
    with Writer(registry) as tx:
        tx.catalog.executemany(
            "UPDATE batch_requests SET state = ?, remote = ?, result = ? WHERE id = ?",
            [(BatchState.ENDED, remote, tx.seal(result), id) for id, result in results.items()],
        )


def drop(registry: Registry, id: str) -> None:
    with Writer(registry) as tx:
        _REQUESTS.delete(tx, "id = ?", id)


def _update(registry: Registry, where: str, value: str, /, **fields: Any) -> None:
    with Writer(registry) as tx:
        _REQUESTS.update(tx, where, value, **fields)
