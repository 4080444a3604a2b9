"""Run a plan for one key, from its start."""

from functools import partial

from lazy_dagster.plan import wired
from lazy_dagster.runtime import tracing
from lazy_dagster.runtime.engine.ending import conclude
from lazy_dagster.runtime.engine.engine import Engine, Runners, unless_overtaken
from lazy_dagster.runtime.engine.frame import Frame
from lazy_dagster.runtime.engine.halts import Halt, Refused, Stopped
from lazy_dagster.runtime.nodes import left_behind
from lazy_dagster.runtime.nodes.approval import run_approval
from lazy_dagster.runtime.nodes.fallback import run_fallback
from lazy_dagster.runtime.nodes.loop import run_loop
from lazy_dagster.runtime.nodes.map import run_map
from lazy_dagster.runtime.nodes.parallel import run_parallel
from lazy_dagster.runtime.nodes.route import run_route
from lazy_dagster.runtime.nodes.sequence import run_sequence
from lazy_dagster.runtime.nodes.step import run_step
from lazy_dagster.runtime.result import Result

RUNNERS: Runners = {
    wired.WiredStep: run_step,
    wired.WiredChain: run_sequence,
    wired.WiredRoute: run_route,
    wired.WiredParallel: run_parallel,
    wired.WiredMap: run_map,
    wired.WiredLoop: run_loop,
    wired.WiredFallback: run_fallback,
    wired.WiredApproval: run_approval,
}


def run_plan(engine: Engine) -> Result:
    """Run every node that the request may run, in a span that holds those of the nodes."""
    if not (tracer := engine.settings.tracer):
        return _run(engine)
    with tracing.span(tracer, engine.wiring.name, engine.span_attributes) as span:
        result = _run(engine)
        tracing.conclude(span, result.status, result.error, engine.registry.encrypted)
        return result


def _run(engine: Engine) -> Result:
    frame, halt = engine.first_frame(), None
    guarded = partial(unless_overtaken, engine.wiring.name, frame)
    try:
        guarded(lambda: _run_nodes(engine, frame))
    except Halt as raised:
        halt = raised
    try:
        return guarded(lambda: conclude(engine, frame, halt))
    except Halt as overtaken:
        return conclude(engine, frame, overtaken)


def _run_nodes(engine: Engine, frame: Frame) -> None:
    _require_launch_resources(engine, frame)
    left_behind.check_removed(engine, frame)
    try:
        engine.run_node(engine.wiring.root, frame)
    except Stopped:
        left_behind.check_unreached(engine, frame)
        raise


def _require_launch_resources(engine: Engine, frame: Frame) -> None:
    """Dagster resumes its own runs with their config. Between other interfaces none is passed."""
    settings, pass_ = engine.settings, engine.record.pass_
    goes_on = settings.mode == "resume" or pass_.restating
    if not goes_on or pass_.status.has_ended or not frame.runnable:
        return
    launched, now = pass_.resources, settings.resource_settings
    if launched and now and launched.origin != now.origin and launched.of_effects != now.of_effects:
        problem = (
            f"this key was launched by {launched.origin}, with other resources for its effects. "
            'Resume it there, or run it in the mode "auto" to send with these.'
        )
        raise Refused(frame.failed(settings.first_live.name, problem).error, final=True)
