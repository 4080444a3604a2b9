"""Whether a value is current: its step's last outcome, made from values that are current too.

Within a key the checkpoints say so. Across keys and plans the registry's marks do.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.journal import checkpoints, passes
from lazy_dagster.journal.checkpoints import Checkpoints
from lazy_dagster.journal.passes import IS_LATEST, PASSES, Pass
from lazy_dagster.journal.states import CheckpointState, PassState
from lazy_dagster.registry import Head, Registry
from lazy_dagster.registry.catalog import rows_in
from lazy_dagster.registry.provenance import sources
from lazy_dagster.registry.provenance.sources import Source, StaleCause

PLAN_INPUT = "<input>"
Partition = str | None
Refs = dict[Partition, ArtifactRef[Any]]


class NotCurrent(NamedTuple):
    """Why a partition has no current value. A window may leave out one that `is_gap`.

    `hash` is that of the head which was refused. One that `is_stale` waits for a restatement,
    which runs no ordinary asset.
    """

    why: str
    is_gap: bool = True
    hash: str | None = None
    is_stale: bool = False
    is_asset: bool = False

    def __str__(self) -> str:
        return self.why


Lookup = tuple[Refs, dict[Partition, NotCurrent]]
"""The current values, and why others are not. A partition that is in neither was never produced,
or was left out by a route or a `Stop`."""


def current(
    registry: Registry, name: str, partitions: Sequence[Partition], allow_stale: bool = False
) -> Lookup:
    """Look up the heads of a name as a step, dbt or the IO manager may read them."""
    heads = heads_of(registry, name, partitions)
    return judge(registry, name, partitions, heads, allow_stale=allow_stale)


def sources_of(
    name: str, partitions: Iterable[Partition], lookup: Lookup, is_all: bool = False
) -> list[Source]:
    """What a reader saw of some partitions. One that reads them all also wants those to come."""
    found, refused = lookup
    return [
        Source(name, at or "", found[at].hash)
        if at in found
        else Source(name, at or "", refused[at].hash if at in refused else None, used=False)
        for at in [*partitions, *[None] * is_all]
    ]


def unread(registry: Registry, name: str, read: Iterable[Partition]) -> list[Source]:
    """The partitions that a reader of those to come has passed over, which are not new."""
    known = {"", *read}
    return [
        Source(name, at, h.hash, False) for at, h in registry.heads(name).items() if at not in known
    ]


def explain(
    refused: Mapping[Partition, NotCurrent], missing: Iterable[Partition], advice: str
) -> str:
    """The end of a sentence that says that these partitions have no current value."""
    why = next((refused[partition] for partition in missing if partition in refused), None)
    if why and why.is_asset:
        advice = (
            "Materialise it again, remove it with `lazy-dagster rm`, or read it with allow_stale."
        )
    elif why and why.is_stale:
        advice = "Run `lazy-dagster restate`" + (
            ", or read it with allow_stale." if why.hash else ", and then that key."
        )
    return f" ({why}). {advice}" if why else f". {advice}"


def heads_of(
    registry: Registry, name: str, partitions: Sequence[Partition]
) -> dict[Partition, Head]:
    found = registry.heads(name, [partition or "" for partition in partitions])
    return {partition or None: head for partition, head in found.items()}


def set_by_hand(registry: Registry, names: Sequence[str], pass_: Pass) -> dict[str, Head]:
    """Those of a pass's heads that `publish` or `rollback` has moved since a run last did."""
    sql = "SELECT h.name FROM heads h JOIN revisions r USING (name, partition, revision) WHERE "
    sql += "r.plan IS NULL AND h.partition = ? AND h.name IN ({})"
    found = rows_in(registry.catalog, sql, names, pass_.partition)
    heads = (registry.head(name, pass_.partition or None) for (name,) in list(found))
    own = (None, pass_.launched_at)  # An unpartitioned head belongs to the launch that made it.
    return {head.name: head for head in heads if head and head.provenance.order in own}


def judge(
    registry: Registry,
    name: str,
    partitions: Sequence[Partition],
    heads: Mapping[Partition, Head],
    as_of: float = math.inf,
    allow_stale: bool = False,
) -> Lookup:
    """Sort `heads` by what is on record of them and their producers, now or at an earlier time."""
    refs, refused = _by_producers(registry, name, partitions, heads, as_of)
    for at, mark in sources.marks(registry.catalog, name, [p or "" for p in partitions]).items():
        partition = at or None
        if mark.cause is StaleCause.CORRECTED and mark.since <= as_of:
            refs.pop(partition, None)
            head = heads.get(partition)
            if allow_stale:
                refused.pop(partition, None)
                refs |= {partition: head.ref} if head else {}
            elif partition not in refused:
                is_asset = bool(head and head.provenance.step and not head.provenance.plan)
                why, hash = f"it is stale: {mark.why}", head.hash if head else None
                refused[partition] = NotCurrent(why, False, hash, True, is_asset)
            elif not refused[partition].is_gap:
                refused[partition] = refused[partition]._replace(is_stale=True)
    return refs, refused


