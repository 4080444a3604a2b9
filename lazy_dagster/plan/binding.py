"""Bind a function's parameters to earlier values, the context and resources."""

import difflib
import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from inspect import Parameter
from typing import Any

from lazy_dagster.codecs import unsupported
from lazy_dagster.plan import annotations, sources
from lazy_dagster.plan.compat import accepts, type_name
from lazy_dagster.plan.errors import Fault, Site
from lazy_dagster.plan.nodes import Chain, Target
from lazy_dagster.plan.position import Known, Position
from lazy_dagster.plan.sources import (
    DATA_VERSIONS,
    MISSING,
    FromArtifact,
    FromConfig,
    FromLastRun,
    FromPreviousRound,
    Source,
)
from lazy_dagster.plan.wired import INPUT, ITEM, PREVIOUS_ROUND, Call, Injected, Read


class PlanFacts:
    """What wiring learns about a whole plan as it goes."""

    def __init__(self, plan: Chain, nested: bool, any_outer: bool) -> None:
        self.plan, self.nested, self.any_outer = plan.name, nested, any_outer
        self.names = {node.name: node for child in plan.nodes for node in child.walk()}
        self.input = MISSING if plan.input is None else plan.input
        self.faults: list[Fault] = []
        self.enclosed: dict[str, str] = {}
        self.read: set[str] = set()
        self.last_runs: list[tuple[Binder, str, Any]] = []  # Checked once every type is known.
        self.shapes: dict[str, str] = {}
        # This is cached, as many steps share a parameter name.
        self.similar_names = cache(partial(_near_misses, names=self.names))


