"""The hooks through which the application controls an agent's loop."""

from dataclasses import dataclass
from typing import Any

from lazy_dagster.agents.transcript import ToolCall
from lazy_dagster.runtime import Context, Cost


@dataclass(frozen=True)
class Progress:
    """The state of a run so far. A tool gets it by annotating a parameter with this type.

    `turn` counts the model's replies so far, `nudges` the answers that the policy refused, and
    `cost` the agent's own turns.
    """

    ctx: Context
    turn: int
    tool_log: tuple[ToolCall, ...]
    nudges: int
    cost: Cost
    phase: str | None = None


@dataclass(frozen=True)
class Withhold:
    """What `Policy.admit` returns to keep a result from the model, which is shown `notice`."""

    notice: str = "This result was withheld."


class Policy:
    """Subclass this and override what you need. By default everything is allowed.

    Decide from `progress` and keep no state of your own: after a resume, results that were
    already admitted or withheld are not offered again. An exception fails the step.
    """

    def phase(self, progress: Progress) -> str | None:
        """The phase that tools and the other methods see as `progress.phase`."""
        return None

    def admit(self, call: ToolCall, value: Any, progress: Progress) -> Any:
        """What the model may see of a tool's value: all of it, a part, or `Withhold(...)`.

        It is called before anything is stored, and only what it returns is kept.
        """
        return value

    def review(self, answer: Any, progress: Progress) -> str | None:
        """None to accept a valid answer, or a nudge that sends the model back to work."""
        return None

    def stop(self, progress: Progress) -> str | None:
        """Asked before each turn. A reason ends the run with `Stopped`."""
        return None
