"""What became of a key, and of each node in it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.plan import Wiring
from lazy_dagster.registry import Registry
from lazy_dagster.runtime import display
from lazy_dagster.runtime.cost import Cost, spent
from lazy_dagster.runtime.signals import PlanFailed
from lazy_dagster.runtime.waiting import Pending, pending

Status = Literal["done", "paused", "rejected", "failed", "open"]


@dataclass(frozen=True)
class CheckReport:
    """The verdict of one check on one value."""

    name: str
    blocking: bool
    passed: bool
    message: str = ""
    count: int | None = None
    sample: Sequence[Mapping[str, Any]] = ()

    def __str__(self) -> str:
        verdict = "passed" if self.passed else "failed"
        return f"check {self.name!r} {verdict}{self.message and ': '}{self.message}"


@dataclass(frozen=True)
class NodeReport:
    """What became of a node.

    | `state` | Meaning |
    |---|---|
    | `ran`, `kept` | It has a value, made now or before. |
    | `paused`, `failed`, `rejected`, `stopped` | It, or a node inside it, ended the run so. |
    | `blocked` | A blocking check failed; `ref` is the value that was refused. |
    | `skipped` | A route, a `Stop` or a rejection left it out. |
    | `due` | It has yet to run; `reason` says why. |
    """

    name: str
    state: str
    registry: Registry = field(repr=False, compare=False)
    scope: str = ""
    reason: str = ""
    hash: str | None = None
    type: Any = Any
    seconds: float = 0.0
    finished_at: float | None = None
    checks: tuple[CheckReport, ...] = ()
    error: PlanFailed | None = None
    pauses: tuple[tuple[str, str], ...] = ()

    @property
    def has_value(self) -> bool:
        return self.state in ("ran", "kept")

    @cached_property
    def ref(self) -> ArtifactRef[Any] | None:
        return self.registry.ref(self.hash) if self.hash else None


@dataclass(frozen=True, repr=False)
class Result:
    """The outcome of a run of one key. `result["step"]` loads a node's value.

    `nodes` reports on every node that has a head, in order, and `steps` on every node that was
    reached, including those inside maps, loops and fallbacks. `reason` says why the pass paused,
    stopped early, was rejected or failed.
    """

    wiring: Wiring
    registry: Registry
    key: str
    partition: str | None
    pass_: int
    status: Status
    reason: str
    nodes: Mapping[str, NodeReport]
    steps: Sequence[NodeReport]
    error: PlanFailed | None = None

    def __repr__(self) -> str:
        because = f": {self.reason}" if self.reason else ""
        return f"<{self.plan} [{self.key}] pass {self.pass_} {self.status}{because}>"

    def _repr_html_(self) -> str:
        return display.result_html(self)

    def __iter__(self) -> Iterator[str]:
        """The names of the nodes that have a value."""
        return (name for name in self.nodes if name in self)

    def __contains__(self, name: str) -> bool:
        report = self._report(name)
        return bool(report and report.has_value and report.hash)

    def __getitem__(self, name: str) -> Any:
        report = self._report(name)
        if report and name in self:
            return self.registry.get(
                report.hash or "", as_=None if report.type is Any else report.type
            )
        if report:
            raise KeyError(f"{name!r} has no value: it is {report.state} ({report.reason})")
        raise KeyError(f"{name!r} has no value of its own in {self.plan}: try {list(self.nodes)}")

    @property
    def plan(self) -> str:
        return self.wiring.name

    @property
    def value(self) -> Any:
        """The value of the plan's last node."""
        return self[self.wiring.root.result]

    @cached_property
    def pending(self) -> list[Pending]:
        """What the key waits for."""
        return [] if self.status == "done" else pending(self.registry, self.plan, self.key)

    @property
    def cost(self) -> Cost:
        """What this pass has cost, over all its runs."""
        return spent(self.registry.catalog, self.plan, self.key, self.pass_)

    def cost_of(self, name: str) -> Cost:
        """What a node and those inside it have cost in this pass."""
        inside = {node.name for node in self.wiring.nodes[name].walk()}
        return spent(self.registry.catalog, self.plan, self.key, self.pass_, inside)

    def _report(self, name: str) -> NodeReport | None:
        node = self.wiring.nodes.get(name)
        if node is None:
            return None
        unpublished = (r for r in self.steps if r.name == node.result and not r.scope)
        return self.nodes.get(node.result) or next(unpublished, None)
