"""A plan as assets: one op for all its steps, or a graph with an op for each."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import dagster as dg

from lazy_dagster.orchestration import _dagster
from lazy_dagster.orchestration.assets.options import AssetOptions
from lazy_dagster.orchestration.assets.specs import PlanSpecs, identifier
from lazy_dagster.orchestration.assets.tags import op_tags
from lazy_dagster.orchestration.config import PlanConfig, config_key, op_name
from lazy_dagster.orchestration.ops.execution import NEXT, execute, output_name
from lazy_dagster.orchestration.resource import REGISTRY_KEY
from lazy_dagster.plan import FromArtifact, Wiring
from lazy_dagster.plan.nodes import OutputField
from lazy_dagster.runtime import Plan
from lazy_dagster.runtime.partitions.calendars import Partitions

Ops = Literal["plan", "step"]
Restate = Literal["manual", "auto"]
IO_MANAGER_KEY = "registry_io_manager"


def build_assets(
    plan: Plan,
    *,
    partitions_def: Partitions | None = None,
    ops: Ops = "plan",
    options: AssetOptions | None = None,
    backfill_policy: dg.BackfillPolicy | None = None,
    restate: Restate = "manual",
) -> list[dg.AssetsDefinition]:
    """A plan's assets and checks, which need `build_resources()`.

    The first definition runs the plan. The others are its branches' steps, as external assets.
    """
    if ops not in ("plan", "step"):
        raise ValueError(f'ops must be "plan" or "step", not {ops!r}')
    if restate not in ("manual", "auto"):
        raise ValueError(f'restate must be "manual" or "auto", not {restate!r}')
    specs = PlanSpecs(plan, partitions_def, options or AssetOptions(), restate == "auto")
    steps, assets = plan.wiring.selectable, plan.wiring.assets
    loadable = {name: s.with_io_manager_key(IO_MANAGER_KEY) for name, s in specs.assets.items()}
    backfill_policy = backfill_policy or dg.BackfillPolicy.single_run()
    checks = (*specs.checks.values(), *specs.stale_checks.values())
    runnable = _PlanAssets(
        node_def=_graph(specs) if ops == "step" else _op(specs, op_name(plan), steps),
        specs=[loadable[name] for name in steps],
        keys_by_input_name=_inputs(specs, steps),
        keys_by_output_name={output_name(specs.keys[name]): specs.keys[name] for name in steps},
        check_specs_by_output_name={output_name(c.key): c for c in checks},
        can_subset=True,
        backfill_policy=backfill_policy if partitions_def else None,
        resource_defs={config_key(plan): PlanConfig(specs)},
    )
    branches = [spec for name, spec in loadable.items() if not assets[name].always]
    return [runnable, *(dg.AssetsDefinition(specs=[spec]) for spec in branches)]


class _PlanAssets(dg.AssetsDefinition):
    """Dagster may put two subsets of a plan in one job, and two graphs cannot share a name."""

    @staticmethod
    def dagster_internal_init(**attributes: Any) -> dg.AssetsDefinition:
        graph = attributes["node_def"]
        if isinstance(graph, dg.GraphDefinition) and graph.is_subselected:
            chosen = (*attributes["selected_asset_keys"], *attributes["selected_asset_check_keys"])
            first = min(map(output_name, chosen), default=graph.name)
            _dagster.rename(graph, first.replace("asset__", "") + "_subset")
        with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
            return _PlanAssets(**attributes)


def _inputs(specs: PlanSpecs, steps: Sequence[str]) -> dict[str, dg.AssetKey]:
    """The plan's own assets are inputs too, for when Dagster splits it around another asset."""
    keys = (dep.asset_key for name in steps for dep in specs.assets[name].deps)
    return {f"in__{identifier(key.to_python_identifier())}": key for key in keys}


def _op(
    specs: PlanSpecs, name: str, steps: Sequence[str], after: Sequence[str] | None = None
) -> dg.OpDefinition:
    assets = specs.wiring.assets
    outs = {
        output_name(specs.keys[step]): dg.Out(is_required=False, io_manager_key=IO_MANAGER_KEY)
        for step in steps
    }
    signals = [output_name(c.key) for c in specs.checks_of(steps).values()]
    signals += [output_name(c.key) for step, c in specs.stale_checks.items() if step in steps]
    if after is not None:
        signals.append(NEXT)
    pools = {asset.pool for asset in assets.values() if asset.owner in steps} - {None}
    if len(pools) > 1:
        raise ValueError(
            f"{specs.plan.name}: op {name!r} has steps of the pools {sorted(map(str, pools))}"
            ', and an op has one. Use ops="step", and one pool within a route.'
        )

    @dg.op(
        name=name,
        ins={each: dg.In(dg.Nothing) for each in (*_inputs(specs, steps), *(after or ()))},
        out=outs | {each: dg.Out(dg.Nothing, is_required=False) for each in signals},
        # All of the plan's, since a re-execution may hand this op the steps before it.
        required_resource_keys={REGISTRY_KEY, config_key(specs.plan), *specs.resources},
        pool=next(iter(pools), None),
        tags=op_tags(specs.wiring, steps, has_own_op=after is not None),
    )
    def run(context: dg.OpExecutionContext) -> Iterator[Any]:
        yield from execute(
            context, specs.within(_dagster.whole_asset_graph(context.job_def)), steps
        )
        # A step that has used Pipes must still be able to wait, stop or be skipped.
        _dagster.allow_missing_outputs(context.get_step_execution_context())

    return run


def _graph(specs: PlanSpecs) -> dg.GraphDefinition:
    """Ops wired in the plan's order. The lineage is in the specs, and shows only real reads."""
    groups = {f"{specs.name}__{identifier(steps[0])}": steps for steps in _groups(specs.wiring)}
    names = {step: name for name, steps in groups.items() for step in steps}
    ops, order, inputs, outputs = [], {}, [], []
    for name, steps in groups.items():
        before = {names[b] for step in steps for b in specs.wiring.assets[step].after} - {name}
        order[name] = {f"after__{b}": dg.DependencyDefinition(b, NEXT) for b in sorted(before)}
        ops.append(op := _op(specs, name, steps, list(order[name])))
        inputs += [op.input_dict[each].mapping_to(name, each) for each in _inputs(specs, steps)]
        outputs += [out.mapping_from(name, out.name) for out in op.output_defs if out.name != NEXT]
    return dg.GraphDefinition(
        op_name(specs.plan),
        node_defs=ops,
        dependencies=order,
        input_mappings=inputs,
        output_mappings=outputs,
    )


def _groups(wiring: Wiring) -> list[list[str]]:
    """One step each, except that a step which reads a later one's history shares an op with it.

    An op runs all its keys before the next op starts, and such steps must take turns key by key.
    A step's `outputs` are in its op too.
    """
    positions = {step: position for position, step in enumerate(wiring.selectable)}
    producers = {asset.artifact: positions[asset.owner] for asset in wiring.assets.values()}
    groups: list[list[str]] = []
    end = -1
    for step, position in positions.items():
        is_output = isinstance(getattr(wiring.nodes[step].node, "target", None), OutputField)
        if position > end and not is_output:
            groups.append([])
        groups[-1].append(step)
        inside = (node for node in wiring.nodes[step].walk() if node.owner == step and node.calls)
        sources = (read.source for node in inside for read in node.reads)
        end = max(
            [end, *(producers.get(s.name, 0) for s in sources if isinstance(s, FromArtifact))]
        )
    return groups
