"""The order in which stale keys are restated."""

from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush
from typing import TypeVar

from lazy_dagster.plan import Wiring
from lazy_dagster.registry import Registry
from lazy_dagster.registry.provenance import sources
from lazy_dagster.registry.provenance.sources import Link
from lazy_dagster.runtime.staleness import Stale

T = TypeVar("T")
Unit = tuple[str | None, str]
"""A plan and a partition. All that no plan makes is one unit."""


def in_order(
    wirings: Mapping[str, Wiring],
    registry: Registry,
    units: Mapping[Unit, list[Stale]],
    more: Sequence[Link],
) -> list[Unit]:
    """Each key after those that it reads. Where keys read each other, they take turns.

    A key that gets further than before reads more, so plans and keys keep their order too.
    """
    makers = {name: plan for plan, wiring in wirings.items() for name in wiring.heads}
    reads = [
        (plan, makers[source.name])
        for plan, wiring in wirings.items()
        for asset in wiring.assets.values()
        for source in asset.external
        if source.name in makers
    ]
    plans = [*(_sorted(wirings, reads) or wirings), None]
    units = {u: units[u] for u in sorted(units, key=lambda u: (plans.index(u[0]), u[1]))}
    unit_of = {item.at: unit for unit, items in units.items() for item in items}
    links = [*sources.stale_links(registry.catalog), *more]
    pairs = [link[:2] for link in links if link.reader in unit_of and link.source in unit_of]
    if whole := _sorted(units, ((unit_of[one], unit_of[other]) for one, other in pairs)):
        return whole
    return [unit_of[at] for at in _sorted(unit_of, pairs) or unit_of]


def _sorted(nodes: Iterable[T], pairs: Iterable[Sequence[T]]) -> list[T]:
    """Each reader after its sources, and otherwise as given. Nothing if there is a cycle."""
    places = {node: place for place, node in enumerate(nodes)}
    sorter: TopologicalSorter[T] = TopologicalSorter(dict.fromkeys(places, ()))
    for reader, source in pairs:
        if reader != source:
            sorter.add(reader, source)
    try:
        sorter.prepare()
    except CycleError:
        return []
    ready: list[tuple[int, T]] = []
    found = []
    while sorter.is_active():
        for node in sorter.get_ready():
            heappush(ready, (places[node], node))
        found.append(heappop(ready)[1])
        sorter.done(found[-1])
    return found
