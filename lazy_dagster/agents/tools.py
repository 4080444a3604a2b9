"""Tools: what a model may call, the arguments it must give, and what guards the call."""

from __future__ import annotations

import inspect
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, TypedDict, Unpack, get_args

from pydantic import ConfigDict, Field, ValidationError, create_model

from lazy_dagster.agents.conversation import Json
from lazy_dagster.agents.errors import ToolError
from lazy_dagster.agents.output import describe_errors
from lazy_dagster.agents.policy import Progress
from lazy_dagster.agents.run import Run
from lazy_dagster.codecs import is_table_type
from lazy_dagster.plan import MISSING, Approval, AtLeastOnce, AtMostOnce, Node
from lazy_dagster.plan.annotations import is_handle, members
from lazy_dagster.plan.nodes import is_effect_or_approval
from lazy_dagster.plan.policies import Duration, Effect, name_of
from lazy_dagster.runtime import Context, Plan


class Options(TypedDict, total=False):
    """What may be set on any tool. See `Tool`."""

    effect: Effect | None
    approval: bool | Approval
    timeout: Duration | None
    catch: tuple[type[Exception], ...]


@dataclass(frozen=True, eq=False)
class Tool:
    """Something a model may call. Make one with `Tool.wrap` or `Tool.from_schema`.

    With `effect`, a completed call is never repeated, in this pass or a later one. With
    `approval`, each call waits for a person, who sees its arguments; an `Approval` sets the expiry
    and quorum. A `ToolError`, an exception in `catch` or a `timeout` is told to the model; any
    other exception fails the step. A tool with an effect tells the model only of `NotPerformed`.
    """

    name: str
    description: str
    schema: Json
    fn: Callable[..., Any]
    parse: Callable[[Json], dict[str, Any]] = field(repr=False)
    """Turns the model's arguments into the function's, or raises `ToolError`."""
    _: KW_ONLY
    effect: Effect | None = None
    approval: bool | Approval = False
    timeout: Duration | None = None
    catch: tuple[type[Exception], ...] = ()
    injected: Mapping[str, type] = field(default_factory=dict)
    tables: Mapping[str, Any] = field(default_factory=dict)
    """The parameters for which the model names a table, with their types."""
    gives_tables: bool = False
    source: Any = None
    """The agent or plan that `fn` runs."""

    def __post_init__(self) -> None:
        if fault := self._fault():
            raise ValueError(f"Tool {self.name!r}: {fault}")

    def _fault(self) -> str | None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            return "a name has up to 64 letters, digits, '_' or '-'. Pass name=."
        if self.schema.get("type") != "object":
            return 'its schema must have "type": "object".'
        if self.source is not None and (self.effect or self.timeout):
            return "declare effects and timeouts inside the agent or plan, not around it."
        if isinstance(self.approval, Approval) and (self.approval.form or self.approval.on_reject):
            return "its approval takes expires=, quorum= and reason=, but no form or on_reject."
        if self.catch and _gates(self.source):
            return "catch= would let the model call it again after it may have acted."
        if self.effect is None:
            return None
        if not isinstance(self.effect, AtMostOnce | AtLeastOnce):
            return f"effect is {self.effect!r}. Pass AtMostOnce() or AtLeastOnce(), called."
        if self.catch or getattr(self.effect, "reconcile", None):
            return "a tool's effect takes no catch= or reconcile=. Raise NotPerformed instead."
        if self.effect.once_per or getattr(self.effect, "settles_after", None) is not None:
            return (
                "a tool's effect takes no once_per= or settles_after=. Declare it on a Step, and "
                "make the tool from a Plan of that step."
            )
        return None

    def __fingerprint__(self) -> object:
        return self.definition, self.source or self.fn, [error.__name__ for error in self.catch]

    @property
    def definition(self) -> Json:
        """The tool as the API takes it."""
        return {"name": self.name, "description": self.description, "input_schema": self.schema}

    @property
    def gates(self) -> bool:
        """Whether a call may perform an effect or ask for an approval."""
        return bool(self.effect or self.approval) or _gates(self.source)

    def limited(self, timeout: Duration | None) -> Tool:
        """This tool with `timeout`, unless it has its own or is an agent or a plan."""
        return self if self.timeout or self.source else replace(self, timeout=timeout)

    @classmethod
    def wrap(
        cls,
        target: Any,
        *,
        name: str | None = None,
        description: str | None = None,
        **options: Unpack[Options],
    ) -> Tool:
        """A tool from an annotated function or coroutine function, an agent, a plan or a tool.

        The docstring is the description. `Context` and `Progress` are injected by annotation. For
        a parameter that is a table or an `ArtifactRef`, the model names a table it was handed.
        """
        if isinstance(target, Tool):
            tool = target
        elif isinstance(target, Plan):
            tool = _from_plan(target)
        elif isinstance(target, Node):
            raise TypeError(f"{target.name!r} is a node. As a tool, wrap it: Plan(name, node).")
        elif hasattr(target, "as_tool"):
            tool = target.as_tool()
        else:
            tool = _from_function(target, name or name_of(target), bool(options.get("effect")))
        text = description or tool.description
        return replace(tool, name=name or tool.name, description=text, **options)

    @classmethod
    def from_schema(
        cls,
        name: str,
        description: str,
        schema: Json,
        fn: Callable[..., Any],
        **options: Unpack[Options],
    ) -> Tool:
        """A tool whose arguments are checked against a JSON schema and passed to `fn` by name."""
        from jsonschema import Draft202012Validator
        from referencing import Registry

        Draft202012Validator.check_schema(schema)

        def parse(arguments: Json) -> Json:
            # An empty registry, or a `$ref` in the schema would be fetched from the network.
            validator = Draft202012Validator(schema, registry=Registry())
            for error in validator.iter_errors(arguments):
                raise ToolError(f"Invalid arguments. {error.json_path}: {error.message}")
            return arguments

        return cls(name, description, schema, fn, parse, **options)


