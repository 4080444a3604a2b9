"""For the migration from format 1, whose heads name their sources only in the labels of inputs."""

import json
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping

from lazy_dagster.registry.catalog import Transaction
from lazy_dagster.registry.provenance import sources
from lazy_dagster.registry.provenance.sources import At, Source

_HEADS = """SELECT name, partition, hash, plan, step, key, inputs, key_order FROM heads h
    JOIN revisions r USING (name, partition, revision) ORDER BY h.created_at"""
_INSIDE_HEADS = """SELECT plan, key, owner, inputs FROM checkpoints c
    WHERE scope <> '' AND state = 'done' AND inputs LIKE '%"<%/%'
    AND pass = (SELECT max(pass) FROM passes WHERE plan = c.plan AND key = c.key)"""


def link_heads(tx: Transaction) -> None:
    """Give each head its sources, and so mark those that a correction has already outdated."""
    heads = tx.rows(_HEADS)
    heads = [row for row in heads if not row[0].startswith("@ops/")]  # They belong to one run.
    present = {(row[0], row[1]) for row in heads}
    names = {name for name, _ in present}
    steps = {row[:2]: row[2] for row in tx.rows("SELECT plan, step, name FROM producers")}
    inside: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for *node, inputs in tx.stream(_INSIDE_HEADS):
        inside[tuple(node)] |= json.loads(inputs)
    for name, partition, hash, plan, step, key, inputs, order in heads:
        # A head with inputs but no step and no key was made by dbt, or rolled back by hand.
        is_mart = not (step or key or partition) and order is not None
        if not (inputs and (step or is_mart)):
            continue
        labelled = inside.get((plan, key, step), {}) | json.loads(inputs)
        found = list(_named_in(labelled, partition, names, present))
        if is_mart:
            found += [Source(n, "", None, False) for n in {s.name for s in found if s.partition}]
        found += [
            Source(steps[plan, label], partition, used, is_sibling=True)
            for label, used in labelled.items()
            if (plan, label) in steps
        ]
        sources.record(tx, (name, partition), hash, hash, found)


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
