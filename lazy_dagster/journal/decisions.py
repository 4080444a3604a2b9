"""The permanent record of what people decided about approvals and effects."""

import time
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from blake3 import blake3

from lazy_dagster.journal.tables import Source, Writer, to_json
from lazy_dagster.registry.catalog import rows_in
from lazy_dagster.registry.heads.store import moment

MAX_COMMENT = 10_000
_COLUMNS = "subject, plan, key, node, verdict, decided_by, digest, comment, decided_at"


class DecisionError(Exception):
    """A decision cannot be taken. Nothing was recorded."""


class Subject(NamedTuple):
    """A request for approval or an attempt at an effect, and the values that it is about."""

    id: str
    plan: str
    key: str
    node: str
    hashes: Mapping[str, str]


@dataclass(frozen=True)
class Decision:
    """Who decided what, when and why, about the values whose hash is `digest`."""

    subject: str
    plan: str
    key: str
    node: str
    verdict: str
    by: str
    comment: str
    digest: str
    at: datetime


def digest_of(hashes: Mapping[str, str]) -> str:
    return blake3(to_json(hashes).encode()).hexdigest(16)


def record(tx: Writer, subject: Subject, verdict: str, by: str, comment: str = "") -> None:
    if not isinstance(by, str) or not by.strip():
        raise DecisionError("a decision needs the name of the person who takes it, in by=")
    if len(by) + len(comment) > MAX_COMMENT:
        raise DecisionError(f"a comment takes at most {MAX_COMMENT:,} characters")
    said = (verdict, by.strip(), digest_of(subject.hashes), tx.seal(comment) if comment else None)
    tx.catalog.execute(
        f"INSERT INTO decisions (id, {_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (uuid.uuid4().hex, *subject[:4], *said, time.time()),
    )


def filled_in(where: str, schema: Mapping[str, Any], answer: Any) -> Any:
    """A person's answer as plain JSON data, if it fits the schema."""
    import jsonschema
    from pydantic_core import PydanticSerializationError, to_jsonable_python

    try:
        plain = to_jsonable_python(answer, by_alias=True)
        jsonschema.validate(plain, schema, format_checker=jsonschema.FormatChecker(["date"]))
    except PydanticSerializationError as error:
        raise DecisionError(f"{where}: {error}. Pass registry.put(value) instead.") from None
    except jsonschema.ValidationError as error:
        raise DecisionError(f"{where}, at {error.json_path}: {error.message}") from None
    return plain


def of_key(db: Source, plan: str, key: str) -> list[Decision]:
    """The decisions on a key's approvals and effects, oldest first."""
    sql = " UNION ALL ".join(
        f"SELECT id FROM {table} WHERE plan = ? AND key = ?" for table in ("approvals", "effects")
    )
    return about(db, [id for (id,) in db.catalog.rows(sql, (plan, key) * 2)])


def about(db: Source, subjects: Iterable[str]) -> list[Decision]:
    """The decisions on some approvals or effects, oldest first."""
    sql = f"SELECT {_COLUMNS} FROM decisions WHERE subject IN ({{}}) ORDER BY decided_at"
    return [
        Decision(
            *(subject, plan, key, node, verdict, by),
            *(db.unseal(comment) if comment else "", digest, moment(at)),
        )
        for subject, plan, key, node, verdict, by, digest, comment, at in rows_in(
            db.catalog, sql, subjects
        )
    ]
