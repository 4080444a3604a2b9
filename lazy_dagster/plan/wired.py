"""A plan after wiring: the same tree, with every parameter bound and every type known."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from lazy_dagster.plan.fingerprint import Memo, fingerprint
from lazy_dagster.plan.nodes import (
    Approval,
    Chain,
    Loop,
    Map,
    Node,
    OutputField,
    Route,
    Step,
    Target,
    WithOutputs,
    instances,
)
from lazy_dagster.plan.policies import Check, Idempotent
from lazy_dagster.plan.sources import DATA_VERSIONS, MISSING, FromArtifact, FromLastRun

# Values that no node produces. The brackets keep them apart from the user's names.
INPUT = "<input>"
ITEM = "<item of {}>"
PREVIOUS_ROUND = "<previous {}>"

# What a map and a loop add to the shape of a scope; a scope holds the item's key or the round.
ITEM_SHAPE = '[""]'
ROUND_SHAPE = "[]"


class Injected:
    """The base of `Context`, by which wiring recognises it without importing the runtime."""


@dataclass(frozen=True)
class Read:
    """A parameter and its source: a value of this pass, by name, or a head in the registry."""

    param: str
    source: str | FromArtifact
    type: Any
    default: Any = MISSING

    @property
    def is_dep(self) -> bool:
        """Whether it is of `deps=`, and so fills no parameter."""
        return not self.param and self.type is DATA_VERSIONS

    @property
    def recalled(self) -> bool:
        """Whether it reads the previous round, the one source that has a default."""
        return self.default is not MISSING


@dataclass(frozen=True, eq=False)
class Call:
    """A function and how to fill each of its parameters."""

    fn: Target
    reads: tuple[Read, ...] = ()
    contexts: tuple[str, ...] = ()
    resources: Mapping[str, str] = field(default_factory=dict)
    returns: Any = Any
    version: str | int | None = None

    def fingerprint(self, memo: Memo | None = None) -> str:
        """A hash of the code and the wiring. `memo` shares the work among a plan's calls."""
        wiring = [(read.param, str(read.source)) for read in self.reads]
        version = repr((self.version, wiring))
        defaults = [read.default for read in self.reads if read.recalled]
        defaults += [r.source.default for r in self.reads if isinstance(r.source, FromLastRun)]
        if defaults:
            return fingerprint((self.fn, defaults), version, memo=memo)
        return fingerprint(self.fn, version, memo=memo)


@dataclass(eq=False, kw_only=True)
class Wired:
    """What every wired node has.

    `owner` is the always-run node whose selection runs this one. `gates` are the earlier nodes
    that must finish before it runs, even if it does not read them. `artifact` is the head that its
    value is published as, if any. `effect_ids` names the effects that may run inside it.
    """

    node: Node
    name: str
    owner: str
    gates: tuple[str, ...] = ()
    artifact: str | None = None
    type: Any = Any
    effect_ids: tuple[str, ...] = ()

    @cached_property
    def children(self) -> tuple["Wired", ...]:
        holders = ("nodes", "selector", "branches", "body", "on_reject")
        return instances(Wired, tuple(map(vars(self).get, holders)))

    @cached_property
    def calls(self) -> tuple[Call, ...]:
        return instances(Call, tuple(map(vars(self).get, ("call", "checks", "choose"))))

    @property
    def reads(self) -> list[Read]:
        return [read for call in self.calls for read in call.reads]

    @property
    def result(self) -> str:
        """The name under which this node's value is found."""
        return self.name

    @property
    def title(self) -> str:
        """The name that the user gave it."""
        return self.result if isinstance(self.node, WithOutputs) else self.name

    @cached_property
    def is_versioned(self) -> bool:
        """Whether its hash follows its inputs: an idempotent write's, or what gathers such."""
        if isinstance(step := self.node, Step):
            is_field = isinstance(step.target, OutputField) and step.target.is_versioned
            return is_field or isinstance(step.effect, Idempotent)
        gathers = isinstance(self, WiredMap | WiredParallel)
        return gathers and any(node.is_versioned for c in self.children for node in c.walk())

    def walk(self) -> Iterator["Wired"]:
        yield self
        for child in self.children:
            yield from child.walk()

    @cached_property
    def outer_reads(self) -> tuple[str, ...]:
        """The values from outside this node that are read inside it."""
        inside = {node.name for node in self.walk()}
        sources = (read.source for node in self.walk() for read in node.reads)
        return tuple({s: None for s in sources if isinstance(s, str) and s not in inside})


@dataclass(eq=False, kw_only=True)
class WiredStep(Wired):
    node: Step
    call: Call
    checks: tuple[tuple[Check, Call], ...] = ()
    reconcile: Call | None = None
    once_per: Call | None = None
    effect_id: str | None = None
    deps: tuple[Read, ...] = ()

    @property
    def reads(self) -> list[Read]:
        return [*super().reads, *self.deps]

    @cached_property
    def result_schema(self) -> dict[str, Any] | None:
        """The JSON schema of its result, unless that is a type such as a table."""
        from pydantic import PydanticUserError, TypeAdapter

        try:
            return TypeAdapter(self.type).json_schema()
        except PydanticUserError:
            return None


@dataclass(eq=False, kw_only=True)
class WiredGroup(Wired):
    nodes: tuple[Wired, ...]


@dataclass(eq=False, kw_only=True)
class WiredChain(WiredGroup):
    node: Chain

    @property
    def result(self) -> str:
        if isinstance(self.node, WithOutputs):
            return self.nodes[0].result
        return self.nodes[-1].result if self.nodes else self.name


class WiredParallel(WiredGroup):
    pass


class WiredFallback(WiredGroup):
    pass


@dataclass(eq=False, kw_only=True)
class WiredRoute(Wired):
    node: Route
    selector: Wired | None
    choose: Call
    branches: tuple[Wired, ...]


@dataclass(eq=False, kw_only=True)
class WiredRepeat(Wired):
    """A map, whose `call` lists the items by key, or a loop, whose `call` is its `until`."""

    body: Wired
    call: Call


@dataclass(eq=False, kw_only=True)
class WiredMap(WiredRepeat):
    node: Map
    item_type: Any


@dataclass(eq=False, kw_only=True)
class WiredLoop(WiredRepeat):
    node: Loop
    remembered: Mapping[str, str]


@dataclass(eq=False, kw_only=True)
class WiredApproval(Wired):
    """`covers` fills up as the nodes after it are wired, but not with the `lists` of its maps."""

    node: Approval
    passes_on: str | None
    covers: list[Read] = field(default_factory=list)
    lists: set[str | FromArtifact] = field(default_factory=set)
    on_reject: Wired | None = None

    @property
    def reads(self) -> list[Read]:
        return self.covers
