"""The loop: ask the model, run its tools, judge its answer.

It keeps no state between processes. A resume runs it again from the top, and each turn, tool call
and verdict that already happened comes from its checkpoint.
"""

import json
from dataclasses import replace
from itertools import chain
from typing import Any

from lazy_dagster.agents import errors
from lazy_dagster.agents.conversation import Conversation, Json, digest
from lazy_dagster.agents.explore import read_text, table_tools
from lazy_dagster.agents.model import Model
from lazy_dagster.agents.output import SUBMIT, Output
from lazy_dagster.agents.policy import Policy, Progress
from lazy_dagster.agents.review import Test, guard, verify
from lazy_dagster.agents.run import Run
from lazy_dagster.agents.sandbox import SqlLimits
from lazy_dagster.agents.tool_calls import call_tool
from lazy_dagster.agents.tools import Tool
from lazy_dagster.agents.transcript import ToolCall, Transcript
from lazy_dagster.agents.turn import Turn, take_turn
from lazy_dagster.registry.secrets import mask_secrets
from lazy_dagster.runtime import Cost


class LoopSettings:
    """The part of an `Agent` that the loop reads."""

    name: str
    instructions: str
    models: tuple[Model, ...]
    toolset: tuple[Tool, ...]
    answer: Output
    policy: Policy
    verify: object
    input_guard: Test | None
    output_guard: Test | None
    batch: bool
    cache: bool
    explore: bool
    max_turns: int
    max_repairs: int
    max_tokens: int
    sql_limits: SqlLimits


class Dialogue:
    """One run of one agent."""

    def __init__(self, agent: LoopSettings, run: Run, prompt: str, earlier: Conversation) -> None:
        self._agent, self._run, self._prompt = agent, run, prompt
        self._tools = _all_tools(agent, run)
        self._offered = [tool.definition for tool in self._tools.values()] + agent.answer.tools
        self._shared = len(earlier.messages)
        self._conversation = earlier.under(agent.instructions, self._offered)
        self._turns: list[Turn] = []
        self._log: list[ToolCall] = []
        self._guarded: set[str] = set()
        self._repairs = self._nudges = 0
        self._digest = ""
        self._cost = Cost()

    def transcript(self, ending: str) -> Transcript:
        """The run so far."""
        handles = {**self._run.handles.refs}
        return Transcript(
            agent=self._agent.name,
            models=tuple(dict.fromkeys(turn.model for turn in self._turns)),
            instructions=self._agent.instructions,
            conversation=self._conversation.model_copy(update={"handles": handles}),
            tool_log=tuple(self._log),
            cost=self._cost,
            ending=ending,
        )

    def talk(self) -> Any:
        """Take turns until an answer is accepted, and return it."""
        self._guard_input(_readable(list(self._conversation.messages)))
        self._conversation = self._conversation.append("user", self._prompt)
        while True:
            turn = self._next_turn()
            if turn.stop_reason == "schema_enforcement_failed":
                self._repair("The reply did not fit the schema.")
                continue
            self._conversation = self._conversation.append("assistant", turn.content)
            uses = turn.tool_uses
            submits = len(uses) == 1 and self._is_submit(uses[0])
            if uses and not submits:
                self._tell_model([self._run_tool(use) for use in uses])
            elif submits or turn.stop_reason != "pause_turn":
                value, said = self._judge(uses[0]["input"] if submits else turn.text.strip())
                if not said:
                    closing = [_result(use, "Accepted.") for use in uses]
                    self._conversation = self._conversation.append("user", closing)
                    return value
                self._tell_model([_result(uses[0], said, is_error=True)] if submits else said)

    def _tell_model(self, content: str | list[Json]) -> None:
        self._guard_input(_readable(content))
        self._conversation = self._conversation.append("user", content)

    def _guard_input(self, text: str) -> None:
        """Show the guard this text, and whatever the model can newly reach through a handle.

        Each follows the prompt, so that a guard that looks for something in the task finds it.
        """
        test, handles = self._agent.input_guard, self._run.handles
        if test is None:
            return
        new = [name for name in handles.refs if self._agent.explore and name not in self._guarded]
        self._guarded.update(new)
        for part in chain([text], *map(handles.contents, new)):
            guard("input_guard", test, f"{self._prompt}\n\n{part}" if part else self._prompt)

    def _next_turn(self) -> Turn:
        agent = self._agent
        if reason := agent.policy.stop(self._progress()):
            raise errors.Stopped(f"its policy stopped it: {reason}")
        if len(self._turns) >= agent.max_turns:
            raise errors.TurnLimit(f"it had no answer in {agent.max_turns} turns. Raise max_turns.")
        # Writing to the cache costs extra, so the newest message is cached only if tools make a
        # further turn likely.
        cache_at = {self._shared, len(self._conversation.messages) if self._tools else 0}
        request = self._conversation.request(
            agent.instructions, self._offered, cache_at if agent.cache else None
        )
        request |= {"max_tokens": agent.max_tokens, **agent.answer.config}
        # Checkpoints carry the digest, so each answers only the exact request that led to it.
        self._digest = digest(request, [(m.name, dict(m.params)) for m in agent.models])
        run = self._run.inside(f"turn {len(self._turns) + 1}", self._digest)
        turn = take_turn(run, request, agent.models, agent.batch)
        self._turns.append(turn)
        self._cost += turn.cost
        _require_complete(turn)
        return turn

    def _is_submit(self, use: Json) -> bool:
        return bool(use["name"] == SUBMIT and self._agent.answer.tools)

    def _run_tool(self, use: Json) -> Json:
        if self._is_submit(use):
            advice = f"Read your other results, then call {SUBMIT} alone."
            return _result(use, advice, is_error=True)
        run = self._run.inside(f"call {len(self._log) + 1}", digest(self._digest, use))
        asked = ToolCall(name=use["name"], arguments=use["input"])
        done = call_tool(self._tools, asked, run, self._agent.policy, self._progress())
        self._log.append(done)
        text = done.result if done.result.strip() else "(empty)"
        return _result(use, text, is_error=done.is_error)

    def _judge(self, answer: str | Json) -> tuple[Any, str | None]:
        """The answer's value, and unless it is accepted, what to tell the model."""
        agent = self._agent
        try:
            value = agent.answer.parse(answer)
        except ValueError as error:
            return None, self._repair(mask_secrets(str(error)))
        if nudge := agent.policy.review(value, self._progress()):
            self._nudges += 1
            return value, nudge
        run = self._run.inside(f"verify {len(self._turns)}", digest(self._digest, answer))
        if fault := verify(agent.verify, value, self._prompt, self._log, run):
            return value, self._repair(fault)
        guard("output_guard", agent.output_guard, value)
        return value, None

    def _repair(self, fault: str) -> str:
        self._repairs += 1
        if self._repairs > self._agent.max_repairs:
            raise errors.InvalidOutput(
                f"none of its {self._repairs} answers was valid. The last: {fault}"
            )
        return f"That answer was not accepted. {fault}"

    def _progress(self) -> Progress:
        now = Progress(self._run.ctx, len(self._turns), tuple(self._log), self._nudges, self._cost)
        return replace(now, phase=self._agent.policy.phase(now))


