"""The numbered passes of each key, and the launches that have worked in them."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence, Set
from datetime import date, datetime
from typing import Any, NamedTuple

from lazy_dagster.journal.states import PassState, Restating
from lazy_dagster.journal.tables import JSON, NOTE, SEALED_JSON, Source, Table, Writer, stored_as
from lazy_dagster.registry import Registry
from lazy_dagster.registry.catalog import rows_in

Key = str | date | None
MAX_KEY_LENGTH = 1000
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class LaunchResources(NamedTuple):
    """Who gave a key its resources, and hashes of their settings: of all, and of its effects'."""

    origin: str
    of_plan: str
    of_effects: str


class StoredConfig(NamedTuple):
    """A step's run config as it was given, with `***` for each secret."""

    data: Mapping[str, Any]
    lacks_secrets: bool


class Pass(NamedTuple):
    """One pass of a key. `partition` is the key again, or empty for an unpartitioned launch.

    `wanted` lists the nodes that its runs selected, or is `None` for all of them. `code` is a hash
    of the plan of the last run that worked in it. `period` is what the key means, in one spelling.
    `asked_by` gives, for each node, the id of the last run that selected it and whether that run
    had config of its own. A launch `has_failed` if a run of it has failed or died, or if it has
    adopted the record of one that had. One that `restate` opened is `restating` until it ends.
    `not_current` says, as of its last run, why steps that have a head have no current value.
    `config` has the run config that its steps were given.
    """

    plan: str
    key: str
    number: int
    partition: str
    status: PassState = PassState.OPEN
    reason: str | None = None
    input: str | None = None
    wanted: list[str] | None = None
    calendar: str | None = None
    batch: str | None = None
    run_id: str | None = None
    launched_at: float = 0.0
    opened_at: float = 0.0
    ended_at: float | None = None
    code: str | None = None
    period: str | None = None
    asked_by: Mapping[str, Sequence[Any]] | None = None
    resources: LaunchResources | None = None
    has_failed: bool = False
    restating: Restating | None = None
    not_current: Mapping[str, str] | None = None
    config: Mapping[str, StoredConfig] = {}

    @property
    def id(self) -> tuple[str, str, int]:
        return self.plan, self.key, self.number

    @property
    def ended_early(self) -> bool:
        """Whether it was stopped or rejected."""
        return self.status.has_ended and self.reason is not None


PASSES = Table(
    "passes",
    Pass,
    {"number": "pass"},
    status=stored_as(PassState),
    reason=NOTE,
    wanted=JSON,
    asked_by=JSON,
    resources=JSON._replace(decode=lambda _, text: LaunchResources(*json.loads(text))),
    has_failed=stored_as(bool, int),
    restating=stored_as(Restating),
    not_current=JSON,
    config=SEALED_JSON._replace(
        decode=lambda db, text: {
            n: StoredConfig(*c) for n, c in SEALED_JSON.decode(db, text).items()
        }
    ),
)
OF_PASS = "plan = ? AND key = ? AND pass = ?"
IS_LATEST = (
    "pass = (SELECT max(pass) FROM passes later "
    "WHERE later.plan = passes.plan AND later.key = passes.key AND later.opened_at <= ?)"
)


def key_text(key: str | date) -> str:
    """A key as it is stored."""
    if isinstance(key, datetime):
        # Its text would be a second key for the day, with effects of its own.
        raise ValueError(
            f"a key is a date or text: not {key!r}. Pass its .date(), or text for an hour."
        )
    text = key.isoformat() if type(key) is date else key
    if not isinstance(text, str) or not 0 < len(text) <= MAX_KEY_LENGTH or _UNSTORABLE.search(text):
        raise ValueError(
            f"a key is a date, or text of 1 to {MAX_KEY_LENGTH} characters: not {key!r:.80}"
        )
    if text != text.strip():
        raise ValueError(f"the key {text!r} would not be the key {text.strip()!r}. Strip it.")
    return str.__str__(text)


def latest(db: Source, plan: str, key: Key, as_of: float = math.inf) -> Pass | None:
    """The current pass of a key, or without one that of the newest unpartitioned launch."""
    if key is None or key == "":
        return launch_before(db, plan, math.inf, as_of)
    where = "plan = ? AND key = ? AND opened_at <= ? ORDER BY pass DESC"
    return PASSES.first(db, where, plan, key_text(key), as_of)


