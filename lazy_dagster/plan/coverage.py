"""What a yes covers that wiring cannot tell it: values of parallel nodes, and around a step.

These are covered if a later effect's arguments are made from them. An approval waits for them, so
none lies behind another approval.
"""

from collections.abc import Callable, Collection, Iterator
from functools import cache, cached_property
from types import FunctionType
from typing import Any

from lazy_dagster.plan.fingerprint.walk import Search
from lazy_dagster.plan.nodes import Approval, Node, Step, is_effect
from lazy_dagster.plan.policies import AtLeastOnce, AtMostOnce, Check, Idempotent
from lazy_dagster.plan.sources import FromArtifact, reads_heads
from lazy_dagster.plan.wired import (
    Read,
    Wired,
    WiredApproval,
    WiredChain,
    WiredMap,
    WiredParallel,
    WiredRoute,
    WiredStep,
)

_INSIDE = "<inside a step>"


class Coverage:
    """Looks into a step's code only when asked to, and then once."""

    def __init__(self, root: WiredChain) -> None:
        self._parents = {child: node for node in root.walk() for child in node.children}
        self._asks, self._acts, self._checks = map(_reaches, (_is_approval, _is_effect, _is_check))
        self.has, self._heads = cache(self._has), cache(_heads_read_inside)
        self.beside, self._needs = cache(self._beside), cache(self._needs_after)

    @cached_property
    def in_parallel(self) -> list[Wired]:
        def is_inside(node: Wired) -> bool:
            return any(isinstance(parent, WiredParallel) for _, parent in self._path(node))

        return list(filter(is_inside, self._parents))

    def asks(self, node: Wired) -> bool:
        """Whether it is an approval, or a step whose code can reach one."""
        return isinstance(node, WiredApproval) or self._asks(node)

    def acts(self, node: Wired) -> bool:
        """Whether it is an effect, or a step whose code can reach one."""
        return is_effect(node.node) or self._acts(node)

    def has_gate(self, step: Wired) -> bool:
        """Whether a step's code can reach an approval, or a step with a blocking check."""
        return self._asks(step) or self._checks(step)

    def leads_to_effect(self, step: Wired) -> bool:
        """Whether a step may run an effect inside itself, or a later one is made from its value."""
        return self._acts(step) or any(step.name == read.source for read in self._needs(step))

    def heads(self, node: Wired) -> list[Read]:
        """The artifacts that plans inside later steps read on the way to an effect."""
        return [read for read in self._needs(node) if read.param == _INSIDE]

    def covered(self, gate: WiredApproval) -> list[Read]:
        """The later reads that a yes covers. A dependency counts only on the way to an effect."""
        own = [read for read in gate.covers if not read.is_dep or read in self._needs(gate)]
        return own + self.heads(gate)

    def covering(self, deps: Collection[Read]) -> list[Wired]:
        """The approvals, and the steps with one inside, that cover any of these dependencies."""
        asking = filter(self.asks, self._parents if deps else ())
        return [node for node in asking if any(read in deps for read in self._needs(node))]

    def _has(self, step: Node) -> bool:
        """Whether the plan has this very step, also inside one of its own."""
        search = Search(lambda thing: thing is step)
        return any(
            n.node is step or (_is_host(n) and search.finds(n.calls[0].fn)) for n in self._parents
        )

    def enclosing(self, step: WiredStep) -> list[Read]:
        """For an approval inside a step: the reads of the values that there were before it."""
        later = {node.name for part in self._after(step) for node in part.walk()}
        for child, parent in self._path(step):
            later |= {parent.name, child.name}
            if isinstance(parent, WiredParallel):
                later |= {
                    n.name for other in parent.nodes if other is not child for n in other.walk()
                }
        reads = self._needs(step)
        if self.leads_to_effect(step):
            # An agent's approval of a tool is about that call, whatever it was prompted with.
            reads = (
                reads
                if hasattr(step.node.target, "gates")
                else [*step.reads, *self._heads(step), *reads]
            )
        return [read for read in reads if read.source not in later]

    def _beside(self, node: Wired) -> list[Read]:
        """The reads of values from the other branches of each `Parallel` around a node."""
        # An approval that no search finds must not wait for another such.
        is_hidden = not self.asks(node)
        found: dict[str, Read] = {}
        for child, parent in self._path(node):
            if isinstance(parent, WiredParallel) and (reads := self._needs(node)):
                sources = {read.source for read in reads}
                for branch in (other for other in parent.nodes if other is not child):
                    wanted = sources | ({branch.result} if parent.name in sources else set())
                    for early in self._before_approvals(branch, is_hidden):
                        if early.result in wanted:
                            found[early.result] = Read(early.result, early.result, early.type)
        return list(found.values())

    def _before_approvals(self, node: Wired, shuns_hosts: bool) -> Iterator[Wired]:
        def may_ask(part: Wired) -> bool:
            return any(self.asks(n) or (shuns_hosts and _is_host(n)) for n in part.walk())

        if not may_ask(node):
            yield from node.walk()
        elif isinstance(node, WiredChain | WiredParallel):
            for child in node.nodes:
                yield from self._before_approvals(child, shuns_hosts)
                if isinstance(node, WiredChain) and may_ask(child):
                    return

    def _needs_after(self, node: Wired) -> list[Read]:
        """The reads from which the arguments of the effects after a node are made."""
        reads: list[Read] = []
        sources: set[Any] = set()
        for part in reversed(list(self._after(node))):
            inside = list(part.walk())
            if any(n.name in sources or self.acts(n) for n in inside):
                own = [read for n in inside for call in n.calls[:1] for read in call.reads]
                own += [read for n in inside if isinstance(n, WiredStep) for read in n.deps]
                own += [
                    Read("", n.passes_on, Any)
                    for n in inside
                    if isinstance(n, WiredApproval) and n.passes_on
                ]
                own += [read for n in inside if _is_host(n) for read in self._heads(n)]
                reads += own
                sources |= {read.source for read in own}
        # In a map, a yes covers its own item. Only the item's own steps can bring in the list.
        for child, parent in self._path(node):
            if isinstance(parent, WiredMap):
                lists = {r.source for r in parent.reads} - set(child.outer_reads)
                reads = [read for read in reads if read.source not in lists]
        return reads

    def _after(self, node: Wired) -> Iterator[Wired]:
        for child, parent in self._path(node):
            if isinstance(parent, WiredChain):
                yield from parent.nodes[parent.nodes.index(child) + 1 :]
            elif isinstance(parent, WiredRoute) and child is parent.selector:
                yield from parent.branches

    def _path(self, node: Wired) -> Iterator[tuple[Wired, Wired]]:
        """Each node from this one up to the plan, with its parent."""
        while parent := self._parents.get(node):
            yield node, parent
            node = parent