def _by_producers(
    registry: Registry,
    name: str,
    partitions: Sequence[Partition],
    heads: Mapping[Partition, Head],
    as_of: float,
) -> Lookup:
    refs: Refs = {}
    refused: dict[Partition, NotCurrent] = {}
    producers: dict[tuple[str, str], list[Partition]] = {}
    for partition in partitions:
        plan, _, step = name.partition("/")
        if head := heads.get(partition):
            if head.provenance.outdated:
                refused[partition] = NotCurrent(head.provenance.outdated, hash=head.hash)
                continue
            refs[partition] = head.ref
            plan, step = head.provenance.plan or "", head.provenance.step or ""
        if plan:
            producers.setdefault((plan, step), []).append(partition)
    for (plan, step), made in producers.items():
        for pass_, state, value in _last_outcomes(registry, plan, step, made, as_of):
            partition = None if made == [None] else pass_.key
            head = heads.get(partition)
            if pass_.status is not PassState.DONE:
                rows = _outcomes(registry, pass_, step, head is not None, as_of)
                if why := why_not_current(pass_, rows, [step], as_of):
                    goes_on = pass_.status in (PassState.OPEN, PassState.PAUSED)
                    # Were a day that awaits a correction a gap, a running total would start anew.
                    is_stale = pass_.status is PassState.FAILED and (
                        bool(pass_.restating) or checkpoints.met_stale(registry, pass_)
                    )
                    is_gap = not (is_stale or (goes_on and head))
                    why = f"in {plan} [{pass_.key}], {why}"
                    refused[partition] = NotCurrent(
                        why, is_gap, head.hash if head else None, is_stale
                    )
                    refs.pop(partition, None)
                elif row := rows.get((step, "")):
                    value = row.value
            elif state != CheckpointState.DONE and (pass_.ended_at or 0) <= as_of:
                refs.pop(partition, None)
            moved = partition in refs and refs[partition].hash != value and as_of == math.inf
            if moved and (head := registry.head(name, partition)):
                refs[partition] = head.ref  # The step may have committed since the head was read.
    return refs, refused


def not_current(registry: Registry, pass_: Pass, steps: Iterable[str]) -> dict[str, str]:
    """Why each of these steps of an unfinished pass has no current value, if it has none."""
    rows = checkpoints.of_pass(registry, pass_, top_level=True)
    found = {}
    for step in steps:
        is_reached = pass_.partition or (step, "") in rows
        known = rows if is_reached else _outcomes(registry, pass_, step, True, math.inf)
        if why := why_not_current(pass_, known, [step]):
            found[step] = why
    return found


def why_not_current(
    pass_: Pass, rows: Checkpoints, nodes: Iterable[str], as_of: float = math.inf
) -> str | None:
    """What is wrong with one of these nodes or their ancestors, going by the record alone."""
    waiting = list(nodes)
    seen = set(waiting)
    while waiting:
        name = waiting.pop()
        if (row := rows.get((name, ""))) is None:
            return f"{name!r} has not run"
        if row.finished_at > as_of:
            continue
        if not row.is_done:
            return f"{name!r} is {row.state}"
        for label, hash in row.inputs.items():
            now = pass_.input if label == PLAN_INPUT else hash
            if (source := rows.get((label, ""))) and source.is_done and source.finished_at <= as_of:
                now = source.value or ""
            if now != hash:
                return f"{name!r} is out of date, because {label!r} changed"
            if label not in seen and not label.startswith("<"):
                seen.add(label)
                waiting.append(label)
    return None


def mark_outdated(registry: Registry, name: str, why: str, order: float) -> None:
    """Have an unpartitioned head refused until it is published again. SQL still sees it.

    A head that was published with a greater `order` stays as it is.
    """
    with registry.catalog.write() as tx:
        if head := registry.revisions.one(tx, name, None):
            marked = replace(head.provenance, outdated=why, order=order)
            registry.commit(tx, head.ref, name, provenance=marked, sources=None)


def _outcomes(
    registry: Registry, pass_: Pass, step: str, has_head: bool, as_of: float
) -> Checkpoints:
    """The last outcomes of a pass's nodes.

    A launch copies no checkpoints from the one before, as a pass does: a yes or an effect counts
    for one key. Until it has ended, the nodes that it has not come to have their earlier outcomes.
    """
    rows = checkpoints.of_pass(registry, pass_, top_level=True)
    if pass_.partition or not has_head:
        return rows
    halted: set[str] = set()
    while not ((step, "") in rows or pass_.status.has_ended):
        earlier = passes.launch_before(registry, pass_.plan, pass_.launched_at, as_of)
        if earlier is None:
            break
        # A node whose items or rounds have halted has no checkpoint of its own.
        halted |= checkpoints.halted_owners(registry, pass_)
        pass_ = earlier
        older = checkpoints.of_pass(registry, pass_, top_level=True)
        rows = {at: row for at, row in older.items() if row.owner not in halted} | rows
    return rows


def _last_outcomes(
    registry: Registry, plan: str, step: str, partitions: list[Partition], as_of: float
) -> list[tuple[Pass, str | None, str | None]]:
    """For each partition that the plan has run: its pass, and the step's state and value in it."""
    keys = partitions
    if partitions == [None]:
        launch = passes.latest(registry, plan, None, as_of)
        keys = [launch.key] if launch else []
    sql = (
        f"SELECT state, value, p.* FROM (SELECT {PASSES.columns} FROM passes WHERE {IS_LATEST}) p "
        "LEFT JOIN checkpoints c ON c.plan = p.plan AND c.key = p.key AND c.pass = p.pass "
        "AND node = ? AND scope = '' WHERE p.plan = ? AND p.key IN ({})"
    )
    rows = rows_in(registry.catalog, sql, keys, as_of, step, plan)
    return [(PASSES.decode(registry, row[2:]), row[0], row[1]) for row in rows]
