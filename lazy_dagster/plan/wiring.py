"""Wire a plan's tree of nodes, and find every fault that can be found without running it."""

from collections.abc import Iterator, Sequence
from inspect import Parameter
from typing import Any

from typing_extensions import TypedDict

from lazy_dagster.codecs import unsupported
from lazy_dagster.plan import annotations, nodes, validation, wired
from lazy_dagster.plan.binding import Binder, PlanFacts
from lazy_dagster.plan.compat import accepts, type_name
from lazy_dagster.plan.errors import PlanError
from lazy_dagster.plan.outline import Wiring
from lazy_dagster.plan.position import Known, Position
from lazy_dagster.plan.selection import Chooser, Splitter
from lazy_dagster.plan.sources import MISSING, FromStep, Source
from lazy_dagster.plan.wire_step import wire_step
from lazy_dagster.plan.wired import Call, Read, Wired


def wire(plan: nodes.Chain, *, nested: bool = False, any_outer: bool = False) -> Wiring:
    """Wire a plan or raise `PlanError`.

    With `nested`, it is wired as if it were inside another plan, after the nodes that its `outer`
    names. With `any_outer`, that plan is taken to have every other name that it reads too.
    """
    validation.check_depth(plan)
    facts = PlanFacts(plan, nested, any_outer)
    start = Known(wired.INPUT, facts.input)
    at = Position(previous=start, start=start)
    chains = (node for node in plan.walk() if nested and isinstance(node, nodes.Chain))
    outer = (name for chain in chains for name in chain.outer if name not in facts.names)
    at.known.update({name: Known(name, Any) for name in outer})
    binder = Binder(facts, at, plan.name, plan.site)
    validation.check_settings(plan, binder)
    if facts.input is not MISSING and (why := unsupported(facts.input)):
        binder.fault(f"its input cannot be stored: {why}")
    root = _Wirer(facts).chain(plan, binder, node=plan, name=plan.name, owner="")
    validation.check_last_runs(root, facts)
    if faults := [*facts.faults, *validation.duplicates(root)]:
        raise PlanError(faults)
    return Wiring(root, facts.input, facts.shapes, frozenset(facts.read))


