"""A request to run some of a plan for some keys. `plan.run`, the CLI and every op make one."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from lazy_dagster.codecs import ArtifactRef, CodecError
from lazy_dagster.journal import passes
from lazy_dagster.journal.opening import Opening, Product, RequestedKey, ref_of, respelled
from lazy_dagster.journal.passes import Key
from lazy_dagster.journal.record import PassRecord, Superseded
from lazy_dagster.plan import MISSING
from lazy_dagster.plan.wired import Wired
from lazy_dagster.registry.provenance import producers
from lazy_dagster.runtime import nesting
from lazy_dagster.runtime.calendar import spellings
from lazy_dagster.runtime.engine.calls import together
from lazy_dagster.runtime.engine.engine import Engine
from lazy_dagster.runtime.engine.partitionings import AssetPartitions
from lazy_dagster.runtime.engine.settings import RequestOptions, Settings
from lazy_dagster.runtime.engine.task import digest
from lazy_dagster.runtime.nodes.root import RUNNERS, run_plan
from lazy_dagster.runtime.renaming import carry_over
from lazy_dagster.runtime.result import Result

# Other packages may not import the engine.
__all__ = ["AssetPartitions", "Request", "RequestOptions", "opening_of"]

MAX_TRIES_IN_A_PASS = 3
"""Threads of one step that share a `ctx.run` label would overtake each other for ever."""


class Request(Settings):
    """Use it as a context manager: `open` the keys once, then `run` each.

    `select` names the always-run nodes that are wanted (by default all), and `only` those of them
    that this process may run; with an empty `only` nothing runs and nothing is written. `on_node`
    hears of each asset that this request comes to, possibly from another thread. `beside` has the
    plans that are defined with this one; their effects are other deeds, unless they share a `Step`.
    """

    def open(
        self,
        keys: Iterable[Key],
        *,
        input: Any = MISSING,
        inputs: Sequence[Any] | None = None,
        launch: str | None = None,
        has_config: bool = False,
    ) -> list[str]:
        """Check the keys and their inputs, and give the keys' names. No key changes until it runs.

        A key of `None` is a launch of an unpartitioned plan. One `launch` opens at most one pass
        of a key, and joins it from then on. `input` goes to every key, or `inputs` one to each.
        `has_config` tells a sensor to resume the keys only with the config of the run `run_id`.
        """
        keys = list(keys)
        nesting.check_may_start(self.wiring, without_key=None in keys)
        carry_over(self.wiring, self.registry, [str(key) for key in keys if key])
        if inputs is not None and len(inputs) != len(keys):
            raise ValueError(f"{len(keys)} keys need {len(keys)} inputs, not {len(inputs)}")
        staged = [self._stage(input)] * len(keys) if inputs is None else map(self._stage, inputs)
        launch_key = self._launch_key(launch) if None in keys else ""
        names = [launch_key if key is None else passes.key_text(key) for key in keys]
        current = passes.of_keys(self.registry, self.wiring.name, names)
        asked: dict[str, RequestedKey] = {}
        periods: dict[str, str] = {}
        for key, name, given in zip(keys, names, staged, strict=True):
            if name in asked:
                if given and ref_of(given) != ref_of(asked[name].input or given):
                    raise ValueError(f"key {key!r} is given twice, with different inputs")
                continue
            partition, period, others = "" if key is None else name, None, set[str]()
            if key is not None and self.wiring.root.effect_ids:
                # Another spelling of a partition would be another key, with effects of its own.
                period = self.period(name)
                if (twin := periods.setdefault(period, name)) != name and name not in current:
                    raise respelled(self.wiring.name, name, twin)
                others = set() if name in current else spellings(name, period)
            asked[name] = RequestedKey(name, partition, launch, given, period, others, has_config)
            self._opening.check(self.registry, asked[name], current.get(name))
        if asked and self.only:
            is_keyed = (current[n].partition if n in current else asked[n].partition for n in asked)
            self._declare_heads(any(is_keyed))
        self._asked.update({name: (each, self._opening) for name, each in asked.items()})
        return names

    def enqueue(self, key: str) -> None:
        """Store an opened key's pass and input without running it, for a later run to resume."""
        self._choose_pass(key).open()

    def run(self, key: str) -> Result:
        """Run an opened key. A step's failure is in the result.

        If another run of the same code on the same input overtakes this one, this one joins it.
        """
        record, tried = self._choose_pass(key), []
        while True:
            result = run_plan(Engine(self, record, RUNNERS))
            if record.is_open:
                self._asked[key] = self._asked[key][0]._replace(input=None), self._joining
            if not (result.error and isinstance(result.error.__cause__, Superseded)):
                return result
            tried.append(record.pass_.number)
            own_work, record = (self._opening.code, record.pass_.input), self._choose_pass(key)
            has_begun = self._asked[key][1] is self._joining
            is_other_work = has_begun and (record.pass_.code, record.pass_.input) != own_work
            if is_other_work or tried.count(record.pass_.number) == MAX_TRIES_IN_A_PASS:
                return result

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

        # It tells a live launch from a dead one. It also keeps a folder's lock file open.
        is_needed = self.wiring.root.effect_ids or not self.registry.shared
        with self.registry.catalog.lock(self.runner) if is_needed else nullcontext():
            results = together(run, distinct, concurrency, self.interrupted)
        by_key = dict(zip(distinct, results, strict=True))
        return [by_key[key] for key in keys]

    @cached_property
    def _asked(self) -> dict[str, tuple[RequestedKey, Opening]]:
        return {}

    @cached_property
    def _opening(self) -> Opening:
        return opening_of(self)

    @cached_property
    def _joining(self) -> Opening:
        return replace(self._opening, mode="resume")

    def _declare_heads(self, is_keyed: bool) -> None:
        """Tell the registry who makes the plan's names, and how they are partitioned."""
        catalog, wiring, text = self.registry.catalog, self.wiring, None
        if is_keyed and self.definition:
            from lazy_dagster.runtime.partitions.stored import to_text

            text = to_text(self.definition)
        text = text or (producers.KEYED if is_keyed else producers.UNPARTITIONED)
        is_certain = bool(self.run_id or self.definition)
        if self.mode == "resume" and not self.definition:  # The key may be older than the plan.
            text = producers.partitioning_of(catalog, next(iter(wiring.heads), "")) or text
        producers.declare(catalog, wiring.name, wiring.heads, text, is_certain)

    def _choose_pass(self, key: str) -> PassRecord:
        asked, opening = self._asked[key]
        return opening.choose(self.registry, asked)

    def _launch_key(self, launch: str | None) -> str:
        registry, plan = self.registry, self.wiring.name
        for opened in passes.keys_of_launches(registry, plan, filter(None, [launch])):
            return opened
        # A resume that names no launch, or a selection that leans on steps left out, can only
        # mean the newest key.
        continues = (self.mode == "resume" and not launch) or self._leans_on_others()
        if continues and (newest := passes.latest(registry, plan, None)):
            return newest.key
        return f"launch-{launch or f'{datetime.now(UTC):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:8]}'}"

    def _leans_on_others(self) -> bool:
        if not self._opening.unselected:
            return False
        assets = self.wiring.assets
        selected = [asset for asset in assets.values() if asset.owner in self.selected]
        return any(assets[dep].owner not in self.selected for a in selected for dep in a.deps)

    def _stage(self, value: Any) -> Product | None:
        if value is MISSING:
            return None
        if self.wiring.input is MISSING:
            raise ValueError(f"{self.wiring.name} takes no input. Declare Plan(..., input=T).")
        if isinstance(value, ArtifactRef):
            return value
        try:
            return self.registry.stage(value, as_=self.wiring.input)
        except CodecError as error:
            error.add_note(f"It is the input of the plan {self.wiring.name!r}.")
            raise


def opening_of(settings: Settings) -> Opening:
    wiring = settings.wiring
    return Opening(
        *(wiring.name, settings.mode, settings.selected),
        unselected=frozenset(wiring.selectable) - settings.selected,
        needs_input=wiring.input is not MISSING,
        code=digest(*settings.codes.values(), *map(_terms, wiring.root.walk())),
        calendar=settings.calendar.name,
        batch=settings.batch,
        run_id=settings.run_id,
        resources=settings.resource_settings,
        config=settings.configs.to_store(settings.selected),
    )


def _terms(node: Wired) -> str:
    """What no fingerprint of a function holds: a node's place, its gates and its plain settings."""
    plain = [value for value in vars(node.node).values() if isinstance(value, (str, int))]
    kinds = [type(getattr(node.node, name, None)).__name__ for name in ("effect", "form")]
    return repr((node.name, node.gates, plain, kinds))
