"""`was=`: give a renamed plan or step all that the journal has under its former name."""

from collections.abc import Collection

from lazy_dagster.journal import passes, renames, scopes
from lazy_dagster.journal.passes import Pass
from lazy_dagster.plan import Wiring
from lazy_dagster.registry import Registry


def carry_over(wiring: Wiring, registry: Registry, keys: Collection[str] = ()) -> None:
    """Call it before `keys` run or are resumed. It writes only if there is something to move."""
    has_new_keys = False
    if old := wiring.root.node.was:
        kept = {node.artifact or "" for node in wiring.published.values()}
        has_new_keys = renames.rename_plan(registry, old, wiring.name, kept)
    for new, old in wiring.former_names.items():
        if has_new_keys or not renames.is_carried_over(registry, wiring.name, old, new, keys):
            renames.rename_node(registry, wiring.name, old, new, _has_own_id(wiring, new))


def recorded_name(wiring: Wiring, registry: Registry) -> str:
    """The name under which the journal has a plan: its former one, until that is carried over."""
    old = wiring.root.node.was
    return old if old and not passes.has_run(registry, wiring.name) else wiring.name


def carry_over_inside(
    registry: Registry, pass_: Pass, wiring: Wiring, scope: str, step: str, label: str
) -> None:
    """For a plan that `step` is about to run. Its checkpoints lapse with the step's code anyway."""
    where, inside = (registry, pass_.plan, pass_.key), scopes.inside(scope, step, label)
    if (old := wiring.root.node.was) and label == wiring.name:
        renames.rename_label(*where, scopes.inside(scope, step, old), inside)
    for new, old in wiring.former_names.items():
        if not _has_own_id(wiring, new):
            renames.rename_inner_effect(*where, inside, old, new)


def _has_own_id(wiring: Wiring, name: str) -> bool:
    return getattr(wiring.nodes[name], "effect_id", None) not in (None, name)
