"""How each key of a run ended, which Dagster's green, red and missing cannot say."""

from collections.abc import Iterable, Mapping, Sequence

import dagster as dg

from lazy_dagster.journal import approvals
from lazy_dagster.journal.states import ApprovalState, PauseKind
from lazy_dagster.runtime import Pending, Result

OUTCOME_TAG = "lazy_dagster/outcome."
MAX_KEYS = 10
_WAITS: dict[str, str] = {
    PauseKind.FILE: "waiting for a file",
    PauseKind.ARTIFACT: "waiting for an artifact",
    PauseKind.TIME: "waiting for a time",
    PauseKind.POLL: "waiting to try again",
    PauseKind.APPROVAL: "waiting for approval",
    PauseKind.DOUBT: "in doubt",
}


def outcome_of(result: Result) -> str:
    """A few words, such as "stopped" or "waiting for a file"."""
    if result.status == "paused":
        waits = sorted(result.pending, key=lambda wait: wait.kind != PauseKind.DOUBT)
        return _wait(waits[0]) if waits else "waiting to be resumed"
    if result.status == "rejected":
        return refusal_word(approvals.refusals(result.registry, result.plan, result.key))
    if result.status == "done" and any(step.state == "stopped" for step in result.steps):
        return "stopped"
    return result.status


def refusal_word(refusals: Sequence[approvals.ApprovalRequest]) -> str:
    return "expired" if refusals and refusals[-1].state is ApprovalState.EXPIRED else "rejected"


def report_outcomes(context: dg.OpExecutionContext, plan: str, outcomes: Mapping[str, str]) -> None:
    """Count the keys of each outcome in the run's log, and in a tag that lists of runs show."""
    groups = _grouped((outcome, key) for key, outcome in outcomes.items())
    counts = ", ".join(f"{len(keys)} {outcome}" for outcome, keys in groups.items())
    context.instance.add_run_tags(context.run.run_id, {OUTCOME_TAG + plan: counts})
    log = context.log.info if groups.keys() <= {"done", "stopped"} else context.log.warning
    log(f"{plan}: {_sentence(groups)}")


def waiting_sentence(waits: Iterable[Pending]) -> str:
    """How many keys wait, and for what. It is empty if none does."""
    return _sentence(_grouped((_wait(wait), wait.key) for wait in waits))


def _wait(wait: Pending) -> str:
    return _WAITS.get(wait.kind, f"waiting for a verdict on an effect that is {wait.kind}")


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for outcome, key in dict.fromkeys(pairs):
        groups.setdefault(outcome, []).append(key)
    return groups


def _sentence(groups: Mapping[str, Sequence[str]]) -> str:
    parts = [
        f"{len(keys)} {outcome} ({', '.join(keys[:MAX_KEYS])}{', …' if keys[MAX_KEYS:] else ''})"
        for outcome, keys in groups.items()
    ]
    return "; ".join(parts) + "." if parts else ""
