"""Replace any step of a plan under test with a stand-in."""

import inspect
from typing import Any, TypeVar

from lazy_dagster.plan import Node
from lazy_dagster.plan.replace import replaced
from lazy_dagster.runtime import Plan

P = TypeVar("P", bound=Plan)


def replace(plan: P, /, **stand_ins: Any) -> P:
    """A copy of `plan` in which each named node, at any depth, is replaced by its stand-in.

    A function or an agent keeps the step's checks and effect, and a node brings its own. An
    exception is raised in the step's place. Any other value is returned in the node's place, and
    must be of its type. The copy is checked like any plan.
    """
    nodes = plan.wiring.nodes
    for name, given in stand_ins.items():
        if name in nodes and not (callable(given) or isinstance(given, Node)):
            stand_ins[name] = _Fixed(given, nodes[name].type, name)
    return replaced(plan, stand_ins)


class _Fixed:
    def __init__(self, outcome: Any, returns: Any, name: str) -> None:
        self.outcome, self.__name__ = outcome, name
        self.__signature__ = inspect.Signature(return_annotation=returns)

    def __fingerprint__(self) -> Any:
        return repr(self.outcome) if isinstance(self.outcome, BaseException) else self.outcome

    def __call__(self) -> Any:
        if isinstance(self.outcome, BaseException):
            raise self.outcome
        return self.outcome