@dataclass
class Binder:
    """Binds the calls of one node, and records each fault against that node."""

    facts: PlanFacts
    at: Position
    name: str
    site: Site

    def fault(self, message: str) -> None:
        self.facts.faults.append(Fault(f"{self.facts.plan}/{self.name}", message, self.site))

    def call(
        self,
        fn: Target,
        inputs: Mapping[str, Source | str] | None = None,
        *,
        annotated: bool = True,
        version: str | int | None = None,
    ) -> Call:
        """Wire `fn` here. Predicates are not `annotated`: they take their sources' types."""
        params, returns = self.signature(fn, inputs or {})
        reads: list[Read] = []
        contexts: list[str] = []
        resources: dict[str, str] = {}
        # A partial's keywords look like defaults, but are values that the user has chosen.
        bound = fn.keywords if isinstance(fn, partial) else {}
        first, after_bound = True, False
        for param in params:
            source = (inputs or {}).get(param.name)
            if source is None and param.name in bound:
                after_bound = True
            elif isinstance(source, sources.FromResource):
                resources[param.name] = source.name
            elif source is None and is_context(param.annotation):
                contexts.append(param.name)
            elif source is None and annotations.is_resource(param.annotation):
                resources[param.name] = param.name
            elif source is None and self._is_config(param, first):
                if any(isinstance(read.source, FromConfig) for read in reads):
                    self.fault("it takes two Configs. Make them fields of one.")
                config = Read(param.name, FromConfig(self.name), annotations.bare(param.annotation))
                reads.append(self.at.cover(config))
            else:
                if annotated and param.annotation is MISSING:
                    self.fault(f"parameter {param.name!r} has no annotation. Add its type.")
                first = first and not (after_bound and param.default is not MISSING)
                read = self.explicit(param, source) if source else self._implicit(param, first)
                reads += [read] if read else []
                first = False
        return Call(fn, tuple(reads), tuple(contexts), resources, returns, version)

    def signature(self, fn: Target, inputs: Iterable[str] = ()) -> tuple[list[Parameter], Any]:
        """The parameters to fill, with one for each input that only `**kwargs` can take."""
        try:
            signature = inspect.signature(fn, eval_str=True)
        except (NameError, AttributeError, ValueError) as error:
            self.fault(f"its annotations cannot be read: {error}. Define the type at module level.")
            return [], Any
        params = [p for p in signature.parameters.values() if p.kind is not p.VAR_POSITIONAL]
        rest = params.pop() if params and params[-1].kind is Parameter.VAR_KEYWORD else None
        names = [param.name for param in params]
        for name in inputs:
            if name not in names and rest:
                params.append(Parameter(name, Parameter.KEYWORD_ONLY, annotation=rest.annotation))
            elif name not in names:
                self.fault(
                    f"inputs names {name!r}, which is not a parameter.{did_you_mean(name, names)}"
                )
        if any(param.kind is param.POSITIONAL_ONLY for param in params):
            self.fault("it has positional-only parameters. Wrap it in a plain function.")
        return params, signature.return_annotation

    def find(self, name: str) -> Known | None:
        """The earlier node of this name, in this plan or in one that may enclose it."""
        outside = self.facts.any_outer and name not in self.facts.names
        return self.at.known.get(name, Known(name, Any) if outside else None)

    def explicit(self, param: Parameter, source: Source | str) -> Read | None:
        """Wire a parameter to the source that the user gave for it."""
        match source:
            case str(name) | sources.FromStep(name):
                known = self.find(name)
                return self.edge(param, known) if known else self._unknown(param, name)
            case sources.FromStart():
                return self.edge(param, self.at.start)
            case FromPreviousRound():
                return self._previous_round(param, source)
            case FromLastRun():
                return self._last_run(param, source)
            case FromArtifact():
                return self._external(param, source)
        self.fault(f"inputs[{param.name!r}] is {source!r}. Use from_step() or its kin.")
        return None

    def dependency(self, given: str | FromArtifact) -> Read | None:
        """Wire one of `deps=`: an earlier node if it names one, and otherwise an asset."""
        facts = self.facts
        if isinstance(given, str):
            if known := self.at.known.get(given):
                return self.at.cover(Read("", known.name, DATA_VERSIONS))
            hint = "" if "/" in given else did_you_mean(given, self.at.known)
            if given != self.name and (hint or given in facts.names):
                self.fault(
                    f"deps names {given!r}, which is no node that is sure to have run before it."
                    f"{hint} For an asset of that key, write from_asset({given!r})."
                )
                return None
            given = sources.from_asset(given)
        source = replace(given, allow_missing=True)  # As in Dagster, it need not exist yet.
        self._refuse_own_head("deps", source)
        return self.at.cover(Read("", source, DATA_VERSIONS))

    def edge(self, param: Parameter, known: Known) -> Read:
        """Wire a parameter to a value, if their types agree."""
        wanted = annotations.referent(declared_type(param))
        if known.name == INPUT and self.facts.input is MISSING:
            self.facts.input = wanted
            if why := unsupported(wanted):
                self.fault(f"parameter {param.name!r} is the plan's input: {why}.{_RESOURCE}")
        given = self.type_of(known)
        if not accepts(wanted, given):
            self.fault(
                f"parameter {param.name!r} wants {type_name(wanted)}, but {known.name!r} gives "
                f"{type_name(given)}. Change one of the two, or wire it with inputs=."
            )
        self.facts.read.add(known.name)
        return self.at.cover(Read(param.name, known.name, declared_type(param)))

    def type_of(self, known: Known | None) -> Any:
        if known is None:
            return annotations.NoneType
        if known.name == INPUT:
            return Any if self.facts.input is MISSING else self.facts.input
        return known.type

    def _is_config(self, param: Parameter, first: bool) -> bool:
        """A `Config` that an earlier node gives, or that is the declared input, is a value."""
        if not annotations.is_config(param.annotation) or param.default is not MISSING:
            return False
        given = self.type_of(self.at.previous)
        is_previous = first and annotations.is_config(given) and accepts(param.annotation, given)
        return not (is_previous or param.name in self.at.known)

    def _implicit(self, param: Parameter, first: bool) -> Read | None:
        if known := self.find(param.name):
            return self.edge(param, known)
        # A parameter named after a sibling or a later node must not silently get another value.
        required = param.default is MISSING
        unreachable = param.name in self.facts.enclosed
        if required and param.name in self.facts.names:
            # This node and those that enclose it are exempt, as in `def order(order: Order)`.
            unreachable |= all(n.name != self.name for n in self.facts.names[param.name].walk())
        if unreachable or (required and not first) or self._is_typo(param, first):
            return self._unknown(param, param.name)
        if required:
            return self.edge(param, self.at.previous)
        if first and param.kind is not param.KEYWORD_ONLY:
            self._refuse_ambiguous_default(param, self.at.previous)
        return None

    def _refuse_ambiguous_default(self, param: Parameter, previous: Known) -> None:
        """`limit: int = 500` after a step that gives an int could mean either value."""
        if previous.name == INPUT and self.facts.input is MISSING:
            return
        if accepts(annotations.referent(declared_type(param)), self.type_of(previous)):
            self.fault(
                f"parameter {param.name!r} has a default, but {previous.name!r} would fit it too. "
                "For that value, drop the default or wire it with inputs=; for the default, put "
                "the parameter after a *."
            )

    def _is_typo(self, param: Parameter, first: bool) -> bool:
        """Whether it nearly names a node. A map's item is exempt: `order`, one of `orders`."""
        near = next((n for n in self.facts.similar_names(param.name) if n in self.at.known), None)
        if near and first and self.at.previous.name.startswith(ITEM.partition("{")[0]):
            return annotations.item_type(self.type_of(self.at.known[near])) is MISSING
        return bool(near)

    def _unknown(self, param: Parameter, name: str) -> Read | None:
        """Record why `name` cannot be read here. That leaves the parameter without a read."""
        subject = f"parameter {param.name!r}"
        if name != param.name:
            subject += f" reads {name!r}, which"
        if holder := self.facts.enclosed.get(name):
            self.fault(
                f"parameter {param.name!r} reads {name!r}, which is inside {holder!r} and may not "
                f"have run. Read {holder!r} instead."
            )
        elif name in self.facts.names:
            self.fault(
                f"{subject} names a node that does not come before this one. "
                "Move that node up, or rename the parameter."
            )
        else:
            fix = did_you_mean(name, self.at.known) or (
                " Rename it or wire it with inputs=. If it is a node of an enclosing plan, declare "
                f"Plan(..., outer=[{name!r}]).{_RESOURCE}"
            )
            self.fault(f"{subject} matches no earlier step.{fix}")
        return None

    def _previous_round(self, param: Parameter, source: FromPreviousRound) -> Read | None:
        wanted = declared_type(param)
        default = param.default if source.default is MISSING else source.default
        if default is MISSING and not accepts(wanted, annotations.NoneType):
            self.fault(f"parameter {param.name!r} has no value in the first round. Give default=.")
        if self.at.recalls is not None:
            self.at.recalls.append((source.name, annotations.referent(wanted), self.fault))
        elif not self.facts.nested:
            self.fault(f"parameter {param.name!r} reads the previous round, but is in no Loop.")
        name, default = PREVIOUS_ROUND.format(source.name), None if default is MISSING else default
        return self.at.cover(Read(param.name, name, wanted, default))

    def _last_run(self, param: Parameter, source: FromLastRun) -> Read:
        wanted = declared_type(param)
        default = param.default if source.default is MISSING else source.default
        if default is MISSING and not accepts(wanted, annotations.NoneType):
            self.fault(f"parameter {param.name!r} has no value in the first run. Give default=.")
        self.facts.last_runs.append((self, source.node, annotations.referent(wanted)))
        self.facts.read.add(source.node)
        head = getattr(self.facts.names.get(source.node), "produces", None)
        name, default = f"{self.facts.plan}/{source.node}", None if default is MISSING else default
        source = replace(source, name=head or name, default=default)
        return self.at.cover(Read(param.name, source, wanted))

    def _external(self, param: Parameter, source: FromArtifact) -> Read:
        wanted = declared_type(param)
        subject = f"parameter {param.name!r}"
        if source.window is not None:
            if not annotations.is_window(wanted):
                self.fault(f"{subject} reads a window. Declare dict[str, T], list[T] or a table.")
        elif source.allow_missing and not (
            accepts(wanted, annotations.NoneType) or annotations.is_window(wanted)
        ):
            self.fault(f"{subject} may be missing. Declare it {type_name(wanted)} | None.")
        elif why := unsupported(annotations.referent(wanted)):
            self.fault(f"{subject}: {why}")
        self._refuse_own_head(subject, source)
        return self.at.cover(Read(param.name, source, wanted))

    def _refuse_own_head(self, subject: str, source: FromArtifact) -> None:
        plan, _, step = source.name.partition("/")
        if plan == self.facts.plan and step in self.facts.names:
            if source.window is None and source.partition is None and source.mapping is None:
                self.fault(f"{subject} reads this plan's own {step!r}. Use from_step or window=.")
        elif plan == self.facts.plan and (hint := did_you_mean(step, self.facts.names)):
            self.fault(f"{subject} reads {source.name!r}, which is no step of this plan.{hint}")


_RESOURCE = (
    " If it is a resource, annotate it ResourceParam[T] or wire it with from_resource(). For the "
    "key and a log, annotate it lazy_dagster.Context."
)


def is_context(annotation: Any) -> bool:
    kinds = annotations.members(annotation)
    return any(isinstance(kind, type) and Injected in kind.__mro__ for kind in kinds)


def declared_type(param: Parameter) -> Any:
    return Any if param.annotation is MISSING else param.annotation


def did_you_mean(name: str, names: Iterable[str]) -> str:
    """A suggestion if `name` is close to one of `names`, and otherwise an empty string."""
    return f" Did you mean {near[0]!r}?" if (near := _near_misses(name, names)) else ""


def _near_misses(name: str, names: Iterable[str]) -> list[str]:
    """Those of `names` that `name` could be a typo for, nearest first."""
    folded = {other.lower(): other for other in names}
    close = difflib.get_close_matches(name.lower(), folded, n=len(folded) + 1, cutoff=0.8)
    return [folded[each] for each in close]
