"""Copy a plan with some of its nodes replaced."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any, TypeVar

from lazy_dagster.plan.binding import did_you_mean
from lazy_dagster.plan.errors import Fault, PlanError, Site
from lazy_dagster.plan.nodes import Chain, Node, NodeLike, Step, Target
from lazy_dagster.plan.wiring import wire

N = TypeVar("N", bound=Node)
P = TypeVar("P", bound=Chain)


def replaced(plan: P, replacements: Mapping[str, NodeLike]) -> P:
    """A copy of `plan` in which each named node, at any depth, is the one given for it.

    The new node takes the old one's name. A bare function or agent in a step's place also keeps
    the step's settings; a `Step` or any other node brings its own. The copy is checked like a new
    plan, and a name that it does not have is a `PlanError`. `plan` itself does not change.
    """
    unused = dict(replacements)

    def copy_of(node: N) -> N:
        return changed(node, **{name: swapped(getattr(node, name)) for name in node.holders})

    def swapped(held: Any) -> Any:
        if not isinstance(held, Node):
            return tuple(map(swapped, held)) if type(held) is tuple else held
        if held.name in unused:
            return _in_place_of(held, unused.pop(held.name))
        return copy_of(held) if held.children else held

    result = copy_of(plan)
    names = [node.name for child in plan.nodes for node in child.walk()]
    if unused:
        site = Site.of_caller()
        raise PlanError([Fault(f"{plan.name}/{n}", _why_unused(n, names), site) for n in unused])
    wire(result)
    return result


def changed(node: N, /, **fields: Any) -> N:
    """A copy of `node` with other fields, which still points at the line that declared it."""
    result = copy.copy(node)
    vars(result).update(fields)
    for cached in ("children", "wiring"):
        vars(result).pop(cached, None)
    return result


def _in_place_of(old: Node, new: NodeLike) -> Node:
    if isinstance(old, Step) and not isinstance(new, Node):
        target = Step(new).target
        # A replacement may need fewer inputs. One with other parameters must not lose its wiring
        # silently, so it keeps all of it and the build reports what no longer fits.
        takes = _parameters(target)
        fewer = takes < _parameters(old.target) and "**" not in takes
        inputs = {name: given for name, given in old.inputs.items() if name in takes or not fewer}
        return changed(old, target=target, inputs=inputs)
    return changed(new if isinstance(new, Node) else Step(new), name=old.name)


def _parameters(target: Target) -> set[str]:
    parameters = inspect.signature(target).parameters.values()
    return {"**" if each.kind is each.VAR_KEYWORD else each.name for each in parameters}


def _why_unused(name: str, names: list[str]) -> str:
    if name in names:
        return "it is inside another node that is replaced. Replace one of the two."
    known = f" Its nodes are {', '.join(names[:50])}."
    hint = name and did_you_mean(name, names)
    return f"the plan has no node of this name to replace.{hint or known}"
