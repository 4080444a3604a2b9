"""For a sensor: which paused keys can go on, and how often each has been woken for that."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass

from lazy_dagster.journal import contents, freshness, pauses
from lazy_dagster.journal.pauses import Pause
from lazy_dagster.journal.settling import answered
from lazy_dagster.journal.states import PauseKind
from lazy_dagster.registry import Registry
from lazy_dagster.runtime import files


@dataclass(frozen=True)
class Wake:
    """A key whose condition holds.

    `identity` names the pauses and what ended them, such as a file's stamp or a decision.
    `attempts` counts the resumes recorded for that same identity, the last one at `woken_at`.
    """

    plan: str
    key: str
    identity: str
    attempts: int
    woken_at: float | None
    pauses: tuple[Pause, ...]


def due(registry: Registry, plan: str) -> list[Wake]:
    """The keys of a plan that a resume would move on, in key order. It changes nothing."""
    rows = pauses.listed(registry, plan)
    decided, writers, now = answered(registry, rows), files.Writers(), time.time()
    published = _published(registry, [pause for pause in rows if pause.kind is PauseKind.ARTIFACT])
    ended: dict[str, list[tuple[Pause, str]]] = {}
    for pause in rows:
        cause = decided.get(pause.id) or published.get(pause.id) or _cause(registry, pause, writers)
        if not cause and pause.deadline and now >= pause.deadline:
            cause = "deadline"
        if cause:
            ended.setdefault(pause.key, []).append((pause, cause))
    wakes = []
    for key, causes in ended.items():
        identity = pauses.identity([(pause.id, cause) for pause, cause in causes])
        first = causes[0][0]
        attempts, at = (first.wakes, first.woken_at) if first.woken_for == identity else (0, None)
        wakes.append(Wake(plan, key, identity, attempts, at, tuple(pause for pause, _ in causes)))
    return wakes


def mark_woken(registry: Registry, wakes: Iterable[Wake]) -> None:
    """Count one more resume of each of these."""
    counts = ((p, wake.identity, wake.attempts + 1) for wake in wakes for p in wake.pauses)
    pauses.count_wakes(registry, counts)


def _cause(registry: Registry, pause: Pause, writers: files.Writers) -> str | None:
    condition = pause.condition
    match pause.kind:
        case PauseKind.RESUME:
            return "steps remain"
        case PauseKind.TIME | PauseKind.POLL if time.time() >= condition["at"]:
            return "time"
        case PauseKind.DOUBT if time.time() >= condition.get("at", math.inf):
            return f"time to reconcile {condition['at']}"
        case PauseKind.FILE if files.is_complete(**condition, writers=writers):
            return files.stamp(condition["path"])
        case PauseKind.WATCH:
            stamps = {path: files.stamp(path) for path in condition}
            touched = {p: condition[p] for p, stamp in stamps.items() if stamp != condition[p][1]}
            for path, hash in contents.changed(touched, registry).items():
                if files.is_complete(path, files.QUIET_SECONDS, None, writers):
                    return hash
    return None


def _published(registry: Registry, rows: list[Pause]) -> dict[str, str]:
    """The hash that ends each pause for an artifact, with one look-up for each name."""
    by_name: dict[str, list[tuple[str, str, int]]] = {}
    for pause in rows:
        wanted = pause.condition
        by_name.setdefault(wanted["name"], []).append(
            (pause.id, wanted["partition"], wanted["after"])
        )
    found = {}
    for name, waits in by_name.items():
        heads = registry.heads(name, [partition for _, partition, _ in waits if partition])
        current, _ = freshness.current(registry, name, list(heads))
        if whole := registry.head(name):
            current |= freshness.current(registry, name, [None])[0]
        for id, partition, after in waits:
            head = heads.get(partition) or whole
            if head and head.revision > after and (head.partition or None) in current:
                found[id] = head.ref.hash
    return found
