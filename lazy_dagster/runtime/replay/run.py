"""Replay some keys, each on a scratch registry of its own."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from typing import Any, Required, Unpack

from lazy_dagster.journal import costs, passes
from lazy_dagster.journal.costs import Cost, Payment
from lazy_dagster.journal.passes import Key
from lazy_dagster.journal.record import PassRecord
from lazy_dagster.plan import Node, PlanError, Step, Wiring
from lazy_dagster.plan.errors import Fault
from lazy_dagster.plan.nodes import NodeLike
from lazy_dagster.plan.replace import replaced
from lazy_dagster.registry import Registry
from lazy_dagster.registry.registry import default_registry
from lazy_dagster.runtime.engine.settings import Settings, Surroundings
from lazy_dagster.runtime.nesting import INSIDE_REPLAY
from lazy_dagster.runtime.nodes.root import run_plan
from lazy_dagster.runtime.replay.compare import compare
from lazy_dagster.runtime.replay.engine import ReplayEngine
from lazy_dagster.runtime.replay.past import Past, find_pass
from lazy_dagster.runtime.replay.report import Replayed, Replays
from lazy_dagster.runtime.replay.scratch import Scratch

_BATCH = "replay"


class ReplayOptions(Surroundings, total=False):
    """The keywords of `Plan.replay`."""

    replace: Required[Mapping[str, NodeLike]]
    registry: Registry | None
    pass_: int | None
    on_result: Callable[[Replayed], object] | None


def replay(
    plan: Any,
    keys: Iterable[Key],
    *,
    replace: Mapping[str, NodeLike],
    registry: Registry | None = None,
    pass_: int | None = None,
    on_result: Callable[[Replayed], object] | None = None,
    **options: Unpack[Surroundings],
) -> Replays:
    """See `Plan.replay_many`."""
    if isinstance(keys, str):
        raise TypeError(f"replay_many takes a list of keys; for one, use replay({keys!r})")
    other, real = replaced(plan, replace), registry or default_registry(create=False)
    pairs = [(plan.wiring.nodes[name].node, other.wiring.nodes[name].node) for name in replace]
    if faults := [fault for pair in pairs for fault in _undeclared_effects(plan.name, *pair)]:
        raise PlanError(faults)
    old, new = ({n.name for pair in pairs for n in pair[side].walk()} for side in (0, 1))
    results, spent = [], Cost()
    for found in [find_pass(real, plan.name, key, pass_) for key in keys]:
        past = Past(real, found)
        with (
            closing(Scratch(real, past.started(old))) as scratch,
            Settings(other, scratch, select=_selection(other.wiring, past), **options) as settings,
        ):
            record = PassRecord(scratch, passes.copy_into(scratch, found._replace(batch=_BATCH)))
            # Under no key, what the keys before have cost counts towards a backfill's budget alone.
            so_far = Payment("", plan.name, "", 0, "", "", "", _BATCH, None, None, spent)
            costs.record(scratch, so_far)
            engine = ReplayEngine(settings, record, past, plan.wiring, new)
            token = INSIDE_REPLAY.set(True)
            try:
                result = run_plan(engine)
            finally:
                INSIDE_REPLAY.reset(token)
            results.append(compare(engine, result))
        spent += results[-1].spent
        if on_result:
            on_result(results[-1])
    return Replays(results)


def _undeclared_effects(plan: str, old: Node, new: Node) -> list[Fault]:
    """A new version of an effect whose `effect=` was forgotten would really be performed."""
    was, now = ([n for n in node.walk() if isinstance(n, Step)] for node in (old, new))
    if not any(step.effect for step in was) or any(step.effect for step in now):
        return []
    problem = (
        "it replaces an effect, and a replay would run it. If it acts, declare effect=; if it only "
        "stands in, declare pure=True."
    )
    return [Fault(f"{plan}/{s.name}", problem, s.site) for s in now if not s.pure]


def _selection(wiring: Wiring, past: Past) -> list[str] | None:
    """A pass that was asked for some steps only is replayed that far."""
    if past.pass_.wanted is None:
        return None
    asked = {*past.pass_.wanted, *(row.owner for row in past.rows.values())}
    return [name for name in asked if name in wiring.nodes]
