"""The nodes that a plan is declared from. They hold no logic: see `wiring` and the runtime."""

from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypedDict, Unpack, overload

from typing_extensions import TypeVar

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.plan.errors import Site
from lazy_dagster.plan.policies import Check, Duration, Effect, Idempotent, Retry, name_of
from lazy_dagster.plan.sources import COUNTS_IF_SET, FromStep, Source, dependencies

T = TypeVar("T", default=Any, covariant=True)
V = TypeVar("V")


class Node:
    """A named part of a plan with one typed result."""

    name: str
    site: Site
    holders: ClassVar[tuple[str, ...]] = ()  # The fields that hold other nodes.

    def _declare(self, **fields: Any) -> None:
        self.__dict__.update(fields, site=Site.of_caller())

    @cached_property
    def children(self) -> tuple["Node", ...]:
        return instances(Node, tuple(getattr(self, name) for name in self.holders))

    def walk(self) -> Iterator["Node"]:
        """This node and every node inside it."""
        stack = [self]
        while stack:
            node = stack.pop()
            yield node
            stack.extend(reversed(node.children))


Target = Callable[..., Any]
NodeLike = Node | Target
_Async = Callable[..., Coroutine[Any, Any, V]]
_GivesHandle = Callable[..., ArtifactRef[V] | Coroutine[Any, Any, ArtifactRef[V]]]


def instances(kind: type[V], held: object) -> tuple[V, ...]:
    """Each `kind` that `held` is or has, at any depth of tuples."""
    if type(held) is tuple:
        return tuple(found for item in held for found in instances(kind, item))
    return (held,) if isinstance(held, kind) else ()


def as_node(node: NodeLike) -> Node:
    """A node as it is, a bare function as a step, and a step together with its `outputs`."""
    if isinstance(node, Step) and node.outputs:
        return WithOutputs(node)
    return node if isinstance(node, Node) else Step(node)


class _Settings(TypedDict, total=False):
    """The keywords of `Step`, for its overloads."""

    inputs: Mapping[str, Source | str]
    produces: str | None
    checks: Sequence[Check | Target]
    pure: bool
    effect: Effect | Idempotent | None
    version: str | int | None
    retry: Retry | int | None
    timeout: Duration | None
    isolate: bool
    pool: str | None
    tags: Mapping[str, Any]
    owners: Sequence[str]
    group: str | None
    was: str | None
    deps: Sequence[Any]
    outputs: Sequence[str] | Mapping[str, Mapping[str, Any]]
    op_tags: Mapping[str, Any]
    asset: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Step(Node, Generic[T]):
    """A function, a coroutine function or an agent, named after itself unless `name` is given.

    `inputs` wires parameters whose names do not say where they come from. The value is published
    as `plan/step`, or as `produces`. A `pure` step is not run again on the same inputs and code;
    `version` marks a change that the code does not show. `timeout` bounds each attempt, and with
    `isolate` the step runs in a child process that is killed at the deadline. `was` is its
    former name, whose heads, checkpoints and effects it takes over. `T` is the type of its value,
    awaited and loaded.

    `deps` are nodes or assets whose data versions are inputs, although no value is loaded.
    `outputs` names fields of its result that become assets, or maps each to keywords of `Step`.
    `pool`, `tags`, `op_tags`, `owners` and `group` go to Dagster, as does `asset`, which holds
    keywords of `AssetSpec`.
    """

    target: Target
    name: str = ""
    _: KW_ONLY
    inputs: Mapping[str, Source | str] = field(default_factory=dict)
    produces: str | None = None
    checks: Sequence[Check | Target] = ()
    pure: bool = False
    effect: Effect | Idempotent | None = None
    version: str | int | None = None
    retry: Retry | int | None = None
    timeout: Duration | None = None
    isolate: bool = False
    pool: str | None = None
    tags: Mapping[str, Any] = field(default_factory=dict)
    owners: Sequence[str] = ()
    group: str | None = None
    was: str | None = field(default=None, compare=False)
    deps: Sequence[Any] = field(default=(), metadata=COUNTS_IF_SET)
    outputs: Sequence[str] | Mapping[str, Mapping[str, Any]] = field(default=(), compare=False)
    op_tags: Mapping[str, Any] = field(default_factory=dict, compare=False)
    asset: Mapping[str, Any] = field(default_factory=dict, compare=False)

    if TYPE_CHECKING:  # A type checker cannot infer `T` from a union of these targets.

        @overload  # type: ignore[no-overload-impl]
        def __init__(
            self: "Step[V]", target: _GivesHandle[V], name: str = "", **settings: Unpack[_Settings]
        ) -> None: ...

        @overload
        def __init__(
            self: "Step[V]", target: _Async[V], name: str = "", **settings: Unpack[_Settings]
        ) -> None: ...

        @overload
        def __init__(
            self: "Step[V]", target: Callable[..., V], name: str = "", **settings: Unpack[_Settings]
        ) -> None: ...

    def __post_init__(self) -> None:
        if not callable(self.target):
            raise TypeError(f"a step's target must be callable, not {self.target!r}")
        if hasattr(type(self.target), "keys_by_input_name"):
            raise TypeError("a Dagster asset cannot be a step. Read its value with from_asset().")
        self._declare(name=self.name or name_of(self.target))
        for setting in ("checks", "owners", "deps", "outputs"):
            value = getattr(self, setting)
            is_one = isinstance(value, str) or callable(value) or hasattr(value, "path")
            if is_one or not isinstance(value or (), Iterable):
                raise TypeError(f"step {self.name!r}: {setting} takes a list, even of one.")
        named = (each.name if isinstance(each, Node) else each for each in self.deps or ())
        vars(self)["deps"] = tuple(dep for each in named for dep in dependencies(each))

    @property
    def has_effect(self) -> bool:
        """Whether it is an effect, or its target says that it may run one inside itself."""
        return bool(self.effect or getattr(self.target, "gates", False))


