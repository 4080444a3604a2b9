"""Rules 1 and 2: which key a request runs, and whether it joins a pass or opens one."""

import json
import re
import time
import uuid
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Literal, NamedTuple

from lazy_dagster.plan import MISSING, Wiring
from lazy_dagster.registry.catalog import Reader, Transaction, rows_in
from lazy_dagster.runtime.calendar import spellings

Mode = Literal["auto", "resume", "fresh"]
Key = str | date | None
MAX_KEY_LENGTH = 1000
ENDED = ("done", "rejected")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class Pass(NamedTuple):
    """A row of `passes`. `wanted` lists the nodes that its requests selected; `None` is all."""

    plan: str
    key: str
    number: int
    partition: str
    status: str = "open"
    reason: str | None = None
    input: str | None = None
    wanted: str | None = None
    calendar: str | None = None
    batch: str | None = None
    run_id: str | None = None
    launched_at: float = 0.0
    opened_at: float = 0.0
    ended_at: float | None = None

    @property
    def id(self) -> tuple[str, str, int]:
        return self.plan, self.key, self.number

    @property
    def ended_early(self) -> bool:
        """Whether it was stopped or rejected."""
        return self.status in ENDED and self.reason is not None


_COLUMNS = ", ".join(Pass._fields).replace("number", "pass")


def latest(db: Reader, plan: str, key: str) -> Pass | None:
    """The current pass of a key."""
    sql = f"SELECT {_COLUMNS} FROM passes WHERE plan = ? AND key = ? ORDER BY pass DESC LIMIT 1"
    return next(map(Pass._make, db.rows(sql, (plan, key))), None)


def latest_launch(db: Reader, plan: str) -> Pass | None:
    """The current pass of an unpartitioned plan's newest key."""
    sql = (
        f"SELECT {_COLUMNS} FROM passes WHERE plan = ? AND partition = '' "
        "ORDER BY launched_at DESC, pass DESC LIMIT 1"
    )
    return next(map(Pass._make, db.rows(sql, (plan,))), None)


def latest_of(db: Reader, plan: str, key: str | None) -> Pass | None:
    """The current pass of a key, or without one that of the newest launch."""
    return latest(db, plan, key) if key else latest_launch(db, plan)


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


