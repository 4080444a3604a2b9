"""The permanent record of what people decided about approvals and effects."""

import time
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Protocol

from blake3 import blake3

from lazy_dagster.registry import Registry
from lazy_dagster.registry.catalog import Reader, Transaction, rows_in

MAX_COMMENT = 10_000


class DecisionError(Exception):
    """A decision cannot be taken. Nothing was recorded."""


class Subject(Protocol):
    """An approval request or an effect's record. `inputs` is what the decision is about."""

    @property
    def id(self) -> str: ...
    @property
    def plan(self) -> str: ...
    @property
    def key(self) -> str: ...
    @property
    def node(self) -> str: ...
    @property
    def inputs(self) -> str: ...


@dataclass(frozen=True)
class Decision:
    """Who decided what, when and why, about the values that `digest` stands for."""

    subject: str
    plan: str
    key: str
    node: str
    verdict: str
    by: str
    comment: str
    digest: str
    at: datetime


def digest_of(inputs: str) -> str:
    return blake3(inputs.encode()).hexdigest(16)


def record(
    tx: Transaction, registry: Registry, subject: Subject, verdict: str, by: str, comment: str = ""
) -> None:
    if not isinstance(by, str) or not by.strip():
        raise DecisionError("a decision needs the name of the person who takes it, in by=")
    if len(by) + len(comment) > MAX_COMMENT:
        raise DecisionError(f"a comment takes at most {MAX_COMMENT:,} characters")
    about = (subject.id, subject.plan, subject.key, subject.node)
    said = (verdict, by.strip(), registry.seal(comment) if comment else None)
    tx.execute(
        "INSERT INTO decisions (id, subject, plan, key, node, verdict, decided_by, comment, "
        "digest, decided_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (uuid.uuid4().hex, *about, *said, digest_of(subject.inputs), time.time()),
    )


def about(db: Reader, registry: Registry, subjects: Iterable[str]) -> list[Decision]:
    """The decisions on some approvals or effects, oldest first."""
    sql = (
        "SELECT subject, plan, key, node, verdict, decided_by, comment, digest, decided_at "
        "FROM decisions WHERE subject IN ({}) ORDER BY decided_at"
    )
    return [
        Decision(*row[:6], registry.unseal(row[6]) if row[6] else "", row[7], moment(row[8]))  # type: ignore[call-arg]
        for row in rows_in(db, sql, subjects)
    ]


def moment(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)
