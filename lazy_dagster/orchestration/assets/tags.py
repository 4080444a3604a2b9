"""Which of a step's tags go to its asset, and which to its op."""

from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg

from lazy_dagster.plan import Step, Wiring


def asset_tags(tags: Mapping[str, Any]) -> dict[str, str]:
    """Those that an asset can carry. An op takes more, such as JSON."""
    return {name: value for name, value in tags.items() if _fits_an_asset(name, value)}


def op_tags(wiring: Wiring, owners: Sequence[str], has_own_op: bool) -> dict[str, Any]:
    """The tags of the op that runs these nodes, with those of the steps inside them."""
    found: dict[str, Any] = {}
    for node in wiring.nodes.values():
        if node.owner not in owners or not isinstance(step := node.node, Step):
            continue
        on_asset = asset_tags(step.tags)
        wanted = {name: step.tags[name] for name in step.tags if name not in on_asset}
        for name, value in {**wanted, **step.op_tags}.items():
            if found.setdefault(name, value) != value:
                raise ValueError(
                    f"{wiring.name}/{node.name}: another step of the same op has another value for "
                    f'the tag {name!r}. Use ops="step", and one value within a route, map or loop.'
                )
    return {**(wiring.assets[owners[0]].tags if has_own_op else {}), **found}


def _fits_an_asset(name: str, value: Any) -> bool:
    try:
        dg.AssetSpec("any", tags={name: value})
    except dg.DagsterInvalidDefinitionError:
        return False
    return True
