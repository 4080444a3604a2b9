"""One checkpointed piece of a node's work, and what comes of it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from blake3 import blake3

from lazy_dagster.journal.checkpoints import Address, Checkpoint, CheckReport, Files
from lazy_dagster.journal.commits import Changes
from lazy_dagster.journal.opening import Product
from lazy_dagster.journal.reasons import Cause, Reason
from lazy_dagster.journal.tables import to_json
from lazy_dagster.plan.wired import Wired
from lazy_dagster.runtime.engine.frame import Frame, Value

HOST = "<host>"
COVERED = "<covered> "
"""Starts the label of a value that an approval inside a step has covered."""
READ_INSIDE = "<read inside> "
"""Starts the label of a head that a plan inside a step has read."""


def digest(*parts: str) -> str:
    return blake3("\0".join(parts).encode(errors="surrogatepass")).hexdigest(16)


class Task(NamedTuple):
    """A node's result, or a part of the way to it, such as `route.choice`.

    Its checkpoint is valid for the same `code` and `inputs`, which are hashes by label. A change
    to `checks_code` alone only runs `check` again. `basis` holds the checkpoints that it rests on.
    `files` are inputs too. `covers` gives what an approval inside its step would cover.
    An idempotent write `overwrites`; unlike one that `is_effect`, it has no record.
    """

    frame: Frame
    node: Wired
    name: str
    code: str
    values: Mapping[str, Value]
    inputs: Mapping[str, str]
    basis: Sequence[Checkpoint]
    type: Any
    files: Files
    checks_code: str = ""
    check: Callable[[Product], tuple[CheckReport, ...]] | None = None
    memo: str | None = None
    is_effect: bool = False
    overwrites: bool = False
    needs_value: bool = True
    covers: Callable[[], dict[str, Value]] = dict

    @classmethod
    def of(
        cls,
        frame: Frame,
        node: Wired,
        values: Mapping[str, Value],
        *,
        part: str = "",
        code: str = "",
        type: Any = Any,
    ) -> "Task":
        """Raises a halt unless each gate before the node has passed."""
        files: dict[str, list[str]] = {}
        sources, inputs = [], {}
        for label, value in values.items():
            sources.append(value.checkpoint)
            inputs[label] = value.hash
            files.update(value.names)
        for gate in node.gates:
            sources.append(frame.need(node, gate).checkpoint)
        if frame.host:
            inputs[HOST] = frame.host.salt
        name = f"{node.name}.{part}" if part else node.name
        basis = [*filter(None, sources), *frame.guards]
        return cls(frame, node, name, code, values, inputs, basis, type, files)

    @property
    def address(self) -> Address:
        return self.name, self.frame.scope

    @property
    def hashes(self) -> dict[str, str]:
        """What it is given, whichever step it runs inside."""
        return {label: value.hash for label, value in self.values.items()}

    @property
    def full_code(self) -> str:
        return f"{self.code}+{self.checks_code}" if self.checks_code else self.code

    @property
    def salt(self) -> str:
        """Changes with its code and inputs. It starts with the salts of the steps around it."""
        outer = self.frame.host.salt if self.frame.host else ""
        return outer + digest(self.code, to_json(self.inputs))


class Start(NamedTuple):
    """Why a task's work runs, and where it notes the inputs that it finds, and its metadata."""

    reason: Reason
    files: dict[str, list[str]]
    noted: dict[str, str]
    metadata: dict[str, Any]

    def resume_from(self, earlier: Checkpoint) -> None:
        """The value is that of an earlier checkpoint, and so is all that it was made from."""
        self.files.update(earlier.files)
        inputs = earlier.inputs.items()
        self.noted.update({k: v for k, v in inputs if k.startswith((COVERED, READ_INSIDE))})


class Outcome(NamedTuple):
    """What a task's work gives. A value that is `recalled` was made by an earlier run."""

    value: Product | None
    note: Reason | str | None = None
    recalled: bool = False
    changes: Changes = Changes()
    cause: Cause | None = None


Work = Callable[[Start], Outcome]
