"""The body of every op: have the runtime run the op's steps, and report their outcomes."""

import traceback
from collections.abc import Generator, Iterator, Sequence
from itertools import product
from typing import Any

import dagster as dg

from lazy_dagster.journal.states import PauseKind
from lazy_dagster.orchestration import _dagster
from lazy_dagster.orchestration.assets.selection import OpSelection, op_selection
from lazy_dagster.orchestration.assets.specs import CheckId, PlanSpecs, identifier
from lazy_dagster.orchestration.config import (
    config_key,
    input_of,
    keys_to_run,
    launch_id,
    own_config,
    plans_beside,
)
from lazy_dagster.orchestration.ops.loading import AssetLoader, partitions_in
from lazy_dagster.orchestration.registry_guard import RegistryGuard
from lazy_dagster.orchestration.reporting.events import EventWriter
from lazy_dagster.orchestration.reporting.metadata import redacted
from lazy_dagster.orchestration.reporting.reporter import Reporter
from lazy_dagster.orchestration.safety import (
    require_not_terminated,
    require_safe,
    require_same_code,
    retried_runs,
    was_terminated,
)
from lazy_dagster.orchestration.secrets import masking
from lazy_dagster.orchestration.sensor import RESUME_TAG
from lazy_dagster.registry import MissingHead
from lazy_dagster.runtime import CheckReport, NodeReport, PlanFailed, Request, Result, run_checks
from lazy_dagster.runtime.partitions.calendars import calendar_of
from lazy_dagster.runtime.renaming import carry_over
from lazy_dagster.runtime.status import status_of

NEXT = "next_step"
"""The output that puts a plan's ops in order. It is no asset, so it is not in the lineage."""
MAX_TRACEBACKS = 20


def execute(
    context: dg.OpExecutionContext, specs: PlanSpecs, steps: Sequence[str]
) -> Iterator[Any]:
    """Run an op that was declared for `steps`."""
    selection, outputs = op_selection(context, specs), context.selected_output_names
    checks = {id: c for id, c in specs.checks_of(steps).items() if output_name(c.key) in outputs}
    with_their_step = specs.checks_of(selection.selected)
    lone_checks = [id for id in checks if id not in with_their_step]
    if selection.only or lone_checks:
        with masking(context):
            results = yield from _run(context, specs, selection, lone_checks)
        for step in selection.only:
            if output_name(specs.keys[step]) in outputs and _is_complete(context, step, results):
                # The marker keeps Dagster from adding one materialisation for the whole range.
                marker = {_dagster.SYSTEM_METADATA_KEY_SOURCE_ASSET_OBSERVATION: True}
                yield dg.MaterializeResult(asset_key=specs.keys[step], metadata=marker)
    yield from (dg.Output(None, output_name(c.key)) for c in checks.values() if c.blocking)
    if NEXT in outputs:
        yield dg.Output(None, NEXT)


def output_name(key: dg.AssetKey | dg.AssetCheckKey) -> str:
    if isinstance(key, dg.AssetCheckKey):
        return f"check__{output_name(key.asset_key)}__{key.name}"
    return "asset__" + identifier(key.to_python_identifier())


