"""Where each message stands. It is read from the runtime's own records."""

from dataclasses import dataclass
from typing import Literal

from lazy_dagster.registry import Registry
from lazy_dagster.runtime import pending

State = Literal["received", "queued", "paused", "failed", "rejected", "done"]

SCREENING, ADMISSION = "screening", "admission"
MAX_STARTS = 3

_LATEST = "p.plan = ? AND pass = (SELECT max(pass) FROM passes WHERE plan = p.plan AND key = p.key)"


@dataclass(frozen=True)
class Status:
    """A message's key and state. `queued` waits for admission; `paused`, for anything else."""

    key: str
    state: State
    reason: str


def statuses(registry: Registry, plan: str) -> list[Status]:
    """Every message, oldest first."""
    rows = registry.catalog.rows(
        "SELECT key, status, reason, (SELECT state FROM checkpoints WHERE plan = p.plan "
        "AND key = p.key AND pass = p.pass AND node = ? AND scope = '') "
        f"FROM passes p WHERE {_LATEST} ORDER BY launched_at, key",
        (SCREENING, plan),
    )
    queued = {wait.key for wait in pending(registry, plan) if wait.node == ADMISSION}
    starts = _starts(registry, plan, [key for key, status, *_ in rows if status == "open"])
    found = []
    for key, state, sealed, screening in rows:
        reason = registry.unseal(sealed) if sealed else ""
        if starts.get(key, 0) >= MAX_STARTS:
            state, reason = "failed", f"it was started {MAX_STARTS} times, and no run has ended"
        elif state == "open":
            state = "received"
        elif screening == "stopped":
            state = "rejected"
        elif key in queued:
            state, reason = "queued", registry.load(f"{plan}/{SCREENING}", key)["reason"]
        found.append(Status(key, state, reason))
    return found


def keys_in(registry: Registry, plan: str, status: str) -> list[str]:
    """The keys whose pass has this status, oldest first."""
    query = f"SELECT key FROM passes p WHERE status = ? AND {_LATEST} ORDER BY launched_at, key"
    return [key for (key,) in registry.catalog.rows(query, (status, plan))]


def runnable(registry: Registry, plan: str) -> dict[str, int]:
    """The keys that no run has ended yet, with how often each was started.

    One that may have killed a run comes after the others, and in the end is left out.
    """
    starts = _starts(registry, plan, keys_in(registry, plan, "open"))
    return {
        key: starts[key]
        for key in sorted(starts, key=starts.__getitem__)
        if starts[key] < MAX_STARTS
    }


def count_start(registry: Registry, plan: str, key: str) -> None:
    """Note, before a key runs, that it did: a run that dies can leave no note of its own."""
    count = _starts(registry, plan, [key])[key] + 1
    registry.publish(f"{plan}/mailbox/starts", count, partition=key)


def _starts(registry: Registry, plan: str, keys: list[str]) -> dict[str, int]:
    heads = registry.heads(f"{plan}/mailbox/starts", keys)
    return {key: registry.get(heads[key].ref) if key in heads else 0 for key in keys}
