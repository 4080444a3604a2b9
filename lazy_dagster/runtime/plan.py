"""`Plan`: a chain of nodes that checks itself when it is built, and can be run."""

import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from functools import cached_property
from typing import Any, TypedDict, Unpack

from lazy_dagster.journal.opening import Mode
from lazy_dagster.journal.passes import Key
from lazy_dagster.plan import MISSING, PlanError, Retry, Wiring
from lazy_dagster.plan.errors import is_written_inline
from lazy_dagster.plan.mermaid import mermaid
from lazy_dagster.plan.nodes import Chain, NodeLike, as_node
from lazy_dagster.plan.policies import Duration
from lazy_dagster.plan.wiring import wire
from lazy_dagster.registry import Registry
from lazy_dagster.runtime.engine.settings import RequestOptions
from lazy_dagster.runtime.nesting import registry_for
from lazy_dagster.runtime.replay.report import Replayed, Replays
from lazy_dagster.runtime.replay.run import ReplayOptions, replay
from lazy_dagster.runtime.request import Request
from lazy_dagster.runtime.result import Result


class RunOptions(TypedDict, total=False):
    """The keywords of `Plan.run`."""

    registry: Registry | None
    input: Any
    mode: Mode
    select: Collection[str] | None
    resources: Mapping[str, Any] | None
    partitions: Any
    config: Mapping[str, Any] | None


class Plan(Chain):
    """Nodes that run in order, each resumable. Building one checks it, or raises `PlanError`.

    `input` is the type of the value that the first node gets; left out, it is taken from that
    node. `retry` runs the unfinished steps again, and `timeout` bounds each such attempt.
    `was` is its former name, whose heads, checkpoints, approvals and effects it takes over.

    A plan is also a node. Written inside another plan, it may read the nodes declared before it;
    if it is built apart from them, name them in `outer`.
    """

    def __init__(
        self,
        name: str,
        *nodes: NodeLike,
        input: Any = None,
        retry: Retry | int | None = None,
        timeout: Duration | None = None,
        outer: Iterable[str] = (),
        was: str | None = None,
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a plan starts with its name: Plan('name', ...), not {name!r}")
        if isinstance(outer, str):
            raise TypeError(f"plan {name!r}: outer takes a list of names, even of one.")
        children = tuple(map(as_node, nodes))
        self._declare(name=name, nodes=children, input=input, outer=tuple(outer), was=was)
        vars(self).update(retry=retry, timeout=timeout)
        try:
            _ = self.wiring
        except PlanError:
            # Python builds an inner plan first. If only its surroundings can be at fault, it is
            # checked again with them, or when it is used alone.
            wire(self, nested=True, any_outer=is_written_inline(self))

    def __repr__(self) -> str:
        return f"Plan({self.name!r}, {', '.join(node.name for node in self.nodes)})"

    def _repr_markdown_(self) -> str:
        return f"```mermaid\n{mermaid(self.wiring)}\n```"

    @cached_property
    def wiring(self) -> Wiring:
        return wire(self)

    def run(
        self,
        key: Key = None,
        *,
        registry: Registry | None = None,
        input: Any = MISSING,
        mode: Mode = "auto",
        select: Collection[str] | None = None,
        resources: Mapping[str, Any] | None = None,
        partitions: Any = None,
        config: Mapping[str, Any] | None = None,
    ) -> Result:
        """Run one key until it is done, paused or rejected. A failure raises `PlanFailed`.

        Without a key the run is a new launch, and its heads are unpartitioned. `mode="auto"` joins
        an unfinished pass and otherwise opens a new one; "resume" only joins; "fresh" always opens.
        `select` runs just those steps. `partitions` lists the keys in order, for windows over keys
        that are not days or hours. `config` maps the names of steps to their `dagster.Config`.
        """
        given = RequestOptions(
            select=select, resources=resources, partitions=partitions, config=config, batch=None
        )
        return self.run_many([key], registry=registry, input=input, mode=mode, **given)[0]

    def run_many(
        self,
        keys: Iterable[Key],
        *,
        registry: Registry | None = None,
        concurrency: int = 1,
        input: Any = MISSING,
        inputs: Sequence[Any] | None = None,
        mode: Mode = "auto",
        **options: Unpack[RequestOptions],
    ) -> list[Result]:
        """Run many keys, `concurrency` at a time, and give their results in input order.

        One key's failure stops no other. The first is raised at the end, with every key's result in
        its `results`. `inputs` has one input for each key; other options are those of `run`.
        """
        if isinstance(keys, str):
            raise TypeError(f"run_many takes a list of keys; for one, use run({keys!r})")
        if isinstance(inputs, Mapping | Set | str):
            raise TypeError("inputs= is a list in the order of the keys; input= goes to every key")
        options.setdefault("batch", uuid.uuid4().hex)
        with Request(self, registry or registry_for(self.wiring), mode=mode, **options) as request:
            results = request.run_all(request.open(keys, input=input, inputs=inputs), concurrency)
        if errors := [result.error for result in results if result.error]:
            errors[0].results = tuple(results)
            if others := [error.key for error in errors[1:]]:
                errors[0].add_note(f"{len(others)} more keys failed: {', '.join(others[:20])}")
            raise errors[0]
        return results

    async def arun(self, key: Key = None, **options: Unpack[RunOptions]) -> Result:
        """`run`, without blocking the caller's event loop."""
        import asyncio

        return await asyncio.to_thread(self.run, key, **options)

    def replay(self, key: Key = None, **options: Unpack[ReplayOptions]) -> Replayed:
        """What a past pass would have come to with `replace={name: other}`. See `replay_many`."""
        return self.replay_many([key], **options)[0]

    def replay_many(self, keys: Iterable[Key], **options: Unpack[ReplayOptions]) -> Replays:
        """Replay each key's pass number `pass_`, by default its latest. See docs/replay.md.

        The nodes in `replace` run, and then each step whose inputs they changed. The registry is
        only read, and a replay ends where it would perform an effect or ask a person. A step's
        failure is in the report; `NoSuchPass` is raised before anything runs.
        """
        return replay(self, keys, **options)
