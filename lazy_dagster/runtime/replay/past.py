"""What a past pass was given and what it made."""

from collections.abc import Iterable, Mapping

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


class Past:
    """A pass with its checkpoints.

    `inputs` has the hash that some step was given under each label, and `files` the hash of each
    file that the pass waited for.
    """

    def __init__(self, registry: Registry, pass_: Pass) -> None:
        self.pass_ = pass_
        stored = checkpoints.of_pass(registry, pass_)
        self.rows = {address: row for address, row in stored.items() if not row.redo}
        rows = self.rows.values()
        self.ended = max((row.finished_at for row in rows), default=pass_.opened_at)
        self.inputs = {label: hash for row in rows for label, hash in row.inputs.items()}
        self.files = {path: file[0] for row in rows for path, file in row.files.items()}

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
