"""What keys wait for, and the answers that a person can give."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.journal import approvals, decisions, effects, pauses, settling
from lazy_dagster.journal.approvals import ApprovalRequest
from lazy_dagster.journal.checkpoints import UNAVAILABLE
from lazy_dagster.journal.decisions import Decision, DecisionError
from lazy_dagster.journal.effects import Effect
from lazy_dagster.journal.settling import VERDICTS, Verdict
from lazy_dagster.journal.states import PauseKind
from lazy_dagster.registry import Registry
from lazy_dagster.registry.heads.store import moment


@dataclass(frozen=True)
class Pending:
    """One thing that a key waits for.

    `kind` is `file`, `artifact`, `time` or `poll`, which end by themselves; `approval`; or, for an
    effect, `doubt`, `changed`, `abandoned`, `duplicate` or `held`. `owner` is the asset that
    shows it.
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

    def settle(
        self,
        verdict: Verdict,
        *,
        by: str,
        comment: str = "",
        value: Any = None,
        all_keys: bool = False,
    ) -> None:
        """Decide about an effect. See `settle`."""
        signed = {"by": by, "comment": comment}
        settling.settle(self.registry, self.id, verdict, **signed, value=value, all_keys=all_keys)

    @property
    def sent(self) -> dict[str, ArtifactRef[Any]]:
        """For an effect: the arguments that were, or may have been, sent. Empty if none were."""
        effect = self._effect(self.id)
        if effect and not effect.state.may_have_happened:
            effect = self._effect(effect.twin)
        return self._refs(effect.sent or effect.inputs if effect else {})

    @property
    def would_send(self) -> dict[str, ArtifactRef[Any]]:
        """For an effect: the arguments that it gets if the verdict lets it be sent."""
        effect = None if self.kind == PauseKind.ABANDONED else self._effect(self.id)
        if effect and effect.disputed and self.kind == PauseKind.CHANGED:
            return self._refs(effect.disputed.hashes)
        return self._refs(effect.inputs if effect else {})

    @property
    def form(self) -> Mapping[str, Any] | None:
        """The JSON schema of an approval's `answer`, or of the `value` that `happened` needs."""
        if request := self.request:
            return json.loads(request.form) if request.form else None
        effect = self._effect(self.id) if "happened" in VERDICTS.get(self.kind, ()) else None
        return effect.form["schema"] if effect and effect.form and effect.form["required"] else None

    @property
    def request(self) -> ApprovalRequest | None:
        """For an approval: its digest, quorum and form (a JSON schema)."""
        return approvals.by_ids(self.registry, [self.id]).get(self.id)

    @property
    def covers(self) -> dict[str, ArtifactRef[Any]]:
        """For an approval: the values that a yes covers, the one that it passes on first."""
        hashes = request.covers if (request := self.request) else {}
        labels = sorted(hashes, key=lambda label: label != self.condition.get("passes_on"))
        return self._refs({label: hashes[label] for label in labels})

    @property
    def decisions(self) -> list[Decision]:
        return decisions.about(self.registry, [self.id])

    def _effect(self, id: str | None) -> Effect | None:
        return effects.by_ids(self.registry, [id]).get(id) if id and self.kind in VERDICTS else None

    def _refs(self, hashes: Mapping[str, str]) -> dict[str, ArtifactRef[Any]]:
        stored = {label: hash for label, hash in hashes.items() if hash not in ("", UNAVAILABLE)}
        return {label: self.registry.ref(hash) for label, hash in stored.items()}

    def _require_approval(self) -> None:
        if self.kind != PauseKind.APPROVAL:
            fix = "Use settle()." if self.kind in VERDICTS else "Run the key again when it is due."
            where = f"{self.plan}/{self.node}{self.scope} [{self.key}]"
            raise DecisionError(f"{where}: its wait is of kind {self.kind!r}, no approval. {fix}")


def pending(registry: Registry, plan: str | None = None, key: str | None = None) -> list[Pending]:
    """Everything that is waited for, including effects left in doubt by a crash."""
    stored = pauses.listed(registry, plan, key)
    over = settling.answered(registry, stored)
    for_sensor = (PauseKind.WATCH, PauseKind.RESUME)
    waits = [pause for pause in stored if pause.kind not in for_sensor and pause.id not in over]
    shown = {pause.id for pause in waits}
    waits += [
        settling.pause_for_doubt(effect)
        for effect in effects.unresolved(registry, plan, key)
        if effect.id not in shown and not effects.is_under_way(registry, effect)
    ]
    return [
        Pending(
            *(wait.id, wait.plan, wait.key, wait.node, wait.scope, wait.owner),
            kind=wait.kind.value,
            reason=wait.reason,
            since=moment(wait.since),
            deadline=moment(wait.deadline) if wait.deadline else None,
            condition=wait.condition,
            registry=registry,
        )
        for wait in waits
    ]


def in_doubt(registry: Registry, plan: str | None = None) -> list[Pending]:
    """The effects of which nobody knows whether they happened."""
    return [item for item in pending(registry, plan) if item.kind == PauseKind.DOUBT]
