"""`Parallel`: run nodes in threads, and gather their values by name."""

from lazy_dagster.plan.wired import WiredParallel
from lazy_dagster.runtime.engine.engine import Engine
from lazy_dagster.runtime.engine.frame import Frame, Value
from lazy_dagster.runtime.engine.task import Outcome, Start, Task, digest
from lazy_dagster.runtime.nodes.groups import run_all


def run_parallel(engine: Engine, group: WiredParallel, frame: Frame) -> Value:
    run_all(frame, group, group.nodes, lambda node: engine.run_node(node, frame), len(group.nodes))
    inputs = {node.result: frame.need(group, node.result) for node in group.nodes}

    def gather(_: Start) -> Outcome:
        values = {node.name: inputs[node.result].load(engine.registry) for node in group.nodes}
        return Outcome(engine.registry.stage(values, as_=group.type))

    code = digest(*(node.name for node in group.nodes))
    return engine.resolve(Task.of(frame, group, inputs, code=code, type=group.type), gather)
