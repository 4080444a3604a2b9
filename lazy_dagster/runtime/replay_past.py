"""What a past pass was given and what it made."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from lazy_dagster.plan.wired import PREVIOUS_ROUND, WiredRoute
from lazy_dagster.registry import Registry
from lazy_dagster.runtime import checkpoints, passes
from lazy_dagster.runtime.checkpoints import Checkpoint, Value
from lazy_dagster.runtime.halts import Address
from lazy_dagster.runtime.passes import Key, Pass

Rows = Mapping[Address, Checkpoint]


class NoSuchPass(LookupError):
    """A replay was asked for a key or a pass that never ran."""


def find_pass(registry: Registry, plan: str, key: Key, number: int | None) -> Pass:
    """A key's pass by number, or its latest. A key of `None` is the newest launch."""
    db = registry.catalog
    name = None if key is None else passes.key_text(key)
    latest = passes.latest(db, plan, name) if name else passes.latest_launch(db, plan)
    if latest is None:
        what = f"[{name}] has never run" if name else "has no unpartitioned launch"
        raise NoSuchPass(f"{plan} {what} in {registry.location}. Name a key that has run.")
    columns = ", ".join(Pass._fields).replace("number", "pass")
    sql = f"SELECT {columns} FROM passes WHERE plan = ? AND key = ? AND pass = ?"
    for row in db.rows(sql, (plan, latest.key, latest.number if number is None else number)):
        return Pass._make(row)
    raise NoSuchPass(f"{plan} [{latest.key}] has passes 1 to {latest.number}, not {number}.")


@dataclass(frozen=True)
class Past:
    """A pass with its checkpoints."""

    pass_: Pass
    rows: Rows

    @classmethod
    def read(cls, registry: Registry, pass_: Pass) -> "Past":
        return cls(pass_, checkpoints.of_pass(registry.catalog, *pass_.id))

    @cached_property
    def ended(self) -> float:
        return max((row.finished_at for row in self.rows.values()), default=self.pass_.opened_at)

    @cached_property
    def inputs(self) -> dict[str, str]:
        """The hash that some step was given under each label."""
        rows = self.rows.values()
        return {label: hash for row in rows for label, hash in json.loads(row.inputs).items()}

    @cached_property
    def files(self) -> dict[str, str]:
        """The hash of each file that it waited for."""
        return {path: file[0] for row in self.rows.values() for path, file in row.watched.items()}

    def started(self, names: Iterable[str]) -> float:
        """When the first of these nodes began, or else when the pass last did anything."""
        wanted = set(names)
        # An attempt that paused has no row left, but its inner checkpoints have.
        rows = [row for row in self.rows.values() if row.node.partition(".")[0] in wanted]
        return min((row.finished_at - row.seconds for row in rows), default=self.ended)

    def was_given(self, row: Checkpoint, inputs: Mapping[str, Value]) -> bool:
        """Whether a node's inputs are as in this pass, even if it has come to read others since."""
        given: dict[str, str] = json.loads(row.inputs)
        recalled = PREVIOUS_ROUND.partition("{")[0]
        if any(label.startswith(recalled) and label not in inputs for label in given):
            return False

        def then(label: str) -> str | None:
            made = self.rows.get((label, row.scope)) or self.rows.get((label, ""))
            return given.get(label, made.value if made else None)

        return all(then(label) == value.hash for label, value in inputs.items())


def taken(rows: Rows, route: WiredRoute, scope: str) -> int | None:
    """The branch that a route took, found by name: the branches may have been reordered since."""
    if (choice := rows.get((f"{route.name}.choice", scope))) is None or choice.state != "done":
        return None
    ends = [
        (row.finished_at, position)
        for position, branch in enumerate(route.branches)
        for node in branch.walk()
        for part in ("", ".items")
        if (row := rows.get((node.name + part, scope)))
    ]
    return max(ends)[1] if ends else None
