"""Agents in tests: a scripted one, and a switch that forbids real requests."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Unpack
from unittest.mock import patch

from lazy_dagster.agents import Agent, Model, Outcome, Price
from lazy_dagster.agents.agent import Settings, T
from lazy_dagster.agents.conversation import Json, digest
from lazy_dagster.agents.handles import Handles
from lazy_dagster.agents.model import FORBID
from lazy_dagster.agents.output import SUBMIT, Output
from lazy_dagster.agents.run import Run
from lazy_dagster.plan import MISSING
from lazy_dagster.testing.replies import Reply, call

__all__ = ["MockAgent", "Reply", "call", "forbid_model_requests"]


@contextmanager
def forbid_model_requests() -> Iterator[None]:
    """Make any request to a real model raise `RequestForbidden`, in child processes too."""
    with patch.dict(os.environ, {FORBID: "1"}):
        yield


@dataclass
class _Script:
    """Shared by an agent and its copies, so that a test can assert on the one it made."""

    responses: Sequence[Any]
    requests: list[Json] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)

    def take(self, body: Json) -> Any:
        said = [_text(message) for message in body["messages"] if message["role"] == "user"]
        with _TURNS:
            self.requests.append(body)
            number = len(self.requests)
        entry = self.responses[min(number, len(self.responses)) - 1]
        if number > len(self.responses) and not callable(entry):
            raise AssertionError(f"The mock has no response left for {said[-1]!r}.")
        if isinstance(entry, BaseException):
            raise entry
        return entry(said[-1]) if callable(entry) else entry


_TURNS = threading.Lock()


@dataclass(frozen=True, kw_only=True)
class _ScriptedModel(Model):
    script: _Script
    answer: Output | None = None

    def send(self, body: Json, deadline: float | None, used: Callable[[Json], None]) -> Json:
        assert self.answer is not None
        reply = self.script.take(body)
        if not isinstance(reply, Reply):
            as_text = self.answer.way == "text"
            reply = Reply(reply) if as_text else Reply(calls=((SUBMIT, self.answer.dump(reply)),))
        message = reply.message(self.name, digest(body))
        message["usage"] = {"input_tokens": 100, "output_tokens": 10} | reply.usage
        used(message["usage"])
        return json.loads(json.dumps(message))  # type: ignore[no-any-return]


class MockAgent(Agent[T]):
    """A real `Agent` whose model follows a script. It needs no SDK, key or network.

    Each turn takes the next response: an answer, `call("tool", ...)`, an exception to raise, or a
    function from the latest user message or tool result to one of those. A function that comes
    last answers all further turns. Tools, policies and checkpoints work as they do for real. A
    turn costs 100 tokens in and 10 out at `price`. `output` defaults to the last response's type.
    """

    def __init__(
        self: MockAgent[Any],
        responses: Sequence[Any] | Callable[[str], Any],
        *,
        instructions: str = "",
        output: Any = MISSING,
        price: Price | None = Price(0, 0),  # noqa: B008 (frozen)
        **settings: Unpack[Settings],
    ) -> None:
        script = list(responses) if isinstance(responses, list | tuple) else [responses]
        if not script:
            raise ValueError("A MockAgent needs at least one response.")
        if output is MISSING:
            is_answer = not (callable(script[-1]) or isinstance(script[-1], Reply | BaseException))
            output = type(script[-1]) if is_answer else str
        model = _ScriptedModel("mock", price=price, script=_Script(script))
        super().__init__(model, instructions, output=output, **settings)

    def __post_init__(self) -> None:
        vars(self).update(output_mode="tool", batch=False)
        super().__post_init__()
        model, *fallbacks = self.models
        assert isinstance(model, _ScriptedModel), "a MockAgent's model cannot be replaced"
        vars(self).update(models=(replace(model, answer=self.answer), *fallbacks))

    def within(self, run: Run, task: Any, handed: Any = None, after: Any = None) -> Outcome[T]:
        """Note the call, then run as any agent does."""
        prompt = Handles(run.ctx.registry, self.max_chars).prompt(task, handed or {})
        self._script.calls.append(prompt)
        return super().within(run, task, handed, after)

    @property
    def _script(self) -> _Script:
        assert isinstance(self.model, _ScriptedModel)
        return self.model.script

    @property
    def calls(self) -> list[str]:
        """The prompt of each run of this agent or a copy. A resume of a paused run is a run."""
        return self._script.calls

    @property
    def requests(self) -> list[Json]:
        """Each request that reached the model. A turn taken from a checkpoint is not one."""
        return self._script.requests

    def assert_call_count(self, count: int) -> None:
        """Fail unless the agent ran `count` times."""
        if len(self.calls) != count:
            raise AssertionError(
                f"{self.name} ran {len(self.calls)} times, not {count}: {self.calls}"
            )

    def assert_called_with(self, *, contains: str) -> None:
        """Fail unless some prompt contained this text."""
        if not any(contains in prompt for prompt in self.calls):
            raise AssertionError(f"No prompt of {self.name} contains {contains!r}: {self.calls}")

    def assert_not_called(self) -> None:
        """Fail if the agent ran."""
        self.assert_call_count(0)


def _text(message: Json) -> str:
    return "\n".join(block.get("text") or block.get("content", "") for block in message["content"])
