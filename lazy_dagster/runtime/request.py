"""A request to run some of a plan for some keys. `plan.run`, the CLI and every op make one."""

import logging
import os
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol, Self, get_args

from lazy_dagster.codecs import ArtifactRef, CodecError
from lazy_dagster.plan import MISSING, FromArtifact, Wiring
from lazy_dagster.plan.wired import Call, Wired
from lazy_dagster.registry import Registry, Staged
from lazy_dagster.runtime import outcome, tracing
from lazy_dagster.runtime.calendar import IsoCalendar, as_calendar
from lazy_dagster.runtime.execution import EventLoop, together
from lazy_dagster.runtime.passes import Key, Mode, Opening, Pass
from lazy_dagster.runtime.replay_scratch import refuse_inside_replay
from lazy_dagster.runtime.result import NodeReport, Result
from lazy_dagster.runtime.steps import REPEATABLE
from lazy_dagster.runtime.walk import Walk

LoadAsset = Callable[
    [FromArtifact, Sequence[str | None], Any], dict[str | None, ArtifactRef[Any]] | str | None
]
"""Given a `from_asset`, the partitions wanted and the parameter's type: put each value that exists
in the registry and give its handle. If the asset already lives in the registry, give `None`, or
the name of its head if that is another."""


class HasWiring(Protocol):
    @property
    def wiring(self) -> Wiring: ...


