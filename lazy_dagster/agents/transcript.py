"""The record of an agent's run: what was said, which tools ran, and what it cost."""

import json
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, TypeAdapter

from lazy_dagster.agents.conversation import Conversation, Json
from lazy_dagster.codecs import ArtifactRef, Summary
from lazy_dagster.codecs.summary import clip
from lazy_dagster.registry import Provenance, Registry
from lazy_dagster.runtime import Context, Cost

T = TypeVar("T")


class ToolCall(BaseModel, frozen=True):
    """One call that the model made. `result` is the text it was shown.

    If that was cut short, `whole` holds all of it. If a policy `withheld` the result, only the
    policy's notice is kept.
    """

    name: str
    arguments: Json
    result: str = ""
    is_error: bool = False
    withheld: bool = False
    whole: ArtifactRef[str] | None = None

    @property
    def ok(self) -> bool:
        """Whether the tool succeeded and the model saw its result."""
        return not (self.is_error or self.withheld)

    def read(self, registry: Registry, as_: Any = str) -> Any:
        """The whole result: its text, or that text parsed as the type `as_`."""
        text = registry.get(self.whole) if self.whole else self.result
        return text if as_ is str else TypeAdapter(as_).validate_json(text)


class Transcript(BaseModel, frozen=True):
    """An agent's run so far. `cost` is that of its own turns, without sub-agents and judges."""

    agent: str
    models: tuple[str, ...]
    instructions: str
    conversation: Conversation
    tool_log: tuple[ToolCall, ...]
    cost: Cost
    ending: str

    def markdown(self) -> str:
        """The run as Markdown, in which nothing that a model, tool or user wrote is markup."""
        cost = self.cost
        price = "price unknown" if cost.usd is None else f"${cost.usd:.4f}"
        read = cost.input_tokens + cost.cache_read_tokens + cost.cache_write_tokens
        summary = (
            f"{self.agent} ({', '.join(self.models) or 'no reply yet'}): {self.ending}\n"
            f"{read:,} tokens in, {cost.output_tokens:,} out, {price}"
        )
        sections = [("Run", summary), ("Instructions", self.instructions)]
        for message in self.conversation.messages:
            sections += [_section(message["role"], block) for block in message["content"]]
        return "\n\n".join(f"**{title}**\n\n{_fenced(text)}" for title, text in sections if text)


@dataclass(frozen=True)
class Outcome(Generic[T]):
    """An accepted answer with the record of how it came about."""

    output: T
    transcript: Transcript

    @property
    def tool_log(self) -> tuple[ToolCall, ...]:
        """The calls that really ran, in order, whatever the answer claims."""
        return self.transcript.tool_log

    @property
    def conversation(self) -> Conversation:
        """The whole exchange, to pass as `after=` to a later run."""
        return self.transcript.conversation


def publish(transcript: Transcript, ctx: Context, path: str) -> None:
    """Make it the head `<plan>/<step>/transcript`, plus the map item and the call, if any."""
    name = "/".join(filter(None, (ctx.plan, ctx.step, "transcript", ctx.scope, path)))
    origin = Provenance(ctx.plan, ctx.step, ctx.key, ctx.pass_, ctx.run_id, order=ctx.order)
    ctx.registry.publish(
        name, transcript, partition=ctx.partition, as_=Transcript, provenance=origin
    )


def transcripts(
    registry: Registry, plan: str, step: str, partition: str | None = None
) -> dict[str, Transcript]:
    """A step's transcripts from the last pass that left any, by the names of their heads."""
    names = registry.names(f"{plan}/{step}/transcript")
    heads = [head for name in names if (head := registry.head(name, partition=partition))]
    passes = [(head.provenance.order or 0, head.provenance.pass_ or 0) for head in heads]
    last = max(passes, default=None)
    return {
        head.name: registry.get(head.ref, as_=Transcript)
        for head, pass_ in zip(heads, passes, strict=True)
        if pass_ == last
    }


def _section(role: str, block: Json) -> tuple[str, str]:
    match block["type"]:
        case "text":
            return "User" if role == "user" else "Model", block["text"]
        case "thinking":
            return "Thinking", block["thinking"]
        case "tool_use":
            return "Tool call", f"{block['name']} {json.dumps(block['input'], ensure_ascii=False)}"
        case "tool_result":
            return "Tool error" if block.get("is_error") else "Tool result", block["content"]
    return "Other", block["type"]


def _fenced(text: str) -> str:
    return Summary("text", preview=clip(text, len(text))).markdown()
