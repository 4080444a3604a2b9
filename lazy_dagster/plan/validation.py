"""The build-time checks of settings, route labels, duplicate names and nesting depth."""

from collections.abc import Iterator, Mapping
from typing import Any

from lazy_dagster.plan import annotations, nodes
from lazy_dagster.plan.binding import Binder, PlanFacts, did_you_mean
from lazy_dagster.plan.compat import accepts, type_name
from lazy_dagster.plan.errors import Fault, PlanError
from lazy_dagster.plan.policies import Retry, seconds
from lazy_dagster.plan.selection import is_predicate, same_label
from lazy_dagster.plan.sources import MISSING
from lazy_dagster.plan.wire_step import NAME
from lazy_dagster.plan.wired import Wired

MAX_DEPTH = 50
_ASSET_KEYWORDS = (
    "automation_condition",
    "description",
    "freshness_policy",
    "group_name",
    "kinds",
    "metadata",
    "owners",
    "tags",
)


def check_depth(plan: nodes.Chain) -> None:
    """Refuse deep nesting. This comes first, because wiring and running are recursive."""
    level = plan.children
    for _ in range(MAX_DEPTH):
        level = tuple(child for node in level for child in node.children)
    if level:
        raise PlanError([Fault(plan.name, f"nodes nest over {MAX_DEPTH} deep.", plan.site)])


def check_settings(node: nodes.Node, binder: Binder) -> None:
    if not NAME.fullmatch(node.name):
        binder.fault("a name must be letters, digits and underscores. Give it another.")
    was = getattr(node, "was", None)
    if was is not None and not (isinstance(was, str) and NAME.fullmatch(was) and was != node.name):
        binder.fault(f"was= takes the name that it had before, not {was!r}.")
    elif isinstance(node, nodes.Step) and was in binder.facts.names:
        binder.fault(f"it was {was!r}, but the plan still has a node of that name.")
    for setting in ("concurrency", "max_iterations", "quorum", "timeout", "expires"):
        value = getattr(node, setting, None)
        if isinstance(value, str):
            wanted = "seconds or a timedelta" if setting in ("timeout", "expires") else "a number"
            binder.fault(f"{setting} must be {wanted}, not {value!r}.")
        elif value is not None and seconds(value) <= 0:
            binder.fault(f"{setting} must be above zero, not {value!r}.")
    retry = getattr(node, "retry", None) or 0
    if not isinstance(retry, Retry) and not (isinstance(retry, int) and retry >= 0):
        binder.fault(f"retry must be a count or a Retry(...), not {retry!r}.")
    if getattr(node, "on_exhausted", "fail") not in ("fail", "last"):
        binder.fault('on_exhausted must be "fail" or "last".')
    if not node.children and not isinstance(node, nodes.Step | nodes.Approval):
        binder.fault(f"a {type(node).__name__} needs at least one node.")
    if getattr(node, "produces", None) and not binder.at.published:
        binder.fault("a step in a Map, Loop or Fallback has no head. Remove produces=.")
    if isinstance(node, nodes.Step):
        _check_dagster_settings(node, binder)


def _check_dagster_settings(step: nodes.Step, binder: Binder) -> None:
    for setting in ("tags", "op_tags", "asset"):
        if not isinstance(value := getattr(step, setting), Mapping):
            return binder.fault(f"{setting} takes a dict, not {type(value).__name__}.")
    if step.asset and not binder.at.published:
        binder.fault("a step in a Map, Loop or Fallback is no asset. Remove asset=.")
    for name, value in step.asset.items():
        if name not in _ASSET_KEYWORDS:
            hint = did_you_mean(name, _ASSET_KEYWORDS) or f" It takes {', '.join(_ASSET_KEYWORDS)}."
            binder.fault(f"asset= cannot set {name!r}.{hint}")
        elif name in ("kinds", "owners") and isinstance(value, str):
            binder.fault(f"{name} in asset= takes a list, even of one.")
    return None


def check_labels(route: nodes.Route, verdict: Any, binder: Binder) -> None:
    given = [label for label, _ in route.branches]
    chosen_by = annotations.field_type(verdict, route.by) if route.by else verdict
    if chosen_by is MISSING:
        binder.fault(f"by={route.by!r} is not a field of {type_name(verdict)}.")
    elif any(map(is_predicate, given)):
        if not route.default:
            binder.fault("predicates need a default= branch.")
    elif (possible := annotations.labels(chosen_by)) is not None:
        if unknown := [label for label in given if not any(same_label(label, p) for p in possible)]:
            binder.fault(f"no verdict can take the branches {unknown}; they are {possible}.")
        uncovered = [p for p in possible if not any(same_label(label, p) for label in given)]
        if uncovered and not route.default:
            binder.fault(f"no branch covers {uncovered}. Add one for each, or a default=.")
    elif not route.by and hasattr(annotations.bare(verdict), "model_fields"):
        binder.fault(f"its selector gives {type_name(verdict)}. Name the label's field in by=.")


def check_last_runs(root: Wired, facts: PlanFacts) -> None:
    heads = {node.name: node for node in root.walk() if node.artifact} if facts.last_runs else {}
    for binder, name, wanted in facts.last_runs:
        if name in heads and not accepts(wanted, given := heads[name].type):
            binder.fault(f"it wants {type_name(wanted)}, but {name!r} gives {type_name(given)}.")
        elif name not in heads and (name in facts.names or not binder.find(name)):
            hint = did_you_mean(name, heads)
            binder.fault(f"from_last_run reads {name!r}, which is no node with a head.{hint}")


def duplicates(root: Wired) -> Iterator[Fault]:
    """The nodes that share a name, a head or an effect's id with an earlier one."""
    fixes = {"name": "name=", "artifact": "produces=", "effect_id": "id="}
    seen: set[tuple[str, str]] = set()
    for node in list(root.walk())[1:]:
        own = [(fix, value) for field, fix in fixes.items() if (value := getattr(node, field, ""))]
        for fix, value in [pair for pair in own if pair in seen][:1]:
            message = f"duplicate name: {value!r} is used twice. Pass another {fix}."
            yield Fault(f"{root.name}/{node.name}", message, node.node.site)
        seen.update(own)
