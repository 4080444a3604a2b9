"""Requests for approval, and the answers that people give to them."""

import json
import time
import uuid
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from lazy_dagster.journal import contents, decisions, passes, pauses, scopes
from lazy_dagster.journal.checkpoints import (
    CHECKPOINTS,
    FILES,
    NO_FILES,
    Address,
    Checkpoint,
    Files,
)
from lazy_dagster.journal.decisions import DecisionError, Subject
from lazy_dagster.journal.passes import OF_PASS
from lazy_dagster.journal.reasons import listed
from lazy_dagster.journal.record import PassRecord
from lazy_dagster.journal.states import (
    APPROVAL_TRANSITIONS,
    ApprovalState,
    CheckpointState,
    PauseKind,
    require_transition,
)
from lazy_dagster.journal.tables import JSON, SEALED, Source, Table, Writer, stored_as
from lazy_dagster.registry import Registry

LATE = "read later "
"""Starts the label of a head that came to light only when a later step built a plan."""


class ApprovalRequest(NamedTuple):
    """One request for a yes to the values in `covers`. `form` and `answer` are JSON text.

    `files` are those that the values were made from.
    """

    id: str
    plan: str
    key: str
    node: str
    scope: str
    digest: str
    covers: Mapping[str, str]
    quorum: int
    form: str | None
    asked_at: float
    expires_at: float | None
    state: ApprovalState = ApprovalState.PENDING
    answer: str | None = None
    files: Files = NO_FILES

    @property
    def subject(self) -> Subject:
        return Subject(self.id, self.plan, self.key, self.node, self.covers)

    @property
    def overdue(self) -> bool:
        is_late = self.expires_at is not None and time.time() >= self.expires_at
        return is_late and self.state is ApprovalState.PENDING

    def is_about(self, covers: Mapping[str, str], files: Files, lists: Container[str]) -> bool:
        """Whether its answer holds for these values, of which one step's may have a new name.

        A request of format 1 also covers the `lists` of the maps around it.
        """
        gone, new = self._differences(covers, lists)
        if len(gone) == len(new) == 1:
            (old_label, old_hash), (label, hash) = *gone, *new
            is_same = old_hash == hash and "<" not in old_label + label
        else:
            is_same = not (gone or new)
        return is_same and not contents.differing(self.files, files, self.asked_at)

    def refuses(self, covers: Mapping[str, str], files: Files, lists: Container[str]) -> bool:
        """Whether a no to it holds for these. Adding, dropping or renaming a step lifts none."""
        gone, new = map(dict, self._differences(covers, lists))
        is_replaced = gone and new and not set(new.values()) <= set(gone.values())
        if is_replaced or gone.keys() & new.keys() or any("<" in label for label in gone | new):
            return False
        return not contents.differing(self.files, files, self.asked_at)

    def _differences(
        self, covers: Mapping[str, str], lists: Container[str]
    ) -> tuple[set[tuple[str, str]], set[tuple[str, str]]]:
        """The labels and hashes that only it has, and those that only `covers` has."""
        asked = {
            (label, hash)
            for label, hash in self.covers.items()
            if label in covers or not (label.startswith(LATE) or label in lists)
        }
        return asked - covers.items(), covers.items() - asked

    def __str__(self) -> str:
        return f"{self.plan}/{self.node}{self.scope} [{self.key}]"


_REQUESTS = Table(
    "approvals",
    ApprovalRequest,
    covers=JSON,
    state=stored_as(ApprovalState),
    answer=SEALED,
    files=FILES,
)
_CLOSED = {
    ApprovalState.APPROVED: "is already approved",
    ApprovalState.REJECTED: "was rejected",
    ApprovalState.EXPIRED: "has expired",
    ApprovalState.VOID: "is void, because what it covered has changed",
}


def by_ids(db: Source, ids: Iterable[str]) -> dict[str, ApprovalRequest]:
    return {request.id: request for request in _REQUESTS.select_in(db, "id IN ({})", ids)}


