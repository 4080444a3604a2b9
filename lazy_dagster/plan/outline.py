"""A wired plan as others see it: the nodes that are assets, and the lineage between them."""

import hashlib
import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from lazy_dagster.plan.coverage import Coverage
from lazy_dagster.plan.fingerprint import Memo
from lazy_dagster.plan.nodes import Approval, Step, is_effect, is_recorded_effect
from lazy_dagster.plan.policies import Check
from lazy_dagster.plan.sources import FromArtifact, FromConfig, reads_heads
from lazy_dagster.plan.wire_step import inner_effects_id
from lazy_dagster.plan.wired import Call, Wired, WiredChain, WiredParallel, WiredRoute, WiredStep


@dataclass(frozen=True)
class Asset:
    """A node with a head of its own.

    One that is not `always` run is in a branch, and is run by its `owner`. `deps` are the assets
    that it reads or must wait for; `after` are the always-run ones just before it in order.
    """

    name: str
    artifact: str
    kind: str
    description: str | None
    type: Any
    always: bool
    owner: str
    deps: tuple[str, ...]
    after: tuple[str, ...]
    external: tuple[FromArtifact, ...]
    checks: tuple[Check, ...]
    resources: frozenset[str]
    code_version: str
    pool: str | None
    tags: Mapping[str, Any]
    owners: Sequence[str]
    group: str | None


@dataclass(frozen=True, eq=False)
class Wiring:
    """A checked plan. `input` is the type of its input, or `MISSING` if it takes none.

    `shapes` gives, for each effect, the maps and loops around it. `read` names the nodes whose
    value some other node takes.
    """

    root: WiredChain
    input: Any
    shapes: Mapping[str, str]
    read: frozenset[str]

    @property
    def name(self) -> str:
        return self.root.name

    @cached_property
    def nodes(self) -> dict[str, Wired]:
        """Every node by name, each after the nodes inside it."""
        return {node.name: node for child in self.root.nodes for node in _post_order(child)}

    @cached_property
    def published(self) -> dict[str, Wired]:
        """The nodes that have a head."""
        return {name: node for name, node in self.nodes.items() if node.artifact}

    @cached_property
    def heads(self) -> dict[str, str]:
        """The node that makes each of the plan's names."""
        return {node.artifact or "": name for name, node in self.published.items()}

    @cached_property
    def holders(self) -> dict[str, str]:
        """For each node, itself if it has a head, or else the nearest one around it that has."""
        pairs = self.published.items()
        return {inner.name: name for name, node in pairs for inner in _nodes_of_asset(node)}

    @cached_property
    def selectable(self) -> tuple[str, ...]:
        """The nodes that always run, in order."""
        return tuple(name for name, node in self.published.items() if node.owner == name)

    @cached_property
    def calls(self) -> tuple[Call, ...]:
        return tuple(call for node in self.nodes.values() for call in node.calls)

    @cached_property
    def has_effects(self) -> bool:
        """Whether it has any that are recorded. With idempotent ones alone it only `writes`."""
        return any(map(is_recorded_effect, self.root.node.walk()))

    @cached_property
    def writes(self) -> bool:
        return any(map(is_effect, self.root.node.walk()))

    @cached_property
    def has_versions(self) -> bool:
        return any(node.is_versioned for node in self.nodes.values())

    @cached_property
    def configs(self) -> dict[str, Any]:
        """The class of each node's run config, for those that take one."""
        reads = (read for call in self.calls for read in call.reads)
        return {r.source.name: r.type for r in reads if isinstance(r.source, FromConfig)}

    @cached_property
    def hosts(self) -> dict[str, WiredStep]:
        """The steps that may run a plan inside themselves, by the id of the effects in it."""
        steps = (node for node in self.nodes.values() if isinstance(node, WiredStep))
        return {inner_effects_id(step.name): step for step in steps if step.call.contexts}

    @cached_property
    def former_names(self) -> dict[str, str]:
        """By today's name. A map, a loop or a route that is named after a step follows that."""
        found: dict[str, str] = {}
        for name, node in self.nodes.items():
            first = node.children[0] if node.children else node
            suffix = f"_{type(node.node).__name__.lower()}"
            if was := getattr(node.node, "was", None):
                found[name] = was
            elif first.name in found and name == first.name + suffix:
                found[name] = found[first.name] + suffix
        return found

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage(self.root)

    def fingerprints(self) -> dict[Call, str]:
        """The fingerprint of every call, from the code as it is now."""
        memo = Memo()
        codes = {call: (call.fingerprint(memo), len(memo.places)) for call in self.calls}
        # What a later step changes is state for the earlier ones too.
        return {
            call: code if known == len(memo.places) else call.fingerprint(memo)
            for call, (code, known) in codes.items()
        }

    @cached_property
    def reads_own_history(self) -> bool:
        """Whether a key reads other keys' values, so that keys must run in order.

        A step or a check that reads them by itself says so with `reads_history = True`.
        """
        if any(getattr(call.fn, "reads_history", False) for call in self.calls):
            return True
        sources = (read.source for node in self.nodes.values() for read in node.reads)
        return any(
            isinstance(source, FromArtifact) and source.name in self.heads for source in sources
        )

    @cached_property
    def assets(self) -> dict[str, Asset]:
        after: dict[str, tuple[str, ...]] = {}
        _order(self.root, (), after)
        for node in filter(self.coverage.asks, self.coverage.in_parallel):
            beside = (self.nodes[str(read.source)].owner for read in self.coverage.beside(node))
            after[node.owner] = tuple(dict.fromkeys([*after[node.owner], *beside]))
        codes = self.fingerprints()
        assets: dict[str, Asset] = {}
        ancestors: dict[str, set[str]] = {}
        for name, node in self.published.items():
            reads = [dep for dep in _reads(node) if dep in assets]
            # A gate that is already upstream would only clutter the lineage.
            upstream = set(reads).union(*(ancestors[dep] for dep in reads))
            gates = []
            for gate in reversed(node.gates):
                if gate in assets and gate not in upstream:
                    gates.append(gate)
                    upstream |= ancestors[gate]
            ancestors[name] = upstream | set(gates)
            deps = tuple(dict.fromkeys([*reads, *gates]))
            assets[name] = _asset(node, deps, after.get(name, ()), codes)
        return assets

    def upstream(self, owners: Iterable[str]) -> set[str]:
        """These always-run nodes, and all that they read or wait for."""
        found = set(owners)
        todo = list(found)
        while todo:
            todo += (new := self._needs[todo.pop()] - found)
            found |= new
        return found

    def downstream(self, owners: Iterable[str]) -> set[str]:
        """These always-run nodes, and all that read them or wait for them."""
        found = set(owners)
        for name in self.selectable if found else ():
            if not found.isdisjoint(self._needs[name]):
                found.add(name)
        return found

    def acts(self, owner: str) -> bool:
        """Whether an always-run node has an effect in it, or in a plan that its code can reach."""
        return any(map(self.coverage.acts, self._owned[owner]))

    def asks_or_acts(self, owner: str) -> bool:
        return self.acts(owner) or any(map(self.coverage.asks, self._owned[owner]))

    def lies_between_yes_and_effect(self, owner: str) -> bool:
        """Whether an always-run node comes after an approval, and leads to an effect with none."""

        def asking(owners: Iterable[str]) -> set[str]:
            return {o for o in owners if any(map(self.coverage.asks, self._owned[o]))}

        later = self.downstream([owner])
        ungated = later - self.downstream(asking(later - {owner}))
        return bool(asking(self.upstream([owner]))) and any(map(self.acts, ungated))

    @cached_property
    def _owned(self) -> dict[str, list[Wired]]:
        return {o: [n for n in self.nodes[o].walk() if n.owner == o] for o in self.selectable}

    @cached_property
    def _needs(self) -> dict[str, set[str]]:
        needs: dict[str, set[str]] = {name: set() for name in self.selectable}
        for asset in self.assets.values():
            needs[asset.owner].update(self.assets[dep].owner for dep in asset.deps)
        for node in filter(self.coverage.asks, self.coverage.in_parallel):
            needs[node.owner].update(self.assets[node.owner].after)
        return needs


