"""The walk from a step to everything it reaches."""

import marshal
import re
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import filterfalse
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from blake3 import blake3

from lazy_dagster._credentials import Environment, environment
from lazy_dagster.plan.fingerprint import bytecode, definitions, values
from lazy_dagster.plan.fingerprint.deployment import Deployment
from lazy_dagster.plan.fingerprint.node import ATOMS, Node, Part, fixed, texts_in
from lazy_dagster.plan.fingerprint.project import Project
from lazy_dagster.plan.fingerprint.reflection import Reflection, may_reflect
from lazy_dagster.plan.fingerprint.state import UNKNOWN, Places, State, first_seen, forget_unused
from lazy_dagster.plan.fingerprint.writes import ANY

MAX_OBJECTS = 5_000_000
_LONGEST_LIST_OF_CODE = 100_000  # In bytes. A longer list of text is data, and names nothing.
_CODE = (FunctionType, type, ModuleType)
# The libraries that open files without Python, pandas' ways to them, and DuckDB's in SQL.
_NATIVE_READER = re.compile(
    r"\b_?(duckdb|polars|pyarrow|sqlalchemy|sqlite3?)\b|\bread_(feather|orc|parquet|sql)"
    r"|\bread_\w+\s*\(|(?i:\b(from|join)\s+'|_scan\s*\()"
)
# Whether two equal values of these types are one object is up to the compiler or a cache.
_SHARED_BY_CHANCE = frozenset(
    {tuple, frozenset, *map(type, (list[int], int | str, Literal[0], Annotated[int, 0]))}
    | {*map(type, (Literal[0] | None, ClassVar[int]))}
)


@dataclass
class Memo:
    """A cache shared by one plan's fingerprints. Drop it afterwards: it notices no change."""

    nodes: dict[tuple[int, int], tuple[Node, Any]] = field(default_factory=dict)
    places: Places = field(default_factory=Places)
    environment: Environment = field(default_factory=environment, init=False)
    deployments: dict[tuple[str, ...], Deployment] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        forget_unused()

    def deployment(self, folders: tuple[str, ...]) -> Deployment:
        if folders not in self.deployments:
            self.deployments[folders] = Deployment(folders, self.environment)
        return self.deployments[folders]


class Reach(NamedTuple):
    """The code of the project's functions that a step reaches, and the folders that hold it.

    `texts` are its strings and paths, or `None` unless it uses a library that opens files itself.
    """

    code: tuple[CodeType, ...]
    folders: tuple[str, ...]
    texts: frozenset[str] | None = None


def fingerprint(target: Any, version: object = None, memo: Memo | None = None) -> str:
    """A hash that changes when an edit could change what `target` returns.

    It covers the loaded code of `target` and of the project's functions and classes that it
    reaches, the constants and captured values that those read, and `version`. An object with a
    `__fingerprint__()` method counts as what that returns. It is the same in every process of one
    Python minor version.

    It leaves out comments, docstrings, layout, the project's folder and the environment's
    secrets. Libraries count by name, and open connections by type. State, such as a cache, a
    counter or a random generator, counts as this process first saw it. State is what the reached
    code changes, or the code that `memo` has met.
    """
    memo = memo or Memo()
    project = Project(target)
    state = State(project.owns_function, memo.places)
    while True:
        known = len(memo.places)
        digest = _Walk(project, state, memo).run(target, version)
        # State found late may already have been counted as a constant.
        if len(memo.places) == known:
            return digest.hex()


def reach(target: Any) -> Reach:
    """This takes as long as a fingerprint."""
    memo, project = Memo(), Project(target)
    walk = _Walk(project, State(project.owns_function, memo.places), memo)
    walk.run(target)
    code = tuple(fn.__code__ for fn in walk.functions)
    readings = list(map(bytecode.reading, code))
    texts = frozenset((*walk.texts(), *(text for each in readings for text in each.texts)))
    labels = [*texts_in(token for token in walk.tokens if type(token) is list)]
    roots = (read.root for each in readings for read in each.reads)
    imported = (root.module for root in roots if isinstance(root, bytecode.Import))
    names = (*labels, *imported, *(name for each in readings for name in each.names), *texts)
    is_native = any(map(_NATIVE_READER.search, names))
    return Reach(code, walk.folders(), texts.union(walk.paths) if is_native else None)


