"""Why a restatement has left a value stale."""

from collections import defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from lazy_dagster.journal import freshness
from lazy_dagster.journal.states import PassState
from lazy_dagster.registry import Registry
from lazy_dagster.registry.errors import address
from lazy_dagster.registry.provenance import sources
from lazy_dagster.registry.provenance.sources import At
from lazy_dagster.runtime.staleness import Stale
from lazy_dagster.runtime.status import status_of

WAITING, ELSEWHERE = "waiting", "elsewhere"


class Obstacle(NamedTuple):
    """`state` is that of the value's own key, `WAITING` for another value, or `ELSEWHERE`."""

    state: str
    why: str


def obstacles(
    registry: Registry, found: Sequence[Stale], plans: Collection[str], models: Mapping[str, str]
) -> dict[At, Obstacle]:
    """What holds up each value. `found` is all that is stale, after `plans` have been restated.

    `models` has the dbt models that could be rebuilt, each with its failure or else no text.
    """
    items, links = {item.at: item for item in found}, sources.stale_links(registry.catalog)
    readers, read = defaultdict(list), defaultdict(list)
    for link in links:
        readers[link.source].append(link.reader)
        read[link.reader].append(link.source)
    known: dict[At, Obstacle] = {}
    # Values that read no stale one come first. The others are left over only in a cycle.
    for root in sorted(found, key=lambda item: any(at in items for at in read[item.at])):
        if root.at in known:
            continue
        own = known[root.at] = _own(registry, root, read[root.at], plans, models)
        inherited = Obstacle(WAITING, f"it needs {address(root.name, root.key)}: {own.why}")
        queue = deque([root.at])
        while queue:
            for at in readers[queue.popleft()]:
                if at in items and at not in known:
                    is_same_key = root.plan and (items[at].plan, at[1]) == (root.plan, root.at[1])
                    known[at] = own if is_same_key else inherited
                    queue.append(at)
    return known


def _own(
    registry: Registry,
    item: Stale,
    read: Sequence[At],
    plans: Collection[str],
    models: Mapping[str, str],
) -> Obstacle:
    if item.plan and item.plan not in plans:
        return Obstacle(ELSEWHERE, f"the plan {item.plan} has to be restated")
    if not item.plan and item.name not in models:
        return Obstacle(ELSEWHERE, "no plan makes it, so materialise it in Dagster")
    status = status_of(registry, item.plan, item.key) if item.plan else None
    for name, key in read:
        is_own = item.plan and name.startswith(f"{item.plan}/") and key == item.at[1]
        if name and not is_own and (refused := freshness.current(registry, name, [key or None])[1]):
            why = f"{address(name, key or None)} has no current value ({refused[key or None]})"
            return Obstacle(WAITING, why)
    if status and status.state in (PassState.FAILED, PassState.PAUSED, PassState.REJECTED):
        return Obstacle(status.state.value, status.reason)
    if failure := models.get(item.name):
        return Obstacle(PassState.FAILED.value, failure)
    if status and not status.pass_.number:
        return Obstacle(ELSEWHERE, f"{item.plan} has no record of that key, so run it")
    return Obstacle(WAITING, f"it is still stale, since {item.reason}")
