"""The values that a yes covers beyond its own plan's: those of parallel and enclosing nodes."""

from collections.abc import Mapping

from lazy_dagster.journal.reasons import Cause, Reason
from lazy_dagster.plan.wired import Wired, WiredStep
from lazy_dagster.runtime.engine.arguments import Arguments
from lazy_dagster.runtime.engine.engine import Engine
from lazy_dagster.runtime.engine.frame import Frame, Value


def around(engine: Engine, frame: Frame, node: Wired) -> dict[str, Value]:
    """The values of the nodes that run beside this one. Until they have one, it is due."""
    names = [str(read.source) for read in frame.wiring.coverage.beside(node)]
    for name in (name for name in names if name not in frame.values):
        engine.early.add((node.name, frame.scope))
        ancestor = frame.absent.get(name, f"{name!r} has no value")
        raise frame.due(node, Reason(Cause.ANCESTOR, (name,)), ancestor)
    return frame.in_reach(names)


def inside_step(engine: Engine, frame: Frame, step: WiredStep) -> dict[str, Value]:
    """What an approval inside a step covers of the plans around that step."""
    reads = frame.wiring.coverage.enclosing(step)
    there = [r for r in reads if not isinstance(r.source, str) or r.source in frame.values]
    values = Arguments(engine, frame, step, there, for_approval=True).values
    values |= around(engine, frame, step)
    return with_outer(values, frame.host.covers()) if frame.host else values


def with_outer(own: Mapping[str, Value], outer: Mapping[str, Value]) -> dict[str, Value]:
    """Both sets of values. Two plans may use one name."""
    values = dict(own)
    for label, value in outer.items():
        while label in values:
            label = f"outer {label}"
        values[label] = value
    return values