class Search:
    """Looks for an object among all that steps reach, and looks through shared data only once."""

    def __init__(self, is_wanted: Callable[[Any], bool]) -> None:
        self._is_wanted = is_wanted
        self._memo = Memo()
        self._dead_ends: dict[tuple[int, int], Any] = {}

    def finds(self, target: Any) -> bool:
        """Whether a wanted object is in the fingerprint of `target`, or in a class that it uses."""
        project = Project(target)
        walk = _Walk(project, State(project.owns_function, self._memo.places), self._memo)
        queue, seen = deque([target]), {}
        while queue:
            key = id(value := queue.popleft()), project.key
            if type(value) in ATOMS or key in seen or key in self._dead_ends:
                continue
            if self._is_wanted(value):
                return True
            seen[key], node = value, walk.node(value)
            # An object's `__fingerprint__()` may leave out its class, whose methods still run.
            queue.extend([type(value), *(part[2] for part in (*node.parts, *node.methods))])
        self._dead_ends |= seen
        return False


class _Walk:
    """Numbers objects as it meets them, so that neither cycles nor depth need recursion."""

    def __init__(self, project: Project, state: State, memo: Memo) -> None:
        self.project = project
        self.state = state
        self.memo = memo
        self.tokens: list[Any] = []
        self.numbers: dict[int, int] = {}
        self.count = 0
        self.queue: deque[tuple[Any, bool]] = deque()
        self.called: set[str] = set()
        self.uncalled: dict[str, list[Part]] = {}
        self.running = True
        self.functions: list[FunctionType] = []
        self.classes: list[type] = []
        self.paths: list[str] = []
        self.dumps: dict[int, bytes] = {}  # By the position of their token.

    def run(self, *roots: Any) -> bytes:
        self.add(fixed(*roots))
        self.finish()
        self.reflect()
        deployment = self.memo.deployment(self.folders())
        for position, dump in self.dumps.items():
            if deployment.shows_in(dump):
                self.tokens[position] = [_atoms(deployment.removed_from_dump(dump))]
        # Later versions of the format record which equal strings are one object.
        return blake3(deployment.removed_from_dump(marshal.dumps(self.tokens, 2))).digest(16)

    def folders(self) -> tuple[str, ...]:
        own = self.project.folders(fn.__globals__ for fn in self.functions)
        if own or self.functions:
            return own
        # A step such as `partial(pd.read_csv, path)` has no code of the project's to go by.
        return self.project.folder_named_in([*self.texts(), *self.paths])

    def reflect(self) -> None:
        """Add what is reached only through text or reflection. Most steps have nothing to add."""
        added: set[tuple[int, Any]] = set()
        while any(map(may_reflect, self.functions)):
            parts = list(Reflection(self.project, self.functions, self.classes, self.texts).parts())
            added |= {part[:2] for fn in self.functions for part in self.node(fn).parts if part[0]}
            count = len(self.tokens)
            for holder, key, value in parts:
                if (holder, key) not in added and id(value) not in self.numbers:
                    if holder:
                        added.add((holder, key))
                    self.add([(holder, key, value)])
            if len(self.tokens) == count:
                return
            self.running = True
            self.finish()

    def texts(self) -> Iterator[str]:
        """The strings among the values so far. Keys and labels are not text that is evaluated."""
        for token in self.tokens:
            if type(token) is tuple and (len(token) == 2 or token[1] == "tuple"):
                yield from texts_in(token[-1:])
        for dump in self.dumps.values():
            if len(dump) <= _LONGEST_LIST_OF_CODE:
                yield from texts_in(marshal.loads(dump))

    def finish(self) -> None:
        self.drain()
        # A method that nothing calls is covered, but what it would change stays a constant.
        self.running = False
        while self.uncalled:
            self.call(next(iter(self.uncalled)))
            self.drain()

    def drain(self) -> None:
        while self.queue:
            value, live = self.queue.popleft()
            if self.running and callable(value) and not isinstance(value, type):
                self.state.enter(value)
            label, parts, methods, live, dump, caches = self.as_first_seen(value, live)
            if dump:
                self.dumps[len(self.tokens)] = dump
            self.tokens.append([label])
            self.add(parts, live, caches)
            for _, name, method in methods:
                self.uncalled.setdefault(name, []).append((0, (label, name), method))
                if name in self.called or name.startswith("__"):
                    self.call(name)
            if type(value) is FunctionType and self.project.owns_function(value):
                if label != "custom":
                    self.functions.append(value)
                for name in bytecode.reading(value.__code__).attributes:
                    self.call(name)
            elif issubclass(type(value), type) and self.project.owns_class(value):
                self.classes.append(value)
            elif issubclass(type(value), PurePath):
                self.paths.append(str(value))

    def as_first_seen(self, value: Any, live: bool) -> Node:
        """A description in which whatever is state is as it was first seen."""
        node, keys = self.node(value), self.memo.places.keys.get(id(value), ())
        if (live or node.live) and not issubclass(type(value), _CODE):
            return first_seen(value, None, node)._replace(live=True)
        if not keys:
            return node
        first = first_seen(value, None, node)
        if ANY in keys:
            return first

        def changes(part: Part) -> bool:
            return part[0] == id(value) and part[1] in keys

        parts = [*filterfalse(changes, node.parts), *filter(changes, first.parts)]
        return node._replace(parts=parts)

    def call(self, name: str) -> None:
        self.called.add(name)
        if name in self.uncalled:
            self.add(self.uncalled.pop(name))

    def add(self, parts: Iterable[Part], live: bool = False, caches: Container[Any] = ()) -> None:
        variables = self.memo.places.variables
        for holder, key, now in parts:
            value = variables.get((holder, key), now) if holder else now
            if type(value) in ATOMS:
                self.tokens.append((key, value))
            elif value is not UNKNOWN:
                self.tokens.append((key, *self.refer(value, live or key in caches)))

    def refer(self, value: Any, live: bool) -> tuple[str, Any]:
        if type(value) is tuple and ATOMS.issuperset(map(type, value)):
            return "tuple", value
        if (identity := id(value)) in self.numbers:
            return "again", self.numbers[identity]
        if type(value) not in _SHARED_BY_CHANCE:
            self.numbers[identity] = self.count
        self.count += 1
        if self.count > MAX_OBJECTS:
            raise ValueError(
                f"the step reaches more than {MAX_OBJECTS:,} objects. Load that data inside a "
                "step, or give the object that holds it a __fingerprint__() method."
            )
        self.queue.append((value, live))
        return "new", None

    def node(self, value: Any) -> Node:
        key = id(value), self.project.key
        if key not in self.memo.nodes:
            # The value is kept so that its id is not used again.
            self.memo.nodes[key] = self.describe(value), value
        return self.memo.nodes[key][0]

    def describe(self, value: Any) -> Node:
        kind = type(value)
        if kind is FunctionType:
            if custom := vars(value).get("__fingerprint__"):
                return Node("custom", fixed(custom()))
            return definitions.function(value, self.project)
        if issubclass(kind, type):
            return definitions.class_(value, self.project)
        if issubclass(kind, ModuleType):
            return definitions.module(value, self.project)
        if kind in (set, frozenset):
            return Node(kind.__name__, fixed(*self.in_order(value)))
        if kind is list and ATOMS.issuperset(kinds := set(map(type, value))):
            dump = marshal.dumps(value, 2)
            return Node(_atoms(dump), dump=dump if str in kinds else b"")
        return values.describe(value, self.project)

    def in_order(self, members: Iterable[Any]) -> list[Any]:
        """A set's members, in an order that depends on neither the hash seed nor the deployment."""
        deployment, members = self.memo.deployment(self.project.folders()), list(members)
        if ATOMS.issuperset(map(type, members)) and not deployment.shows_in(marshal.dumps(members)):
            return sorted(members, key=lambda member: marshal.dumps(member, 2))
        return sorted(members, key=partial(self.rank, deployment, 6))

    def rank(self, deployment: Deployment, depth: int, member: Any) -> bytes:
        if type(member) in ATOMS:
            return deployment.removed_from_dump(marshal.dumps(member, 2))
        if isinstance(member, type):
            return member.__qualname__.encode()
        if not depth:
            return b""
        if type(member) in (set, frozenset):
            return b"".join(sorted(self.rank(deployment, depth - 1, each) for each in member))
        label, parts, *_ = self.node(member)
        ranks = [self.rank(deployment, depth - 1, part[2]) for part in parts]
        return blake3(deployment.removed_from_dump(marshal.dumps((label, ranks), 2))).digest()


def _atoms(dump: bytes) -> tuple[str, bytes]:
    return "atoms", blake3(dump).digest()
