"""`Loop`: run a node in rounds, until a condition holds."""

from typing import Any

from lazy_dagster.journal import scopes
from lazy_dagster.plan.wired import WiredLoop
from lazy_dagster.runtime.engine.engine import Engine
from lazy_dagster.runtime.engine.frame import Frame, Value
from lazy_dagster.runtime.engine.task import Outcome
from lazy_dagster.runtime.nodes import left_behind
from lazy_dagster.runtime.nodes.groups import pass_on
from lazy_dagster.runtime.nodes.step import run_part


def run_loop(engine: Engine, loop: WiredLoop, frame: Frame) -> Value:
    def store(answer: Any) -> Outcome:
        return Outcome(engine.registry.stage(bool(answer)))

    rounds: set[str] = set()
    recalled: dict[str, Value] = {}
    guarded = frame
    for number in range(1, loop.node.max_iterations + 1):
        inside = guarded.enter(scopes.round_(frame.scope, number), dict(recalled))
        rounds.add(inside.scope)
        value = engine.run_node(loop.body, inside)
        verdict = run_part(engine, inside, loop, "until", loop.call, store, {"<round>": value})
        if finished := verdict.load(engine.registry):
            break
        made = inside.values.maps[0]
        recalled = {label: made[name] for label, name in loop.remembered.items() if name in made}
        guarded = frame.guarded_by(verdict)
    left_behind.check_scopes(engine, frame, loop, rounds, "now ends before that round")
    accepted = finished or loop.node.on_exhausted == "last"
    problem = (
        f"until was still false after {number} rounds. Raise max_iterations, keep the last "
        'value with on_exhausted="last", or start over with mode="fresh".'
    )
    inputs = {"<result>": value, "<accepted>": Value(str(accepted))}
    return pass_on(engine, frame, loop, value, inputs, None if accepted else problem)
