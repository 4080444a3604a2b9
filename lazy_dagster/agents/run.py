"""What an agent shares with its tools, sub-agents and judges while it runs."""

from dataclasses import dataclass, field, replace
from typing import Self
from weakref import WeakKeyDictionary

from lazy_dagster.agents.budget import Budget
from lazy_dagster.agents.handles import Handles
from lazy_dagster.runtime import Context
from lazy_dagster.runtime.nesting import INSIDE_STEP

# Agents that one step calls in turn share one numbering of their effects.
_DONE: WeakKeyDictionary[Context, dict[str, str]] = WeakKeyDictionary()


def _caller_budgets() -> tuple[Budget, ...]:
    """Those of the agent whose tool is running, which also apply to agents that the tool starts."""
    return step.budgets if (step := INSIDE_STEP.get()) else ()


@dataclass(frozen=True)
class Run:
    """`label` prefixes this call's checkpoints, `path` names its transcript, and `root`, the
    caller's own label, prefixes the effects of the whole tree of agents.
    """

    ctx: Context
    root: str
    label: str
    path: str
    handles: Handles
    agent: str = ""
    budgets: tuple[Budget, ...] = field(default_factory=_caller_budgets)
    deadline: float | None = None

    @property
    def done(self) -> dict[str, str]:
        """The numbered calls that have completed so far, each with the id of its order."""
        return _DONE.setdefault(self.ctx, {})

    def inside(self, name: str, given: str) -> Self:
        """The run of something that this one calls. `given` is a digest of its input."""
        path = f"{self.path}/{name}".removeprefix("/")
        return replace(self, label=f"{self.label}/{name} {given}", path=path)
