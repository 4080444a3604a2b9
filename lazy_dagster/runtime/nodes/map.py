"""`Map`: run a node once for each item."""

from typing import Any

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.journal import scopes
from lazy_dagster.journal.opening import ref_of
from lazy_dagster.plan.wired import ITEM, WiredMap
from lazy_dagster.runtime.engine.carried_files import mentioned, merged
from lazy_dagster.runtime.engine.engine import Engine
from lazy_dagster.runtime.engine.frame import Frame, Value
from lazy_dagster.runtime.engine.task import Outcome, Start, Task, digest
from lazy_dagster.runtime.nodes import left_behind
from lazy_dagster.runtime.nodes.groups import run_all
from lazy_dagster.runtime.nodes.step import run_part

Items = list[tuple[str, ArtifactRef[Any]]]


def run_map(engine: Engine, each: WiredMap, frame: Frame) -> Value:
    registry = engine.registry

    def store(items: dict[str, Any]) -> Outcome:
        staged = {
            key: item if isinstance(item, ArtifactRef) else registry.stage(item, as_=each.item_type)
            for key, item in items.items()
        }
        with registry.catalog.write(durable=False) as tx:
            for product in staged.values():
                registry.commit(tx, product)
        return Outcome(registry.stage([(k, ref_of(item)) for k, item in staged.items()], as_=Items))

    items = run_part(engine, frame, each, "items", each.call, store)
    named_in_list = items.checkpoint.files if items.checkpoint else {}
    by_scope = {scopes.item(frame.scope, key): ref for key, ref in items.load(registry, Items)}
    for id in each.effect_ids:
        engine.items[id, frame.host.name if frame.host else ""].update(map(scopes.items, by_scope))
    left_behind.check_scopes(engine, frame, each, by_scope, "no longer has that item")
    inside = (frame._replace(unkeyed=each.name) if each.node.key is None else frame).guarded_by(
        items
    )

    def run_item(scope: str) -> Value:
        # An item is not made from the whole list's files, so a yes to it outlives the others.
        named = mentioned(registry, by_scope[scope], named_in_list)
        given = Value(by_scope[scope].hash, each.item_type, files=named, names=named)
        item = {ITEM.format(each.name): given}
        return engine.run_node(each.body, inside.enter(scope, item))

    values = run_all(frame, each, list(by_scope), run_item, each.node.concurrency)

    def gather(_: Start) -> Outcome:
        return Outcome(registry.stage([value.load(registry) for value in values], as_=each.type))

    results = merged(digest(*(value.hash for value in values)), values)
    inputs = frame.in_reach(each.outer_reads) | {"<results>": results}
    return engine.resolve(Task.of(frame, each, inputs, type=each.type), gather)
