"""The status of each message: that of its key, in the inbox's words."""

from dataclasses import dataclass
from typing import Literal, cast

from lazy_dagster.journal import passes
from lazy_dagster.journal.states import PassState
from lazy_dagster.registry import Registry
from lazy_dagster.runtime import status

State = Literal["received", "queued", "paused", "failed", "rejected", "done"]

SCREENING, ADMISSION = "screening", "admission"
MAX_STARTS = 3


@dataclass(frozen=True)
class Status:
    """A message's key and state. `queued` waits for admission; `paused`, for anything else."""

    key: str
    state: State
    reason: str


def statuses(registry: Registry, plan: str) -> list[Status]:
    """Every message, oldest first."""
    keys = {each.pass_.key: each for each in status.statuses(registry, plan)}
    unended = [key for key, each in keys.items() if each.state is PassState.OPEN]
    starts = _starts(registry, plan, unended)
    screened = registry.heads(f"{plan}/{SCREENING}", [k for k in keys if keys[k].pass_.ended_early])
    found = []
    for key, each in keys.items():
        state, reason = cast(State, each.state.value), each.reason
        if starts.get(key, 0) >= MAX_STARTS:
            state, reason = "failed", f"it was started {MAX_STARTS} times, and no run has ended"
        elif each.state is PassState.OPEN:
            state = "received"
        elif each.pass_.ended_early and key not in screened:  # The policy stopped it.
            state = "rejected"
        elif any(wait.node == ADMISSION for wait in each.pending):
            state, reason = "queued", registry.load(f"{plan}/{SCREENING}", key)["reason"]
        found.append(Status(key, state, reason))
    return found


def runnable(registry: Registry, plan: str) -> dict[str, int]:
    """The keys that no run has ended yet, with how often each was started.

    One that may have killed a run comes after the others, and in the end is left out.
    """
    unended = [each.key for each in passes.of_plan(registry, plan, PassState.OPEN)]
    fewest_first = sorted(_starts(registry, plan, unended).items(), key=lambda pair: pair[1])
    return {key: starts for key, starts in fewest_first if starts < MAX_STARTS}


def count_start(registry: Registry, plan: str, key: str) -> None:
    """Note, before a key runs, that it did: a run that dies can leave no note of its own."""
    count = _starts(registry, plan, [key])[key] + 1
    registry.publish(f"{plan}/mailbox/starts", count, partition=key)


def _starts(registry: Registry, plan: str, keys: list[str]) -> dict[str, int]:
    heads = registry.heads(f"{plan}/mailbox/starts", keys)
    return {key: registry.get(heads[key].ref) if key in heads else 0 for key in keys}
