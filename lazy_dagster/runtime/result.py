"""What became of a key, and of each node in it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from typing import Any, Literal, TypeVar, cast, overload

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.journal.checkpoints import Checkpoint, CheckReport
from lazy_dagster.journal.costs import Cost, spent
from lazy_dagster.journal.reasons import Cause
from lazy_dagster.plan import Node, Step, Wiring
from lazy_dagster.registry import MissingArtifact, Registry
from lazy_dagster.runtime.pending import Pending, pending
from lazy_dagster.runtime.step_metadata import from_stored

T = TypeVar("T")
Status = Literal["done", "paused", "rejected", "failed", "open"]
NodeState = Literal[
    "ran", "kept", "paused", "failed", "rejected", "stopped", "blocked", "skipped", "due"
]


class PlanFailed(Exception):
    """A plan failed. The step's own exception, if there is one, is the `__cause__`.

    `result` tells how far the key got. After `run_many`, `results` holds every key's result.
    """

    result: Result | None = None
    results: tuple[Result, ...] = ()

    def __init__(self, plan: str, step: str, key: str, problem: str) -> None:
        super().__init__(plan, step, key, problem)
        self.plan, self.step, self.key, self.problem = plan, step, key, problem

    def __str__(self) -> str:
        return f"{self.plan}/{self.step} [{self.key}]: {self.problem}"


@dataclass(frozen=True)
class NodeReport:
    """What became of a node.

    | `state` | Meaning |
    |---|---|
    | `ran`, `kept` | It has a value, made now or before. |
    | `paused`, `failed`, `rejected`, `stopped` | It, or a node inside it, ended the run so. |
    | `blocked` | A blocking check failed; `ref` is the value that was refused. |
    | `skipped` | A route, a `Stop` or a rejection left it out. |
    | `due` | It has yet to run. |

    `reason` is a sentence for people. Where it says why a node runs, `cause` says so for programs.
    """

    name: str
    state: NodeState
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
    cause: Cause | None = None
    _metadata: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @property
    def metadata(self) -> dict[str, Any]:
        """What the step gave to `ctx.metadata` when it made this value."""
        return from_stored(self._metadata)

    @property
    def has_value(self) -> bool:
        return self.state in ("ran", "kept")

    @cached_property
    def ref(self) -> ArtifactRef[Any] | None:
        return self.registry.ref(self.hash) if self.hash else None


@dataclass(frozen=True, repr=False)
class Result:
    """The outcome of a run of one key. `result["step"]`, or `result[step]`, loads a node's value.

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
        """A table of the nodes, and what the key waits for. It loads no value."""
        heading = f"{self.plan} [{self.key}], pass {self.pass_}: {self.status}"
        rows = [_html("th", "step", "state", "time", "value", "reason")]
        for node in self.nodes.values():
            took = f"{node.seconds:.2f} s" if node.seconds else ""
            rows.append(_html("td", node.name, node.state, took, _summary(node), node.reason))
        waits = [f"{item.node}{item.scope} ({item.kind}): {item.reason}" for item in self.pending]
        table = f"<table>{_html('caption', heading)}<tr>{'</tr><tr>'.join(rows)}</tr></table>"
        return table + (f"<p>Waiting:</p><ul>{_html('li', *waits)}</ul>" if waits else "")

    def __iter__(self) -> Iterator[str]:
        """The names of the nodes that have a value."""
        return (name for name in self.nodes if name in self)

    def __contains__(self, node: str | Node) -> bool:
        report = self._report(node.name if isinstance(node, Node) else node)
        return bool(report and report.has_value and report.hash)

    @overload
    def __getitem__(self, node: Step[T]) -> T: ...
    @overload
    def __getitem__(self, node: str | Node) -> Any: ...
    def __getitem__(self, node: str | Node) -> Any:
        name = node.name if isinstance(node, Node) else node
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
        return spent(self.registry, self.plan, self.key, self.pass_)

    def cost_of(self, name: str) -> Cost:
        """What a node and those inside it have cost in this pass."""
        inside = {node.name for node in self.wiring.nodes[name].walk()}
        return spent(self.registry, self.plan, self.key, self.pass_, inside)

    def _report(self, name: str) -> NodeReport | None:
        node = self.wiring.nodes.get(name)
        if node is None:
            return None
        unpublished = (r for r in self.steps if r.name == node.result and not r.scope)
        return self.nodes.get(node.result) or next(unpublished, None)


def report_checkpoint(
    registry: Registry, row: Checkpoint, state: NodeState | None = None, **details: Any
) -> NodeReport:
    """A node as its checkpoint shows it, apart from the `state` and the `details` given."""
    details = {"reason": row.note, "cause": row.cause, "seconds": row.seconds, **details}
    details["_metadata"] = row.metadata
    state = state or cast(NodeState, "kept" if row.is_done else row.state.value)
    about = (row.node, state, registry, row.scope)
    return NodeReport(
        *about, hash=row.value, finished_at=row.finished_at, checks=row.checks, **details
    )


def _html(tag: str, *texts: str) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _summary(node: NodeReport) -> str:
    if node.hash:
        with suppress(MissingArtifact):  # A result can outlive the values of its pass.
            summary = node.registry.summary(node.hash)
            return summary.type + ("" if summary.rows is None else f", {summary.rows:,} rows")
    return ""