def _from_function(fn: Callable[..., Any], name: str, has_effect: bool = False) -> Tool:
    signature = inspect.signature(fn, eval_str=True)
    if signature.return_annotation in (None, type(None)) and not has_effect:
        raise ValueError(
            f"Tool {name!r} returns None, so it must exist for its effect. Use "
            "Tool.wrap(fn, effect=AtMostOnce()) or AtLeastOnce(), or return a value."
        )
    fields: dict[str, Any] = {}
    injected, tables = {}, {}
    for param in signature.parameters.values():
        kind = param.annotation
        if kind is MISSING or param.kind not in (param.POSITIONAL_OR_KEYWORD, param.KEYWORD_ONLY):
            raise ValueError(f"Tool {name!r}: {param.name!r} must be named and annotated.")
        if given := [cls for cls in (Context, Progress, Run) if cls in members(kind)]:
            injected[param.name] = given.pop()
            continue
        about = {}
        if is_handle(kind) or is_table_type(kind):
            tables[param.name], kind, about = kind, str, {"description": "The name of a table."}
        default = ... if param.default is MISSING else param.default
        # By alias, so that a parameter may be called `schema`, `json` or `model_name`.
        fields[f"f_{param.name}"] = (kind, Field(default, alias=param.name, **about))  # type: ignore[call-overload]
    model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)

    def parse(arguments: Json) -> dict[str, Any]:
        try:
            valid = model.model_validate_json(json.dumps(arguments))
        except ValidationError as error:
            raise ToolError(f"Invalid arguments. {describe_errors(error)}") from error
        return {key[2:]: value for key, value in valid if key in valid.model_fields_set}

    return Tool(
        name,
        inspect.getdoc(getattr(fn, "func", fn)) or name,
        model.model_json_schema(),
        fn,
        parse,
        injected=injected,
        tables=tables,
        gives_tables=holds_tables(signature.return_annotation),
    )


def _from_plan(plan: Plan) -> Tool:
    def run_plan(run: Run, input: Any = MISSING, **numbered: str) -> Any:
        return run.ctx.run(plan, input, **numbered)

    takes = plan.wiring.input
    return delegate(run_plan, plan, f"Run {plan.name}.", takes, plan.wiring.root.type)


def delegate(fn: Callable[..., Any], source: Any, about: str, takes: Any, gives: Any) -> Tool:
    """A tool that hands its `input`, of the type `takes`, to an agent or a plan."""
    signature = inspect.signature(fn, eval_str=True)
    run, input_, *others = signature.parameters.values()
    others = [param for param in others if param.kind is not param.VAR_KEYWORD]
    inputs = [] if takes is MISSING else [input_.replace(annotation=takes, default=MISSING)]
    fn.__signature__ = inspect.Signature([run, *inputs, *others], return_annotation=gives)  # type: ignore[attr-defined]
    return replace(_from_function(fn, source.name, True), description=about, source=source)


def holds_tables(annotation: Any, seen: tuple[Any, ...] = ()) -> bool:
    """Whether a declared type has a table or a handle anywhere in it."""
    if annotation in seen:
        return False
    if is_handle(annotation) or is_table_type(annotation):
        return True
    inside = [*get_args(annotation)]
    inside += [f.annotation for f in getattr(annotation, "model_fields", {}).values()]
    inside += [f.type for f in getattr(annotation, "__dataclass_fields__", {}).values()]
    return any(holds_tables(part, (*seen, annotation)) for part in inside)


def _gates(source: Any) -> bool:
    if isinstance(source, Plan):
        return any(map(is_effect_or_approval, source.walk()))
    return bool(getattr(source, "gates", False))
