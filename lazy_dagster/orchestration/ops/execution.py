"""The body of every op: have the runtime run the op's steps, and report their outcomes."""

from collections.abc import Generator, Iterator, Sequence
from itertools import product
from typing import Any

import dagster as dg

from lazy_dagster.journal import passes
from lazy_dagster.orchestration import _dagster
from lazy_dagster.orchestration.assets.selection import OpSelection, op_selection
from lazy_dagster.orchestration.assets.specs import CheckId, PlanSpecs, identifier
from lazy_dagster.orchestration.config import (
    config_key,
    input_of,
    keys_to_run,
    launch_id,
)
from lazy_dagster.orchestration.ops.loading import AssetLoader
from lazy_dagster.orchestration.ops.runner import PlanRunner, first_of, logged_errors, without_data
from lazy_dagster.orchestration.reporting.events import EventWriter
from lazy_dagster.orchestration.reporting.outcomes import outcome_of, report_outcomes
from lazy_dagster.orchestration.reporting.reporter import Reporter
from lazy_dagster.orchestration.reporting.stale import evaluate_stale_checks
from lazy_dagster.orchestration.safety import (
    require_not_terminated,
    require_safe,
)
from lazy_dagster.orchestration.secrets import masking
from lazy_dagster.orchestration.sensor import RESUME_TAG
from lazy_dagster.registry import MissingHead
from lazy_dagster.runtime import CheckReport, PlanFailed, Request, Result, run_checks
from lazy_dagster.runtime.status import status_of

NEXT = "next_step"
"""The output that puts a plan's ops in order. It is no asset, so it is not in the lineage."""


def execute(
    context: dg.OpExecutionContext, specs: PlanSpecs, steps: Sequence[str]
) -> Iterator[Any]:
    """Run an op that was declared for `steps`."""
    selection, outputs = op_selection(context, specs), context.selected_output_names
    checks = {id: c for id, c in specs.checks_of(steps).items() if output_name(c.key) in outputs}
    with_their_step = specs.checks_of(selection.selected)
    lone_checks = [id for id in checks if id not in with_their_step]
    stale_checks = [step for step, c in specs.stale_checks.items() if output_name(c.key) in outputs]
    if lone := [step for step in stale_checks if step not in selection.selected]:
        yield from _report_stale(context, specs, lone, if_current_too=True)
    if selection.only or lone_checks:
        try:
            with masking(context):
                results = yield from _run(context, specs, selection, lone_checks)
        except PlanFailed:
            yield from _report_stale(context, specs, selection.selected, if_current_too=True)
            raise
        yield from _report_stale(context, specs, selection.only, if_current_too=False)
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
    runner = PlanRunner(context, specs, _dagster.whole_asset_graph(job))
    config = getattr(context.resources, config_key(specs.plan))
    is_unnamed = _names_no_partition(context, specs) and not selection.only
    keys = _partitions_run(context, specs) if is_unnamed else keys_to_run(context, specs)
    input = input_of(config, specs.plan, registry)
    # A resume that names no key means the newest launch, not one of its own.
    launch = None if config["mode"] == "resume" and keys == [None] else launch_id(context.run)
    # One key alone is no backfill, nor are those that the sensor resumes.
    is_range = len(keys) > 1 and RESUME_TAG not in context.run.tags
    writer = EventWriter(context, specs.assets, batched=len(keys) > 1)
    reporter = Reporter(specs, registry, writer, selection)
    loader = AssetLoader(
        registry, job.asset_layer, job.resource_defs, context.load_asset_value, context.instance
    )
    options = runner.options({n: getattr(context.resources, n) for n in specs.resources}, loader)
    options["select"] = selection.selected
    options["batch"] = context.run.tags.get(_dagster.BACKFILL_ID_TAG, launch if is_range else None)
    request = Request(specs.plan, registry, mode=config["mode"], only=selection.only, **options)
    results: list[Result] = []
    try:
        with request:
            refused = list(_run_lone_checks(request, reporter, keys, lone_checks, is_unnamed))
            if selection.only:
                results = runner.run(request, reporter, keys, launch, input, config["concurrency"])
    finally:
        writer.flush(now=True)
    errors = logged_errors(context, results)
    # A failed op stops the ops after it, so while other keys can go on, the last one raises.
    fails = refused or (errors and not (selection.continues and len(errors) < len(results)))
    if results and (fails or not selection.continues):
        outcomes = {result.key: outcome_of(result) for result in results}
        reporter.on_end(results, outcomes)
        writer.flush(now=True)
        report_outcomes(context, specs.plan.name, outcomes)
    yield from writer.written
    if fails:
        failed = {error.key for error in errors}
        reporter.spare(result for result in results if result.key not in failed)
        raise first_of([*errors, *(without_data(context, error) for error in refused)])
    return results


def _report_stale(
    context: dg.OpExecutionContext, specs: PlanSpecs, steps: Sequence[str], if_current_too: bool
) -> list[dg.DagsterEvent]:
    """Evaluate those stale checks of some steps that the run has planned."""
    planned = context.job_def.asset_layer.asset_graph.asset_check_keys
    checks = [c for step, c in specs.stale_checks.items() if step in steps and c.key in planned]
    if not checks:
        return []
    if _names_no_partition(context, specs):
        partitions = _partitions_run(context, specs)
    else:
        partitions = list(context.partition_keys) if specs.partitions else [""]
    writer = EventWriter(context, specs.assets, batched=True)
    evaluate_stale_checks(context.resources.registry, writer, checks, partitions, if_current_too)
    return writer.written


def _names_no_partition(context: dg.OpExecutionContext, specs: PlanSpecs) -> bool:
    """The UI launches checks so, without asking for partitions."""
    return bool(specs.partitions and not context.has_partitions)


def _partitions_run(context: dg.OpExecutionContext, specs: PlanSpecs) -> list[str]:
    assert specs.partitions
    known = specs.partitions.get_partition_keys(dynamic_partitions_store=context.instance)
    ran = passes.of_keys(context.resources.registry, specs.plan.name, known)
    return [key for key in known if key in ran]


def _run_lone_checks(
    request: Request,
    reporter: Reporter,
    keys: Sequence[str | None],
    checks: Sequence[CheckId],
    only_current: bool,
) -> Iterator[PlanFailed]:
    """Run checks that were selected without their asset, and give the blocking failures."""
    registry, wiring = request.registry, request.wiring
    for key, (node, name) in product(keys, checks):
        status = status_of(registry, wiring.name, key)
        if name is None:
            waits, reached = reporter.waits_of(node, status.pending), status.nodes().get(node, ())
            reporter.waiting_check(key or status.pass_.key, node, waits, reached)
            continue
        try:
            reports = run_checks(request, key, node, [name])
        except MissingHead as error:
            why = status.why_no_value(wiring.assets[node])
            if only_current or (why and why.owes == "never"):
                continue
            blocking = any(c.blocking for c in wiring.assets[node].checks if c.name == name)
            reports = (CheckReport(name, blocking, False, str(error)),)
        reporter.checks(key or "", node, reports)
        for report in reports:
            if report.blocking and not report.passed:
                yield PlanFailed(wiring.name, node, key or "", str(report))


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
