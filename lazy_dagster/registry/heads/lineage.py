"""Which revisions were made from which, worked out from the hashes in their provenance."""

from collections import defaultdict
from functools import partial
from typing import NamedTuple

from lazy_dagster.registry.catalog import Reader, Row, rows_in
from lazy_dagster.registry.heads.revisions import Revision
from lazy_dagster.registry.heads.store import Heads

_PATTERNS_PER_QUERY = 100


class Edge(NamedTuple):
    """`target` read `hash` as its input `label`. `source` is None if no name ever had that value.

    `depth` is 1 for the edges next to where the walk began.
    """

    source: Revision | None
    target: Revision
    label: str
    hash: str
    depth: int


def walk(
    db: Reader, heads: Heads, start: Revision, downstream: bool, depth: int | None
) -> list[Edge]:
    """The edges that lead to `start`, or away from it, nearest first."""
    edges: list[Edge] = []
    seen, frontier, level = {_identity(start)}, [start], 1
    while frontier and (depth is None or level <= depth):
        if downstream:
            sources = {_identity(revision) for revision in frontier}
            candidates = _inputs(db, heads, _readers(db, heads, frontier), level)
            found = [e for e in candidates if e.source and _identity(e.source) in sources]
        else:
            found = _inputs(db, heads, frontier, level)
        edges += found
        ends = [edge.target if downstream else edge.source for edge in found]
        fresh = {_identity(end): end for end in ends if end and _identity(end) not in seen}
        seen.update(fresh)
        frontier, level = list(fresh.values()), level + 1
    return edges


def _inputs(db: Reader, heads: Heads, targets: list[Revision], level: int) -> list[Edge]:
    holders = defaultdict(list)
    for digest, *holder in rows_in(
        db,
        "SELECT hash, name, partition, revision, plan, step, key, created_at FROM revisions "
        "WHERE hash IN ({})",
        [digest for target in targets for digest in target.provenance.inputs.values()],
    ):
        holders[digest].append(tuple(holder))
    edges = []
    for target in targets:
        for label, digest in target.provenance.inputs.items():
            others = [holder for holder in holders[digest] if holder[:3] != _identity(target)]
            source = None
            if others:
                name, partition, revision, *_ = max(others, key=partial(_likelihood, target, label))
                [source] = heads.history(db, name, partition, revision=revision)
            edges.append(Edge(source, target, label, digest, level))
    return edges


def _likelihood(target: Revision, label: str, holder: Row) -> tuple[float, ...]:
    """Many heads can hold one value, so rank them by how well they fit what `target` recorded."""
    name, partition, _, plan, step, key, created_at = holder
    made = target.provenance
    same_plan = plan is not None and plan == made.plan
    # Labels are a step's name, an artifact's <name>, or <name partition> for another partition's.
    spelt = label.removeprefix("<").removesuffix(">")
    earlier = created_at <= target.created_at.timestamp()
    return (
        spelt in (name, f"{name} {partition}") or (same_plan and label == step),
        same_plan and key == made.key,
        partition == (target.partition or ""),
        earlier,
        created_at if earlier else -created_at,
    )


def _readers(db: Reader, heads: Heads, sources: list[Revision]) -> list[Revision]:
    patterns = sorted({f'%"{source.hash}"%' for source in sources})
    readers: dict[Row, Revision] = {}
    for start in range(0, len(patterns), _PATTERNS_PER_QUERY):
        batch = patterns[start : start + _PATTERNS_PER_QUERY]
        found = heads.where(db, " OR ".join(["r.inputs LIKE ?"] * len(batch)), *batch)
        readers.update((_identity(reader), reader) for reader in found)
    return list(readers.values())


def _identity(revision: Revision) -> Row:
    return revision.name, revision.partition or "", revision.revision
