"""The body of the restate job: a `Restater` whose keys run and are reported as in any op."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any

import dagster as dg

from lazy_dagster.journal.passes import Pass
from lazy_dagster.orchestration import _dagster
from lazy_dagster.orchestration.assets.selection import OpSelection
from lazy_dagster.orchestration.assets.specs import PlanSpecs
from lazy_dagster.orchestration.config import launch_id, plans_in
from lazy_dagster.orchestration.dbt.project import PROJECT_KEY
from lazy_dagster.orchestration.launches import Launches, is_terminated
from lazy_dagster.orchestration.ops.loading import AssetLoader
from lazy_dagster.orchestration.ops.runner import PlanRunner, first_of, logged_errors
from lazy_dagster.orchestration.reporting.events import EventWriter
from lazy_dagster.orchestration.reporting.reporter import Reporter
from lazy_dagster.orchestration.resource import REGISTRY_KEY, with_dependencies
from lazy_dagster.orchestration.restating.notes import Notes, location_of, stamps
from lazy_dagster.orchestration.safety import require_not_terminated, require_safe
from lazy_dagster.registry import Registry
from lazy_dagster.registry.errors import address
from lazy_dagster.registry.provenance import sources
from lazy_dagster.registry.provenance.sources import At, StaleCause
from lazy_dagster.runtime import NodeReport, Request, Result
from lazy_dagster.runtime.request import RequestOptions
from lazy_dagster.runtime.restating import Restatement, Restater
from lazy_dagster.runtime.staleness import Stale

AUTO_TAG = "lazy_dagster/restates"
"""On a run that the sensor launched."""
LINES_IN_A_MESSAGE = 200


def restate_in_op(context: dg.OpExecutionContext, graph: Any) -> Iterator[Any]:
    """Restate the plans and dbt models of an asset graph."""
    registry, config, began = context.resources.registry, context.op_config, time.time()
    require_safe(context, registry)
    require_not_terminated(context)
    known = {specs.plan.name: specs for specs in plans_in(graph)}
    if unknown := sorted(set(config.get("plans", ())) - known.keys()):
        raise dg.Failure(f"`plans` names {unknown[0]!r}, but the plans are {list(known)}.")
    notes = Notes(context.instance, location_of(context.run.remote_job_origin))
    with ExitStack() as stack:
        restater = _Restater(context, graph, [known[n] for n in config.get("plans", known)], stack)
        if config["dry_run"]:
            done = restater.forecast()
        else:
            notes.write("run", context.run.run_id)
            done = restater.run()
    yield from restater.events
    lines = [f"{item}. {restater.advice(item)}".strip() for item in done.left]
    for start in range(0, len(lines), LINES_IN_A_MESSAGE):
        context.log.warning("\n".join(["Stale:", *lines[start : start + LINES_IN_A_MESSAGE]]))
    if not (config["dry_run"] or restater.has_config):
        left = {item.at for item in done.left} - _outdated_meanwhile(context, registry, began)
        notes.write("left", list(stamps(registry, left).values()))
    if errors := logged_errors(context, done.results):
        raise first_of(errors)
    if restater.failures:
        raise dg.Failure("\n".join(restater.failures))
    yield dg.Output(None, metadata=_summary(done))


def _summary(done: Restatement) -> dict[str, int]:
    return {
        "stale values": len(done.stale),
        "approvals that could be asked again": done.approvals,
        "effects that could be disputed": done.effects,
        "keys run": len(done.results),
        "values left stale": len(done.left),
    }


def _outdated_meanwhile(
    context: dg.OpExecutionContext, registry: Registry, began: float
) -> set[At]:
    """The heads with a source that something else has moved, perhaps too late for this run."""

    @cache
    def has_moved(at: At) -> bool:
        head = registry.head(at[0], at[1] or None) if at != sources.NOWHERE else None
        is_recent = head and head.created_at.timestamp() > began
        return bool(head and is_recent and head.provenance.run_id != context.run.run_id)

    return {link.reader for link in sources.stale_links(registry.catalog) if has_moved(link.source)}


class _Restater(Restater):
    """A plan's resources start when it first has a key to run, and stop with the `stack`."""

    def __init__(
        self,
        context: dg.OpExecutionContext,
        graph: Any,
        plans: Sequence[PlanSpecs],
        stack: ExitStack,
    ) -> None:
        registry, step = context.resources.registry, context.get_step_execution_context()
        super().__init__(
            [specs.plan for specs in plans],
            registry,
            lambda plan, _: RequestOptions(**self._started[plan]),
            code=context.op_config["code"],
            rebuild=self._rebuild_models,
            may_run=self._is_ready,
        )
        self._context, self._graph, self._resources = context, graph, stack
        self._offered = {
            **context.job_def.resource_defs,
            REGISTRY_KEY: dg.ResourceDefinition.hardcoded_resource(registry),
        }
        self._runners = {specs.plan.name: PlanRunner(context, specs, graph) for specs in plans}
        self._launches = {
            s.plan.name: Launches(
                context.instance, registry, _dagster.repository_of(step), s.plan, s.name
            )
            for s in plans
        }
        self._started: dict[str, RequestOptions] = {}
        self._broken: set[str] = set()
        self._refusals: dict[tuple[str | None, str], str] = {}
        self._writers: dict[str, EventWriter] = {}
        self._failed: dict[tuple[str, str], tuple[EventWriter, list[str]]] = {}
        self.has_config = any(runner.config for runner in self._runners.values())
        self.events: list[dg.DagsterEvent] = []
        self.failures: list[str] = []

    def run(self) -> Restatement:
        try:
            return super().run()
        finally:
            self._close_writers()
            for (_, key), (writer, nodes) in self._failed.items():
                for node in nodes:
                    writer.fail(node, key)

    def execute(self, request: Request, key: str) -> Result:
        context, plan, began = self._context, request.wiring.name, time.time()
        runner, assets = self._runners[plan], request.wiring.assets
        if plan not in self._writers:
            self._close_writers()  # This plan's events point at those of the one before.
            self._writers[plan] = EventWriter(context, runner.specs.assets, batched=True)
        writer, partition = self._writers[plan], key if runner.specs.partitions else ""
        stale = sources.stale_among(self.registry.catalog, request.wiring.heads, partition)

        def is_news(report: NodeReport) -> bool:
            """To report the steps that it only reads would set off their automation."""
            return assets[report.name].artifact in stale or (report.finished_at or began) >= began

        steps = [step for step in request.wiring.selectable if step in request.selected]
        selection = OpSelection(steps, steps, continues=False)
        reporter = Reporter(runner.specs, self.registry, writer, selection, is_news)
        (result,) = runner.run(request, reporter, [key], launch_id(context.run))
        failed = [n for n, node in result.nodes.items() if node.state in ("failed", "blocked")]
        self._failed[plan, key] = writer, failed  # A later try at the key may yet succeed.
        return result

    def advice(self, item: Stale) -> str:
        """What a person can do about a value that is left."""
        if item.plan:
            return self._refusals.get((item.plan, item.key or ""), "")
        return "Materialise it once what it reads is current."

    def _close_writers(self) -> None:
        while self._writers:
            _, writer = self._writers.popitem()
            writer.flush(now=True)
            self.events += writer.written

    def _is_ready(self, pass_: Pass) -> bool:
        if why := self._refusal(pass_):
            self._refusals[pass_.plan, pass_.partition] = why
            return False
        if pass_.plan not in self._started.keys() | self._broken:
            try:
                self._started[pass_.plan] = self._start(self._runners[pass_.plan])
            except dg.DagsterError as error:
                self._broken.add(pass_.plan)
                self.failures.append(f"The resources of {pass_.plan} did not start: {error}")
                self._context.log.exception(self.failures[-1])
        return pass_.plan in self._started

    def _refusal(self, pass_: Pass) -> str | None:
        """Why this run must leave a key alone."""
        runner, instance = self._runners[pass_.plan], self._context.instance
        specs, partitions = runner.specs, runner.specs.partitions
        with dg.partition_loading_context(dynamic_partitions_store=instance):
            is_known = (
                partitions.has_partition_key(pass_.key) if partitions else not pass_.partition
            )
        if not is_known:
            return f"Dagster has no partition {address(pass_.plan, pass_.partition or None)}."
        is_unattended = AUTO_TAG in self._context.run.tags and not pass_.status.has_ended
        if is_unattended and is_terminated(instance, self.registry, specs.plan, pass_.key):
            return "Its run was terminated, so launch this job by hand."
        if AUTO_TAG in self._context.run.tags and self._has_only_moved_on(pass_):
            return "Its launch has acted on what it read then, so launch the plan anew."
        own = self._of_resources(runner, runner.config)
        for run_id, config in self._launches[pass_.plan].configs(pass_).items():
            if config is None or self._of_resources(runner, config) != own:
                launch = f"Run {run_id}" if run_id else "Its launch"
                return (
                    f"{launch} had other config than this run. Launch this job with that config, "
                    "or materialise the key with the config that you want."
                )
        return None

    def _has_only_moved_on(self, pass_: Pass) -> bool:
        """Whether restating a launch would dispute its effects although nothing was corrected."""
        wiring = self.wirings[pass_.plan]
        if pass_.partition or not any(map(wiring.asks_or_acts, wiring.selectable)):
            return False
        links = sources.stale_links(self.registry.catalog, [(name, "") for name in wiring.heads])
        return all(link.mark and link.mark.cause is StaleCause.BEHIND for link in links)

    def _of_resources(self, runner: PlanRunner, config: Mapping[str, Any]) -> dict[str, Any]:
        """The part of a run's own config that is for the plan's resources, or for unknown ones."""
        used = with_dependencies(self._offered, runner.specs.resources).keys() - {REGISTRY_KEY}
        given = config.get("resources", {})
        return {name: given[name] for name in given if name in used or name not in self._offered}

    def _start(self, runner: PlanRunner) -> RequestOptions:
        context, graph, enter = self._context, self._graph, self._resources.enter_context
        chosen = with_dependencies(self._offered, runner.specs.resources)
        config = self._of_resources(runner, runner.config)
        built = enter(
            dg.build_resources(chosen, context.instance, config, context.run, context.log)
        )
        assets = {node.key: node.assets_def for node in graph.asset_nodes}
        values = enter(dg.AssetValueLoader(assets, context.instance))
        managers = {n: r for each in graph.assets_defs for n, r in each.resource_defs.items()}
        loader = AssetLoader(
            self.registry, graph, managers, values.load_asset_value, context.instance
        )
        return runner.options({n: getattr(built, n) for n in runner.specs.resources}, loader)

    def _rebuild_models(self, stale: list[Stale]) -> None:
        self._close_writers()
        for assets in self._graph.assets_defs:
            if any(PROJECT_KEY in spec.metadata for spec in assets.specs):
                from lazy_dagster.orchestration.dbt.assets import rebuild

                try:
                    for event in rebuild(self._context, assets, stale):
                        self.events.append(event)
                except dg.Failure as failure:
                    self.failures.append(str(failure))
