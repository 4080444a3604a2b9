"""`Parallel`: run nodes in threads, and gather their values by name."""

from functools import partial

from lazy_dagster.plan.wired import Wired, WiredParallel
from lazy_dagster.runtime.engine.engine import Engine
from lazy_dagster.runtime.engine.frame import Frame, Value
from lazy_dagster.runtime.engine.task import Outcome, Start, Task, digest
from lazy_dagster.runtime.nodes.groups import run_all


def run_parallel(engine: Engine, group: WiredParallel, frame: Frame) -> Value:
    def came_early(branch: Wired) -> bool:
        """Whether an approval in it was waiting for another branch. Then it gets a second turn."""
        names = {node.name for node in branch.walk()}
        if early := any(n in names and at.startswith(frame.scope) for n, at in engine.early.copy()):
            for name in names:
                frame.absent.pop(name, None)
        return early

    run = partial(engine.run_node, frame=frame)
    run_all(frame, group, group.nodes, run, len(group.nodes), came_early)
    inputs = {node.result: frame.need(group, node.result) for node in group.nodes}

    def gather(_: Start) -> Outcome:
        values = {node.title: inputs[node.result].load(engine.registry) for node in group.nodes}
        return Outcome(engine.registry.stage(values, as_=group.type))

    code = digest(*(node.name for node in group.nodes))
    return engine.resolve(Task.of(frame, group, inputs, code=code, type=group.type), gather)
