"""The last outcome of each node in a pass, with what it was made from."""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from lazy_dagster.journal import passes
from lazy_dagster.journal.passes import IS_LATEST, OF_PASS, Pass
from lazy_dagster.journal.reasons import Cause
from lazy_dagster.journal.states import CheckpointState, PassState
from lazy_dagster.journal.tables import (
    JSON,
    NOTE,
    SEALED_JSON,
    Codec,
    Source,
    Table,
    Writer,
    marks,
    stored_as,
)

Address = tuple[str, str]
"""A node's name and its scope."""
Files = Mapping[str, list[str]]
"""For the absolute path of each file that was read: the hash of its content, and its stamp."""
NO_FILES: Files = {}
_MOST_RECALLED = 20
UNAVAILABLE = "unavailable"
"""Recorded in place of the hash of an artifact that could not be read."""


@dataclass(frozen=True)
class CheckReport:
    """The verdict of one check on one value."""

    name: str
    blocking: bool
    passed: bool
    message: str = ""
    count: int | None = None
    sample: Sequence[Mapping[str, Any]] = ()

    def __str__(self) -> str:
        verdict = "passed" if self.passed else "failed"
        return f"check {self.name!r} {verdict}{self.message and ': '}{self.message}"


class Checkpoint(NamedTuple):
    """`inputs` maps a label to a hash, and `token` tells one commit from another.

    `memo` finds the value of a pure step under any key. One marked `redo` comes from the pass
    before: it is still the node's last outcome, but this pass has to run the node again.
    """

    node: str
    scope: str
    owner: str
    state: CheckpointState
    value: str | None
    code: str
    inputs: Mapping[str, str]
    files: Files
    checks: tuple[CheckReport, ...]
    note: str
    cause: Cause | None
    token: str
    run_id: str | None
    finished_at: float
    seconds: float
    metadata: Mapping[str, Any] = {}
    memo: str | None = None
    redo: bool = False

    @property
    def address(self) -> Address:
        return self.node, self.scope

    @property
    def is_done(self) -> bool:
        return self.state is CheckpointState.DONE


Checkpoints = dict[Address, Checkpoint]
FILES = JSON._replace(null={})
CHECKPOINTS = Table(
    "checkpoints",
    Checkpoint,
    state=stored_as(CheckpointState),
    inputs=JSON,
    files=FILES,
    checks=Codec(
        lambda db, reports: db.seal(json.dumps([asdict(report) for report in reports])),
        lambda db, text: tuple(CheckReport(**fields) for fields in json.loads(db.unseal(text))),
        null=(),
    ),
    note=NOTE._replace(null=""),
    metadata=SEALED_JSON,
    cause=stored_as(Cause),
    redo=stored_as(bool, int),
)
OUTSIDE_STEPS = """scope NOT LIKE '%("%","%")%'"""
AT = f"{OF_PASS} AND node = ? AND scope = ?"


def of_pass(db: Source, pass_: Pass, *, top_level: bool = False) -> Checkpoints:
    """Every checkpoint of a pass, or only those outside any item, round or step."""
    where = f"{OF_PASS} AND scope = ''" if top_level else OF_PASS
    return {row.address: row for row in CHECKPOINTS.select(db, where, *pass_.id)}


def halted_owners(db: Source, pass_: Pass) -> set[str]:
    """The always-run nodes in which something has ended without a value."""
    sql = f"SELECT DISTINCT owner FROM checkpoints WHERE {OF_PASS} AND state <> ?"
    return {owner for (owner,) in db.catalog.rows(sql, (*pass_.id, CheckpointState.DONE))}


def owners(db: Source, pass_: Pass) -> set[str]:
    """The always-run nodes that the key has reached."""
    sql = f"SELECT DISTINCT owner FROM checkpoints WHERE {OF_PASS}"
    return {owner for (owner,) in db.catalog.rows(sql, pass_.id)}


def met_stale(db: Source, pass_: Pass) -> bool:
    """Whether a step has failed because a value that it reads was stale."""
    return bool(CHECKPOINTS.first(db, f"{OF_PASS} AND cause = ?", *pass_.id, Cause.STALE_SOURCE))


def codes(db: Source, plan: str) -> dict[str, tuple[bool, set[tuple[str, str]]]]:
    """By partition: whether it has once run to its end, and the code that made each outcome.

    An unpartitioned plan has those of its newest launch.
    """
    launch = passes.latest(db, plan, None)
    sql = f"""SELECT DISTINCT partition, status, reason, restating, node, code FROM checkpoints
        JOIN (SELECT plan, key, pass, partition, status, reason, restating FROM passes
            WHERE plan = ? AND (partition <> '' OR key = ?) AND {IS_LATEST}) p
        USING (plan, key, pass) WHERE state IN ('done', 'stopped') AND {OUTSIDE_STEPS}"""
    found: dict[str, tuple[bool, set[tuple[str, str]]]] = {}
    rows = db.catalog.rows(sql, (plan, launch.key if launch else "", math.inf))
    for partition, status, reason, restating, node, code in rows:
        is_finished = not reason and status == (PassState.OPEN if restating else PassState.DONE)
        found.setdefault(partition, (is_finished, set()))[1].add((node, code.partition("+")[0]))
    return found


def value_in_last_launch(db: Source, pass_: Pass, node: str) -> str | None:
    """A node's value in the newest earlier launch that made one and ran to its end."""
    sql = """SELECT value FROM passes p JOIN checkpoints c USING (plan, key, pass)
        WHERE plan = ? AND partition = '' AND launched_at < ? AND key <> ? AND status = ?
        AND reason IS NULL AND node = ? AND scope = '' AND value IS NOT NULL
        ORDER BY launched_at DESC, pass DESC LIMIT 1"""
    params = (pass_.plan, pass_.launched_at or math.inf, pass_.key, PassState.DONE, node)
    return next((value for (value,) in db.catalog.rows(sql, params)), None)


def remembered(db: Source, memo: str) -> list[Checkpoint]:
    """The last runs of a pure step on the same inputs and code, under any key, newest first."""
    return CHECKPOINTS.select(
        db, f"memo = ? ORDER BY finished_at DESC LIMIT {_MOST_RECALLED}", memo
    )


def carry_over(tx: Writer, old: Pass, unselected: Collection[str]) -> None:
    """Copy a pass's checkpoints into the next, marking all but those of `unselected` as `redo`."""
    copied = ", ".join(["plan", "key", *Checkpoint._fields[:-2]])
    names = list(unselected) or [""]
    tx.catalog.execute(
        f"INSERT INTO checkpoints ({copied}, pass, redo) SELECT {copied}, pass + 1, "
        f"CASE WHEN owner IN ({marks(names)}) THEN redo ELSE 1 END "
        f"FROM checkpoints WHERE {OF_PASS}",
        (*names, *old.id),
    )
    if not old.status.has_ended:
        drop_leftovers(tx, old)


def drop_leftovers(tx: Writer, pass_: Pass) -> None:
    """Delete what a pass took over to run again, and never came to."""
    CHECKPOINTS.delete(tx, f"{OF_PASS} AND redo = 1", *pass_.id)
