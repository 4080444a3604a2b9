"""What a node can see from its position in a plan."""

from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from lazy_dagster.plan.sources import FromArtifact
from lazy_dagster.plan.wired import Read, WiredApproval


@dataclass(frozen=True)
class Known:
    """A value that is certain to exist here: the name that it is found under, and its type."""

    name: str
    type: Any


@dataclass
class Position:
    """The wiring's cursor. A node advances it; a nested node works on a fork of it.

    `gates` holds only the nearest gates, since each of those waits for the ones before it.
    `approvals` pairs each earlier approval with the values that existed when it was asked.
    `recalls` has the name, type and way to report a fault of each `from_previous_round` in a loop.
    `owner` is set inside a node that may not run its children, or runs them many times.
    """

    previous: Known
    start: Known
    known: ChainMap[str, Known] = field(default_factory=ChainMap)
    gates: tuple[str, ...] = ()
    since_gate: tuple[str, ...] = ()
    approvals: list[tuple[WiredApproval, frozenset[str]]] = field(default_factory=list)
    recalls: list[tuple[str, Any, Callable[[str], None]]] | None = None
    owner: str | None = None
    published: bool = True
    shape: str = ""

    def fork(self, **changes: Any) -> "Position":
        known, approvals = self.known.new_child(), list(self.approvals)
        return replace(self, known=known, approvals=approvals, **changes)

    def join(self, fork: "Position") -> None:
        """Add the approvals inside a fork, because the nodes that follow come after them."""
        self.approvals += [entry for entry in fork.approvals if entry not in self.approvals]

    def cover(self, read: Read) -> Read:
        """Put a read under every earlier approval that could have seen its value, and return it."""
        for gate, existing in self.approvals:
            source = read.source
            exists = isinstance(source, FromArtifact) or source in existing
            seen = exists and source not in gate.lists
            same = (other for other in gate.covers if other.is_dep == read.is_dep)
            if (seen or read.recalled) and all(source != other.source for other in same):
                gate.covers.append(read)
        return read
