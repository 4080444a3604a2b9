"""Read another plan's heads, but only those that its latest pass still vouches for."""

import difflib
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.registry import Head, Registry
from lazy_dagster.registry.catalog import rows_in
from lazy_dagster.runtime import checkpoints, passes
from lazy_dagster.runtime.checkpoints import Checkpoint
from lazy_dagster.runtime.halts import Address

Found = dict[str | None, ArtifactRef[Any]]
"""Values by partition."""


class ArtifactUnavailable(LookupError):
    """A step reads an artifact that is missing or out of date."""


class Stale(NamedTuple):
    """Why a partition has no current value. One being `redone` had one, and awaits another."""

    why: str
    redone: bool

    def __str__(self) -> str:
        return self.why


def current(
    registry: Registry, name: str, partitions: Sequence[str | None]
) -> tuple[Found, dict[str | None, Stale]]:
    """The heads that are current, and for those whose producer has not finished, why not.

    A partition that is in neither was never produced, or was left out by a route or a `Stop`.
    """
    heads = _heads(registry, name, partitions)
    producers: dict[tuple[str, str], list[str | None]] = {}
    for partition in partitions:
        made_by = heads[partition].provenance if partition in heads else None
        plan, _, step = name.partition("/")
        if partition not in heads or (made_by and made_by.plan):
            producer = (made_by.plan or "", made_by.step or "") if made_by else (plan, step)
            producers.setdefault(producer, []).append(partition)
    refs = {partition: head.ref for partition, head in heads.items()}
    stale: dict[str | None, Stale] = {}
    for (plan, step), made in producers.items():
        for partition, row in _latest(registry, plan, step, made).items():
            key, number, status, state, value = row
            if status == "done":
                if state != "done":
                    refs.pop(partition, None)
            elif fault := _fault(checkpoints.of_pass(registry.catalog, plan, key, number), step):
                refs.pop(partition, None)
                redone = partition in heads and status in ("open", "paused")
                stale[partition] = Stale(f"in {plan} [{key}], {fault}", redone)
            if partition in refs and value and refs[partition].hash != value:
                refs[partition] = registry.ref(value)  # It committed after the head was read.
    return refs, stale


def is_unpartitioned(registry: Registry, name: str) -> bool:
    """Whether a name has one value for all keys, or belongs to a plan that is launched so."""
    plan = name.partition("/")[0]
    return bool(registry.head(name) or passes.latest_launch(registry.catalog, plan))


def misspelling_of(registry: Registry, name: str) -> str | None:
    """The name that was probably meant, if this one has no head. Numbered names are no slips."""
    names = registry.names()
    if name in names:
        return None
    no_digits = str.maketrans("", "", "0123456789")
    others = [other for other in names if other.translate(no_digits) != name.translate(no_digits)]
    # About one letter wrong, missing or out of place, however long the name is.
    close = difflib.get_close_matches(name, others, n=1, cutoff=max(1 - 1.1 / len(name), 0.8))
    return close[0] if close else None


def _heads(
    registry: Registry, name: str, partitions: Sequence[str | None]
) -> Mapping[str | None, Head]:
    if list(partitions) == [None]:
        return {None: head} if (head := registry.head(name)) else {}
    return dict(registry.heads(name, [p for p in partitions if p]).items())


def _latest(
    registry: Registry, plan: str, step: str, partitions: list[str | None]
) -> dict[str | None, tuple[Any, ...]]:
    """For each partition that the plan has run: its latest pass, and the step's state in it."""
    by_key: dict[str | None, str | None] = {partition: partition for partition in partitions}
    if partitions == [None]:
        launch = passes.latest_launch(registry.catalog, plan)
        by_key = {launch.key: None} if launch else {}
    sql = (
        "SELECT p.key, p.pass, p.status, c.state, c.value FROM passes p "
        "LEFT JOIN checkpoints c "
        "ON c.plan = p.plan AND c.key = p.key AND c.pass = p.pass AND c.node = ? AND c.scope = '' "
        "WHERE p.plan = ? AND p.key IN ({}) "
        "AND p.pass = (SELECT max(pass) FROM passes WHERE plan = p.plan AND key = p.key)"
    )
    return {by_key[row[0]]: row for row in rows_in(registry.catalog, sql, by_key, step, plan)}


def _fault(rows: Mapping[Address, Checkpoint], step: str) -> str | None:
    """What keeps a step of an unfinished pass, or one of its ancestors, from standing."""
    waiting, seen = [step], {step}
    while waiting:
        name = waiting.pop()
        row = rows.get((name, ""))
        if row is None or row.state != "done":
            return f"{name!r} {'has not run' if row is None else 'is ' + row.state}"
        for label, hash in json.loads(row.inputs).items():
            if label.startswith("<"):
                continue
            source = rows.get((label, ""))
            if source and source.state == "done" and (source.value or "") != hash:
                return f"{name!r} is out of date, because {label!r} changed"
            if label not in seen:
                seen.add(label)
                waiting.append(label)
    return None
