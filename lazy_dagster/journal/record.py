"""One runner's view of a pass, and the fence that keeps an overtaken runner from writing."""

import threading
from collections.abc import Callable, Container, Iterable, Sequence

from lazy_dagster.journal import checkpoints, scopes
from lazy_dagster.journal.checkpoints import AT, CHECKPOINTS, Address, Checkpoint, Checkpoints
from lazy_dagster.journal.passes import OF_PASS, PASSES, Pass
from lazy_dagster.journal.states import CheckpointState, PassState
from lazy_dagster.journal.tables import Source, Writer, to_json
from lazy_dagster.registry import Registry

_FENCE = f"""SELECT max(pass), (SELECT coalesce(value, '') FROM checkpoints WHERE {AT}
    AND state = '{CheckpointState.DONE}') FROM passes WHERE plan = ? AND key = ?"""


class Superseded(Exception):
    """A write was refused, because another runner has moved the key on."""


def lock_name(plan: str, key: str, address: Address, number: int | None = None) -> str:
    """The lock that a node's runner holds. An effect's lock has no pass number."""
    return to_json((plan, key, *address, number))


class PassRecord:
    """A pass and its checkpoints, which are read once, and again under each node's lock.

    Given `opener`, nothing is on record of this run until `open` is called, so a run that starts
    no work leaves no trace. `is_new` says that the pass itself does not exist until then.
    """

    def __init__(
        self,
        registry: Registry,
        pass_: Pass,
        rows: Checkpoints | None = None,
        opener: Callable[[Writer], Pass] | None = None,
        is_new: bool = False,
    ) -> None:
        self.registry, self.pass_, self.is_new = registry, pass_, is_new
        self.rows = checkpoints.of_pass(registry, pass_) if rows is None else rows
        self._opener, self._mutex = opener, threading.Lock()

    @property
    def is_open(self) -> bool:
        return self._opener is None

    def open(self) -> None:
        """Put this run on record. The first outcome's sync covers that, so it needs none."""
        with self._mutex:
            if self._opener:
                with Writer(self.registry, durable=False) as tx:
                    opened = self._opener(tx)
                self.pass_, self._opener, self.is_new = opened, None, False

    def writing(self, durable: bool = True) -> Writer:
        if self._opener:
            self.open()
        return Writer(self.registry, durable)

    def refresh(self, address: Address) -> Checkpoint | None:
        """Read one checkpoint again."""
        known = self.rows.get(address)
        sql = f"SELECT token FROM checkpoints WHERE {AT}"
        unchanged = [(known.token,)] if known else []
        at = (*self.pass_.id, *address)
        if not self.is_new and self.registry.catalog.rows(sql, at) != unchanged:
            if row := CHECKPOINTS.first(self.registry, AT, *at):
                self.rows[address] = row
            else:
                self.rows.pop(address, None)
        return self.rows.get(address)

    def is_latest(self, db: Source) -> bool:
        sql = "SELECT 1 FROM passes WHERE plan = ? AND key = ? AND pass > ?"
        return not db.catalog.rows(sql, self.pass_.id)

    def matches_stored(self, db: Source, ignored: Container[str]) -> bool:
        """Whether no other runner has changed what this one knows, but for these owners' nodes."""
        sql = f"SELECT node, scope, state, value FROM checkpoints WHERE {OF_PASS}"
        stored = {row[:2]: row[2:] for row in db.catalog.rows(sql, self.pass_.id)}
        return all(
            stored.get(address) == (row.state, row.value)
            for address, row in self.rows.copy().items()
            if row.owner not in ignored and not row.redo
        )

    def fence(self, tx: Writer, basis: Sequence[Checkpoint]) -> None:
        """Refuse to go on if this pass, or a checkpoint that the work rests on, was replaced."""
        pass_ = self.pass_.id
        sources: list[Checkpoint | None] = [*basis] or [None]
        for source in sources:  # Each look at a checkpoint also looks at the pass.
            at = source.address if source else ("", "")
            [(latest, value)] = tx.catalog.rows(_FENCE, (*pass_, *at, *pass_[:2]))
            if latest != self.pass_.number:
                raise Superseded(f"pass {pass_[2]} was superseded by a newer pass of this key.")
            if source and value != (source.value or ""):
                raise Superseded(
                    f"another runner changed {source.node!r} meanwhile. Run the key again."
                )

    def mark_unfinished(self, tx: Writer) -> None:
        """Work goes on in a pass that had ended, so readers must not take it for finished."""
        where = f"{OF_PASS} AND ended_at IS NOT NULL"
        PASSES.update(tx, where, *self.pass_.id, status=PassState.OPEN, reason=None, ended_at=None)

    def mark_running(self, tx: Writer) -> None:
        """If a launch is killed from here on, it must not look as if it still waited."""
        if not self.pass_.partition:
            where, paused = f"{OF_PASS} AND status = ?", (*self.pass_.id, PassState.PAUSED)
            PASSES.update(tx, where, *paused, status=PassState.OPEN, reason=None)

    def redo(self, tx: Writer, addresses: Iterable[Address]) -> None:
        """Have this pass run some nodes again."""
        for address in addresses:
            if row := self.rows.get(address):
                CHECKPOINTS.update(tx, AT, *self.pass_.id, *address, redo=True)
                self.rows[address] = row._replace(redo=True)

    def erase(self, tx: Writer, addresses: Iterable[Address]) -> None:
        for address in addresses:
            CHECKPOINTS.delete(tx, AT, *self.pass_.id, *address)
            self.rows.pop(address, None)

    def forget(self, addresses: Iterable[Address]) -> None:
        with self.writing() as tx:
            self.erase(tx, addresses)

    def under(self, prefix: str, node: str) -> list[Checkpoint]:
        """A node's checkpoints whose scope starts with `prefix`."""
        where, span = (
            f"{OF_PASS} AND node = ? AND scope >= ? AND scope < ?",
            scopes.upper_bound(prefix),
        )
        return CHECKPOINTS.select(self.registry, where, *self.pass_.id, node, prefix, span)

    def forget_under(self, prefix: str) -> None:
        """Erase the checkpoints whose scope starts with `prefix`."""
        sql = f"SELECT node, scope FROM checkpoints WHERE {OF_PASS} AND scope >= ? AND scope < ?"
        with self.writing() as tx:
            span = (prefix, scopes.upper_bound(prefix))
            self.erase(tx, tx.catalog.rows(sql, (*self.pass_.id, *span)))

    def discard(self, row: Checkpoint) -> None:
        """Erase this very commit, but not one that another runner has made since."""
        with self.writing() as tx:
            CHECKPOINTS.delete(tx, f"{AT} AND token = ?", *self.pass_.id, *row.address, row.token)
            self.mark_unfinished(tx)
        self.rows.pop(row.address, None)
