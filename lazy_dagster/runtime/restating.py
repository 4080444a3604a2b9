"""Bring stale values up to date: key by key, each after the keys that it reads."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from lazy_dagster.journal import freshness, passes
from lazy_dagster.journal.opening import Opening
from lazy_dagster.journal.passes import Pass
from lazy_dagster.journal.states import Restating
from lazy_dagster.plan import Wiring
from lazy_dagster.plan.outline import HasWiring
from lazy_dagster.registry import Registry
from lazy_dagster.registry.provenance import sources
from lazy_dagster.registry.provenance.sources import At, Link
from lazy_dagster.registry.registry import default_registry
from lazy_dagster.runtime.engine.partitionings import stored_partitioning
from lazy_dagster.runtime.errors import StaleSource
from lazy_dagster.runtime.renaming import carry_over
from lazy_dagster.runtime.request import Request, RequestOptions, opening_of
from lazy_dagster.runtime.restate_order import Unit, in_order
from lazy_dagster.runtime.restate_steps import (
    at_stake,
    owners_of,
    require_loader,
    require_no_calendar,
    selection,
)
from lazy_dagster.runtime.result import Result
from lazy_dagster.runtime.staleness import Stale, Survey, wirings_of

MAX_RUNS_OF_A_KEY = 10
"""Plans that read each other's values might never settle."""


@dataclass
class Restatement:
    """What was `stale`, the result of each key that ran, and what is `left` stale afterwards.

    `approvals` counts the requests that could be asked again, and `effects` those that could be
    disputed.
    """

    stale: list[Stale]
    approvals: int
    effects: int
    results: list[Result] = field(default_factory=list)
    left: list[Stale] = field(default_factory=list)


def restate(
    *plans: HasWiring,
    registry: Registry | None = None,
    code: bool = False,
    dry_run: bool = False,
    resources: Mapping[str, Any] | None = None,
    partitions: Any = None,
) -> Restatement:
    """Run the stale steps of these plans, and stop wherever a value comes out the same.

    With `code`, edited steps run too. `partitions` is that of `Plan.run`, or maps plan names to
    one each; by default a plan has the definition that it last ran with. One key's failure stops
    only what reads it. The first is raised at the end, with every key's result in its `results`.
    """
    if not plans:
        raise TypeError("restate takes the plans to run: restate(plan, ...)")

    def options(plan: str, _: Sequence[str]) -> RequestOptions:
        own = partitions.get(plan) if isinstance(partitions, Mapping) else partitions
        return RequestOptions(resources=resources, partitions=own)

    restater = Restater(plans, registry or default_registry(create=False), options, code=code)
    done = restater.forecast() if dry_run else restater.run()
    if errors := [result.error for result in done.results if result.error]:
        errors[0].results = tuple(done.results)
        raise errors[0]
    return done