def _all_tools(agent: LoopSettings, run: Run) -> dict[str, Tool]:
    """Every tool that the run may come to need: the list cannot change once it has begun."""
    tools = list(agent.toolset)
    if agent.explore:
        refs = run.handles.refs.values()
        if run.handles.tables or any(tool.gives_tables for tool in tools):
            tools += table_tools(agent.sql_limits)
        if agent.toolset or not all(ref.is_table for ref in refs):
            tools.append(Tool.wrap(read_text))
    return {tool.name: tool for tool in tools}


def _require_complete(turn: Turn) -> None:
    match turn.stop_reason:
        case "end_turn" | "stop_sequence" | "tool_use" | "pause_turn" | "schema_enforcement_failed":
            return
        case "refusal":
            why = (turn.stop_details or {}).get("explanation") or "It gave no reason."
            raise errors.Refused(f"{turn.model} refused. {why}")
        case "max_tokens":
            raise errors.Truncated("its reply was cut off. Raise max_tokens, or ask for less.")
        case "model_context_window_exceeded":
            raise errors.Truncated(
                "it filled the context window. Lower max_chars, or split the task."
            )
    raise errors.Truncated(f"its reply ended for an unknown reason, {turn.stop_reason!r}.")


def _readable(content: str | list[Json]) -> str:
    """What a model can read of some messages or blocks."""
    if isinstance(content, str):
        return content
    texts = []
    for part in content:
        texts += [_readable(part[key]) for key in ("content", "text", "thinking") if key in part]
        texts += [json.dumps(part["input"], ensure_ascii=False)] if "input" in part else []
    return "\n".join(texts)


def _result(use: Json, text: str, *, is_error: bool = False) -> Json:
    return {"type": "tool_result", "tool_use_id": use["id"], "content": text, "is_error": is_error}
