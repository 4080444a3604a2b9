"""An append-only exchange with a model, and the request that carries it on."""

import json
from typing import Any, Self

from blake3 import blake3
from pydantic import BaseModel

from lazy_dagster.codecs import ArtifactRef

Json = dict[str, Any]
_THINKING = ("thinking", "redacted_thinking")


class Conversation(BaseModel, frozen=True):
    """Messages as the API takes them, and the artifacts that the model was handed by name.

    It is a value: store it, and start any number of runs from it with `after=`.
    """

    messages: tuple[Json, ...] = ()
    handles: dict[str, ArtifactRef[Any]] = {}
    setup: str = ""
    """A digest of the instructions and tools under which `messages[bound_from:]` were written."""
    bound_from: int = 0

    def append(self, role: str, content: str | list[Json]) -> Self:
        """A longer conversation. Blank text, which the API rejects, is left out."""
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        blocks = [block for block in blocks if block["type"] != "text" or block["text"].strip()]
        added = ({"role": role, "content": blocks},) if blocks else ()
        return self.model_copy(update={"messages": self.messages + added})

    def under(self, instructions: str, tools: list[Json]) -> Self:
        """The same messages, to be continued with these instructions and tools."""
        setup = digest(instructions, tools)
        if setup == self.setup:
            return self
        return self.model_copy(update={"setup": setup, "bound_from": len(self.messages)})

    def request(self, instructions: str, tools: list[Json], cache_at: set[int] | None) -> Json:
        """The request for the next turn.

        Unless `cache_at` is None, the instructions are cached, and so is each prefix of that many
        messages.
        """
        messages = []
        for count, message in enumerate(self.messages, 1):
            blocks = message["content"]
            if count <= self.bound_from:
                # The API rejects thinking that was done under other instructions or tools.
                blocks = [block for block in blocks if block["type"] not in _THINKING]
            if blocks:
                cached = cache_at is not None and count in cache_at
                messages.append({**message, "content": _cached(blocks) if cached else blocks})
        request: Json = {"messages": messages}
        if tools:
            request["tools"] = tools
        if instructions.strip():
            request["system"] = [{"type": "text", "text": instructions}]
        last = "system" if "system" in request else "tools"
        if cache_at is not None and last in request:
            request[last] = _cached(request[last])
        return request


def digest(*values: Any) -> str:
    """A short name for JSON values, the same in every process."""
    return blake3(json.dumps(values, sort_keys=True).encode()).hexdigest(12)


def _cached(blocks: list[Json]) -> list[Json]:
    if blocks[-1].get("type") in _THINKING:
        return blocks
    return [*blocks[:-1], {**blocks[-1], "cache_control": {"type": "ephemeral"}}]