@dataclass(frozen=True)
class Opening:
    """One request's terms. `selection` is `None` for the whole plan."""

    wiring: Wiring
    mode: Mode
    selection: Collection[str] | None
    calendar: str | None
    launch: str | None
    batch: str | None
    run_id: str | None

    def open(self, tx: Transaction, key: Key, input: str | None) -> Pass:
        """Join the key's pass or open the next. A key of `None` is an unpartitioned launch."""
        name = self._launch_key(tx) if key is None else key_text(key)
        current = latest(tx, self.wiring.name, name)
        if current is None and self.wiring.root.anchors:
            self._refuse_respelling(tx, name)
        given = input or (current and current.input)
        if self.wiring.input is not MISSING and given is None:
            raise ValueError(f"{self.wiring.name} [{name}]: this plan needs an input. Pass input=.")
        joining = current and self.joins(tx, current, given)
        if self.launch:
            sql = "INSERT INTO launches (plan, launch, key) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
            tx.execute(sql, (self.wiring.name, self.launch, name))
        if current and joining:
            return self._join(tx, current)
        now = time.time()
        opened = Pass(
            *(self.wiring.name, name, current.number + 1 if current else 1),
            partition=current.partition if current else "" if key is None else name,
            input=given,
            wanted=self._wanted(current if current and current.status not in ENDED else None),
            calendar=self.calendar,
            batch=self.batch,
            run_id=self.run_id,
            launched_at=current.launched_at if current else self._launch_time(tx, key, now),
            opened_at=now,
        )
        tx.execute(
            f"INSERT INTO passes ({_COLUMNS}) VALUES ({', '.join('?' * len(opened))})", opened
        )
        if current:
            self._carry_over(tx, current)
        return opened

    def joins(self, db: Reader, current: Pass, input: str | None) -> bool:
        if input != current.input:
            if self.mode == "resume":
                raise ValueError(
                    f"{current.plan} [{current.key}]: pass {current.number} has another input. "
                    'Leave input= out to resume it, or use mode="auto" to open a new pass.'
                )
            return False
        if self.mode == "resume" or self._has_opened(db, current.key):
            return True
        if self.mode == "fresh":
            return False
        if current.ended_early:
            return False
        return not self._is_finished(db, current)

    def _refuse_respelling(self, db: Reader, key: str) -> None:
        sql = "SELECT key FROM passes WHERE plan = ? AND key IN ({})"
        for (known,) in rows_in(db, sql, spellings(key), self.wiring.name):
            raise ValueError(
                f"{self.wiring.name} [{key}]: this plan has run that date as {known!r}, and "
                "another spelling would perform its effects again. Use that key."
            )

    def _has_opened(self, db: Reader, key: str) -> bool:
        sql = "SELECT 1 FROM launches WHERE plan = ? AND launch = ? AND key = ?"
        return bool(self.launch and db.rows(sql, (self.wiring.name, self.launch, key)))

    def _is_finished(self, db: Reader, current: Pass) -> bool:
        """Whether each selected node has a value, made from the values that the pass has now."""
        rows = db.rows(
            "SELECT node, value, inputs FROM checkpoints WHERE plan = ? AND key = ? AND pass = ? "
            "AND scope = '' AND state = 'done'",
            current.id,
        )
        values = {node: value or "" for node, value, _ in rows}
        selected = set(self.selection or self.wiring.selectable)
        return values.keys() >= selected and (
            current.status == "done"
            or all(
                values.get(source, hash) == hash
                for node, _, inputs in rows
                if node in selected
                for source, hash in json.loads(inputs).items()
            )
        )

    def _wanted(self, unfinished: Pass | None) -> str | None:
        """What was asked for stays wanted until it is done, or the sensor would not resume it."""
        earlier = unfinished.wanted if unfinished else "[]"
        if self.selection is None or earlier is None:
            return None
        return json.dumps(sorted({*json.loads(earlier), *self.selection}))

    def _join(self, tx: Transaction, current: Pass) -> Pass:
        joined = current._replace(wanted=self._wanted(current), batch=current.batch or self.batch)
        if joined != current:
            sql = "UPDATE passes SET wanted = ?, batch = ? WHERE plan = ? AND key = ? AND pass = ?"
            tx.execute(sql, (joined.wanted, joined.batch, *current.id))
        return joined

    def _carry_over(self, tx: Transaction, old: Pass) -> None:
        """What was not selected belongs to the new pass too, for as long as it stands."""
        if self.selection is None:
            tx.execute("DELETE FROM pauses WHERE plan = ? AND key = ?", (old.plan, old.key))
            return
        columns = (
            "plan, key, node, scope, owner, state, value, code, inputs, files, checks, note, "
            "token, run_id, finished_at, seconds"
        )
        tx.executemany(
            f"INSERT INTO checkpoints (pass, {columns}) SELECT pass + 1, {columns} "
            "FROM checkpoints WHERE plan = ? AND key = ? AND pass = ? AND owner = ?",
            [(*old.id, name) for name in self.wiring.selectable if name not in self.selection],
        )
        tx.executemany(
            "DELETE FROM pauses WHERE plan = ? AND key = ? AND owner = ?",
            [(old.plan, old.key, name) for name in self.selection],
        )

    def _launch_key(self, tx: Transaction) -> str:
        sql = "SELECT key FROM launches WHERE plan = ? AND launch = ?"
        for (opened,) in tx.rows(sql, (self.wiring.name, self.launch)) if self.launch else ():
            return str(opened)
        stamp = f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:8]}"
        # A resume that names no launch, or a selection that leans on steps left out, can only
        # mean the newest key.
        continues = (self.mode == "resume" and not self.launch) or self._leans_on_others()
        newest = latest_launch(tx, self.wiring.name) if continues else None
        return newest.key if newest else f"launch-{self.launch or stamp}"

    def _leans_on_others(self) -> bool:
        if self.selection is None:
            return False
        assets = self.wiring.assets
        selected = [asset for asset in assets.values() if asset.owner in self.selection]
        return any(assets[dep].owner not in self.selection for a in selected for dep in a.deps)

    def _launch_time(self, tx: Transaction, key: Key, now: float) -> float:
        """Launches are ordered by this, so it rises even if a host's clock is behind."""
        newest = latest_launch(tx, self.wiring.name) if key is None else None
        return max(now, newest.launched_at + 1e-3) if newest else now