class Request:
    """Use it as a context manager: `open` the keys once, then `run` each.

    `select` names the always-run nodes that are wanted (by default all), and `only` those of them
    that this process may run; with an empty `only` nothing runs and nothing is written. `on_node`
    hears of each asset that this request settles, possibly from another thread.
    """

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
        log: logging.Logger | None = None,
        on_node: Callable[[str, NodeReport], object] | None = None,
    ) -> None:
        if mode not in get_args(Mode):
            raise ValueError(f"mode must be one of {get_args(Mode)}, not {mode!r}")
        if isinstance(registry, str | os.PathLike):
            raise TypeError("registry= takes Registry(location), not the location itself")
        if isinstance(select, str):
            raise TypeError(f"select= takes a list of steps: [{select!r}]")
        self.wiring, self.registry, self.mode = plan.wiring, registry, mode
        self.selected = self._owners(self.wiring.selectable if select is None else select)
        self.only = self.selected if only is None else self._owners(only) & self.selected
        self.run_id, self.batch, self.resources = run_id, batch, resources or {}
        self.calendar, self.load_asset = as_calendar(partitions), load_asset
        self.log, self.on_node = log or logging.getLogger("lazy_dagster"), on_node
        self.loop, self.interrupted = EventLoop(), threading.Event()
        self.forecasts = False
        self.shared: dict[str, Any] = {}
        self.tracer = tracing.tracer() if self.only else None
        self._opened: dict[str, Pass] = {}
        # All at once, before any step runs and can change what another one captures.
        self._codes = self.wiring.fingerprints()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.loop.close()

    def open(
        self,
        keys: Iterable[Key],
        *,
        input: Any = MISSING,
        inputs: Sequence[Any] | None = None,
        launch: str | None = None,
    ) -> list[str]:
        """Decide, in one commit, which pass of each key this request works in. Gives the keys.

        A key of `None` is a launch of an unpartitioned plan. Opening again with the same `launch`
        only joins. `input` goes to every key, or `inputs` one to each.
        """
        refuse_inside_replay(self.wiring.name)
        keys = list(keys)
        if (step := REPEATABLE.get()) and None in keys and self.wiring.has_effects:
            raise RuntimeError(
                f"{self.wiring.name!r} has effects, which a launch with no key would repeat each "
                f"time {step!r} runs. Use ctx.run(plan), or pass the agent the step's ctx."
            )
        if inputs is not None and len(inputs) != len(keys):
            raise ValueError(f"{len(keys)} keys need {len(keys)} inputs, not {len(inputs)}")
        given = [input] if inputs is None else inputs
        staged = [None if value is MISSING else self._stage(value) for value in given]
        opening = self.opening(launch)
        names = []
        # Work in a pass is synced with this commit behind it, so it needs no sync of its own.
        with self.registry.catalog.write(durable=len(keys) > 1) as tx:
            for product in staged:
                if product:
                    self.registry.commit(tx, product)
            opened: dict[Key, Pass] = {}
            for position, key in enumerate(keys):
                product = staged[0 if inputs is None else position]
                ref = product.ref if isinstance(product, Staged) else product
                hash = ref.hash if ref else None
                if key in opened and hash and opened[key].input != hash:
                    raise ValueError(f"key {key!r} is given twice, with different inputs")
                opened[key] = opened.get(key) or opening.open(tx, key, hash)
                names.append(opened[key].key)
        self._opened.update({pass_.key: pass_ for pass_ in opened.values()})
        return names

    def run(self, key: str) -> Result:
        """Run a key in the pass that `open` chose. A step's failure is in the result."""
        return tracing.key(self.walk(self._opened[key]), outcome.run)

    def run_all(
        self,
        keys: Sequence[str],
        concurrency: int = 1,
        on_result: Callable[[Result], object] | None = None,
    ) -> list[Result]:
        """Run opened keys and give their results in the same order.

        A plan that reads its own history runs one key at a time, oldest first.
        """
        if concurrency < 1:
            raise ValueError(f"concurrency must be at least 1, not {concurrency}")
        distinct = list(dict.fromkeys(keys))
        if self.wiring.reads_own_history:
            distinct, concurrency = self.calendar.in_order(distinct), 1

        def run(key: str) -> Result:
            result = self.run(key)
            if on_result:
                on_result(result)
            return result

        results = together(run, distinct, concurrency, self.interrupted)
        by_key = dict(zip(distinct, results, strict=True))
        return [by_key[key] for key in keys]

    def opening(self, launch: str | None = None) -> Opening:
        selection = None if len(self.selected) == len(self.wiring.selectable) else self.selected
        terms = (self.calendar.name, launch, self.batch, self.run_id)
        return Opening(self.wiring, self.mode, selection, *terms)

    def walk(self, pass_: Pass) -> Walk:
        return Walk(self, pass_, outcome.MEANINGS)

    @property
    def first_live(self) -> Wired:
        """The first node that this request may run."""
        return self.wiring.nodes[next(name for name in self.wiring.selectable if name in self.only)]

    def code(self, call: Call) -> str:
        return self._codes.get(call) or call.fingerprint()

    def preceding(self, key: str, count: int) -> list[str]:
        """The keys of a window. Without a calendar, days are not assumed of a plan that has one."""
        if self.calendar.name is None and self._known_calendar not in (
            None,
            IsoCalendar.period(key),
        ):
            raise ValueError(
                f"its keys follow a calendar ({self._known_calendar}) that this run was not given. "
                "Pass partitions=."
            )
        return self.calendar.preceding(key, count)

    def _stage(self, value: Any) -> Staged | ArtifactRef[Any]:
        declared = self.wiring.input
        if declared is MISSING:
            raise ValueError(f"{self.wiring.name} takes no input. Declare Plan(..., input=T).")
        if isinstance(value, ArtifactRef):
            return value
        try:
            return self.registry.stage(value, as_=declared)
        except CodecError as error:
            error.add_note(f"It is the input of the plan {self.wiring.name!r}.")
            raise

    @cached_property
    def _known_calendar(self) -> str | None:
        sql = (
            "SELECT calendar FROM passes WHERE plan = ? AND calendar IS NOT NULL "
            "ORDER BY opened_at DESC LIMIT 1"
        )
        return next(
            (name for (name,) in self.registry.catalog.rows(sql, (self.wiring.name,))), None
        )

    def _owners(self, names: Collection[str]) -> frozenset[str]:
        if names is self.wiring.selectable:
            return frozenset(names)
        return frozenset(owner for name in names for owner in self._expand(name))

    def _expand(self, name: str) -> Iterator[str]:
        """A nested plan stands for its steps, and a step inside a node for that node."""
        node = self.wiring.nodes.get(name)
        if node is None:
            raise ValueError(
                f"{self.wiring.name} has no step {name!r}: it has {self.wiring.selectable}"
            )
        if node.owner in self.wiring.published:
            yield node.owner
        else:
            yield from (
                inner.owner for inner in node.walk() if inner.owner in self.wiring.published
            )
