"""The ways in which running a node ends without a value. They never reach a plan's caller."""

from collections.abc import Sequence

from lazy_dagster.journal.checkpoints import Address
from lazy_dagster.journal.commits import Changes
from lazy_dagster.journal.reasons import Reason
from lazy_dagster.journal.states import WORST_FIRST
from lazy_dagster.registry.secrets import mask_secrets
from lazy_dagster.runtime.errors import Signal
from lazy_dagster.runtime.result import NodeState, PlanFailed


class Halt(Signal):
    """`pauses` are those met on the way, which stay on record whatever ends the run.

    `beside` is a worse halt of an earlier run, in a part of the key that this one may not run.
    """

    state: NodeState
    final = False
    changes = Changes()
    beside: "Halt | None" = None

    def __init__(self, reason: str, pauses: Sequence[Address] = ()) -> None:
        self.reason = mask_secrets(reason)
        super().__init__(self.reason)
        self.pauses = list(pauses)


class Failed(Halt):
    """A `final` failure is neither retried nor caught by a fallback."""

    state = "failed"

    def __init__(self, error: PlanFailed, *, final: bool = False) -> None:
        super().__init__(error.problem)
        self.error, self.final = error, final


class Refused(Failed):
    """A node may not start, because an ancestor has no value. That is no outcome of the node."""


class Overtaken(Failed):
    """Another runner has moved the key on, so this one may write nothing more."""


class Rejected(Halt):
    state = "rejected"
    final = True


class Paused(Halt):
    state = "paused"


class Stopped(Halt):
    state = "stopped"


class Due(Halt):
    """A node has to run, and this request may not run it.

    `why` is the node's own reason, and `reason` names the first such ancestor. Its `state` is
    `due`, unless that node's last run paused or failed. It `blocks` what follows if the node is
    selected but belongs to another op; nodes that were not selected at all are passed by.
    """

    def __init__(self, why: Reason, reason: str, *, blocks: bool, state: NodeState = "due") -> None:
        super().__init__(reason)
        self.why, self.blocks, self.state = why, blocks, state


def worst_halt(halts: Sequence[Halt]) -> Halt:
    """The one halt that represents those of several parts. It hides none of their pauses."""

    def precedence(halt: Halt) -> tuple[int | bool, ...]:
        if isinstance(halt, Due):
            return len(WORST_FIRST), not halt.blocks
        return _rank(halt), type(halt) is not Overtaken, type(halt) is Refused, not halt.final

    chosen = min(halts, key=precedence)
    worst = min((halt.beside or halt for halt in halts), key=_rank)
    chosen.beside = worst if _rank(worst) < _rank(chosen) else None
    chosen.pauses = [pause for halt in halts for pause in halt.pauses]
    chosen.final = any(halt.final for halt in halts)
    if isinstance(chosen, Failed) and (more := sum(isinstance(h, Failed) for h in halts) - 1):
        chosen.error.add_note(f"{more} more failed beside it.")
    return chosen


def _rank(halt: Halt) -> int:
    return WORST_FIRST.index(halt.state)
