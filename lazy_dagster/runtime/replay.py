"""Counterfactual replay: past passes again, with some nodes replaced and nothing real touched."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from typing import Any

from lazy_dagster.plan import Node, PlanError, Step
from lazy_dagster.plan.errors import Fault
from lazy_dagster.plan.nodes import NodeLike
from lazy_dagster.plan.replace import replaced
from lazy_dagster.registry import Registry
from lazy_dagster.runtime import outcome
from lazy_dagster.runtime.cost import Cost
from lazy_dagster.runtime.passes import Key
from lazy_dagster.runtime.plan import Plan
from lazy_dagster.runtime.replay_compare import compare
from lazy_dagster.runtime.replay_past import Past, find_pass
from lazy_dagster.runtime.replay_report import Replayed, Replays
from lazy_dagster.runtime.replay_scratch import REPLAYING, Scratch, insert
from lazy_dagster.runtime.replay_walk import ReplayWalk
from lazy_dagster.runtime.request import Request


def replay(
    plan: Plan,
    keys: Iterable[Key],
    *,
    replace: Mapping[str, NodeLike],
    registry: Registry | None = None,
    pass_: int | None = None,
    on_result: Callable[[Replayed], object] | None = None,
    **options: Any,
) -> Replays:
    """Replay each key's pass number `pass_`, by default its latest. See docs/replay.md.

    The replacements run, and then each step whose inputs they changed. The registry is only read,
    and the replay ends where it would perform an effect or ask a person. A step's failure is in
    the report; `NoSuchPass` is raised before anything runs. `options` are `resources`,
    `partitions` and `log`.
    """
    if isinstance(keys, str):
        raise TypeError(f"replay_many takes a list of keys; for one, use replay({keys!r})")
    other, real = replaced(plan, replace), registry or Registry(create=False)
    pairs = [(plan.wiring.nodes[name].node, other.wiring.nodes[name].node) for name in replace]
    if faults := [fault for old, new in pairs for fault in _undeclared_effects(plan, old, new)]:
        raise PlanError(faults)
    old, new = ({n.name for pair in pairs for n in pair[side].walk()} for side in (0, 1))
    results, spent = [], Cost()
    for found in [find_pass(real, plan.name, key, pass_) for key in keys]:
        past = Past.read(real, found)
        with (
            closing(_scratch(real, past, past.started(old))) as scratch,
            Request(other, scratch, select=_selection(other, past), **options) as request,
        ):
            walk = ReplayWalk(request, past, plan.wiring, new)
            # Under no key, what the keys before have cost counts towards a backfill's budget alone.
            dataclasses.replace(walk.context("", ""), key="").spend(spent)
            token = REPLAYING.set(True)
            try:
                result = outcome.run(walk)
            finally:
                REPLAYING.reset(token)
            results.append(compare(real, plan.wiring, walk, result, new))
        spent += results[-1].spent
        if on_result:
            on_result(results[-1])
    return Replays(results)


def _undeclared_effects(plan: Plan, old: Node, new: Node) -> list[Fault]:
    """A new version of an effect whose `effect=` was forgotten would really be performed."""
    was, now = ([n for n in node.walk() if isinstance(n, Step)] for node in (old, new))
    if not any(step.effect for step in was) or any(step.effect for step in now):
        return []
    problem = (
        "it replaces an effect, and a replay would run it. If it acts, declare effect=; if it only "
        "stands in, declare pure=True."
    )
    return [Fault(f"{plan.name}/{s.name}", problem, s.site) for s in now if not s.pure]


def _scratch(real: Registry, past: Past, as_of: float) -> Scratch:
    scratch = Scratch(real, as_of)
    sql = "SELECT * FROM passes WHERE plan = ? AND key = ? AND pass = ?"
    with scratch.catalog.write(durable=False) as tx:
        insert(tx, "passes", real.catalog.rows(sql, past.pass_.id))
    return scratch


def _selection(plan: Plan, past: Past) -> list[str] | None:
    """A pass that was asked for some steps only is replayed that far."""
    if past.pass_.wanted is None:
        return None
    asked = {*json.loads(past.pass_.wanted), *(row.owner for row in past.rows.values())}
    return [name for name in asked if name in plan.wiring.nodes]
