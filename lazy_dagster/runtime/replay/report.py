"""What a replay found, as data and as text."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar, overload

from lazy_dagster.journal.costs import Cost
from lazy_dagster.plan import Node, Step
from lazy_dagster.runtime.result import Result

T = TypeVar("T")


class Change(NamedTuple, Generic[T]):
    """Something as it was in the past pass, and as it is in the replay."""

    before: T
    after: T

    def __str__(self) -> str:
        return f"{self.before} → {self.after}"


@dataclass(frozen=True, repr=False)
class Replayed:
    """One key's replay against its past pass. `replayed["step"]` loads a value of the replay.

    `values`, `routes` and `checks` hold only what differs. `held` names the effects and approvals
    at which the replay ended. `ran` lists the steps that ran, and `edited` those of them that are
    no replacement but whose code has changed since, which may explain a difference too. `cost`
    counts kept steps on both sides; `spent` is what the replay itself paid.
    """

    plan: str
    key: str
    pass_: int
    status: Change[str]
    reason: str
    values: Mapping[str, str]
    routes: Mapping[str, Change[str]]
    checks: Mapping[str, Change[str]]
    held: Mapping[str, str]
    ran: tuple[str, ...]
    edited: tuple[str, ...]
    cost: Change[Cost]
    spent: Cost
    result: Result = field(compare=False)

    @overload
    def __getitem__(self, node: Step[T]) -> T: ...
    @overload
    def __getitem__(self, node: str | Node) -> Any: ...
    def __getitem__(self, node: str | Node) -> Any:
        return self.result[node]

    @property
    def changed(self) -> bool:
        """Whether anything but the cost differs."""
        same_end = self.status.before == self.status.after
        return bool(self.values or self.routes or self.checks or self.held or not same_end)

    @property
    def newly_failed(self) -> bool:
        """Whether the replay failed where the past pass had not."""
        return self.status.after == "failed" != self.status.before

    def findings(self) -> Iterator[tuple[str, str, str]]:
        """The lines of the report: the kind of finding, the node, and what became of it."""
        if self.status.before != self.status.after:
            why = "" if self.held or not self.reason else f": {self.reason}"
            yield "status", "", f"{self.status}{why}"
        found = {
            "route": self.routes,
            "check": self.checks,
            "value": self.values,
            "held": self.held,
        }
        for kind, entries in found.items():
            yield from ((kind, name, str(entry)) for name, entry in entries.items())
        if self.cost.before != self.cost.after:
            yield "cost", "", " → ".join(map(_price, self.cost))
        yield from (("note", name, "it ran as edited since that pass") for name in self.edited)

    def __repr__(self) -> str:
        findings = list(self.findings())
        width = max((len(name) for _, name, _ in findings), default=0)
        heading = f"{self.plan} [{self.key}] pass {self.pass_}"
        if not self.changed:
            heading += ": no change" if self.ran else ": it reached no replacement"
        lines = (f"  {kind:<6}  {name:<{width}}  {text}" for kind, name, text in findings)
        return "\n".join([heading, *lines])


class Replays(tuple[Replayed, ...]):
    """The replays of several keys, in the order asked for."""

    @property
    def changed(self) -> list[Replayed]:
        return [each for each in self if each.changed]

    def summary(self) -> str:
        """One line on all the keys."""
        counts = {
            "changed route": sum(bool(each.routes) for each in self),
            "changed a check": sum(bool(each.checks) for each in self),
            "held": sum(bool(each.held) for each in self),
            "failed": sum(each.newly_failed for each in self),
        }
        details = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
        line = f"{len(self.changed)} of {len(self)} keys changed{details and ': '}{details}."
        if idle := sum(not (each.ran or each.changed) for each in self):
            line += f" {idle} reached no replacement."
        before, after = (sum((each.cost[side] for each in self), Cost()) for side in (0, 1))
        if before == after == Cost():
            return line
        spent = _price(sum((each.spent for each in self), Cost()))
        return f"{line} Cost: {_price(before)} → {_price(after)}. The replay spent {spent}."

    def __repr__(self) -> str:
        return "\n\n".join([*map(repr, self.changed), self.summary()])


def _price(cost: Cost) -> str:
    dollars = "an unknown price" if cost.usd is None else f"${cost.usd:.4f}"
    return f"{dollars} ({cost.tokens:,} tokens)"
