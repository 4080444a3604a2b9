"""What keys wait for, and the answers that a person can give."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.registry import Registry
from lazy_dagster.registry.catalog import Reader, Transaction
from lazy_dagster.runtime import approvals, decisions, ledger, pauses
from lazy_dagster.runtime.decisions import Decision, DecisionError, moment
from lazy_dagster.runtime.ledger import IN_DOUBT, Record
from lazy_dagster.runtime.pauses import Pause

Verdict = Literal["happened", "not_happened", "keep", "repeat"]
VERDICTS: Mapping[str, tuple[Verdict, ...]] = {
    "doubt": ("happened", "not_happened"),
    "changed": ("keep", "repeat"),
    "abandoned": ("keep",),
}
"""The kinds of pause that are about an effect, and what a person may decide for each."""


@dataclass(frozen=True)
class Pending:
    """One thing that a key waits for.

    `kind` is `file`, `artifact`, `time` or `poll`, which end by themselves; `approval`; or, for an
    effect, `doubt`, `changed` or `abandoned`. `owner` is the asset that shows it.
    """

    id: str
    plan: str
    key: str
    node: str
    scope: str
    owner: str
    kind: str
    reason: str
    since: datetime
    deadline: datetime | None
    condition: Mapping[str, Any]
    registry: Registry = field(repr=False, compare=False)

    def approve(self, *, by: str, comment: str = "", answer: Any = None) -> bool:
        """Say yes, with the form's `answer` if it has one. True once enough people have."""
        self._require_approval()
        return approvals.approve(self.registry, self.id, by=by, comment=comment, answer=answer)

    def reject(self, *, by: str, comment: str = "") -> None:
        """Say no. The pass ends when the key resumes."""
        self._require_approval()
        approvals.reject(self.registry, self.id, by=by, comment=comment)

    def settle(self, verdict: Verdict, *, by: str, comment: str = "", value: Any = None) -> None:
        """Decide about an effect. See `settle`."""
        settle(self.registry, self.id, verdict, by=by, comment=comment, value=value)

    @property
    def request(self) -> approvals.Ask | None:
        """For an approval: its digest, quorum and form (a JSON schema)."""
        return approvals.by_ids(self.registry.catalog, [self.id]).get(self.id)

    @property
    def covers(self) -> dict[str, ArtifactRef[Any]]:
        """For an approval: the values that a yes covers, the one that it passes on first."""
        hashes = json.loads(ask.covers) if (ask := self.request) else {}
        labels = sorted(hashes, key=lambda label: label != self.condition.get("passes_on"))
        stored = [label for label in labels if hashes[label] not in ("", "unavailable")]
        return {label: self.registry.ref(hashes[label]) for label in stored}

    @property
    def decisions(self) -> list[Decision]:
        return decisions.about(self.registry.catalog, self.registry, [self.id])

    def _require_approval(self) -> None:
        if self.kind != "approval":
            fix = "Use settle()." if self.kind in VERDICTS else "Run the key again when it is due."
            where = f"{self.plan}/{self.node}{self.scope} [{self.key}]"
            raise DecisionError(f"{where}: its wait is of kind {self.kind!r}, no approval. {fix}")


def pending(registry: Registry, plan: str | None = None, key: str | None = None) -> list[Pending]:
    """Everything that is waited for, including effects left in doubt by a crash."""
    rows = pauses.listed(registry.catalog, plan, key)
    over = answered(registry.catalog, rows)
    rows = [p for p in rows if p.kind not in (pauses.WATCH, pauses.RESUME) and p.id not in over]
    shown = {pause.id for pause in rows}
    rows += [
        _pause_for(registry, record)
        for record in ledger.unresolved(registry.catalog)
        if plan in (None, record.plan) and key in (None, record.key)
        if record.id not in shown and not _under_way(registry, record)
    ]
    return [
        Pending(
            *(row.id, row.plan, row.key, row.node, row.scope, row.owner, row.kind),
            reason=registry.unseal(row.reason),
            since=moment(row.since),
            deadline=moment(row.deadline) if row.deadline else None,
            condition=json.loads(row.condition),
            registry=registry,
        )
        for row in rows
    ]


def in_doubt(registry: Registry, plan: str | None = None) -> list[Pending]:
    """The effects of which nobody knows whether they happened."""
    return [item for item in pending(registry, plan) if item.kind == "doubt"]


