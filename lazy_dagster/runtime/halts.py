"""The ways in which settling a node ends without a value. They never reach a plan's caller."""

from collections.abc import Sequence

from lazy_dagster.runtime.signals import PlanFailed, Signal

Address = tuple[str, str]
"""A node's name and its scope."""


class Halt(Signal):
    """`pauses` are those raised on the way, which stay on record whatever ends the pass."""

    state: str

    def __init__(self, reason: str, pauses: Sequence[Address] = ()) -> None:
        super().__init__(reason)
        self.reason = reason
        self.pauses = list(pauses)


class Failed(Halt):
    """A `final` failure is neither retried nor caught by a fallback."""

    state = "failed"

    def __init__(self, error: PlanFailed, *, final: bool = False) -> None:
        super().__init__(error.problem)
        self.error, self.final = error, final


class Rejected(Halt):
    state = "rejected"


class Paused(Halt):
    state = "paused"


class Stopped(Halt):
    state = "stopped"


class Due(Halt):
    """A node has to run, and this request may not run it.

    `root` names the first such ancestor and why. It `blocks` what follows if the node is selected
    but belongs to another op; nodes that were not selected at all are simply passed by.
    `status` is that of the pass: `open`, unless the node's last run `paused` or `failed`.
    """

    state = "due"

    def __init__(self, reason: str, root: str, *, blocks: bool, status: str = "open") -> None:
        super().__init__(reason)
        self.root, self.blocks, self.status = root, blocks, status


class Superseded(Exception):
    """A commit was refused because another runner has moved on. `by_rival`: on this very node."""

    def __init__(self, problem: str, *, by_rival: bool = False) -> None:
        super().__init__(problem)
        self.by_rival = by_rival


def gravest(halts: Sequence[Halt]) -> Halt:
    """The one halt that stands for those of a node's parallel parts, with all their pauses."""

    def gravity(halt: Halt) -> tuple[int, bool]:
        rank = [Due, Stopped, Paused, Failed, Rejected].index(type(halt))
        return rank, getattr(halt, "final", False) or getattr(halt, "blocks", False)

    worst = max(halts, key=gravity)
    worst.pauses = [pause for halt in halts for pause in halt.pauses]
    if isinstance(worst, Due):
        statuses = (halt.status for halt in halts if isinstance(halt, Due))
        worst.status = max(statuses, key=["open", "paused", "failed"].index)
    if isinstance(worst, Failed) and (more := sum(h.state == "failed" for h in halts) - 1):
        worst.error.add_note(f"{more} more failed beside it.")
    return worst