@dataclass(frozen=True, eq=False, init=False)
class Chain(Node):
    """Nodes that run in order; the last one's value is the result. `Plan` adds running to it."""

    name: str
    nodes: tuple[Node, ...]
    input: Any
    retry: Retry | int | None
    timeout: Duration | None
    outer: tuple[str, ...]
    was: str | None = field(default=None, compare=False)
    keys_are_messages: ClassVar[bool] = False  # Then another key may well bring the same deed.
    holders = ("nodes",)


@dataclass(frozen=True)
class OutputField:
    """A field of the record that the step before it returns."""

    name: str
    step: str
    is_versioned: bool

    def __call__(self, record: Any) -> Any:
        return record[self.name] if isinstance(record, Mapping) else getattr(record, self.name)


class WithOutputs(Chain):
    """A step, and then a step for each of its `outputs`. Its value is the first one's."""

    def __init__(self, step: Step) -> None:
        own = step.outputs if isinstance(step.outputs, Mapping) else {n: {} for n in step.outputs}
        shared = {"pure": True, "group": step.group, "owners": step.owners}
        fields = [
            Step(
                OutputField(name, step.name, isinstance(step.effect, Idempotent)),
                **{"name": name, **shared, **settings, "inputs": {"record": step.name}},
            )
            for name, settings in own.items()
        ]
        self._declare(name=f"{step.name}_outputs", nodes=(step, *fields), outer=(), was=None)
        vars(self).update(input=None, retry=None, timeout=None)


