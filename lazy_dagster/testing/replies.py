"""Scripted replies of a model, shared by `MockAgent` and `FakeAPI`."""

from dataclasses import dataclass, field
from typing import Any

from lazy_dagster.agents.conversation import Json


@dataclass(frozen=True)
class Reply:
    """What a model says in one turn. Add two replies to call several tools at once."""

    text: str = ""
    calls: tuple[tuple[str, Json], ...] = ()
    stop_reason: str | None = None
    usage: dict[str, int] = field(default_factory=dict)

    def __add__(self, other: "Reply") -> "Reply":
        return Reply(self.text + other.text, self.calls + other.calls)

    def message(self, model: str, id_: str) -> Json:
        """The reply as the API would return it."""
        content: list[Json] = [{"type": "text", "text": self.text}] if self.text else []
        content += [
            {"type": "tool_use", "id": f"toolu_{id_}_{n}", "name": name, "input": arguments}
            for n, (name, arguments) in enumerate(self.calls)
        ]
        return {
            "id": f"msg_{id_}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": content,
            "stop_reason": self.stop_reason or ("tool_use" if self.calls else "end_turn"),
            "usage": self.usage,
        }


def call(tool: str, /, **arguments: Any) -> Reply:
    """A reply that calls one tool."""
    return Reply(calls=((tool, arguments),))


def as_reply(entry: str | Reply) -> Reply:
    """A script's entry as a `Reply`."""
    return Reply(entry) if isinstance(entry, str) else entry
