"""Which of a run's selected steps one op runs."""

from typing import Any, NamedTuple

import dagster as dg

from lazy_dagster.orchestration.assets.specs import PlanSpecs


class OpSelection(NamedTuple):
    """`selected` are the plan's steps in this run, and `only` those that this op runs.

    `continues` says that a later op of the plan is sure to run if this one succeeds.
    """

    selected: list[str]
    only: list[str]
    continues: bool


def op_selection(context: dg.OpExecutionContext, specs: PlanSpecs) -> OpSelection:
    """A step normally runs in its own op, but never out of the plan's order.

    Dagster splits a plan around an ordinary asset that it both feeds and reads, by lineage alone,
    and a re-execution leaves out the ops that succeeded, even if one key failed in them.
    """
    job, layer = context.job_def, context.job_def.asset_layer
    in_run = layer.selected_asset_keys
    selected = [name for name in specs.wiring.selectable if specs.keys[name] in in_run]
    ops = {name: layer.get_op_output_handle(specs.keys[name]).node_handle for name in selected}
    ranks = {node.name: n for n, node in enumerate(job.graph.nodes_in_topological_order)}
    re_executed = context.run.step_keys_to_execute if context.run.parent_run_id else None

    runners: dict[str, Any] = {}
    unassigned, last = [], None
    for name, op in ops.items():
        if last is None or ranks[op.path[0]] >= ranks[last.path[0]]:
            last = op
        unassigned.append(name)
        if re_executed is None or str(last) in re_executed:
            runners.update(dict.fromkeys(unassigned, last))
            unassigned.clear()
    only = [name for name, op in runners.items() if op == context.op_handle]

    follower = next((name for name in _after(specs, only) if name in runners), None)
    if follower is None or runners[follower].path[0] != context.op_handle.path[0]:
        return OpSelection(selected, only, continues=False)
    # An op is skipped if an asset that it waits for is, or a parallel op that it comes after.
    may_be_skipped = (
        name
        for name in selected[: selected.index(follower) + 1]
        if name not in only and only[-1] not in _after(specs, [name])
    )
    awaited = {dep.asset_key for name in may_be_skipped for dep in specs.assets[name].deps}
    outside = (awaited - set(specs.keys.values())) & in_run
    return OpSelection(selected, only, continues=not outside)


def _after(specs: PlanSpecs, steps: list[str]) -> list[str]:
    """The steps that cannot start until one of these has ended, in order."""
    reached = set(steps)
    for name in specs.wiring.selectable:
        if not reached.isdisjoint(specs.wiring.assets[name].after):
            reached.add(name)
    later = reached.difference(steps)
    return [name for name in specs.wiring.selectable if name in later]