def launch_before(db: Source, plan: str, launched_at: float, as_of: float) -> Pass | None:
    """The current pass of the newest unpartitioned launch that is older than that."""
    where = "plan = ? AND partition = '' AND launched_at < ? AND opened_at <= ?"
    return PASSES.first(
        db, f"{where} ORDER BY launched_at DESC, pass DESC", plan, launched_at, as_of
    )


def last_finished_launch(db: Source, plan: str, besides: str) -> float:
    """When the newest unpartitioned launch that ran to its end was launched, or 0."""
    where = "plan = ? AND partition = '' AND status = ? AND reason IS NULL AND key <> ?"
    where += " ORDER BY launched_at DESC"
    found = PASSES.first(db, where, plan, PassState.DONE, besides)
    return found.launched_at if found else 0.0


def mark_failed(tx: Writer, plan: str, key: str) -> None:
    PASSES.update(tx, "plan = ? AND key = ? AND partition = ''", plan, key, has_failed=True)


def other_spelling(db: Source, plan: str, key: str, period: str, spellings: Set[str]) -> str | None:
    """A key that the plan has run and that means the same. A pass of format 1 has no period."""
    # For any column that `passes_by_period` lacks, SQLite would read every pass of the plan.
    sql = "SELECT key FROM passes WHERE plan = ? AND period = ? AND key <> ? LIMIT 1"
    for (same,) in db.catalog.rows(sql, (plan, period, key)):
        return str(same)
    return next(iter(of_keys(db, plan, spellings - {key})), None)


def numbered(db: Source, plan: str, key: str, number: int) -> Pass | None:
    return PASSES.first(db, OF_PASS, plan, key, number)


def of_keys(db: Source, plan: str, keys: Iterable[str]) -> dict[str, Pass]:
    """The current pass of each of these keys that has one."""
    found = PASSES.select_in(
        db, f"plan = ? AND {IS_LATEST} AND key IN ({{}})", keys, plan, math.inf
    )
    return {pass_.key: pass_ for pass_ in found}


def of_plan(db: Source, plan: str, status: PassState | None = None) -> list[Pass]:
    """The current pass of each key, or of those with this status. The oldest key is first."""
    where = f"plan = ? AND status = coalesce(?, status) AND {IS_LATEST} ORDER BY launched_at, key"
    return PASSES.select(db, where, plan, status, math.inf)


def of_last_partitions(db: Source, plan: str, count: int) -> list[Pass]:
    """The current passes of the greatest partition keys, in key order."""
    where = f"plan = ? AND partition <> '' AND {IS_LATEST} ORDER BY key DESC LIMIT ?"
    return PASSES.select(db, where, plan, math.inf, count)[::-1]


def keys_between(db: Source, plan: str, low: str, high: str) -> list[str]:
    """The keys that sort strictly between two texts, oldest first."""
    where = "plan = ? AND key > ? AND key < ? AND pass = 1 ORDER BY opened_at"
    return [pass_.key for pass_ in PASSES.select(db, where, plan, low, high)]


def has_run(db: Source, plan: str) -> bool:
    return PASSES.first(db, "plan = ?", plan) is not None


def plans(db: Source) -> list[str]:
    return [name for (name,) in db.catalog.rows("SELECT DISTINCT plan FROM passes")]


def last_calendar(db: Source, plan: str) -> str | None:
    """The name of the calendar that the plan was last run with, if it was ever given one."""
    found = PASSES.first(db, "plan = ? AND calendar IS NOT NULL ORDER BY opened_at DESC", plan)
    return found and found.calendar


def keys_of_launches(db: Source, plan: str, launches: Iterable[str]) -> set[str]:
    """The keys that any of these launches has started on."""
    sql = "SELECT key FROM launches WHERE plan = ? AND launch IN ({})"
    return {key for (key,) in rows_in(db.catalog, sql, launches, plan)}


def copy_into(registry: Registry, pass_: Pass) -> Pass:
    """Give a replay's scratch registry an open copy of a pass, without its checkpoints."""
    copy = pass_._replace(status=PassState.OPEN, reason=None, ended_at=None)
    with Writer(registry, durable=False) as tx:
        PASSES.insert(tx, copy)
    return copy
