"""An agent: a model with instructions, tools and a typed answer, usable as a plan's step."""

from __future__ import annotations

import copy
import inspect
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from itertools import count
from typing import TYPE_CHECKING, Any, Generic, Self, TypedDict, Unpack, cast, overload
from weakref import WeakKeyDictionary

from typing_extensions import TypeVar

from lazy_dagster.agents import explore
from lazy_dagster.agents.budget import Budget
from lazy_dagster.agents.conversation import Conversation
from lazy_dagster.agents.dialogue import Dialogue, LoopSettings
from lazy_dagster.agents.errors import AgentError, DeadEnd, ToolError
from lazy_dagster.agents.handles import Handles
from lazy_dagster.agents.memory import Memory
from lazy_dagster.agents.model import Model
from lazy_dagster.agents.output import Output, OutputMode
from lazy_dagster.agents.policy import Policy
from lazy_dagster.agents.review import Test, Verdict
from lazy_dagster.agents.run import Run
from lazy_dagster.agents.sandbox import SqlLimits
from lazy_dagster.agents.threads import follow_threads
from lazy_dagster.agents.tools import Tool, delegate
from lazy_dagster.agents.transcript import Outcome, publish
from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.plan import MISSING, Step
from lazy_dagster.plan.policies import Duration, seconds
from lazy_dagster.registry import Registry
from lazy_dagster.registry.secrets import mask_secrets
from lazy_dagster.runtime import Context, Plan, Result
from lazy_dagster.runtime.nesting import current_context
from lazy_dagster.runtime.unsaved import can_checkpoint, unsaved

T = TypeVar("T", default=str)
# Numbers the calls that a step makes without its context, so that each has its own transcript.
_CALLS: WeakKeyDictionary[Context, Iterator[int]] = WeakKeyDictionary()

follow_threads()


class Settings(TypedDict, total=False):
    """The keywords of `Agent`, apart from `output`, which decides its type."""

    tools: Sequence[Any]
    input: Any
    name: str
    description: str
    client: Any
    fallback: str | Model | Sequence[str | Model]
    verify: Test | Agent[Any] | None
    input_guard: Test | None
    output_guard: Test | None
    policy: Policy
    memory: Memory | None
    budget: Budget | None
    batch: bool
    cache: bool
    explore: bool
    output_mode: OutputMode
    max_turns: int
    max_repairs: int
    max_tokens: int
    max_chars: int
    timeout: Duration | None
    tool_timeout: Duration | None
    sql_limits: SqlLimits


class Changes(Settings, total=False):
    """What `Agent.replace` may change without changing the agent's type."""

    model: str | Model
    instructions: str


