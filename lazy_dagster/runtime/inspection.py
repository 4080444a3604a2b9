"""Questions about a key that run no step and write no checkpoint."""

import json
from collections.abc import Collection
from typing import Any

from lazy_dagster.plan.wired import WiredStep
from lazy_dagster.registry import MissingHead, Registry
from lazy_dagster.registry.errors import address
from lazy_dagster.runtime import artifacts, checks, outcome, passes
from lazy_dagster.runtime.checkpoints import Value
from lazy_dagster.runtime.passes import Key, Mode, Pass
from lazy_dagster.runtime.request import HasWiring, Request
from lazy_dagster.runtime.result import CheckReport, Result


def inspect_key(
    plan: HasWiring, registry: Registry, key: Key = None, *, mode: Mode = "resume", **options: Any
) -> Result:
    """What stands for a key, and why each other node would run if it were requested in `mode`.

    The default describes the current pass; "auto" or "fresh" may describe the next. A key of `None`
    is the newest launch. Status `open` means that nodes are due; pass 0, that the key never ran.
    `options` are those of `Request`.
    """
    with Request(plan, registry, mode=mode, only=(), **options) as request:
        current = _current(request, key)
        request.forecasts = mode != "resume"
        if current.number and not request.opening().joins(registry.catalog, current, current.input):
            current = current._replace(number=current.number + 1)
        return outcome.run(request.walk(current))


def remaining(request: Request, key: str) -> list[str]:
    """The nodes that a resume of the key should select. `request` has an empty `only`."""
    current = _current(request, key)
    wanted = set(json.loads(current.wanted) if current.wanted else request.wiring.selectable)
    nodes = outcome.run(request.walk(current)).nodes
    names = [name for name in request.wiring.selectable if name in wanted]
    names = names or list(request.wiring.selectable)  # What was wanted has left the plan.
    # With nothing left, one step is still selected, so that a run comes to close the pass.
    return [name for name in names if not nodes[name].has_value] or names[-1:]


def run_checks(
    request: Request, key: Key, step: str, names: Collection[str] | None = None
) -> tuple[CheckReport, ...]:
    """Run a step's checks, or those named, on its current head, or raise `MissingHead`."""
    node = request.wiring.published[step]
    walk = request.walk(_current(request, key))
    name, partition = node.artifact or "", walk.partition
    found, stale = artifacts.current(request.registry, name, [partition])
    if (ref := found.get(partition)) is None:
        why = f" ({stale[partition]})" if stale else ""
        raise MissingHead(f"{address(name, partition)} has no value to check{why}.")
    if not isinstance(node, WiredStep):
        return ()
    return checks.evaluate(walk, node, "", Value(ref.hash, node.type, ref=ref), names)


def _current(request: Request, key: Key) -> Pass:
    catalog, plan = request.registry.catalog, request.wiring.name
    name = "" if key is None else passes.key_text(key)
    return passes.latest_of(catalog, plan, name) or Pass(plan, name, 0, name)
