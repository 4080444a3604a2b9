"""The rules by which Claude's API rejects a request, as its SDK and documentation state them."""

import hashlib
import json
import re
from typing import Any

from lazy_dagster.agents.conversation import Json

_FIELDS = {
    *("model", "max_tokens", "messages", "system", "tools", "tool_choice", "stream", "thinking"),
    *("output_config", "stop_sequences", "metadata", "service_tier", "cache_control"),
}
_BLOCK_FIELDS = {
    "text": {"text", "citations", "cache_control"},
    "thinking": {"thinking", "signature"},
    "redacted_thinking": {"data"},
    "tool_use": {"id", "name", "input", "caller", "cache_control"},
    "tool_result": {"tool_use_id", "content", "is_error", "cache_control"},
}
_UNENFORCEABLE = {"minimum", "maximum", "minLength", "maxLength", "maxItems", "oneOf"}


class Invalid(Exception):
    """The request would get a 400."""


def check_request(body: Json) -> None:
    """Raise `Invalid` with the first rule that `body` breaks."""
    _require(body.keys() <= _FIELDS, f"unexpected fields {sorted(body.keys() - _FIELDS)}")
    _require(body.get("model") and body.get("max_tokens", 0) > 0, "model and max_tokens needed")
    _require(body.get("tool_choice", {}).get("type") not in ("any", "tool"), "forced tool_choice")
    _require("budget_tokens" not in body.get("thinking", {}), "thinking budgets are gone")
    tools = body.get("tools", [])
    _require(len({tool["name"] for tool in tools}) == len(tools), "tool names must be unique")
    for tool in tools:
        _require(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", tool["name"]), "bad tool name")
        _require(tool["input_schema"].get("type") == "object", "input_schema must be an object")
    if format_ := body.get("output_config", {}).get("format"):
        _check_schema(format_["schema"])
    system = _blocks(body.get("system", []))
    blocks = [*system, *(b for message in body["messages"] for b in _blocks(message["content"]))]
    _require(sum("cache_control" in b for b in blocks + tools) <= 4, "over 4 cache breakpoints")
    for block in blocks:
        extra = block.keys() - {"type"} - _BLOCK_FIELDS[block["type"]]
        _require(not extra, f"{block['type']}: unexpected fields {sorted(extra)}")
        _require(block.get("text", "x").strip(), "text blocks must not be blank")
    _check_turns(body)


def signature(body: Json, upto: int | None = None) -> str:
    """What a thinking block is bound to: the system prompt, the tools and the messages before."""
    parts = [_blocks(body.get("system", [])), body.get("tools", [])]
    parts += [_blocks(message["content"]) for message in body["messages"][:upto]]
    bare = [[{k: v for k, v in b.items() if k != "cache_control"} for b in part] for part in parts]
    return hashlib.sha256(json.dumps(bare, sort_keys=True).encode()).hexdigest()


def _check_turns(body: Json) -> None:
    messages = body["messages"]
    _require(messages and messages[0]["role"] == "user", "the first message must be the user's")
    asked: list[str] = []
    seen: set[str] = set()
    for index, message in enumerate(messages):
        blocks = _blocks(message["content"])
        _require(blocks, f"messages.{index}: content must not be empty")
        answered = [b["tool_use_id"] for b in blocks if b["type"] == "tool_result"]
        _require(sorted(answered) == sorted(asked), f"messages.{index}: unmatched tool_result")
        leading = all(b["type"] == "tool_result" for b in blocks[: len(asked)])
        _require(leading, f"messages.{index}: tool results must come first")
        asked = [b["id"] for b in blocks if b["type"] == "tool_use"]
        _require(seen.isdisjoint(asked), "tool_use ids must be unique")
        seen.update(asked)
        for block in blocks:
            if block["type"] == "thinking":
                intact = block["signature"] == signature(body, index)
                _require(intact, f"messages.{index}: invalid signature in thinking block")
    _require(not asked, "the last tool_use has no tool_result")
    # Only a paused turn, sent back as it came, may end the messages.
    last = messages[-1]
    paused = _blocks(last["content"])[0]["type"] == "thinking"
    _require(last["role"] == "user" or paused, "prefill is not supported")


def _check_schema(schema: Json) -> None:
    _require(_UNENFORCEABLE.isdisjoint(schema), "the output schema has unsupported keywords")
    if schema.get("type") == "object":
        _require(schema.get("additionalProperties") is False, "additionalProperties must be false")
    parts = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    parts += [*schema.get("anyOf", ()), *([schema["items"]] if "items" in schema else ())]
    for part in parts:
        _check_schema(part)


def _blocks(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _require(holds: Any, rule: str) -> None:
    if not holds:
        raise Invalid(rule)
