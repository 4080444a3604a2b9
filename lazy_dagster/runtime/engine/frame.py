"""A run's position in its plan: the values in reach, the scope and the deadline."""

import logging
import time
import traceback
from collections import ChainMap
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.journal.checkpoints import NO_FILES, Checkpoint, Files
from lazy_dagster.journal.reasons import Cause, Reason
from lazy_dagster.plan import Wiring
from lazy_dagster.plan.annotations import is_handle, load_type
from lazy_dagster.plan.policies import Duration, seconds
from lazy_dagster.plan.wired import Wired
from lazy_dagster.registry import Registry
from lazy_dagster.registry.secrets import mask_secrets
from lazy_dagster.runtime.engine.halts import Due, Failed, Refused
from lazy_dagster.runtime.engine.settings import Settings
from lazy_dagster.runtime.errors import StepTimeout
from lazy_dagster.runtime.result import NodeState, PlanFailed


class Value(NamedTuple):
    """A value within a pass: its hash, its producer's declared type and where it came from.

    `files` are all that it was made from. Whoever gets the value may open those that it `names`.
    """

    hash: str
    type: Any = Any
    checkpoint: Checkpoint | None = None
    ran: bool = False
    ref: ArtifactRef[Any] | None = None
    is_head: bool = False
    files: Files = NO_FILES
    names: Files = NO_FILES

    def handle(self, registry: Registry) -> ArtifactRef[Any]:
        return self.ref or registry.ref(self.hash)

    def load(self, registry: Registry, wanted: Any = Any) -> Any:
        """A fresh copy of the value, or its handle if that is what is wanted."""
        if wanted is not self.type and is_handle(wanted):
            return self.handle(registry)
        as_ = load_type(wanted, self.type)
        return registry.get(self.handle(registry), as_=None if as_ is Any else as_)


class Host(NamedTuple):
    """The plan's step inside which some work runs. `salt` voids the work when the step changes.

    `before_effect` may hold back an effect that has not happened before. `covers` gives the values
    around the step that an approval in it covers too. `wiring` is the plan that the step runs.
    `files` and `noted` collect further inputs of the step.
    """

    name: str
    owner: str
    salt: str
    files: dict[str, list[str]]
    noted: dict[str, str]
    before_effect: Callable[[], None]
    covers: Callable[[], dict[str, Value]]
    wiring: Wiring


class Frame(NamedTuple):
    """`runnable` names the assets whose nodes may run here. Others are only looked at.

    `absent` says, for each node that has no value, which ancestor is at fault. `guards` are the
    choices that led here; a commit is refused if one of them has changed. `unkeyed` names an
    enclosing map whose items go by position.
    """

    settings: Settings
    key: str
    runnable: frozenset[str]
    values: ChainMap[str, Value]
    absent: ChainMap[str, str]
    scope: str = ""
    guards: tuple[Checkpoint, ...] = ()
    deadline: float | None = None
    host: Host | None = None
    unkeyed: str | None = None

    def enter(self, scope: str, values: dict[str, Value]) -> "Frame":
        """The frame of a map's item, a loop's round or a fallback's alternative."""
        inside = self.values.new_child(values)
        return self._replace(values=inside, absent=self.absent.new_child(), scope=scope)

    def guarded_by(self, choice: Value) -> "Frame":
        return self._replace(guards=(*self.guards, *filter(None, [choice.checkpoint])))

    def within(self, timeout: Duration | None) -> "Frame":
        if timeout is None:
            return self
        deadline = time.monotonic() + seconds(timeout)
        return self._replace(deadline=min(deadline, self.deadline or deadline))

    @property
    def expired(self) -> bool:
        return self.deadline is not None and time.monotonic() >= self.deadline

    def check_deadline(self) -> None:
        """Called before user code starts, so that a late or interrupted runner starts nothing."""
        if self.settings.interrupted.is_set():
            raise KeyboardInterrupt
        if self.expired:
            raise StepTimeout("the timeout passed before it could start")

    @property
    def wiring(self) -> Wiring:
        return self.host.wiring if self.host else self.settings.wiring

    def owner(self, node: Wired) -> str:
        return self.host.owner if self.host else node.owner

    def may_run(self, node: Wired) -> bool:
        return self.owner(node) in self.runnable

    def in_reach(self, names: Iterable[str]) -> dict[str, Value]:
        return {name: self.values[name] for name in names if name in self.values}

    def need(self, node: Wired, name: str) -> Value:
        """The value of an earlier node that `node` reads, or that is a gate before it."""
        if name in self.values:
            return self.values[name]
        ancestor = self.absent.get(name, f"{name!r} has no value")
        if self.may_run(node):
            raise self.refused(node, ancestor)
        raise self.due(node, Reason(Cause.ANCESTOR, (name,)), ancestor)

    def refused(self, node: Wired, ancestor: str) -> Refused:
        problem = f"its ancestor {ancestor}. Select that step too, or run it first."
        return Refused(self.failed(node.name, problem).error, final=True)

    def due(self, node: Wired, why: Reason, ancestor: str, state: NodeState = "due") -> Due:
        return Due(why, ancestor, blocks=self.owner(node) in self.settings.selected, state=state)

    def failed(
        self, name: str, problem: BaseException | str, *, final: bool = False, advice: str = ""
    ) -> Failed:
        text = problem if isinstance(problem, str) else f"{type(problem).__name__}: {problem}"
        error = PlanFailed(
            self.settings.wiring.name, name + self.scope, self.key, mask_secrets(text) + advice
        )
        error.__cause__ = None if isinstance(problem, str) else problem
        return Failed(error, final=final)

    def logger(self, name: str) -> logging.LoggerAdapter[Any]:
        at = f"{self.settings.wiring.name}/{name}{self.scope} [{self.key}]"
        return _StepLog(self.settings.log, {"at": at})

    def warn(self, name: str, what: str, error: BaseException) -> None:
        """Log an error that ends nothing. Its text may quote data, so an encrypted run omits it."""
        if self.settings.registry.encrypted:
            self.logger(name).warning(f"{what} ({type(error.__cause__ or error).__name__})")
        else:
            trace = "".join(traceback.format_exception(error))
            self.logger(name).warning(mask_secrets(f"{what}: {error}\n{trace}"))


class _StepLog(logging.LoggerAdapter[Any]):
    """Says which step and key a line comes from, since one run may hold many."""

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        if self.isEnabledFor(level):
            text = str(msg) % args if args else msg
            self.logger.log(level, f"{(self.extra or {})['at']}: {text}", **kwargs)