def of_other_gates(
    db: Source, plan: str, key: str, nodes: Container[str], since: float
) -> list[ApprovalRequest]:
    """The requests since some time, still without a yes, of gates that are none of `nodes`."""
    others = [node for node in _REQUESTS.distinct(db, "node", plan, key) if node not in nodes]
    where = "plan = ? AND key = ? AND asked_at > ? AND state IN ('pending', 'rejected')"
    found = _REQUESTS.select_in(db, f"{where} AND node IN ({{}})", others, plan, key, since)
    return [request for request in found if not scopes.first_step(request.scope)]


def ask(
    record: PassRecord,
    basis: Sequence[Checkpoint],
    address: Address,
    covers: Mapping[str, str],
    files: Files,
    *,
    quorum: int,
    form: str | None,
    expires: float | None,
    lists: Container[str],
    unusable: str | None = None,
) -> ApprovalRequest:
    """The request for exactly these values. Any other that is open or approved becomes void.

    So does the one with the id `unusable`. A rejection of these values holds, whatever the terms.
    """
    gate = (record.pass_.plan, record.pass_.key, *address)
    with record.writing() as tx:
        record.fence(tx, basis)
        where = "plan = ? AND key = ? AND node = ? AND scope = ? ORDER BY asked_at"
        earlier = _REQUESTS.select(tx, where, *gate)
        rejected = (request for request in earlier if request.state is ApprovalState.REJECTED)
        current = next(
            (request for request in rejected if request.refuses(covers, files, lists)), None
        )
        for request in earlier:
            if request.state in (ApprovalState.PENDING, ApprovalState.APPROVED):
                same = request.is_about(covers, files, lists) and (
                    request.quorum,
                    request.form,
                ) == (
                    quorum,
                    form,
                )
                if same and not current and request.id != unusable:
                    current = request
                else:
                    _move(tx, request, ApprovalState.VOID)
        if current is None:
            now, digest = time.time(), decisions.digest_of(covers)
            times = (now, None if expires is None else now + expires)
            terms = (digest, covers, quorum, form)
            current = ApprovalRequest(uuid.uuid4().hex[:16], *gate, *terms, *times, files=files)
            _REQUESTS.insert(tx, current)
    return current


def standing(db: Source, plan: str, key: str) -> list[ApprovalRequest]:
    """A key's requests that are open or approved."""
    where = "plan = ? AND key = ? AND state IN ('pending', 'approved')"
    return _REQUESTS.select(db, where, plan, key)


def refusals(db: Source, plan: str, key: str) -> list[ApprovalRequest]:
    """A key's rejections, and the expired requests that no other has followed, oldest first."""
    found = _REQUESTS.select(db, "plan = ? AND key = ? ORDER BY asked_at", plan, key)
    last = {(request.node, request.scope): request.id for request in found}
    return [
        request
        for request in found
        if request.state is ApprovalState.REJECTED
        or (request.state is ApprovalState.EXPIRED and request.id in last.values())
    ]


def ask_again(
    record: PassRecord, old: ApprovalRequest, more: Mapping[str, str | None], gate: Checkpoint
) -> ApprovalRequest:
    """Replace a request with one that covers `more` too, and have its gate run again.

    A label without a hash is no longer covered.
    """
    with record.writing() as tx:
        record.fence(tx, [gate])
        # Another item or branch may have asked again already.
        for request in standing(tx, old.plan, old.key):
            if (request.node, request.scope) == gate.address:
                old = request
        covers = {label: hash for label, hash in {**old.covers, **more}.items() if hash}
        if old.state is ApprovalState.PENDING and covers == old.covers:
            return old
        now = time.time()
        new = old._replace(
            id=uuid.uuid4().hex[:16],
            digest=decisions.digest_of(covers),
            covers=covers,
            asked_at=now,
            expires_at=old.expires_at and now + old.expires_at - old.asked_at,
            state=ApprovalState.PENDING,
            answer=None,
        )
        _move(tx, by_ids(tx, [old.id])[old.id], ApprovalState.VOID)
        _REQUESTS.insert(tx, new)
        host = (scopes.first_step(gate.scope) or "", scopes.declared(gate.scope))
        record.redo(tx, [gate.address, host])
    return new


