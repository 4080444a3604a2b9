"""For the migration from format 1, whose heads name their sources only in the labels of inputs."""

import json
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from typing import Any

from lazy_dagster.registry.catalog import Transaction
from lazy_dagster.registry.provenance import sources
from lazy_dagster.registry.provenance.sources import At, Source

_HEADS = """SELECT name, partition, hash, plan, step, key, inputs, key_order FROM heads h
    JOIN revisions r USING (name, partition, revision) ORDER BY h.created_at"""
_INSIDE_HEADS = """SELECT plan, key, pass, owner, node, scope, inputs FROM checkpoints c
    WHERE (scope <> '' OR node <> owner) AND state = 'done'
    AND (inputs LIKE '%"<%' OR node LIKE '%.choice')
    AND pass = (SELECT max(pass) FROM passes WHERE plan = c.plan AND key = c.key)
    ORDER BY finished_at"""
_CHECKPOINT = "plan = ? AND key = ? AND pass = ? AND node = ? AND scope = ?"


def link_heads(tx: Transaction) -> None:
    """Give each head its sources, and so mark those that a correction has already outdated."""
    heads = tx.rows(_HEADS)
    heads = [row for row in heads if not row[0].startswith("@ops/")]  # They belong to one run.
    present = {(row[0], row[1]) for row in heads}
    names = {name for name, _ in present}
    steps = {row[:2]: row[2] for row in tx.rows("SELECT plan, step, name FROM producers")}
    inside = _read_inside(tx, names, present)
    for name, partition, hash, plan, step, key, inputs, order in heads:
        # A head with inputs but no step and no key was made by dbt, or rolled back by hand.
        is_mart = not (step or key or partition) and order is not None
        if not (step or (inputs and is_mart)):
            continue
        labelled = inside.get((plan, key, step), {}) | json.loads(inputs or "{}")
        found = list(_named_in(labelled, partition, names, present))
        if is_mart:
            found += [Source(n, "", None, False) for n in {s.name for s in found if s.partition}]
        found += [
            Source(steps[plan, label], partition, used, is_sibling=label in (inputs or ""))
            for label, used in labelled.items()
            if (plan, label) in steps
        ]
        sources.record(tx, (name, partition), hash, hash, found)


def _read_inside(
    tx: Transaction, names: Container[str], present: Container[At]
) -> dict[tuple[str, ...], dict[str, str]]:
    """By plan, key and always-run node: what its choice and the nodes inside it have read.

    A step that has run a plan inside itself gets that plan's reads as inputs of its checkpoint.
    """
    inside: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    hosts: dict[tuple[Any, ...], dict[str, str | None]] = defaultdict(dict)
    for plan, key, number, owner, node, scope, inputs in tx.stream(_INSIDE_HEADS):
        is_choice = node.endswith(".choice") and not scope
        read = {at: hash for at, hash in json.loads(inputs).items() if is_choice or at[0] == "<"}
        inside[plan, key, owner] |= read
        around, is_in_step, rest = scope.partition('("')
        for source in _named_in(read, key, names, present) if is_in_step else ():
            host = (plan, key, number, rest.partition('"')[0], around)
            hosts[host][f"<read inside> {json.dumps([*source[:2], False])}"] = source.hash
    for host, labels in hosts.items():
        for (inputs,) in tx.rows(f"SELECT inputs FROM checkpoints WHERE {_CHECKPOINT}", host):
            merged = json.dumps(json.loads(inputs) | labels)
            tx.execute(f"UPDATE checkpoints SET inputs = ? WHERE {_CHECKPOINT}", (merged, *host))
    return inside


def _named_in(
    inputs: Mapping[str, str], partition: str, names: Container[str], present: Container[At]
) -> Iterator[Source]:
    """A label is `<name>` or `<name partition>`, and either part may have spaces."""
    for label, hash in inputs.items():
        words = label[1:-1].split(" ") if label.startswith("<") and hash != "unavailable" else []
        for count in range(len(words), 0, -1):
            if (name := " ".join(words[:count])) in names:
                at = " ".join(words[count:]) or (partition if (name, partition) in present else "")
                if (name, at) in present:
                    yield Source(name, at, hash)
                break
