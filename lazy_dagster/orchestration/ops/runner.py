"""Run a plan's keys inside an op, with the guards that every Dagster run of a plan has."""

import traceback
from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg

from lazy_dagster.journal.states import PauseKind
from lazy_dagster.orchestration import _dagster
from lazy_dagster.orchestration.assets.specs import PlanSpecs
from lazy_dagster.orchestration.config import own_config, plans_beside, steps_config
from lazy_dagster.orchestration.ops.loading import AssetLoader, partitions_in
from lazy_dagster.orchestration.registry_guard import RegistryGuard
from lazy_dagster.orchestration.reporting.metadata import redacted
from lazy_dagster.orchestration.reporting.reporter import Reporter
from lazy_dagster.orchestration.safety import require_same_code, retried_runs, was_terminated
from lazy_dagster.plan import MISSING
from lazy_dagster.runtime import NodeReport, PlanFailed, Request, Result
from lazy_dagster.runtime.partitions.calendars import calendar_of
from lazy_dagster.runtime.renaming import carry_over
from lazy_dagster.runtime.request import RequestOptions

MAX_TRACEBACKS = 20


class PlanRunner:
    """One op's use of a plan. `graph` has the assets of all the definitions.

    `config` is what of the run's config can change what the plan's steps do.
    """

    def __init__(self, context: dg.OpExecutionContext, specs: PlanSpecs, graph: Any) -> None:
        self._context, self._graph, self.specs = context, graph, specs
        registry, origin = context.resources.registry, context.run.remote_job_origin
        self._beside = plans_beside(specs.plan, graph)
        carry_over(specs.wiring, registry)  # The config may name launches from before a rename.
        self._guard = RegistryGuard(context.instance, registry, specs, origin)
        given = _dagster.config_of_run(context.get_step_execution_context())
        self._steps_config = steps_config(given, specs.plan)
        self.config = own_config(given, specs.plan, context.job_def.resource_defs)

    def options(self, resources: Mapping[str, Any], loader: AssetLoader) -> RequestOptions:
        context, partitions = self._context, self.specs.partitions
        return RequestOptions(
            run_id=context.run.run_id,
            resources=resources,
            partitions=partitions and calendar_of(partitions, context.instance),
            load_asset=loader,
            asset_partitions=partitions_in(self._graph, context.instance),
            log=context.log,
            beside=self._beside,
            op_context=context,
            config=self._steps_config,
        )

    def run(
        self,
        request: Request,
        reporter: Reporter,
        keys: Sequence[str | None],
        launch: str | None,
        input: Any = MISSING,
        concurrency: int = 1,
    ) -> list[Result]:
        """Open the keys, run them and report them."""
        context = self._context

        def on_node(key: str, report: NodeReport) -> None:
            self._guard.on_node(key, report)
            reporter.on_node(key, report)

        request.on_node = on_node
        if context.run.job_code_origin is None:  # It may have been handed other resources.
            request.origin = "execute_in_process"
        opened: list[str] = []
        try:
            opened = request.open(keys, input=input, launch=launch, has_config=bool(self.config))
            require_same_code(context, request, opened)
            with self._guard.watching():
                try:
                    return request.run_all(opened, concurrency, reporter.on_result)
                except BaseException:
                    request.interrupted.set()  # A step with a timeout is still in its thread.
                    raise
        except (KeyboardInterrupt, dg.DagsterExecutionInterruptedError):
            was_terminated(context.instance, context.run.run_id)  # Asking notes it.
            reporter.on_interrupt(opened)
            raise


def logged_errors(context: dg.OpExecutionContext, results: Sequence[Result]) -> list[PlanFailed]:
    """What makes the run red, of which the first go to its log."""
    errors = [_own_error(result) for result in results if result.error]
    if retried_runs(context.instance, context.run):  # A retry must not turn a doubt green.
        errors += [error for result in results if (error := _doubt(result))]
    errors = [without_data(context, error) for error in errors]
    for error in errors[:MAX_TRACEBACKS]:
        context.log.error("".join(traceback.format_exception(error)))
    return errors


def without_data(context: dg.OpExecutionContext, error: PlanFailed) -> PlanFailed:
    """A message or a traceback may quote the data of an encrypted registry."""
    if not (registry := context.resources.registry).encrypted:
        return error
    return PlanFailed(error.plan, error.step, error.key, redacted(registry, error.problem))


def first_of(errors: Sequence[PlanFailed]) -> PlanFailed:
    """The first error, which names the keys of the others."""
    first, *others = errors
    if others:
        first.add_note(f"{len(others)} more failed: {', '.join(e.key for e in others[:20])}")
    return first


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