def expire(tx: Writer, id: str) -> None:
    if (request := by_ids(tx, [id])[id]).state is ApprovalState.PENDING:
        _move(tx, request, ApprovalState.EXPIRED)


def approve(registry: Registry, id: str, *, by: str, comment: str = "", answer: Any = None) -> bool:
    """Say yes to a request. True once its quorum is met. `answer` fills in its form."""
    _require_same_files(registry, id)
    with Writer(registry) as tx:
        request = _still_open(tx, id)
        approvers = {_person(decision.by) for decision in decisions.about(tx, [id])}
        decisions.record(tx, request.subject, "approved", by, comment)
        if _person(by) in approvers:
            raise DecisionError(
                f"{request}: {by!r} has approved already; it needs {request.quorum} people."
            )
        if filled := _filled_form(request, answer):
            _REQUESTS.update(tx, "id = ?", id, answer=filled)
        if met := len(approvers) + 1 >= request.quorum:
            _move(tx, request, ApprovalState.APPROVED)
    return met


def reject(registry: Registry, id: str, *, by: str, comment: str = "") -> None:
    """Say no to a request. One no is enough, and it holds for these values until reopened."""
    _require_same_files(registry, id)
    with Writer(registry) as tx:
        request = _still_open(tx, id)
        decisions.record(tx, request.subject, "rejected", by, comment)
        _move(tx, request, ApprovalState.REJECTED)


def reopen(registry: Registry, plan: str, key: str, *, by: str, comment: str = "") -> int:
    """Lift a key's rejections and expiries, so that it is asked again. Gives their number."""
    with Writer(registry) as tx:
        if not (rejected := refusals(tx, plan, key)):
            raise DecisionError(f"{plan} [{key}] has no rejection to reopen.")
        for request in rejected:
            decisions.record(tx, request.subject, "reopened", by, comment)
            _move(tx, request, ApprovalState.VOID)
        # A resume joins this pass, and would keep the outcome that the gate has in it.
        pass_, where = passes.latest(tx, plan, key), f"{OF_PASS} AND state = ?"
        if pass_ and CHECKPOINTS.first(tx, where, *pass_.id, CheckpointState.REJECTED):
            CHECKPOINTS.delete(tx, where, *pass_.id, CheckpointState.REJECTED)
            at = (plan, key, "<reopened>", "", pauses.identity(rejected[-1].id))
            pauses.save(tx, pauses.Pause(*at, "", PauseKind.RESUME, "", {}, time.time()))
    return len(rejected)


def _move(tx: Writer, request: ApprovalRequest, state: ApprovalState) -> None:
    require_transition(APPROVAL_TRANSITIONS, request.state, state)
    _REQUESTS.update(tx, "id = ?", request.id, state=state)


def _still_open(tx: Writer, id: str) -> ApprovalRequest:
    if not (request := by_ids(tx, [id]).get(id)):
        raise DecisionError(f"no request for approval has the id {id!r}. List the pending ones.")
    if closed := _CLOSED.get(ApprovalState.EXPIRED if request.overdue else request.state):
        raise DecisionError(f"{request}: this request {closed}.")
    return request


def _require_same_files(registry: Registry, id: str) -> None:
    for request in by_ids(registry, [id]).values():
        if paths := tuple(contents.changed(request.files, registry)):
            raise DecisionError(
                f"{request}: {listed(paths)} has changed since it was asked. Run the key again, "
                "or let the sensor do it, and answer the new request."
            )


def _person(name: str) -> str:
    return " ".join(name.casefold().split())


def _filled_form(request: ApprovalRequest, answer: Any) -> str | None:
    """The answer as JSON, checked against the form. Later approvers agree to the first answer."""
    if request.form is None or (answer is None and request.answer):
        if answer is not None:
            raise DecisionError(f"{request}: this request has no form, so it takes no answer.")
        return None
    plain = decisions.filled_in(
        f"{request}: the form", json.loads(request.form), {} if answer is None else answer
    )
    if request.answer and plain != json.loads(request.answer):
        raise DecisionError(
            f"{request}: an earlier approver gave another answer. Agree, or reject."
        )
    return json.dumps(plain)
