"""What a past pass was given and what it made."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from lazy_dagster.journal import checkpoints, passes
from lazy_dagster.journal.checkpoints import Checkpoint, Checkpoints
from lazy_dagster.journal.passes import Key, Pass
from lazy_dagster.plan.wired import PREVIOUS_ROUND, WiredRoute
from lazy_dagster.registry import Registry


class NoSuchPass(LookupError):
    """A replay was asked for a key or a pass that never ran."""


def find_pass(registry: Registry, plan: str, key: Key, number: int | None) -> Pass:
    """A key's pass by number, or its latest. A key of `None` is the newest launch."""
    if (latest := passes.latest(registry, plan, key)) is None:
        what = f"[{key}] has never run" if key else "has no unpartitioned launch"
        raise NoSuchPass(f"{plan} {what} in {registry.location}. Name a key that has run.")
    if found := latest if number is None else passes.numbered(registry, plan, latest.key, number):
        return found
    raise NoSuchPass(f"{plan} [{latest.key}] has passes 1 to {latest.number}, not {number}.")


@dataclass(frozen=True)
class Past:
    """A pass with its checkpoints."""

    pass_: Pass
    rows: Checkpoints

    @classmethod
    def read(cls, registry: Registry, pass_: Pass) -> "Past":
        rows = checkpoints.of_pass(registry, pass_)
        return cls(pass_, {address: row for address, row in rows.items() if not row.redo})

    @cached_property
    def ended(self) -> float:
        return max((row.finished_at for row in self.rows.values()), default=self.pass_.opened_at)

    @cached_property
    def inputs(self) -> dict[str, str]:
        """The hash that some step was given under each label."""
        rows = self.rows.values()
        return {label: hash for row in rows for label, hash in row.inputs.items()}

    @cached_property
    def files(self) -> dict[str, str]:
        """The hash of each file that it waited for."""
        return {path: file[0] for row in self.rows.values() for path, file in row.files.items()}

    def started(self, names: Iterable[str]) -> float:
        """When the first of these nodes began, or else when the pass last did anything."""
        wanted = set(names)
        # An attempt that paused has no row left, but its inner checkpoints have.
        rows = [row for row in self.rows.values() if row.node.partition(".")[0] in wanted]
        return min((row.finished_at - row.seconds for row in rows), default=self.ended)

    def values_at(self, row: Checkpoint, labels: Iterable[str]) -> Mapping[str, str]:
        """The hashes that these labels had for a node, even if it did not read them then."""
        made = ((at, self.rows.get((at, row.scope)) or self.rows.get((at, ""))) for at in labels)
        then = {at: row.inputs.get(at, (source and source.value) or "") for at, source in made}
        recalled = PREVIOUS_ROUND.partition("{")[0]
        return then | {at: hash for at, hash in row.inputs.items() if at.startswith(recalled)}


def taken(rows: Checkpoints, route: WiredRoute, scope: str) -> int | None:
    """The branch that a route took, found by name: the branches may have been reordered since."""
    if (choice := rows.get((f"{route.name}.choice", scope))) is None or not choice.is_done:
        return None
    ends = [
        (row.finished_at, position)
        for position, branch in enumerate(route.branches)
        for node in branch.walk()
        for part in ("", ".items")
        if (row := rows.get((node.name + part, scope)))
    ]
    return max(ends)[1] if ends else None