class Restater:
    """`options` gives those of a `Request` for a plan's name and the steps that it selects.

    `rebuild` is handed the stale values that no plan makes, once their sources are current.
    `on_result` hears of each key that has run, and `on_progress` of how many keys are dealt with,
    and of how many. `may_run` can leave a key as it is.
    """

    def __init__(
        self,
        plans: Sequence[HasWiring],
        registry: Registry,
        options: Callable[[str, Sequence[str]], RequestOptions],
        *,
        code: bool = False,
        launch: str | None = None,
        rebuild: Callable[[list[Stale]], object] | None = None,
        on_result: Callable[[Result], object] | None = None,
        on_progress: Callable[[int, int], object] = lambda *_: None,
        may_run: Callable[[Pass], bool] = lambda _: True,
    ) -> None:
        self.wirings, self.registry, self.code = wirings_of(plans), registry, code
        self._plans = {plan.wiring.name: plan for plan in plans}
        self._options, self._launch, self._rebuild = options, launch, rebuild
        self._on_result, self._on_progress, self._may_run = on_result, on_progress, may_run
        self._requests: dict[tuple[str, ...], Request] = {}
        self._stack = ExitStack()
        self._edited: set[At] = set()
        self._tried: dict[Unit, set[Link]] = {}
        self._runs: Counter[Unit] = Counter()
        self._setbacks = 0
        self._unfinished: dict[Unit, set[str]] = {}
        self._results: dict[Unit, Result] = {}

    def forecast(self) -> Restatement:
        """What `run` would start with. It writes nothing."""
        return self._forecast(Survey(self.wirings, self.registry, self.code))

    def run(self) -> Restatement:
        """A step's failure is in the results."""
        for wiring in self.wirings.values():
            carry_over(wiring, self.registry)
        survey = Survey(self.wirings, self.registry, self.code)
        done, self._edited = self._forecast(survey), set(survey.edited)
        seen: set[Unit] = set()
        with self._stack:
            # A key that no longer stops, or takes another branch, may give others more to read.
            while True:
                units, before = self._by_unit(survey.stale), self._runs.total() - self._setbacks
                total = len(seen | units.keys())
                for unit in in_order(self.wirings, self.registry, units, survey.through_code):
                    self._restate(unit, units[unit])
                    seen.add(unit)
                    self._on_progress(len(seen), total)
                for unit in self._unfinished.keys() - units.keys():
                    self._restate(unit, [])
                if self._runs.total() - self._setbacks == before:
                    break
                survey = Survey(self.wirings, self.registry, code=False)
        left = Survey(self.wirings, self.registry, self.code).stale
        return replace(done, results=list(self._results.values()), left=self._ours(left))

    def execute(self, request: Request, key: str) -> Result:
        """Run one key. Dagster's job overrides this, to guard and report it as in any run."""
        return request.run_all(request.open([key], launch=self._launch))[0]

    def _ours(self, found: Iterable[Stale]) -> list[Stale]:
        return [s for s in found if s.plan in self.wirings or (self._rebuild and not s.plan)]

    def _by_unit(self, found: Iterable[Stale]) -> dict[Unit, list[Stale]]:
        units = defaultdict(list)
        for item in self._ours(found):
            units[item.plan, (item.plan and item.key) or ""].append(item)
        return dict(units)

    def _forecast(self, survey: Survey) -> Restatement:
        units = self._by_unit(survey.stale).items()
        counts = [
            at_stake(self.wirings[plan], self.registry, key, items)
            for (plan, key), items in units
            if plan
        ]
        asks, acts = (sum(count[side] for count in counts) for side in (0, 1))
        ours = self._ours(survey.stale)
        return Restatement(ours, asks, acts, left=ours)

    def _restate(self, unit: Unit, items: Sequence[Stale]) -> None:
        """Run what is still stale of a key, as far as its sources are current."""
        heads = {item.at for item in items}
        links = sources.stale_links(self.registry.catalog, heads)
        blocked = self._waiting([link for link in links if link.source not in heads])
        news = set(links) - self._tried.get(unit, set())
        due = ({link.reader for link in news} | (heads & self._edited)) - blocked
        if self._runs[unit] >= MAX_RUNS_OF_A_KEY or not (due or unit in self._unfinished):
            return
        marked = {link.reader for link in links} | self._edited
        ready = [item for item in items if item.at in marked and item.at not in blocked]
        if unit[0] is None:
            assert self._rebuild
            self._rebuild(ready)
        elif not self._run_key(unit, ready, [item for item in items if item.at in blocked], due):
            return
        self._runs[unit] += 1
        self._edited -= {item.at for item in ready}
        self._tried[unit] = set(sources.stale_links(self.registry.catalog, heads - blocked))

    def _waiting(self, links: Sequence[Link]) -> set[At]:
        """The readers whose sources cannot be read yet. To run those would only fail them."""
        by_name = defaultdict(list)
        for link in links:
            by_name[link.source[0]].append(link.source[1] or None)
        refused = {
            (name, partition or ""): why
            for name, partitions in by_name.items()
            if name
            for partition, why in freshness.current(self.registry, name, partitions)[1].items()
        }
        met = ((link, refused[link.source]) for link in links if link.source in refused)
        return {link.reader for link, why in met if link.hash or not why.is_gap}

    def _run_key(
        self, unit: Unit, ready: Sequence[Stale], blocked: Sequence[Stale], due: Collection[At]
    ) -> bool:
        wiring = self.wirings[unit[0] or ""]
        pass_ = passes.latest(self.registry, wiring.name, unit[1])
        if not (pass_ and self._may_run(pass_)):
            return False
        waiting = wiring.downstream(owners_of(wiring, blocked))
        # A run of part of a key leaves its pass open, even if the rest turns out to be current.
        owed = self._unfinished.get(unit, set()) - waiting
        lost = [item for item in ready if item.name not in wiring.heads]
        if not (owed or lost or owners_of(wiring, (i for i in ready if i.at in due)) - waiting):
            return False
        self._unfinished.pop(unit, None)
        if steps := selection(
            self.registry, wiring, pass_, owners_of(wiring, ready) | owed, waiting
        ):
            request = self._request(wiring, steps)
            require_loader(request, pass_)
            result = self.execute(request, pass_.key)
            self._results[unit] = result
            if result.error and isinstance(result.error.__cause__, StaleSource):
                waiting = {*waiting, *steps}  # It got further than before, to a source still stale.
                self._setbacks += 1
            if waiting:
                self._unfinished[unit] = waiting
            if self._on_result:
                self._on_result(result)
        for item in lost:
            if self.registry.head(item.name, item.key):
                self.registry.rm(item.name, item.key)
        return True

    def _request(self, wiring: Wiring, steps: Sequence[str]) -> Request:
        if (wiring.name, *steps) not in self._requests:
            options = self._options(wiring.name, steps)
            known = stored_partitioning(self.registry, next(iter(wiring.heads)))
            if options.get("partitions") is None and not isinstance(known, str):
                options["partitions"] = known
            if options.get("partitions") is None:
                require_no_calendar(wiring, self.registry)
            options["select"] = steps
            request = _Restating(self._plans[wiring.name], self.registry, **options)
            request.restating = Restating.CODE if self.code else Restating.DATA
            self._requests[wiring.name, *steps] = self._stack.enter_context(request)
        return self._requests[wiring.name, *steps]


class _Restating(Request):
    restating: Restating

    @cached_property
    def _opening(self) -> Opening:
        return replace(opening_of(self), restating=self.restating)
