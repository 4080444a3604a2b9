"""`Route`: choose one branch, and run it."""

from lazy_dagster.journal.commits import Changes
from lazy_dagster.plan.wired import Wired, WiredRoute
from lazy_dagster.runtime.engine.engine import Engine
from lazy_dagster.runtime.engine.frame import Frame, Value
from lazy_dagster.runtime.engine.task import Outcome
from lazy_dagster.runtime.nodes import left_behind
from lazy_dagster.runtime.nodes.groups import heads_of, pass_on, run_all
from lazy_dagster.runtime.nodes.step import run_part


def run_route(engine: Engine, route: WiredRoute, frame: Frame) -> Value:
    if route.selector:
        run_all(frame, route, [route.selector], lambda node: engine.run_node(node, frame), 1)

    def untaken(position: int) -> list[Wired]:
        others = route.branches[:position] + route.branches[position + 1 :]
        return [node for branch in others for node in branch.walk()]

    def store(position: int) -> Outcome:
        # In the same commit, so that no reader takes an old branch's head for a current one.
        withdrawn = heads_of(frame, untaken(position))
        return Outcome(engine.registry.stage(position), changes=Changes(withdrawn))

    choice = run_part(engine, frame, route, "choice", route.choose, store)
    position = choice.load(engine.registry)
    taken, skipped = route.branches[position], untaken(position)
    left = left_behind.among(engine, frame, *skipped)
    left_behind.pause_for(engine, frame, route, left, f"{route.name!r} now takes another branch")
    engine.reports.skipped(frame, skipped, "the route took another branch")
    value = engine.run_node(taken, frame.guarded_by(choice))
    return pass_on(
        engine, frame, route, value, {taken.result: value, f"{route.name}.choice": choice}
    )
