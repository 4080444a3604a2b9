"""When a run has got as far as it can: record the status of its pass, and give its result."""

from lazy_dagster.journal import commits
from lazy_dagster.journal.commits import Ending
from lazy_dagster.journal.reasons import Cause, Reason
from lazy_dagster.journal.states import PassState
from lazy_dagster.registry.provenance.sources import Source
from lazy_dagster.runtime.engine.engine import Engine
from lazy_dagster.runtime.engine.frame import Frame
from lazy_dagster.runtime.engine.halts import (
    Due,
    Failed,
    Halt,
    Overtaken,
    Refused,
    Rejected,
    Stopped,
    worst_halt,
)
from lazy_dagster.runtime.result import NodeReport, Result

_STATUS = {"due": PassState.OPEN, "stopped": PassState.DONE}


def conclude(engine: Engine, frame: Frame, halt: Halt | None) -> Result:
    """`halt` ended the run, unless every node has a value."""
    record, wiring, reports = engine.record, engine.wiring, engine.reports
    if isinstance(halt, Stopped) or (isinstance(halt, Rejected) and not halt.beside):
        unreached = [node for name, node in wiring.published.items() if (name, "") not in reports]
        reports.skipped(frame, unreached, f"the pass was {halt.state}")
    if engine.owed:
        halt = worst_halt([*filter(None, [halt]), *engine.owed.values()])
    why = Reason(Cause.NOT_REACHED)
    nodes = {
        name: reports.get((name, ""))
        or NodeReport(name, "due", engine.registry, reason=str(why), cause=why.cause)
        for name in wiring.published
    }
    own = halt and (_own_halt(frame, halt, nodes) if frame.runnable else halt.beside or halt)
    # A run that was refused before it did anything leaves no trace, and nor does an idle one that
    # would have had to open a pass.
    leaves_trace = record.is_open or not (record.is_new or isinstance(own, Refused))
    if frame.runnable and leaves_trace and not isinstance(own, Overtaken):
        commits.finish(record, _ending(engine, frame, halt))
    result = Result(
        wiring,
        engine.registry,
        key=frame.key,
        partition=engine.partition,
        pass_=record.pass_.number - (record.is_new and bool(frame.runnable)),
        status=_status(own).value,  # type: ignore[arg-type]
        reason=own.reason if own else "",
        nodes=nodes,
        steps=list(reports.values()),
        error=own.error if isinstance(own, Failed) else None,
    )
    if result.error:
        result.error.result = result
    return result


def _own_halt(frame: Frame, halt: Halt, nodes: dict[str, NodeReport]) -> Halt | None:
    """The rest of the plan is not this request's business, unless it held the request up."""
    if not isinstance(halt, Due):
        return halt
    if all(nodes[name].has_value for name in frame.runnable):
        return None
    worst = halt.beside or halt
    return (
        worst if worst.state == "paused" else frame.refused(frame.settings.first_live, halt.reason)
    )


def _status(halt: Halt | None) -> PassState:
    return (_STATUS.get(halt.state) or PassState(halt.state)) if halt else PassState.DONE


def _ending(engine: Engine, frame: Frame, halt: Halt | None) -> Ending:
    wiring, pass_ = engine.wiring, engine.record.pass_
    # The first run of a partition has no heads from an earlier version of the plan.
    is_first = pass_.partition and pass_.number == 1 and pass_.opened_at >= engine.settings.began
    made = () if is_first else wiring.heads
    if halt is None:
        return Ending(PassState.DONE, None, heads=made)
    worst = halt.beside or halt
    wanted = engine.record.pass_.wanted or wiring.selectable
    left_to_others = isinstance(halt, Due) or worst.state == "due"
    more = left_to_others and any(
        name not in frame.values or name in engine.owed for name in wanted
    )

    def heads(state: str) -> dict[str, str]:
        nodes = wiring.published.items() if isinstance(halt, Stopped) else ()
        return {n: node.artifact or "" for n, node in nodes if engine.reports[n, ""].state == state}

    def read_by(name: str) -> list[Source]:
        row = engine.record.rows.get((name, ""))
        return engine.reads.of(wiring.nodes[name], row.inputs if row else {}, ())

    return Ending(
        _status(worst),
        reason=None if worst.state == "due" else worst.reason,
        others=set(wiring.selectable) - frame.runnable,
        raised=set(halt.pauses),
        more_to_run=more,
        watch_files=more or not isinstance(halt, Due),
        skipped=heads("skipped"),
        stopped={head: read_by(name) for name, head in heads("stopped").items()},
        heads=made,
        not_restated=_failed_heads(engine) if pass_.restating else (),
        doubtful=[]
        if is_first
        else [name for name in wiring.published if name not in frame.values],
    )


def _failed_heads(engine: Engine) -> list[str]:
    reports = {name: engine.reports.get((step, "")) for name, step in engine.wiring.heads.items()}
    return [name for name, report in reports.items() if report and report.error]