class _Wirer:
    def __init__(self, facts: PlanFacts) -> None:
        self.facts = facts

    def wire(self, node: nodes.Node, at: Position) -> Wired:
        """Wire one node and move the position past it."""
        site = node.site.or_definition_of(node.target if isinstance(node, nodes.Step) else None)
        binder = Binder(self.facts, at, node.name, site)
        validation.check_settings(node, binder)
        artifact = getattr(node, "produces", None) or f"{self.facts.plan}/{node.name}"
        common: dict[str, Any] = {"node": node, "name": node.name, "owner": at.owner or node.name}
        if isinstance(node, nodes.Chain):
            return self.nested_chain(node, binder, **common)
        # An effect or an approval waits for every earlier node, whether it reads it or not.
        ordered = any(map(nodes.is_effect_or_approval, node.walk()))
        gates = at.gates
        if ordered and not isinstance(node, nodes.Parallel):
            gates += at.since_gate
        common |= {"gates": gates, "artifact": artifact if at.published else None}
        result = self.by_kind(node, binder, common)
        self.facts.shapes.update(dict.fromkeys(result.effect_ids, at.shape))
        result.effect_ids += tuple(id for child in result.children for id in child.effect_ids)
        at.previous = at.known[node.name] = Known(node.name, result.type)
        steps = (inner for inner in result.walk() if isinstance(inner, wired.WiredStep))
        if ordered or any(check.blocking for step in steps for check, _ in step.checks):
            at.gates, at.since_gate = (node.name,), () if ordered else at.since_gate
        else:
            at.since_gate += (node.name,)
        return result

    def by_kind(self, node: nodes.Node, binder: Binder, common: dict[str, Any]) -> Wired:
        match node:
            case nodes.Step():
                return wire_step(node, binder, **common)
            case nodes.Route():
                return self.route(node, binder, **common)
            case nodes.Parallel():
                return self.parallel(node, binder, **common)
            case nodes.Fallback():
                return self.fallback(node, binder, **common)
            case nodes.Map():
                return self.map(node, binder, **common)
            case nodes.Loop():
                return self.loop(node, binder, **common)
            case nodes.Approval():
                return self.approval(node, binder, **common)
        raise TypeError(f"{node!r} is not a kind of node")

    def chain(self, plan: nodes.Chain, binder: Binder, /, **common: Any) -> wired.WiredChain:
        children = tuple(self.wire(node, binder.at) for node in plan.nodes)
        effect_ids = tuple(id for child in children for id in child.effect_ids)
        if isinstance(plan, nodes.WithOutputs):
            binder.at.previous = Known(children[0].result, children[0].type)
        result = binder.type_of(binder.at.previous)
        return wired.WiredChain(**common, nodes=children, type=result, effect_ids=effect_ids)

    def nested_chain(self, plan: nodes.Chain, binder: Binder, /, **common: Any) -> Wired:
        at = binder.at
        if plan.input is not None:
            binder.edge(_param("input", plan.input), at.previous)
        start, at.start = at.start, at.previous
        chain = self.chain(plan, binder, **common)
        at.start = start
        at.known[plan.name] = Known(chain.result, chain.type)
        return chain

    def enclosed(self, node: nodes.Node, binder: Binder, at: Position) -> Wired:
        """Wire, on a fork, a node that may not run. Nodes after its parent cannot read it."""
        at.owner = at.owner or binder.name
        result = self.wire(node, at)
        binder.at.join(at)
        self.facts.read.add(result.result)
        self.facts.enclosed.update({inner.name: binder.name for inner in node.walk()})
        return result

    def route(self, route: nodes.Route, binder: Binder, /, **common: Any) -> Wired:
        at, given, selector = binder.at, binder.at.previous, None
        if isinstance(route.selector, nodes.Node):
            selector = self.wire(route.selector, at)
        named = route.selector if isinstance(route.selector, FromStep) else None
        reads = _reads(binder, "verdict", named)
        verdict = binder.find(named.name) if named else at.previous
        validation.check_labels(route, binder.type_of(verdict), binder)
        at.previous = given
        labels = tuple(label for label, _ in route.branches)
        options = [node for _, node in route.branches] + ([route.default] if route.default else [])
        forks = [at.fork() for _ in options]
        branches = [self.enclosed(n, binder, fork) for n, fork in zip(options, forks, strict=True)]
        return wired.WiredRoute(
            **common,
            type=annotations.union([branch.type for branch in branches]),
            selector=selector,
            choose=Call(Chooser(labels, route.by, bool(route.default)), reads, returns=int),
            branches=tuple(branches),
        )

    def parallel(self, group: nodes.Parallel, binder: Binder, /, **common: Any) -> Wired:
        forks = [binder.at.fork() for _ in group.nodes]
        children = [self.wire(node, fork) for node, fork in zip(group.nodes, forks, strict=True)]
        for fork in forks:
            binder.at.join(fork)
            binder.at.known.update(fork.known.maps[0])
        self.facts.read.update(child.result for child in children)
        result = TypedDict(group.name, {c.title: c.type for c in children})  # type: ignore[misc]
        return wired.WiredParallel(**common, type=result, nodes=tuple(children))

    def fallback(self, group: nodes.Fallback, binder: Binder, /, **common: Any) -> Wired:
        forks = [binder.at.fork(published=False) for _ in group.nodes]
        children = [self.enclosed(n, binder, f) for n, f in zip(group.nodes, forks, strict=True)]
        result = annotations.union([child.type for child in children])
        return wired.WiredFallback(**common, type=result, nodes=tuple(children))

    def map(self, each: nodes.Map, binder: Binder, /, **common: Any) -> Wired:
        at, over = binder.at, each.over
        reads: tuple[Read, ...] = ()
        literal: Sequence[Any] = ()
        if isinstance(over, Sequence) and not isinstance(over, str):
            literal, item = list(over), annotations.union([type(value) for value in over])
        else:
            reads = _reads(binder, "items", over)
            source = reads[0].source if reads and isinstance(reads[0].source, str) else ""
            given = binder.type_of(at.known.get(source, Known(source, Any)))
            if (item := annotations.item_type(given)) is MISSING:
                binder.fault(f"a Map runs over a list or a tuple, not {type_name(given)}.")
        item = Any if item is MISSING else annotations.referent(item)
        if each.key is None and any(map(nodes.is_recorded_effect, each.walk())):
            binder.fault("a Map of effects needs key=, so that each keeps its identity.")
        known = Known(wired.ITEM.format(each.name), item)
        inside = at.fork(previous=known, published=False, shape=at.shape + wired.ITEM_SHAPE)
        inside.known[known.name] = known
        body = self.enclosed(each.children[0], binder, inside)
        for gate in (node for node in body.walk() if isinstance(node, wired.WiredApproval)):
            gate.lists.update(read.source for read in reads)
        call = Call(Splitter(each.key, literal), reads)
        result = list[body.type]  # type: ignore[name-defined]
        return wired.WiredMap(**common, type=result, body=body, call=call, item_type=item)

    def loop(self, loop: nodes.Loop, binder: Binder, /, **common: Any) -> Wired:
        at = binder.at
        inside = at.fork(published=False, recalls=[], shape=at.shape + wired.ROUND_SHAPE)
        body = self.enclosed(loop.children[0], binder, inside)
        until = Binder(self.facts, inside, loop.name, loop.site).call(loop.until, annotated=False)
        in_round = {inner.name: inner for inner in _same_scope(body)} | {loop.name: body}
        remembered: dict[str, str] = {}
        for recalled, wanted, fault in inside.recalls or ():
            if inner := in_round.get(recalled):
                source = wired.PREVIOUS_ROUND.format(recalled)
                remembered[source] = name = inner.result
                self.facts.read.add(name)
                if recalled != loop.name and source in getattr(inner, "remembered", ()):
                    fault(f"{recalled!r} recalls itself too. Inside it, recall its body.")
                if not accepts(wanted, inner.type):
                    given = type_name(inner.type)
                    fault(f"it wants {type_name(wanted)}, but last round's {name!r} is {given}.")
            elif at.recalls is not None:
                at.recalls.append((recalled, wanted, fault))
            elif not self.facts.nested:
                fault(f"{recalled!r} is not among its loop's own values, {sorted(in_round)}.")
        return wired.WiredLoop(
            **common, type=body.type, body=body, call=until, remembered=remembered
        )

    def approval(self, approval: nodes.Approval, binder: Binder, /, **common: Any) -> Wired:
        at = binder.at
        given: Known | None = at.previous
        if at.previous.name == wired.INPUT and self.facts.input is MISSING:
            # There is nothing to pass on, unless an enclosing plan supplies a value.
            given = Known("<outer>", Any) if self.facts.nested else None
        if approval.form is not None and not hasattr(approval.form, "model_json_schema"):
            binder.fault(f"form must be a Pydantic model, not {approval.form!r}.")
        elif why := unsupported(approval.form):
            binder.fault(f"its form cannot be stored: {why}")
        gate = wired.WiredApproval(
            **common,
            type=approval.form or binder.type_of(given),
            passes_on=given.name if given else None,
        )
        if given:
            gate.covers.append(binder.edge(_param("value"), given))
        if approval.children:
            gate.on_reject = self.enclosed(approval.children[0], binder, at.fork())
        existing = {wired.INPUT, *(known.name for known in at.known.values())}
        at.approvals.append((gate, frozenset(existing)))
        return gate


def _same_scope(node: Wired) -> Iterator[Wired]:
    """A node, and those inside it whose values are still available after it."""
    yield node
    if not isinstance(node, wired.WiredRepeat | wired.WiredFallback):
        for child in node.children:
            yield from _same_scope(child)


def _reads(binder: Binder, name: str, source: Source | str | None) -> tuple[Read, ...]:
    """What a route or a map reads: `source`, or else the previous value."""
    if source is None:
        return (binder.edge(_param(name), binder.at.previous),)
    return (read,) if (read := binder.explicit(_param(name), source)) else ()


def _param(name: str, annotation: Any = Any) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, annotation=annotation)
