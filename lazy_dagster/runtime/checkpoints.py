"""The checkpoints of one pass, and the fence that every commit to them goes through."""

import json
from collections.abc import Container, Iterable
from functools import cached_property
from typing import Any, NamedTuple

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.registry.catalog import Catalog, Reader, Transaction
from lazy_dagster.runtime import scopes
from lazy_dagster.runtime.files import Files
from lazy_dagster.runtime.halts import Address, Superseded
from lazy_dagster.runtime.passes import Pass


class Checkpoint(NamedTuple):
    """A row of `checkpoints`. `token` tells one commit of it from another."""

    node: str
    scope: str
    owner: str
    state: str
    value: str | None
    code: str
    inputs: str
    files: str | None
    checks: str | None
    memo: str | None
    note: str | None
    token: str
    run_id: str | None
    finished_at: float
    seconds: float

    @property
    def watched(self) -> Files:
        files: Files = json.loads(self.files) if self.files else {}
        return files


class Value(NamedTuple):
    """A value within a pass: its hash, its producer's declared type and where it came from."""

    hash: str
    type: Any = Any
    checkpoint: Checkpoint | None = None
    ran: bool = False
    ref: ArtifactRef[Any] | None = None


_COLUMNS = ", ".join(Checkpoint._fields)
_OF_PASS = "FROM checkpoints WHERE plan = ? AND key = ? AND pass = ?"
_ONE = f"{_OF_PASS} AND node = ? AND scope = ?"
_UPSERT = (
    f"INSERT INTO checkpoints (plan, key, pass, {_COLUMNS}) "
    f"VALUES ({', '.join('?' * (3 + len(Checkpoint._fields)))}) "
    "ON CONFLICT (plan, key, pass, node, scope) DO UPDATE SET "
    + ", ".join(f"{column} = excluded.{column}" for column in Checkpoint._fields[2:])
)


def of_pass(db: Reader, plan: str, key: str, number: int) -> dict[Address, Checkpoint]:
    """Every checkpoint of a pass."""
    rows = map(Checkpoint._make, db.rows(f"SELECT {_COLUMNS} {_OF_PASS}", (plan, key, number)))
    return {(row.node, row.scope): row for row in rows}


class Book:
    """One runner's view of a pass. `rows` is read once, and again under a node's lock."""

    def __init__(self, catalog: Catalog, pass_: Pass) -> None:
        self._catalog, self._pass = catalog, pass_.id
        self.rows = of_pass(catalog, *pass_.id)

    @cached_property
    def earlier(self) -> dict[Address, Checkpoint]:
        """The pass before this one, to say why a step runs again."""
        plan, key, number = self._pass
        return of_pass(self._catalog, plan, key, number - 1) if number > 1 else {}

    def refresh(self, address: Address) -> Checkpoint | None:
        for row in self._catalog.rows(f"SELECT {_COLUMNS} {_ONE}", (*self._pass, *address)):
            self.rows[address] = Checkpoint._make(row)
            return self.rows[address]
        self.rows.pop(address, None)
        return None

    def remembered(self, memo: str) -> Checkpoint | None:
        """A run of a pure step on the same inputs and code, under any key or pass."""
        sql = f"SELECT {_COLUMNS} FROM checkpoints WHERE memo = ? LIMIT 1"
        return next(map(Checkpoint._make, self._catalog.rows(sql, (memo,))), None)

    def is_current(self, db: Reader) -> bool:
        sql = "SELECT 1 FROM passes WHERE plan = ? AND key = ? AND pass > ?"
        return not db.rows(sql, self._pass)

    def is_abreast(self, db: Reader, owners: Container[str]) -> bool:
        """Whether no other runner has changed what this one knows of these nodes."""
        found = db.rows(f"SELECT node, scope, state, value {_OF_PASS}", self._pass)
        now = {(node, scope): (state, value) for node, scope, state, value in found}
        return all(
            now.get(address) == (row.state, row.value)
            for address, row in self.rows.copy().items()
            if row.owner in owners
        )

    def reopen(self, tx: Transaction) -> None:
        """Work goes on in a pass that had ended, so readers must not take it for finished."""
        tx.execute(
            "UPDATE passes SET status = 'open', reason = NULL, ended_at = NULL "
            "WHERE plan = ? AND key = ? AND pass = ? AND ended_at IS NOT NULL",
            self._pass,
        )

    def fence(self, tx: Transaction, basis: Iterable[Value]) -> None:
        """Refuse to go on if this pass, or any checkpoint that the work rests on, was replaced."""
        if not self.is_current(tx):
            raise Superseded(f"pass {self._pass[2]} was superseded by a newer pass of this key.")
        for value in basis:
            if source := value.checkpoint:
                found = tx.rows(f"SELECT state, value {_ONE}", (*self._pass, *source[:2]))
                if found != [("done", source.value)]:
                    raise Superseded(
                        f"another runner changed {source.node!r} meanwhile. Run the key again."
                    )

    def write(self, tx: Transaction, row: Checkpoint, over: Checkpoint | None) -> None:
        """Store `row` in place of `over`, unless a runner that passed this one has committed."""
        sql = f"{_UPSERT} WHERE checkpoints.token = ? OR checkpoints.state IN ('failed', 'paused')"
        if not tx.execute(sql, (*self._pass, *row, over.token if over else "")):
            raise Superseded("another runner finished it first.", by_rival=True)

    def erase(self, tx: Transaction, addresses: Iterable[Address]) -> None:
        for address in addresses:
            tx.execute(f"DELETE {_ONE}", (*self._pass, *address))
            self.rows.pop(address, None)

    def discard(self, tx: Transaction, row: Checkpoint) -> None:
        """Erase this very commit, but not one that another runner has made since."""
        tx.execute(f"DELETE {_ONE} AND token = ?", (*self._pass, *row[:2], row.token))
        self.rows.pop((row.node, row.scope), None)

    def erase_under(self, tx: Transaction, prefix: str) -> None:
        sql = f"SELECT node, scope {_OF_PASS} AND scope >= ? AND scope < ?"
        self.erase(tx, tx.rows(sql, (*self._pass, prefix, scopes.upper_bound(prefix))))