def _run(
    context: dg.OpExecutionContext,
    specs: PlanSpecs,
    selection: OpSelection,
    lone_checks: Sequence[CheckId],
) -> Generator[dg.DagsterEvent, None, list[Result]]:
    registry, job = context.resources.registry, context.job_def
    require_safe(context, registry)
    require_not_terminated(context)
    graph = _dagster.whole_asset_graph(job)
    beside = plans_beside(specs.plan, graph)
    carry_over(specs.wiring, registry)  # The config may name launches from before a rename.
    config, keys = getattr(context.resources, config_key(specs.plan)), keys_to_run(context, specs)
    input = input_of(config, specs.plan, registry)
    # A resume that names no key means the newest launch, not one of its own.
    launch = None if config["mode"] == "resume" and keys == [None] else launch_id(context.run)
    # One key alone is no backfill, nor are those that the sensor resumes.
    is_range = len(keys) > 1 and RESUME_TAG not in context.run.tags
    writer = EventWriter(context, specs, batched=len(keys) > 1)
    reporter = Reporter(specs, registry, writer, selection)
    needed = {name for asset in specs.wiring.assets.values() for name in asset.resources}
    loader = AssetLoader(
        registry, job.asset_layer, job.resource_defs, context.load_asset_value, context.instance
    )
    guard = RegistryGuard(context.instance, registry, specs, context.run.remote_job_origin)

    def on_node(key: str, report: NodeReport) -> None:
        guard.on_node(key, report)
        reporter.on_node(key, report)

    request = Request(
        specs.plan,
        registry,
        mode=config["mode"],
        select=selection.selected,
        only=selection.only,
        run_id=context.run.run_id,
        batch=context.run.tags.get(_dagster.BACKFILL_ID_TAG, launch if is_range else None),
        resources={name: getattr(context.resources, name) for name in needed},
        partitions=specs.partitions and calendar_of(specs.partitions, context.instance),
        load_asset=loader,
        asset_partitions=partitions_in(graph, context.instance),
        log=context.log,
        on_node=on_node,
        beside=beside,
    )
    if context.run.job_code_origin is None:  # It may have been handed other resources than its own.
        request.origin = "execute_in_process"
    given = _dagster.config_of_run(context.get_step_execution_context())
    has_config = bool(own_config(given, specs.plan, job.resource_defs))
    opened: list[str] = []
    results: list[Result] = []
    try:
        with request:
            refused = list(_run_lone_checks(request, reporter, keys, lone_checks))
            if selection.only:
                opened = request.open(keys, input=input, launch=launch, has_config=has_config)
                require_same_code(context, request, opened)
                with guard.watching():
                    try:
                        results = request.run_all(opened, config["concurrency"], reporter.on_result)
                    except BaseException:
                        request.interrupted.set()  # A step with a timeout is still in its thread.
                        raise
    except (KeyboardInterrupt, dg.DagsterExecutionInterruptedError):
        was_terminated(context.instance, context.run.run_id)  # Asking notes it.
        reporter.on_interrupt(opened)
        raise
    finally:
        writer.flush(now=True)
    yield from writer.written
    errors = [_own_error(result) for result in results if result.error]
    if retried_runs(context.instance, context.run):  # A retry must not turn a doubt green.
        errors += [error for result in results if (error := _doubt(result))]
    if registry.encrypted:  # A message or a traceback may quote the data.
        errors, refused = (
            [PlanFailed(e.plan, e.step, e.key, redacted(registry, e.problem)) for e in some]
            for some in (errors, refused)
        )
    for error in errors[:MAX_TRACEBACKS]:
        context.log.error("".join(traceback.format_exception(error)))
    # A failed op stops the ops after it, so while other keys can go on, the last one raises.
    if refused or (errors and not (selection.continues and len(errors) < len(results))):
        first, *others = *errors, *refused
        if others:
            first.add_note(f"{len(others)} more failed: {', '.join(e.key for e in others[:20])}")
        raise first
    return results


def _run_lone_checks(
    request: Request, reporter: Reporter, keys: Sequence[str | None], checks: Sequence[CheckId]
) -> Iterator[PlanFailed]:
    """Run checks that were selected without their asset, and give the blocking failures."""
    registry, wiring = request.registry, request.wiring
    for key, (node, name) in product(keys, checks):
        status = status_of(registry, wiring.name, key)
        if name is None:
            reporter.waiting_check(key or "", node, reporter.waits_of(node, status.pending))
            continue
        try:
            reports = run_checks(request, key, node, [name])
        except MissingHead as error:
            if (why := status.why_no_value(wiring.assets[node])) and why.owes == "never":
                continue
            blocking = any(c.blocking for c in wiring.assets[node].checks if c.name == name)
            reports = (CheckReport(name, blocking, False, str(error)),)
        reporter.checks(key or "", node, reports)
        for report in reports:
            if report.blocking and not report.passed:
                yield PlanFailed(wiring.name, node, key or "", str(report))


def _own_error(result: Result) -> PlanFailed:
    """A key's failure, attributed to the step that failed even if that was in an earlier op."""
    assert result.error
    report = next((r for r in result.steps if r.state in ("failed", "blocked")), None)
    if report is None or any(r.error for r in result.steps):
        return result.error
    return PlanFailed(result.plan, report.name + report.scope, result.key, report.reason)


def _doubt(result: Result) -> PlanFailed | None:
    doubt = next((wait for wait in result.pending if wait.kind == PauseKind.DOUBT), None)
    if doubt is None or result.error:
        return None
    return PlanFailed(result.plan, doubt.node + doubt.scope, result.key, doubt.reason)


def _is_complete(context: dg.OpExecutionContext, step: str, results: list[Result]) -> bool:
    """Whether other ops may read a step. They take the run's whole range, or none of it."""
    missing = [result for result in results if not result.nodes[step].has_value]
    unfinished = [result for result in missing if result.status != "done"]
    if len(missing) == len(results):
        return False
    if unfinished:
        context.log.warning(
            f"{step} has no value yet for {len(unfinished)} of {len(results)} keys, so "
            "other assets that read it are skipped in this run."
        )
    return not unfinished