@dataclass(frozen=True, eq=False)
class Agent(LoopSettings, Generic[T]):
    """A model that works with tools until it gives a valid `output`. See docs/agents.md.

    As a step it is handed the previous value, which must be of the type `input` (None: it takes
    none), and whatever `Step(inputs=)` names. Every turn and tool call is checkpointed. A reply
    that is cut short or refused is never a result.
    """

    model: str | Model
    instructions: str = ""
    _: KW_ONLY
    tools: Sequence[Any] = ()
    output: type[T] | Any = str
    input: Any = Any
    name: str = "agent"
    description: str = ""
    client: Any = field(default=None, repr=False)
    fallback: str | Model | Sequence[str | Model] = ()
    verify: Test | Agent[Any] | None = None
    input_guard: Test | None = None
    output_guard: Test | None = None
    policy: Policy = field(default_factory=Policy)
    memory: Memory | None = None
    budget: Budget | None = None
    batch: bool = False
    cache: bool = True
    explore: bool = True
    output_mode: OutputMode = "auto"
    max_turns: int = 20
    max_repairs: int = 2
    max_tokens: int = 8_192
    max_chars: int = 16_000
    timeout: Duration | None = None
    tool_timeout: Duration | None = None
    sql_limits: SqlLimits = field(default_factory=SqlLimits)

    models: tuple[Model, ...] = field(init=False, repr=False)
    toolset: tuple[Tool, ...] = field(init=False, repr=False)
    answer: Output = field(init=False, repr=False)

    if TYPE_CHECKING:

        @overload  # type: ignore[no-overload-impl]
        def __init__(
            self,
            model: str | Model,
            instructions: str = "",
            *,
            output: type[T] = ...,
            **settings: Unpack[Settings],
        ) -> None: ...

        @overload
        def __init__(
            self: Agent[Any],
            model: str | Model,
            instructions: str = "",
            *,
            output: object,
            **settings: Unpack[Settings],
        ) -> None: ...

    def __post_init__(self) -> None:
        if min(self.max_turns, self.max_tokens, self.max_repairs + 1, self.max_chars - 199) < 1:
            raise ValueError(
                f"Agent {self.name!r} needs max_turns and max_tokens of 1 or more, max_repairs of "
                "0 or more and max_chars of 200 or more."
            )
        for setting, kind in (("budget", Budget), ("memory", Memory)):
            if not isinstance(getattr(self, setting), kind | None):
                raise TypeError(f"Agent {self.name!r}: {setting}= takes a {kind.__name__}(...).")
        others = [self.fallback] if isinstance(self.fallback, str | Model) else self.fallback
        models = tuple(Model.of(model, self.client) for model in (self.model, *others))
        toolset = tuple(Tool.wrap(tool).limited(self.tool_timeout) for tool in self.tools)
        claude = all("claude" in model.name for model in models)
        answer = Output(self.output, self.output_mode, claude=claude)
        names = [tool.name for tool in toolset] + [tool["name"] for tool in answer.tools]
        names += explore.NAMES if self.explore else ()
        if taken := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"Agent {self.name!r} has two tools named {taken!r}. Pass name=.")
        about = self.description or self.instructions.strip().partition("\n")[0]
        vars(self).update(models=models, toolset=toolset, answer=answer, __name__=self.name)
        vars(self).update(
            __doc__=about or f"The agent {self.name}.", __signature__=self._signature()
        )

    def _signature(self) -> inspect.Signature:
        """What wiring sees. Values come as handles, so that no table is loaded."""
        handle: Any = ArtifactRef
        named = inspect.Parameter.POSITIONAL_OR_KEYWORD
        params = [
            inspect.Parameter("agent_input", named, annotation=handle[self.input]),
            inspect.Parameter("own_step", named, annotation=Context),
            inspect.Parameter("handed", inspect.Parameter.VAR_KEYWORD, annotation=handle[Any]),
        ]
        taken = params[1:] if self.input is None else params
        return inspect.Signature(taken, return_annotation=self.output)

    def __fingerprint__(self) -> object:
        # Limits on turns, time and money are left out: raising one keeps the turns already paid.
        asked = self.models, self.instructions, self.toolset, self.answer.schema, self.answer.way
        judged = self.output, self.verify, self.input_guard, self.output_guard, self.policy
        return asked, judged, self.memory, self.explore, self.max_chars, self.sql_limits.rows

    @property
    def gates(self) -> bool:
        """Whether a run may perform an effect or ask for an approval."""
        return any(tool.gates for tool in self.toolset) or getattr(self.verify, "gates", False)

    @overload
    def replace(self, **changes: Unpack[Changes]) -> Self: ...
    @overload
    def replace(self, *, output: object, **changes: Unpack[Changes]) -> Agent[Any]: ...
    def replace(self, **changes: Any) -> Agent[Any]:
        """A copy with other settings. It takes the keywords of `Agent`."""
        if unknown := sorted(changes.keys() - {f.name for f in fields(self) if f.init}):
            raise TypeError(f"An agent has no setting {unknown[0]!r}.")
        other = copy.copy(self)
        vars(other).update(changes)
        other.__post_init__()
        return other

    def with_tools(self, *names: str) -> Self:
        """A copy that has only the named ones of its tools."""
        known = [tool.name for tool in self.toolset]
        if unknown := [name for name in names if name not in known]:
            raise ValueError(f"Agent {self.name!r} has no tool {unknown[0]!r}. It has {known}.")
        return self.replace(tools=[tool for tool in self.toolset if tool.name in names])

    def __call__(
        self,
        agent_input: Any = None,
        ctx: Context | None = None,
        own_step: Context | None = None,
        **handed: Any,
    ) -> T:
        """The answer to `agent_input`, given the `handed` values by name.

        Inside a step it uses that step's registry, budget and cost; pass `ctx` to checkpoint its
        turns too. Outside one it runs as a plan of one step, in the default registry. `own_step`
        is for the runtime, when the agent is the step.
        """
        if own_step is not None:
            if self.input is None and own_step.partition is not None:
                agent_input = f"The key is {own_step.key}."
            return _or_forget(self._attempt(own_step, None, agent_input, handed), own_step).output
        if ctx is not None:
            return self.converse(ctx, agent_input, handed=handed).output
        # Effects and approvals need checkpoints, so `run` refuses them or gives them its own.
        if not self.gates and (step := current_context()):
            label = f"{self.name} {next(_CALLS.setdefault(step, count(1)))}"
            with unsaved(step) as ctx:
                return self.converse(ctx, agent_input, handed=handed, label=label).output
        result = self.run({"input": agent_input, **handed} if handed else agent_input)
        if result.status != "done":
            raise AgentError(
                f"{self.name} is {result.status} on key {result.key!r}. Call agent.run(..., "
                "key=) instead, which returns what it waits for and can resume."
            )
        return cast(T, result[self.name])

    def run(
        self, task: Any = None, *, key: str | None = None, registry: Registry | None = None
    ) -> Result:
        """Run as a plan of one step, both named after the agent. The same `key` resumes it."""
        given = {} if self.input is None else {"input": task}
        return Plan(self.name, Step(self)).run(key, registry=registry, **given)

    def converse(
        self,
        ctx: Context,
        task: Any = None,
        *,
        handed: Mapping[str, Any] | None = None,
        after: Conversation | None = None,
        label: str | None = None,
    ) -> Outcome[T]:
        """Run inside a step, and return the answer with its tool log and conversation.

        `after` is a conversation to carry on; it is left as it is, and cached as a shared prefix.
        Give each run of one agent in one step its own `label`, which names its checkpoints,
        effects and transcript. At a `DeadEnd` the step's checkpoints are dropped, so that a retry
        asks anew; use `attempt` if the step is to carry on instead.
        """
        return _or_forget(self.attempt(ctx, task, handed=handed, after=after, label=label), ctx)

    def attempt(
        self,
        ctx: Context,
        task: Any = None,
        *,
        handed: Mapping[str, Any] | None = None,
        after: Conversation | None = None,
        label: str | None = None,
    ) -> Outcome[T] | DeadEnd:
        """Like `converse`, but a `DeadEnd` is returned, and a resume reaches it at no cost."""
        return self._attempt(ctx, label or "", task, handed, after)

    def _attempt(self, step: Context, label: str | None, *asked: Any) -> Outcome[T] | DeadEnd:
        """`label` is None when the agent is the step itself."""
        root, path = label or "", "" if label is None else label or self.name
        with nullcontext(step) if can_checkpoint(step) else unsaved(step) as ctx:
            run = Run(ctx, root, f"{root}/{self.name}", path, Handles(ctx.registry, self.max_chars))
            try:
                return self.within(run, *asked)
            except DeadEnd as error:
                return error

    def within(
        self,
        run: Run,
        task: Any,
        handed: Mapping[str, Any] | None = None,
        after: Conversation | None = None,
    ) -> Outcome[T]:
        """Run under the budgets, deadline and effect numbers of `run`, as sub-agents do."""
        after = after or Conversation()
        handles = Handles(run.ctx.registry, self.max_chars, dict(after.handles))
        run = replace(run, agent=f"{run.agent}/{self.name}", handles=handles)
        if self.budget:
            run = replace(run, budgets=(*run.budgets, self.budget))
        if self.timeout is not None:
            end = time.monotonic() + seconds(self.timeout)
            run = replace(run, deadline=min(end, run.deadline or end))
        prompt = handles.prompt(task, handed or {})
        recalled = self.memory.recall(run) if self.memory else ""
        dialogue = Dialogue(self, run, recalled + prompt, after)
        try:
            output = dialogue.talk()
        except BaseException as error:
            transcript = dialogue.transcript(mask_secrets(f"{type(error).__name__}: {error}"))
            publish(transcript, run.ctx, run.path)
            if isinstance(error, DeadEnd):
                error.transcript = transcript
            raise
        outcome = Outcome(output, dialogue.transcript("answered"))
        publish(outcome.transcript, run.ctx, run.path)
        if self.memory:
            self.memory.remember(run, prompt, handles.show(output, "answer")[0])
        return outcome

    def as_tool(self) -> Tool:
        """This agent as another's tool. It sees only the tables that its caller names."""

        def ask(run: Run, input: Any = None, tables: tuple[str, ...] = ()) -> Any:
            handed = {
                name.removeprefix("t_"): run.handles.find(name, table=True) for name in tables
            }
            before = len(run.done)
            try:
                return self.within(run, input, handed).output
            except DeadEnd as error:
                if self.gates and len(run.done) > before:
                    raise  # On a plain tool error, the caller would repeat the effect.
                raise ToolError(f"{self.name} gave no answer: {error}") from error

        takes = {Any: str, None: MISSING}.get(self.input, self.input)
        return delegate(ask, self, self.__doc__ or "", takes, self.output)

    def as_judge(self) -> Agent[Any]:
        """This agent as a verifier: it answers with a `Verdict`, unless its output is `bool`."""
        return self if self.output in (bool, Verdict) else self.replace(output=Verdict)


def _or_forget(outcome: Outcome[T] | DeadEnd, ctx: Context) -> Outcome[T]:
    if isinstance(outcome, DeadEnd):
        if can_checkpoint(ctx):
            ctx.forget()
        raise outcome
    return outcome
