"""What all the keys of one request share."""

import logging
import os
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self, TypedDict, get_args

from blake3 import blake3

from lazy_dagster.journal import passes
from lazy_dagster.journal.freshness import Refs
from lazy_dagster.journal.opening import Mode
from lazy_dagster.journal.passes import LaunchResources
from lazy_dagster.plan import FromArtifact, deeds
from lazy_dagster.plan.outline import HasWiring
from lazy_dagster.plan.wired import Call, Wired, WiredStep
from lazy_dagster.registry import Registry
from lazy_dagster.runtime import tracing
from lazy_dagster.runtime.calendar import Calendar, IsoCalendar, ListedCalendar, period_of
from lazy_dagster.runtime.engine.event_loop import EventLoop
from lazy_dagster.runtime.engine.partitionings import AssetPartitions, Partitionings
from lazy_dagster.runtime.result import NodeReport
from lazy_dagster.runtime.step_config import Configs

LoadAsset = Callable[[FromArtifact, Sequence[str | None], Any], Refs | str | None]
"""Given a `from_asset`, the partitions wanted and the type of one: put each value that exists
in the registry and give its handle. If the asset already lives in the registry, give `None`, or
the name of its head if that is another."""


class Surroundings(TypedDict, total=False):
    """The options of `Request` that a replay takes too."""

    resources: Mapping[str, Any] | None
    partitions: Any
    log: logging.Logger | None


class RequestOptions(Surroundings, total=False):
    """The options of `Request` that other functions pass on to it."""

    select: Collection[str] | None
    config: Mapping[str, Any] | None
    run_id: str | None
    batch: str | None
    load_asset: LoadAsset | None
    asset_partitions: AssetPartitions | None
    on_node: Callable[[str, NodeReport], object] | None
    beside: Collection[HasWiring]
    op_context: Any


class Settings:
    """The plan, the registry and the options of a request. `Request` adds running to it."""

    def __init__(
        self,
        plan: HasWiring,
        registry: Registry,
        *,
        mode: Mode = "auto",
        select: Collection[str] | None = None,
        only: Collection[str] | None = None,
        run_id: str | None = None,
        batch: str | None = None,
        resources: Mapping[str, Any] | None = None,
        partitions: Any = None,
        load_asset: LoadAsset | None = None,
        asset_partitions: AssetPartitions | None = None,
        log: logging.Logger | None = None,
        on_node: Callable[[str, NodeReport], object] | None = None,
        beside: Collection[HasWiring] = (),
        op_context: Any = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        if mode not in get_args(Mode):
            raise ValueError(f"mode must be one of {get_args(Mode)}, not {mode!r}")
        if isinstance(registry, str | os.PathLike):
            raise TypeError("registry= takes Registry(location), not the location itself")
        if isinstance(select, str):
            raise TypeError(f"select= takes a list of steps: [{select!r}]")
        self.wiring, self.registry, self.mode = plan.wiring, registry, mode
        self.selected = frozenset(
            self.wiring.selectable if select is None else self._owners(select)
        )
        self.only = self.selected if only is None else self.selected & set(self._owners(only))
        self.run_id, self.batch, self.resources = run_id, batch, resources or {}
        self.calendar, self.load_asset = _as_calendar(partitions), load_asset
        self.definition = getattr(self.calendar, "definition", None)
        self.partitionings = Partitionings(
            next(iter(self.wiring.heads), ""), self.definition, asset_partitions
        )
        self.log, self.on_node = log or logging.getLogger("lazy_dagster"), on_node
        self.loop, self.interrupted = EventLoop(), threading.Event()
        self.op_context, self.configs = op_context, Configs(self.wiring, config)
        self.shared: dict[str, Any] = {}
        self.beside = {other.wiring.name: other.wiring for other in beside}
        self._functions: dict[Call, str] = {}
        self.origin = "Dagster" if run_id else "Python"  # Who provides the resources.
        self.began = time.time()
        self.runner = os.urandom(8).hex()  # The lock that is held while the keys run.
        self.tracer = tracing.tracer() if self.only else None
        # All at once, before any step runs and can change what another one captures.
        self.codes = self.wiring.fingerprints()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.loop.close()

    @property
    def first_live(self) -> Wired:
        """The first node that this request may run."""
        return self.wiring.nodes[next(name for name in self.wiring.selectable if name in self.only)]

    def code(self, call: Call) -> str:
        return self.codes.get(call) or call.fingerprint()

    def function(self, step: WiredStep) -> str:
        """A hash of what an effect's function is, whatever its code."""
        if step.call not in self._functions:
            resources = map(self.resources.get, step.call.resources.values())
            described = deeds.describe(step.node.target, resources)
            name = step.name if "<lambda>" in described else ""  # Every lambda has the same name.
            self._functions[step.call] = self._hash(described + name)
        return self._functions[step.call]

    @cached_property
    def resource_settings(self) -> LaunchResources | None:
        """`None` unless the plan may have effects, and has its resources."""
        wiring = self.wiring
        names = {name for call in wiring.calls for name in call.resources.values()}
        if not (names and wiring.root.effect_ids and names <= self.resources.keys()):
            return None
        senders = (n for n in wiring.nodes.values() if isinstance(n, WiredStep) and n.effect_ids)
        of_effects = {name for step in senders for name in step.call.resources.values()}
        described = (
            deeds.describe(None, map(self.resources.get, each)) for each in (names, of_effects)
        )
        return LaunchResources(self.origin, *map(self._hash, described))

    def _hash(self, text: str) -> str:
        plain = blake3(text.encode(errors="surrogatepass")).hexdigest(16)
        return self.registry.cipher.disguise(plain)

    def period(self, key: str) -> str:
        """A key that its definition does not have counts as it is spelt."""
        try:
            return period_of(key, self.definition)
        except Exception:
            return period_of(key)

    def preceding(self, key: str, count: int) -> list[str]:
        """The keys of a window. Without a calendar, days are not assumed of a plan that has one."""
        known = None if self.calendar.name else self._known_calendar
        if known not in (None, IsoCalendar.period(key)):
            raise ValueError(
                f"its keys follow a calendar ({known}) that this run was not given. "
                "Pass partitions=."
            )
        return self.calendar.preceding(key, count)

    @cached_property
    def _known_calendar(self) -> str | None:
        return passes.last_calendar(self.registry, self.wiring.name)

    def _owners(self, names: Collection[str]) -> Iterator[str]:
        """Selecting a nested plan selects its steps, and a step inside a node that node."""
        wiring = self.wiring
        for name in names:
            if (node := wiring.nodes.get(name)) is None:
                raise ValueError(f"{wiring.name} has no step {name!r}: it has {wiring.selectable}")
            inside = [node] if node.owner in wiring.published else node.walk()
            yield from (inner.owner for inner in inside if inner.owner in wiring.published)


def _as_calendar(partitions: Any) -> Calendar:
    """A calendar as it is, or one made from a list of keys or a Dagster partitions definition."""
    if partitions is None:
        return IsoCalendar()
    if hasattr(partitions, "preceding"):
        calendar: Calendar = partitions
        return calendar
    if not hasattr(partitions, "get_partition_keys"):
        return ListedCalendar(partitions)
    from lazy_dagster.runtime.partitions.calendars import calendar_of

    return calendar_of(partitions)
