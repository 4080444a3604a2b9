"""Whether a run joins the current pass of a key or opens the next one."""

import time
from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.journal import checkpoints, freshness, passes
from lazy_dagster.journal.checkpoints import Checkpoints
from lazy_dagster.journal.passes import OF_PASS, PASSES, LaunchResources, Pass, StoredConfig
from lazy_dagster.journal.record import PassRecord, Superseded
from lazy_dagster.journal.states import PassState, Restating
from lazy_dagster.journal.tables import Source, Writer
from lazy_dagster.registry import Registry, Staged

Mode = Literal["auto", "resume", "fresh"]
Product = Staged | ArtifactRef[Any]
"""A value that is ready to be committed, or is stored already."""


def ref_of(product: Product) -> ArtifactRef[Any]:
    return product.ref if isinstance(product, Staged) else product


class RequestedKey(NamedTuple):
    """A key that is asked for. It is refused if the plan has run its `period` under another key."""

    key: str
    partition: str
    launch: str | None = None
    input: Product | None = None
    period: str | None = None
    spellings: Set[str] = frozenset()
    has_config: bool = False


@dataclass(frozen=True)
class Opening:
    """The terms on which one request works in the passes of its keys."""

    plan: str
    mode: Mode
    selected: Collection[str]
    unselected: Collection[str]
    needs_input: bool
    code: str
    calendar: str | None
    batch: str | None
    run_id: str | None
    resources: LaunchResources | None
    config: Mapping[str, StoredConfig | None]
    restating: Restating | None = None

    def check(self, db: Source, asked: RequestedKey, current: Pass | None) -> str | None:
        """Raise `ValueError` if the key cannot be run. Gives the hash of the input to run it on."""
        where = f"{self.plan} [{asked.key}]"
        meaning = (asked.key, asked.period or "", asked.spellings)
        if (
            asked.period
            and not current
            and (known := passes.other_spelling(db, self.plan, *meaning))
        ):
            raise respelled(self.plan, asked.key, known)
        given = ref_of(asked.input).hash if asked.input else current and current.input
        if self.needs_input and given is None:
            raise ValueError(f"{where}: this plan needs an input. Pass input=.")
        if current and given != current.input and self._must_join(db, asked):
            raise ValueError(
                f"{where}: pass {current.number} has another input. "
                'Leave input= out to resume it, or use mode="auto" to open a new pass.'
            )
        return given

    def choose(self, registry: Registry, asked: RequestedKey) -> PassRecord:
        """The pass to work in, as it will be once it is opened. This writes nothing."""
        current = passes.latest(registry, self.plan, asked.key)
        given = self.check(registry, asked._replace(period=None), current)
        rows = checkpoints.of_pass(registry, current) if current else {}
        if current and given == current.input and self._joins(registry, asked, current, rows):
            current = current._replace(
                restating=self._restating(current), config=self._config(current, joins=True)
            )
            return PassRecord(registry, current, rows, partial(self._join, asked, current))
        unfinished = current if current and not current.status.has_ended else None
        new = Pass(
            self.plan,
            asked.key,
            number=current.number + 1 if current else 1,
            partition=current.partition if current else asked.partition,
            input=given,
            calendar=self.calendar,
            batch=self.batch,
            run_id=self.run_id,
            code=self.code,
            period=asked.period,
            resources=self._resources(current if self.restating else unfinished),
            has_failed=bool(unfinished and unfinished.has_failed),
            restating=self.restating,
            config=self._config(current, joins=False),
        )
        for address, row in rows.items():
            if row.owner not in self._kept:
                rows[address] = row._replace(redo=True)
        return PassRecord(registry, new, rows, partial(self._insert, asked, new), is_new=True)

    @property
    def _kept(self) -> Collection[str]:
        """The nodes that a new pass does not have to run again. A restatement forces none."""
        return {*self.selected, *self.unselected} if self.restating else self.unselected

    def _must_join(self, db: Source, asked: RequestedKey) -> bool:
        """A launch opens one pass of a key. Its other ops and its retries join that."""
        return self.mode == "resume" or self._has_launched(db, asked)

    def _has_launched(self, db: Source, asked: RequestedKey) -> bool:
        sql = "SELECT 1 FROM launches WHERE plan = ? AND launch = ? AND key = ?"
        return bool(asked.launch and db.catalog.rows(sql, (self.plan, asked.launch, asked.key)))

    def _joins(self, db: Source, asked: RequestedKey, current: Pass, rows: Checkpoints) -> bool:
        if self._must_join(db, asked):
            return True
        if self.restating:
            return not current.status.has_ended
        # A restatement that left new steps unrun is no run to go on with.
        is_restated = current.restating and current.status is PassState.OPEN
        if self.mode == "fresh" or current.ended_early or is_restated:
            return False
        made = (rows.get((name, "")) for name in self.selected)
        if not all(row and row.is_done and not row.redo for row in made):
            return True
        unfinished = current.status is not PassState.DONE
        return unfinished and bool(freshness.why_not_current(current, rows, self.selected))

    def _join(self, asked: RequestedKey, chosen: Pass, tx: Writer) -> Pass:
        is_later_op = not chosen.partition and self._has_launched(tx, asked)
        current = self._begin(tx, asked, chosen.number) or chosen
        changes: dict[str, Any] = {"wanted": self._wanted(current), "code": self.code}
        changes["batch"] = current.batch or self.batch
        changes["asked_by"] = self._asked_by(asked, current)
        if current.status is PassState.OPEN and not (current.partition or is_later_op):
            changes["has_failed"] = True  # Its last run came to no end.
        changes["resources"] = self._resources(current)
        changes["config"] = self._config(current, joins=True)
        changes["restating"] = self._restating(current)
        if (joined := current._replace(**changes)) != current:
            PASSES.update(tx, OF_PASS, *current.id, **changes)
        return joined

    def _insert(self, asked: RequestedKey, new: Pass, tx: Writer) -> Pass:
        old, now = self._begin(tx, asked, new.number - 1), time.time()
        self.check(tx, asked, old)
        launched_at = old.launched_at if old else now
        if not (old or new.partition) and (newest := passes.latest(tx, self.plan, None)):
            # Launches are ordered by this, so it rises even if a host's clock is behind.
            launched_at = max(now, newest.launched_at + 1e-3)
        unfinished = old if old and not old.status.has_ended else None
        wanted, by = self._wanted(unfinished), self._asked_by(asked, unfinished)
        opened = new._replace(wanted=wanted, asked_by=by, launched_at=launched_at, opened_at=now)
        PASSES.insert(tx, opened)
        if asked.input:
            tx.registry.commit(tx.catalog, asked.input)
        if old:
            checkpoints.carry_over(tx, old, self._kept)
        return opened

    def _begin(self, tx: Writer, asked: RequestedKey, expected: int) -> Pass | None:
        """Note the launch. Gives the current pass, which must be the one that `choose` saw."""
        current = passes.latest(tx, self.plan, asked.key)
        if (current.number if current else 0) != expected:
            raise Superseded("another runner opened a pass of this key first. Run the key again.")
        if asked.launch:
            sql = "INSERT INTO launches (plan, launch, key) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
            tx.catalog.execute(sql, (self.plan, asked.launch, asked.key))
        return current

    def _restating(self, joined: Pass) -> Restating | None:
        """A resume goes on with a restatement. Any other run ends it."""
        return self.restating or (joined.restating if self.mode == "resume" else None)

    def _config(self, current: Pass | None, joins: bool) -> dict[str, StoredConfig]:
        """A step keeps its config unless it is given another, or a new pass has to run it."""
        keeps_all = joins or self.restating
        earlier = current.config.items() if current else ()
        kept = {step: old for step, old in earlier if keeps_all or step not in self.config}
        return kept | {step: given for step, given in self.config.items() if given}

    def _wanted(self, unfinished: Pass | None) -> list[str] | None:
        """What was asked for stays wanted until it is done, or the sensor would not resume it."""
        earlier = unfinished.wanted if unfinished else []
        if not self.unselected or earlier is None:
            return None
        return sorted({*earlier, *self.selected})

    def _resources(self, unfinished: Pass | None) -> LaunchResources | None:
        """A resume keeps those of the launch. So does any run that `_asked_by` passes over."""
        earlier = unfinished.resources if unfinished else None
        runs = (unfinished.asked_by or {}).values() if unfinished else ()
        goes_on = self.mode == "resume" or self.restating
        keeps = goes_on or (not self.run_id and any(run[1] for run in runs))
        return (earlier or self.resources) if keeps else (self.resources or earlier)

    def _asked_by(self, asked: RequestedKey, unfinished: Pass | None) -> dict[str, Any] | None:
        """A run without an id has no config to resume with, so it replaces no run that has."""
        earlier = dict(unfinished.asked_by or {}) if unfinished else {}
        if not (self.run_id or earlier):
            return None
        kept = {} if self.run_id else {node: run for node, run in earlier.items() if run[1]}
        return earlier | {node: [self.run_id, asked.has_config] for node in self.selected} | kept


def respelled(plan: str, key: str, known: str) -> ValueError:
    return ValueError(
        f"{plan} [{key}]: this plan has run that date as {known!r}, and another spelling would "
        "perform its effects again. Use that key. If it is no longer a partition, finish it with "
        "`lazy-dagster run PLAN --key KEY --mode resume`, or restore the earlier format."
    )
