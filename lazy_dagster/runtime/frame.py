"""Where the runtime stands in a plan: the values in reach, the scope and the deadline."""

from __future__ import annotations

import time
from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from lazy_dagster.plan.policies import Duration, seconds
from lazy_dagster.plan.wired import Wired
from lazy_dagster.runtime.checkpoints import Value
from lazy_dagster.runtime.halts import Due, Failed
from lazy_dagster.runtime.signals import PlanFailed, StepTimeout

if TYPE_CHECKING:
    from lazy_dagster.runtime.walk import Walk


@dataclass(frozen=True)
class Host:
    """The plan's step inside which this work runs. `salt` voids the work when the step changes.

    `before_effect` may hold back an effect that has not happened before.
    """

    name: str
    owner: str
    salt: str
    files: dict[str, list[str]]
    before_effect: Callable[[], None]


@dataclass(frozen=True)
class Frame:
    """`guards` are the decisions that led here; a commit is refused if one of them has changed.

    `absent` says, for each node that has no value, which ancestor is at fault. A `dry` frame only
    finds out what stands. `unkeyed` names an enclosing map whose items go by position.
    """

    walk: Walk
    values: ChainMap[str, Value] = field(default_factory=ChainMap)
    absent: ChainMap[str, str] = field(default_factory=ChainMap)
    scope: str = ""
    guards: tuple[Value, ...] = ()
    deadline: float | None = None
    host: Host | None = None
    dry: bool = False
    unkeyed: str | None = None

    def enter(self, scope: str, values: dict[str, Value], *guards: Value) -> Frame:
        """The frame of a map's item or a loop's round."""
        return replace(
            self,
            values=self.values.new_child(values),
            absent=self.absent.new_child(),
            scope=scope,
            guards=(*self.guards, *guards),
        )

    def within(self, timeout: Duration | None) -> Frame:
        if timeout is None:
            return self
        deadline = time.monotonic() + seconds(timeout)
        return replace(self, deadline=min(deadline, self.deadline or deadline))

    @property
    def expired(self) -> bool:
        return self.deadline is not None and time.monotonic() >= self.deadline

    def check_deadline(self) -> None:
        """Called before user code starts, so that a late or interrupted runner starts nothing."""
        if self.walk.request.interrupted.is_set():
            raise KeyboardInterrupt
        if self.expired:
            raise StepTimeout("the timeout passed before it could start")

    def owner(self, node: Wired) -> str:
        return self.host.owner if self.host else node.owner

    def may_run(self, node: Wired) -> bool:
        return not self.dry and self.owner(node) in self.walk.request.only

    def need(self, node: Wired, name: str) -> Value:
        """The value of an earlier node that `node` reads or stands behind."""
        if name in self.values:
            return self.values[name]
        root = self.absent.get(name, f"{name!r} has no value")
        if self.may_run(node):
            raise self.lacks(node, root)
        raise self.due(node, f"waits for {name!r}", root)

    def lacks(self, node: Wired, root: str) -> Failed:
        problem = f"its ancestor {root}. Select that step too, or run it first."
        return self.failed(node.name, problem, final=True)

    def due(self, node: Wired, reason: str, root: str, status: str = "open") -> Due:
        blocks = self.owner(node) in self.walk.request.selected
        return Due(reason, root, blocks=blocks, status=status)

    def failed(self, name: str, problem: Any, *, final: bool = False) -> Failed:
        """A failure of the node `name` here. `problem` is an exception or a sentence."""
        text = problem if isinstance(problem, str) else f"{type(problem).__name__}: {problem}"
        error = PlanFailed(self.walk.pass_.plan, name + self.scope, self.walk.pass_.key, text)
        error.__cause__ = None if isinstance(problem, str) else problem
        return Failed(error, final=final)
