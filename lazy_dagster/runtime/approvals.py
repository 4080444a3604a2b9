"""The record of requests for approval, and the answers that people give to them."""

import json
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from lazy_dagster.registry import Registry
from lazy_dagster.registry.catalog import Reader, Transaction, rows_in
from lazy_dagster.runtime import decisions
from lazy_dagster.runtime.decisions import DecisionError


class Ask(NamedTuple):
    """A row of `approvals`: one request for a yes to the values in `covers`."""

    id: str
    plan: str
    key: str
    node: str
    scope: str
    digest: str
    covers: str
    state: str
    quorum: int
    form: str | None
    answer: str | None
    asked_at: float
    expires_at: float | None

    @property
    def inputs(self) -> str:
        return self.covers

    @property
    def overdue(self) -> bool:
        return self.state == "pending" and time.time() >= (self.expires_at or float("inf"))

    def __str__(self) -> str:
        return f"{self.plan}/{self.node}{self.scope} [{self.key}]"


_COLUMNS = ", ".join(Ask._fields)
_SELECT = f"SELECT {_COLUMNS} FROM approvals WHERE"
_CLOSED = {
    "approved": "is already approved",
    "rejected": "was rejected",
    "expired": "has expired",
    "void": "is void, because what it covered has changed",
}


def at_gate(db: Reader, plan: str, key: str, node: str, scope: str) -> list[Ask]:
    sql = f"{_SELECT} plan = ? AND key = ? AND node = ? AND scope = ? ORDER BY asked_at"
    return list(map(Ask._make, db.rows(sql, (plan, key, node, scope))))


def by_ids(db: Reader, ids: Iterable[str]) -> dict[str, Ask]:
    return {row[0]: Ask._make(row) for row in rows_in(db, f"{_SELECT} id IN ({{}})", ids)}


def insert(tx: Transaction, ask: Ask) -> None:
    tx.execute(f"INSERT INTO approvals ({_COLUMNS}) VALUES ({', '.join('?' * len(ask))})", ask)


def set_state(tx: Transaction, id: str, state: str) -> None:
    tx.execute("UPDATE approvals SET state = ? WHERE id = ?", (state, id))


def approve(registry: Registry, id: str, *, by: str, comment: str = "", answer: Any = None) -> bool:
    """Say yes to a request. True once its quorum is met. `answer` fills in its form."""
    with registry.catalog.write() as tx:
        ask = _open(tx, id)
        approvers = {_person(d.by) for d in decisions.about(tx, registry, [id])}
        decisions.record(tx, registry, ask, "approved", by, comment)
        if _person(by) in approvers:
            raise DecisionError(
                f"{ask}: {by!r} has approved already; it needs {ask.quorum} people."
            )
        if filled := _filled_form(registry, ask, answer):
            tx.execute("UPDATE approvals SET answer = ? WHERE id = ?", (registry.seal(filled), id))
        if met := len(approvers) + 1 >= ask.quorum:
            set_state(tx, id, "approved")
    return met


def reject(registry: Registry, id: str, *, by: str, comment: str = "") -> None:
    """Say no to a request. One no is enough, and it stands for these values until reopened."""
    with registry.catalog.write() as tx:
        decisions.record(tx, registry, _open(tx, id), "rejected", by, comment)
        set_state(tx, id, "rejected")


def reopen(registry: Registry, plan: str, key: str, *, by: str, comment: str = "") -> int:
    """Lift a key's rejections, so that its next pass asks again. Gives their number."""
    with registry.catalog.write() as tx:
        rows = tx.rows(f"{_SELECT} plan = ? AND key = ? AND state = 'rejected'", (plan, key))
        if not rows:
            raise DecisionError(f"{plan} [{key}] has no rejection to reopen.")
        for ask in map(Ask._make, rows):
            decisions.record(tx, registry, ask, "reopened", by, comment)
            set_state(tx, ask.id, "void")
    return len(rows)


def _open(tx: Transaction, id: str) -> Ask:
    if not (ask := by_ids(tx, [id]).get(id)):
        raise DecisionError(f"no request for approval has the id {id!r}. List the pending ones.")
    if closed := _CLOSED.get("expired" if ask.overdue else ask.state):
        raise DecisionError(f"{ask}: this request {closed}.")
    return ask


def _person(name: str) -> str:
    return " ".join(name.casefold().split())


def _filled_form(registry: Registry, ask: Ask, answer: Any) -> str | None:
    """The answer as JSON, checked against the form. Later approvers agree to the first answer."""
    if ask.form is None or (answer is None and ask.answer):
        if answer is not None:
            raise DecisionError(f"{ask}: this request has no form, so it takes no answer.")
        return None
    import jsonschema
    from pydantic_core import to_jsonable_python

    plain = to_jsonable_python({} if answer is None else answer, by_alias=True)
    try:
        jsonschema.validate(plain, json.loads(ask.form))
    except jsonschema.ValidationError as error:
        raise DecisionError(f"{ask}: the form, at {error.json_path}: {error.message}") from None
    if ask.answer and plain != json.loads(registry.unseal(ask.answer)):
        raise DecisionError(f"{ask}: an earlier approver gave another answer. Agree, or reject.")
    return json.dumps(plain)