@dataclass(frozen=True, eq=False, init=False)
class Route(Node):
    """Run exactly one branch; its value is the route's.

    `selector` is a function, a step, or the name of an earlier node. Its value, or its field `by`,
    is looked up in `branches`. The keys of `branches` may instead be predicates on that value,
    tried in order; these need a `default`. `Route({predicate: node}, default=)` tests the
    previous value. A branch's previous value is the route's input, not the selector's verdict.
    """

    selector: Node | FromStep | None
    branches: tuple[tuple[Any, Node], ...]
    by: str | None
    default: Node | None
    name: str
    holders = ("selector", "branches", "default")

    def __init__(
        self,
        selector: NodeLike | FromStep | str | Mapping[Any, NodeLike] | list[tuple[Any, Any]],
        branches: Mapping[Any, NodeLike] | Sequence[tuple[Any, NodeLike]] = (),
        *,
        by: str | None = None,
        default: NodeLike | None = None,
        name: str = "",
    ) -> None:
        chooser: Node | FromStep | None
        if isinstance(selector, Mapping | list):
            chooser, branches = None, selector
        elif isinstance(selector, str | FromStep):
            chooser = FromStep(selector) if isinstance(selector, str) else selector
        else:
            chooser = as_node(selector)
        pairs = branches.items() if isinstance(branches, Mapping) else branches
        self._declare(
            selector=chooser,
            branches=tuple((label, as_node(node)) for label, node in pairs),
            by=by,
            default=default and as_node(default),
            name=name or (f"{chooser.name}_route" if chooser else "route"),
        )


@dataclass(frozen=True, eq=False, init=False)
class _Group(Node):
    nodes: tuple[Node, ...]
    name: str
    holders = ("nodes",)

    def __init__(self, *nodes: NodeLike, name: str = "") -> None:
        self._declare(nodes=tuple(map(as_node, nodes)), name=name or type(self).__name__.lower())


class Parallel(_Group):
    """Run the nodes together. The result maps each node's name to its value."""


class Fallback(_Group):
    """The value of the first node that succeeds. A pause is not a failure."""


@dataclass(frozen=True, eq=False)
class _Repeat(Node):
    node: NodeLike
    _: KW_ONLY
    name: str = ""
    holders = ("node",)

    def __post_init__(self) -> None:
        node = as_node(self.node)
        self._declare(node=node, name=self.name or f"{node.name}_{type(self).__name__.lower()}")


@dataclass(frozen=True, eq=False, kw_only=True)
class Map(_Repeat):
    """Run `node` once per item, `concurrency` at a time. The result is a list in input order.

    `over` is an earlier node's name, a source or a literal list; by default, the previous value.
    Inside, the item is the previous value. `key`, a field's name or a function, names each item
    for its checkpoints and effects; by default its position does.
    """

    over: Source | str | Sequence[Any] | None = None
    key: str | Callable[[Any], Any] | None = None
    concurrency: int = 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Loop(_Repeat):
    """Run `node` in rounds until `until` holds. The result is the last round's value.

    `until` is wired like a step that follows `node`, and needs no annotations. After
    `max_iterations` rounds the loop fails, or keeps the last value if `on_exhausted="last"`.
    """

    until: Target
    max_iterations: int = 10
    on_exhausted: Literal["fail", "last"] = "fail"


@dataclass(frozen=True, eq=False)
class Approval(Node):
    """Wait for a person, then pass the previous value on.

    The answer covers every earlier value that later steps read. `quorum` distinct people must
    approve, within `expires` of the request. A rejection or expiry runs `on_reject`, if given, and
    ends the pass. With `form`, a Pydantic model, the approver's answer is the node's value.
    """

    name: str
    _: KW_ONLY
    expires: Duration | None = None
    on_reject: NodeLike | None = None
    form: Any = None
    quorum: int = 1
    reason: str = ""
    holders = ("on_reject",)

    def __post_init__(self) -> None:
        self._declare(on_reject=self.on_reject and as_node(self.on_reject))


def is_effect(node: Node) -> bool:
    return isinstance(node, Step) and node.has_effect


def is_recorded_effect(node: Node) -> bool:
    """Whether it is an effect that must not simply be repeated."""
    return is_effect(node) and not isinstance(getattr(node, "effect", None), Idempotent)


def is_effect_or_approval(node: Node) -> bool:
    return is_effect(node) or isinstance(node, Approval)