def answered(db: Reader, rows: list[Pause]) -> dict[str, str]:
    """For each of these pauses that a person has answered, by id: what tells that answer apart."""
    asks = approvals.by_ids(db, (pause.id for pause in rows if pause.kind == "approval"))
    over = {id: ask.state for id, ask in asks.items() if ask.state != "pending"}
    disputes = [pause for pause in rows if pause.kind in VERDICTS]
    records = ledger.by_ids(db, (pause.id for pause in disputes))
    for pause in disputes:
        if (stamp := records[pause.id].stamp) != json.loads(pause.condition)["record"]:
            over[pause.id] = stamp
    return over


def settle(
    registry: Registry,
    id: str,
    verdict: Verdict,
    *,
    by: str,
    comment: str = "",
    value: Any = None,
    stamp: str | None = None,
) -> None:
    """Decide about an effect that holds up its key.

    One in doubt `happened` (with its result in `value`, if a later step reads it) or has
    `not_happened`. One whose inputs changed is `keep` as it is, or `repeat` with the new inputs.
    One that the plan left behind can only be kept. `stamp`, from the wait's `condition["record"]`,
    refuses the verdict if the effect has moved on since that wait.
    """
    with registry.catalog.write() as tx:
        if not (record := ledger.by_ids(tx, [id]).get(id)):
            raise DecisionError(f"no effect has the id {id!r}. List the pending ones.")
        where = f"{record.plan}/{record.node}{record.scope} [{record.key}]"
        if _under_way(registry, record):
            raise DecisionError(f"{where}: its runner is still alive. Wait for it, or end it.")
        if stamp not in (None, record.stamp):
            raise DecisionError(f"{where}: it has changed since you were asked. Look at it again.")
        rows = [pause for pause in pauses.listed(tx, record.plan, record.key) if pause.id == id]
        waiting = rows[0].kind if rows and not answered(tx, rows) else None
        kind = "doubt" if record.state in IN_DOUBT else waiting
        allowed = VERDICTS.get(kind or "", ())
        if kind == "doubt" and record.state == "done":  # Only its value is wanted.
            allowed = ("happened",)
        if verdict not in allowed:
            fix = f"decide {' or '.join(allowed)}, not {verdict!r}" if allowed else "it is settled"
            raise DecisionError(f"{where}: {fix}.")
        if not waiting:  # A crash left no pause, and the sensor needs one to resume the key.
            pauses.save(tx, _pause_for(registry, record))
        decisions.record(tx, registry, record, verdict, by, comment)
        ledger.update(tx, id, **_settled(tx, registry, record, kind, verdict, value))


def _settled(
    tx: Transaction,
    registry: Registry,
    record: Record,
    kind: str | None,
    verdict: Verdict,
    value: Any,
) -> dict[str, Any]:
    """The columns that a verdict sets."""
    if verdict == "happened":
        if isinstance(value, ArtifactRef):
            registry.commit(tx, value)
            return {"state": "done", "value": value.hash, "ended_at": time.time()}
        answer = None if value is None else registry.seal(_as_json(value))
        return {"state": "done", "answer": answer, "ended_at": time.time()}
    if verdict == "not_happened":
        return {"state": "not_performed", "ended_at": time.time()}
    if verdict == "repeat":
        return {"state": "repeat"}
    if kind == "abandoned":
        return {"released": 1}
    inputs, files = json.loads(record.disputed or "")
    ended_at = record.ended_at or time.time()
    return {
        "inputs": inputs,
        "files": files,
        "disputed": None,
        "state": "done",
        "ended_at": ended_at,
    }


def _as_json(value: Any) -> str:
    from pydantic_core import PydanticSerializationError, to_json

    try:
        return to_json(value, by_alias=True).decode()
    except PydanticSerializationError as error:
        raise DecisionError(f"{error}. Pass registry.put(value) instead.") from None


def _under_way(registry: Registry, record: Record) -> bool:
    name = ledger.lock_name(record.plan, record.key, record.node, record.scope)
    return record.state == "claimed" and registry.catalog.is_locked(name)


def _pause_for(registry: Registry, record: Record) -> Pause:
    note = registry.unseal(record.note) if record.note else None
    return Pause(
        *(record.plan, record.key, record.node, record.scope, record.id),
        owner=record.node,
        kind="doubt",
        reason=registry.seal(ledger.doubt_reason(note)),
        condition=json.dumps({"record": record.stamp}),
        since=record.claimed_at,
    )
