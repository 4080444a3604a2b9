"""Whether a value is current: its step's last outcome, made from values that are current too."""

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

PLAN_INPUT = "<input>"
Partition = str | None
Refs = dict[Partition, ArtifactRef[Any]]


class NotCurrent(NamedTuple):
    """Why a partition has no current value. One that is `being_redone` had one, and awaits one."""

    why: str
    being_redone: bool = False

    def __str__(self) -> str:
        return self.why


Lookup = tuple[Refs, dict[Partition, NotCurrent]]
"""The current values, and why others are not. A partition that is in neither was never produced,
or was left out by a route or a `Stop`."""


def current(registry: Registry, name: str, partitions: Sequence[Partition]) -> Lookup:
    """Look up the heads of a name as a step, dbt or the IO manager may read them."""
    return judge(registry, name, partitions, heads_of(registry, name, partitions))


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
) -> Lookup:
    """Sort `heads` by what the journal says of their producers, now or at an earlier time."""
    refs: Refs = {}
    refused: dict[Partition, NotCurrent] = {}
    producers: dict[tuple[str, str], list[Partition]] = {}
    for partition in partitions:
        plan, _, step = name.partition("/")
        if head := heads.get(partition):
            if head.provenance.outdated:
                refused[partition] = NotCurrent(head.provenance.outdated)
                continue
            refs[partition] = head.ref
            plan, step = head.provenance.plan or "", head.provenance.step or ""
        if plan:
            producers.setdefault((plan, step), []).append(partition)
    for (plan, step), made in producers.items():
        for pass_, state, value in _last_outcomes(registry, plan, step, made, as_of):
            partition = None if made == [None] else pass_.key
            if pass_.status is not PassState.DONE:
                rows = _outcomes(registry, pass_, step, heads.get(partition), as_of)
                if why := why_not_current(pass_, rows, [step], as_of):
                    goes_on = pass_.status in (PassState.OPEN, PassState.PAUSED)
                    why = f"in {plan} [{pass_.key}], {why}"
                    refused[partition] = NotCurrent(why, goes_on and partition in heads)
                    refs.pop(partition, None)
                elif row := rows.get((step, "")):
                    value = row.value
            elif state != CheckpointState.DONE and (pass_.ended_at or 0) <= as_of:
                refs.pop(partition, None)
            moved = partition in refs and refs[partition].hash != value and as_of == math.inf
            if moved and (head := registry.head(name, partition)):
                refs[partition] = head.ref  # The step may have committed since the head was read.
    return refs, refused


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
            registry.commit(tx, head.ref, name, provenance=marked)


def _outcomes(
    registry: Registry, pass_: Pass, step: str, head: Head | None, as_of: float
) -> Checkpoints:
    """The last outcomes of a pass's nodes.

    A launch copies no checkpoints from the one before, as a pass does: a yes or an effect counts
    for one key. Until it has ended, the nodes that it has not come to have their earlier outcomes.
    """
    rows = checkpoints.of_pass(registry, pass_, top_level=True)
    if pass_.partition or head is None:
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