def _reaches(is_wanted: Callable[[Any], bool]) -> Callable[[Wired], bool]:
    search = cache(lambda: Search(is_wanted))
    return cache(lambda node: _is_host(node) and search().finds(node.calls[0].fn))


def _heads_read_inside(step: Wired) -> list[Read]:
    found: dict[FromArtifact, None] = {}

    def note(thing: Any) -> bool:
        if reads_heads(thing):
            found[thing] = None
        return False

    Search(note).finds(step.calls[0].fn)
    own = [read.source for read in step.reads]
    return [Read(_INSIDE, source, Any) for source in found if source not in own]


def _is_host(node: Wired) -> bool:
    return isinstance(node, WiredStep) and bool(node.call.contexts)


# These use `type` because, unlike `isinstance`, it resolves no lazy proxy.
def _is_approval(thing: Any) -> bool:
    return thing is Approval or type(thing) is Approval


def _is_effect(thing: Any) -> bool:
    kinds = (AtMostOnce, AtLeastOnce, Idempotent)
    return (thing if type(thing) is type else type(thing)) in kinds


def _is_check(thing: Any) -> bool:
    if type(thing) is FunctionType:  # It may declare the step itself, with `checks=`.
        return any(type(const) is tuple and "checks" in const for const in thing.__code__.co_consts)
    checks = thing.checks if type(thing) is Step else ()
    return any(not isinstance(check, Check) or check.blocking for check in checks)
