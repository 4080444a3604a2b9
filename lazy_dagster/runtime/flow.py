"""The meaning of each kind of node that holds other nodes."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, TypeVar

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.plan.wired import (
    ITEM,
    Wired,
    WiredChain,
    WiredFallback,
    WiredLoop,
    WiredMap,
    WiredParallel,
    WiredRoute,
)
from lazy_dagster.registry import Staged
from lazy_dagster.runtime import pauses, scopes, strays
from lazy_dagster.runtime.arguments import load
from lazy_dagster.runtime.checkpoints import Value
from lazy_dagster.runtime.execution import together, with_retries
from lazy_dagster.runtime.frame import Frame
from lazy_dagster.runtime.halts import Due, Failed, Halt, gravest
from lazy_dagster.runtime.signals import StepTimeout
from lazy_dagster.runtime.steps import decide
from lazy_dagster.runtime.task import Product, Task, digest, in_reach

T = TypeVar("T")
Items = list[tuple[str, ArtifactRef[Any]]]


def settle_chain(chain: WiredChain, frame: Frame) -> Value:
    def attempt() -> Value:
        inside, dues = frame.within(chain.node.timeout), []
        for node in chain.nodes:
            try:
                frame.walk.settle(node, inside)
            except Due as due:
                dues.append(due)
                if not inside.dry and (due.blocks or _has_closed_gate(node, frame)):
                    inside = replace(inside, dry=True)
        if dues:
            raise gravest(dues)
        return frame.values[chain.result]

    return with_retries(chain.node.retry, frame, chain.name, attempt)


def _has_closed_gate(node: Wired, frame: Frame) -> bool:
    """Whether an approval or a check that wiring cannot see, inside `ctx.run`, holds a node up."""
    if not node.anchors:
        return False
    walk, owners = frame.walk, {inner.owner for inner in node.walk()}
    waits = pauses.listed(walk.registry.catalog, *walk.pass_.id[:2])
    closed = [(pause.owner, pause.scope) for pause in waits if pause.kind == "approval"]
    closed += [(r.owner, r.scope) for r in walk.book.rows.copy().values() if r.state == "blocked"]
    return any(owner in owners and scopes.first_step(scope) for owner, scope in closed)


def settle_route(route: WiredRoute, frame: Frame) -> Value:
    walk = frame.walk
    if route.selector:
        _settle_all(frame, route, [route.selector], lambda node: walk.settle(node, frame), 1)

    def untaken(position: int) -> list[Wired]:
        others = route.branches[:position] + route.branches[position + 1 :]
        return [node for branch in others for node in branch.walk()]

    def store(position: int, task: Task) -> Product:
        # In the same commit, so that no reader takes an old branch's head for a current one.
        task.also = lambda tx: walk.retract(tx, frame, untaken(position))
        return walk.registry.stage(position)

    choice = decide(frame, route, "choice", route.choose, store)
    position = load(walk, choice)
    taken, skipped = route.branches[position], untaken(position)
    left = strays.bound(frame, route, (anchor for node in skipped for anchor in node.anchors))
    strays.abandon(frame, route, left, f"{route.name!r} now takes another branch")
    walk.skip(frame, skipped, "the route took another branch")
    value = walk.settle(taken, replace(frame, guards=(*frame.guards, choice)))
    return _forward(frame, route, value, {taken.result: value, f"{route.name}.choice": choice})


def settle_parallel(group: WiredParallel, frame: Frame) -> Value:
    walk = frame.walk
    _settle_all(frame, group, group.nodes, lambda node: walk.settle(node, frame), len(group.nodes))
    inputs = {node.result: frame.need(group, node.result) for node in group.nodes}

    def gather() -> Product:
        values = {node.name: load(walk, inputs[node.result]) for node in group.nodes}
        return walk.registry.stage(values, as_=group.type)

    code = digest(*(node.name for node in group.nodes))
    return Task(frame, group, group.name, code, inputs, group.type).settle(gather)


def settle_map(each: WiredMap, frame: Frame) -> Value:
    walk, registry = frame.walk, frame.walk.registry

    def store(items: dict[str, Any], _: Task) -> Product:
        staged = {
            key: item if isinstance(item, ArtifactRef) else registry.stage(item, as_=each.item_type)
            for key, item in items.items()
        }
        with registry.catalog.write(durable=False) as tx:
            for product in staged.values():
                registry.commit(tx, product)
        refs = {key: item.ref if isinstance(item, Staged) else item for key, item in staged.items()}
        return registry.stage(list(refs.items()), as_=Items)

    items = decide(frame, each, "items", each.call, store)
    by_scope = {scopes.item(frame.scope, key): ref for key, ref in load(walk, items, Items)}
    records = strays.bound(frame, each, each.anchors)
    left = [record for record in records if scopes.child(record.scope, frame.scope) not in by_scope]
    strays.abandon(frame, each, left, f"{each.name!r} no longer has that item")

    inside = replace(frame, unkeyed=each.name) if each.node.key is None else frame

    def settle_item(scope: str) -> Value:
        item = {ITEM.format(each.name): Value(by_scope[scope].hash, each.item_type)}
        return walk.settle(each.body, inside.enter(scope, item, items))

    values = _settle_all(frame, each, list(by_scope), settle_item, each.node.concurrency)
    results = Value(digest(*(value.hash for value in values)))
    inputs = in_reach(frame, each.outer_reads) | {"<results>": results}
    task = Task(frame, each, each.name, "", inputs, each.type)
    return task.settle(lambda: registry.stage([load(walk, v) for v in values], as_=each.type))


def settle_loop(loop: WiredLoop, frame: Frame) -> Value:
    walk, declared = frame.walk, loop.node
    rounds: set[str] = set()
    recalled: dict[str, Value] = {}
    guards: tuple[Value, ...] = ()
    for number in range(1, declared.max_iterations + 1):
        inside = frame.enter(scopes.round_(frame.scope, number), dict(recalled), *guards)
        rounds.add(inside.scope)
        value = walk.settle(loop.body, inside)
        verdict = decide(inside, loop, "until", loop.call, _truth, **{"<round>": value})
        if finished := load(walk, verdict):
            break
        made = inside.values.maps[0]
        recalled = {label: made[name] for label, name in loop.remembered.items() if name in made}
        guards = (verdict,)
    records = strays.bound(frame, loop, loop.anchors)
    left = [record for record in records if scopes.child(record.scope, frame.scope) not in rounds]
    strays.abandon(frame, loop, left, f"{loop.name!r} now ends before that round")
    accepted = finished or declared.on_exhausted == "last"
    problem = (
        f"until was still false after {number} rounds. Raise max_iterations, keep the last "
        'value with on_exhausted="last", or start over with mode="fresh".'
    )
    inputs = {"<result>": value, "<accepted>": Value(str(accepted))}
    return _forward(frame, loop, value, inputs, None if accepted else problem)


def settle_fallback(group: WiredFallback, frame: Frame) -> Value:
    # Two runners that tried different alternatives at once could each perform an effect.
    guarded = group.anchors and frame.may_run(group)
    with frame.walk.lock((f"{group.name}.turn", frame.scope), True) if guarded else nullcontext():
        value = _first_success(group, frame)
        return _forward(frame, group, value, {"<result>": value})


def _first_success(group: WiredFallback, frame: Frame) -> Value:
    walk = frame.walk
    marks = [_failure_mark(frame, group, node) for node in group.nodes]
    # An alternative that has performed an effect is not undercut by an earlier one that recovered.
    acted = [n for n, node in enumerate(group.nodes) if strays.bound(frame, group, node.anchors)]
    for position, (node, mark) in enumerate(zip(group.nodes, marks, strict=True)):
        last = node is group.nodes[-1]
        seen = walk.book.refresh(mark.address)
        if not last and seen and not mark.stale(seen) and position not in acted:
            continue
        try:
            if position >= max(acted, default=0):
                return walk.settle(node, frame.enter(frame.scope, {}))
        except Failed as failure:
            if failure.final or _may_act_twice(frame, failure, node, group.nodes[position + 1 :]):
                raise
            if last:  # Nothing succeeded, so the next run tries them all again.
                with walk.registry.catalog.write() as tx:
                    walk.book.erase(tx, [mark.address for mark in marks])
                raise
            because = f"{node.name!r} then failed ({failure.reason})"
            strays.abandon(frame, group, strays.bound(frame, group, node.anchors), because)
            walk.warn(group.name + frame.scope, f"falling back from {node.name!r}", failure.error)
        mark.settle(lambda: walk.registry.stage(True))
    raise AssertionError("the last alternative returns or raises")


def _may_act_twice(frame: Frame, failure: Failed, node: Wired, others: Sequence[Wired]) -> bool:
    """An at-least-once effect that timed out runs on, and no other receiver knows its key."""
    cause: BaseException | None = failure.error
    while cause and not isinstance(cause, StepTimeout):
        cause = cause.__cause__
    return bool(cause) and any(other.anchors for other in others) and strays.sent(frame, node)


def _failure_mark(frame: Frame, group: WiredFallback, node: Wired) -> Task:
    """The checkpoint that says an alternative failed. It stands while its inputs and code do."""
    calls = (call for inner in node.walk() for call in inner.calls)
    code = digest(*map(frame.walk.request.code, calls))
    return Task(frame, group, f"{node.name}.failed", code, in_reach(frame, node.outer_reads))


def _settle_all(
    frame: Frame, node: Wired, parts: Sequence[T], settle: Callable[[T], Value], threads: int
) -> list[Value]:
    """Settle every part, whatever becomes of the others."""

    def outcome(part: T) -> Value | Halt:
        try:
            return settle(part)
        except Halt as halt:
            return halt

    stop = frame.walk.request.interrupted
    outcomes = together(outcome, parts, 1 if frame.dry else threads, stop)
    if halts := [halt for halt in outcomes if isinstance(halt, Halt)]:
        halt = gravest(halts)
        if isinstance(halt, Due) and not halt.blocks and frame.may_run(node):
            raise frame.lacks(node, halt.root)
        raise halt
    return [value for value in outcomes if isinstance(value, Value)]


def _forward(
    frame: Frame, node: Wired, value: Value, inputs: dict[str, Value], problem: str | None = None
) -> Value:
    """Settle a node whose value is one of its children's, or that fails with `problem`."""

    def work() -> Product:
        if problem:
            raise frame.failed(node.name, problem)
        return value.ref or frame.walk.registry.ref(value.hash)

    inputs = in_reach(frame, node.outer_reads) | inputs
    return Task(frame, node, node.name, "", inputs, value.type).settle(work)


def _truth(answer: Any, task: Task) -> Product:
    return task.frame.walk.registry.stage(bool(answer))
