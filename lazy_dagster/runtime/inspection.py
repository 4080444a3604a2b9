"""Questions about a key that need its plan, but run no step and write nothing."""

from collections.abc import Collection
from dataclasses import replace
from typing import Unpack, cast

from lazy_dagster.journal import freshness
from lazy_dagster.journal.checkpoints import Checkpoint, CheckReport
from lazy_dagster.journal.opening import Mode, RequestedKey
from lazy_dagster.journal.passes import Key
from lazy_dagster.journal.record import PassRecord
from lazy_dagster.journal.states import PassState, worst
from lazy_dagster.plan import FromAsset
from lazy_dagster.plan.outline import HasWiring
from lazy_dagster.plan.wired import WiredStep
from lazy_dagster.registry import MissingHead, Registry
from lazy_dagster.registry.errors import address
from lazy_dagster.runtime.engine.decide import Decision
from lazy_dagster.runtime.engine.engine import Engine
from lazy_dagster.runtime.engine.settings import RequestOptions
from lazy_dagster.runtime.engine.task import Task
from lazy_dagster.runtime.nodes.checks import check_product
from lazy_dagster.runtime.nodes.root import RUNNERS, run_plan
from lazy_dagster.runtime.request import Request, opening_of
from lazy_dagster.runtime.result import Result, Status
from lazy_dagster.runtime.status import KeyStatus, status_of


class _Forecast(Engine):
    """An engine that runs nothing, and sees past the values that a run would reuse."""

    def known_value(
        self, task: Task, seen: Checkpoint | None, decision: Decision
    ) -> Checkpoint | None:
        source = decision.source
        if source and source.code == task.full_code:  # Or else new checks might refuse the value.
            value = decision.value.hash if decision.value else source.value
            return source._replace(node=task.name, scope=task.frame.scope, value=value)
        is_selected = task.frame.owner(task.node) in self.settings.selected
        return None if is_selected else super().known_value(task, seen, decision)


def inspect_key(
    plan: HasWiring,
    registry: Registry,
    key: Key = None,
    *,
    mode: Mode = "resume",
    **options: Unpack[RequestOptions],
) -> Result:
    """What a run of a key in `mode` would keep, and why it would run each other node.

    The default describes the current pass; "auto" or "fresh" may describe the next. A key of `None`
    is the newest launch. Status `open` means that nodes are due; pass 0, that the key never ran.
    """
    with Request(plan, registry, mode=mode, only=(), **options) as request:
        status = status_of(registry, plan.wiring.name, key)
        pass_ = status.pass_
        record = PassRecord(registry, pass_, {})
        if pass_.number:
            opening = replace(opening_of(request), needs_input=False)
            record = opening.choose(registry, RequestedKey(pass_.key, pass_.partition))
        result = run_plan(_Forecast(request, record, RUNNERS))
    return result if record.is_new else _with_waits(result, status)


def remaining(request: Request, key: str) -> list[str]:
    """The nodes that a resume of the key should select. `request` has an empty `only`."""
    selectable = request.wiring.selectable
    status = status_of(request.registry, request.wiring.name, key)
    forecast = _Forecast(request, PassRecord(request.registry, status.pass_), RUNNERS)
    nodes = run_plan(forecast).nodes
    wanted = set(status.pass_.wanted or selectable)
    # If all that was wanted has left the plan, the whole plan is.
    names = [name for name in selectable if name in wanted] or list(selectable)
    left = [name for name in names if name in forecast.owed or not nodes[name].has_value]
    # Only the run can see whether a version that a yes covers has changed, and ask again.
    reads = (r for node in request.wiring.nodes.values() if node.owner in left for r in node.reads)
    unseen = [read for read in reads if read.is_dep and isinstance(read.source, FromAsset)]
    gates = {node.owner for node in request.wiring.coverage.covering(unseen)}
    left = [name for name in selectable if name in left or name in gates]
    # With nothing left, one step is still selected, so that a run comes to close the pass.
    return left or names[-1:]


def run_checks(
    request: Request, key: Key, step: str, names: Collection[str] | None = None
) -> tuple[CheckReport, ...]:
    """Run a step's checks, or those named, on its current head, or raise `MissingHead`."""
    registry, node = request.registry, request.wiring.published[step]
    pass_ = status_of(registry, request.wiring.name, key).pass_
    name, partition = node.artifact or "", pass_.partition or None
    found, refused = freshness.current(registry, name, [partition])
    if not found:
        why = f" ({refused[partition]})" if refused else ""
        raise MissingHead(f"{address(name, partition)} has no value to check{why}.")
    if not isinstance(node, WiredStep):
        return ()
    engine = Engine(request, PassRecord(registry, pass_, {}), RUNNERS)
    return check_product(engine, engine.first_frame(), node, found[partition], names)


def _with_waits(result: Result, status: KeyStatus) -> Result:
    state = worst([result.status, PassState.PAUSED.value]) if status.pending else result.status
    return replace(
        result,
        status=cast(Status, state),
        reason=result.reason if state == result.status else status.pending[0].reason,
        nodes={name: status.with_waits(report) for name, report in result.nodes.items()},
        steps=[status.with_waits(report) for report in result.steps],
    )
