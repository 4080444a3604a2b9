"""What the nodes that hold other nodes share."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from lazy_dagster.plan.wired import Wired
from lazy_dagster.runtime.engine.calls import together
from lazy_dagster.runtime.engine.engine import Engine
from lazy_dagster.runtime.engine.frame import Frame, Value
from lazy_dagster.runtime.engine.halts import Due, Halt, worst_halt
from lazy_dagster.runtime.engine.task import Outcome, Start, Task

T = TypeVar("T")


def run_all(
    frame: Frame,
    node: Wired,
    parts: Sequence[T],
    run: Callable[[T], Value],
    threads: int,
    again: Callable[[T], bool] = lambda _: False,
) -> list[Value]:
    """Run every part of a node, whatever becomes of the others. Then run some of them `again`."""

    def outcome(part: T) -> Value | Halt:
        try:
            return run(part)
        except Halt as halt:
            return halt

    limits = (threads if frame.runnable else 1, frame.settings.interrupted)
    outcomes = together(outcome, parts, *limits)
    if late := [position for position, part in enumerate(parts) if again(part)]:
        second = together(lambda position: outcome(parts[position]), late, *limits)
        for position, result in zip(late, second, strict=True):
            outcomes[position] = result
    if halts := [halt for halt in outcomes if isinstance(halt, Halt)]:
        halt = worst_halt(halts)
        if isinstance(halt, Due) and not halt.blocks and frame.may_run(node):
            raise frame.refused(node, halt.reason)
        raise halt
    return [value for value in outcomes if isinstance(value, Value)]


def pass_on(
    engine: Engine,
    frame: Frame,
    node: Wired,
    value: Value,
    inputs: dict[str, Value],
    problem: str | None = None,
) -> Value:
    """Give a node the value of one of its children, or fail it with `problem`."""

    def work(start: Start) -> Outcome:
        if problem:
            raise frame.failed(node.name, problem)
        start.metadata.update(value.checkpoint.metadata if value.checkpoint else {})
        return Outcome(value.handle(engine.registry))

    values = frame.in_reach(node.outer_reads) | inputs
    return engine.resolve(Task.of(frame, node, values, type=value.type), work)


def heads_of(frame: Frame, nodes: Iterable[Wired]) -> dict[str, str]:
    """The head of each of these nodes that has one. A plan inside a step publishes nothing."""
    return {} if frame.host else {node.name: node.artifact for node in nodes if node.artifact}