class HasWiring(Protocol):
    """A plan, for the code that `Plan` itself is built on."""

    @property
    def wiring(self) -> Wiring: ...


def _post_order(node: Wired) -> Iterator[Wired]:
    for child in node.children:
        yield from _post_order(child)
    yield node


def _nodes_of_asset(node: Wired) -> Iterator[Wired]:
    """A node and those inside it that have no asset of their own."""
    yield node
    for child in node.children:
        if not child.artifact:
            yield from _nodes_of_asset(child)


def _reads(node: Wired) -> Iterator[str]:
    for inner in _nodes_of_asset(node):
        yield from (read.source for read in inner.reads if isinstance(read.source, str))
        if isinstance(inner, WiredRoute | WiredParallel):
            yield from (child.result for child in inner.children)


def _order(node: Wired, before: tuple[str, ...], after: dict[str, tuple[str, ...]]) -> tuple[str]:
    """Record what directly precedes each always-run node, and return what ends `node`."""
    if isinstance(node, WiredChain):
        for child in node.nodes:
            before = _order(child, before, after)
        return (before[0],)
    if isinstance(node, WiredParallel):
        before = tuple(_order(child, before, after)[0] for child in node.nodes)
    elif isinstance(node, WiredRoute) and node.selector:
        before = _order(node.selector, before, after)
    after[node.name] = before
    return (node.name,)


def _asset(
    node: Wired, deps: tuple[str, ...], after: tuple[str, ...], codes: Mapping[Call, str]
) -> Asset:
    step = node.node if isinstance(node.node, Step) else None
    runs = [inner for inner in node.walk() if inner is node or inner.owner == node.name]
    sources = [read.source for inner in _nodes_of_asset(node) for read in inner.reads]
    code = "".join(codes[call] for inner in runs for call in inner.calls)
    return Asset(
        name=node.name,
        artifact=node.artifact or "",
        kind=type(node.node).__name__.lower(),
        description=_describe(node),
        type=node.type,
        always=node.owner == node.name,
        owner=node.owner,
        deps=deps,
        after=after,
        external=tuple(dict.fromkeys(s for s in sources if reads_heads(s))),
        checks=tuple(check for check, _ in node.checks) if isinstance(node, WiredStep) else (),
        resources=frozenset(r for n in runs for call in n.calls for r in call.resources.values()),
        code_version=hashlib.sha256(code.encode()).hexdigest()[:16],
        pool=step.pool if step else None,
        tags=step.tags if step else {},
        owners=step.owners if step else (),
        group=step.group if step else None,
    )


def _describe(node: Wired) -> str | None:
    if isinstance(node, WiredStep):
        target = node.node.target
        return inspect.getdoc(getattr(target, "func", target))
    if isinstance(node.node, Approval):
        return node.node.reason or "Waits for a person's approval."
    inside = node.branches if isinstance(node, WiredRoute) else node.children
    return f"{type(node.node).__name__} of {', '.join(f'`{child.name}`' for child in inside)}."
