"""What a step may know about its run, and what it may ask of the runtime."""

import logging
import os
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date, datetime
from pathlib import Path
from types import NoneType
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from lazy_dagster.journal import contents, costs
from lazy_dagster.journal.costs import Cost, Payment
from lazy_dagster.plan import MISSING, Wiring
from lazy_dagster.plan.outline import HasWiring
from lazy_dagster.plan.policies import Duration, seconds
from lazy_dagster.plan.wired import Injected
from lazy_dagster.registry import Registry
from lazy_dagster.runtime import files, step_metadata, tracing
from lazy_dagster.runtime.calendar import Calendar, Window, window_of
from lazy_dagster.runtime.conditions import FileReady
from lazy_dagster.runtime.errors import PlanPaused
from lazy_dagster.runtime.files import QUIET_SECONDS

if TYPE_CHECKING:
    from dagster import OpExecutionContext

T = TypeVar("T")
_LONGEST_SETTLING = 5.0


class StepServices(Protocol):
    """What the engine does for a running step. `payer` is the node, and its asset, that pays."""

    @property
    def payer(self) -> tuple[str, str]: ...
    @property
    def salt(self) -> str: ...
    @property
    def shared(self) -> dict[str, Any]: ...
    def checkpoint(self, label: str, fn: Callable[[], Any], returns: Any) -> Any: ...
    def run(self, wiring: Wiring, input: Any, label: str) -> Any: ...
    def call(self, fn: Callable[[], Any], timeout: Duration | None) -> Any: ...
    def check_deadline(self) -> None: ...
    def forget(self) -> None: ...


@dataclass(eq=False, repr=False)
class Context(Injected):
    """Annotate a parameter with it. A step that takes it has the key as an input.

    `partition` is the key, or `None` for an unpartitioned plan, whose launches `order` ranks.
    `scope` names the map item or loop round. `batch` identifies the backfill that opened the pass.
    `artifact` is the head that the step's value is published as, if it has one.
    """

    plan: str
    step: str
    key: str
    partition: str | None
    order: float | None
    pass_: int
    scope: str
    run_id: str | None
    batch: str | None
    registry: Registry
    calendar: Calendar
    log: logging.Logger | logging.LoggerAdapter[Any]
    files: dict[str, list[str]] = field(default_factory=dict)
    artifact: str | None = None
    _idempotency_key: str | None = None
    _inner: StepServices | None = None
    _paid_by: "Context | None" = None
    _dagster: "OpExecutionContext | None" = None
    _stored_partitions: Callable[[], Any] = NoneType
    _metadata: dict[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"Context({self.plan}/{self.step}{self.scope} [{self.key}], pass {self.pass_})"

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "log": None, "_inner": None, "_dagster": None}

    @property
    def date(self) -> date:
        """The key as a day."""
        return self.calendar.date(self.key)

    @property
    def window(self) -> Window:
        """The partition's `start` and `end`, with its time zone. The end is not part of it."""
        return window_of(self.key, self._definition)

    @property
    def dimensions(self) -> dict[str, str]:
        """The key of a multi-dimensional partition, by the name of each dimension."""
        if not hasattr(definition := self._definition, "partitions_defs"):
            raise ValueError(
                f"key {self.key!r} has no dimensions. Run it with a MultiPartitionsDefinition."
            )
        return dict(definition.get_partition_key_from_str(self.key).keys_by_dimension)

    @property
    def dagster(self) -> "OpExecutionContext":
        """The context of the op that runs this step. That op may run other steps and keys too."""
        if self._dagster is None:
            raise RuntimeError(
                "ctx.dagster exists only in a Dagster run, and not in an isolated step. "
                "Materialise the step in Dagster."
            )
        return self._dagster

    def metadata(self, /, **values: Any) -> None:
        """Add to the metadata of this step's materialisation. Dagster plots the numbers."""
        self._metadata |= {name: step_metadata.to_stored(name, v) for name, v in values.items()}

    @property
    def idempotency_key(self) -> str:
        """For the receiver of an effect: the same on every retry, resume and pass."""
        if self._idempotency_key is None:
            raise RuntimeError(
                "only an effect has an idempotency key. Declare effect= on the step, as "
                "AtMostOnce() or AtLeastOnce()."
            )
        return self._idempotency_key

    def wait_for_file(
        self,
        path: str | os.PathLike[str],
        *,
        quiet: Duration = QUIET_SECONDS,
        marker: str | os.PathLike[str] | None = None,
        deadline: datetime | Duration | None = None,
    ) -> Path:
        """The path of a complete file; until there is one, the step pauses.

        A file is complete once it is not empty, has not changed for `quiet` and is not open for
        writing on this host; with `marker`, once that second file exists. Its content is an input:
        if it is corrected, the step runs again.
        """
        full, calm = files.absolute(path), seconds(quiet)
        marker = files.absolute(marker) if marker else None
        settling = None if marker else files.unsettled_for(full, calm)
        if settling and settling <= _LONGEST_SETTLING:
            time.sleep(settling + 0.01)
        if files.is_complete(full, calm, marker, files.Writers()):
            stamp, hash = files.stamp(full), contents.content_hash(full, self.registry)
            if stamp and hash:
                self.files[full] = [hash, stamp]
                return Path(full)
        raise PlanPaused(f"waiting for {os.fspath(path)}", FileReady(full, quiet, marker), deadline)

    def checkpoint(self, label: str, fn: Callable[[], T], returns: Any = Any) -> T:
        """The value of `fn()`, which runs once in this pass for the step's inputs and code.

        It survives crashes, pauses and retries of the step. `returns` is the value's type.
        """
        value: T = self._runtime.checkpoint(label, fn, returns)
        return value

    def run(self, plan: HasWiring, input: Any = MISSING, *, label: str | None = None) -> Any:
        """Run a plan inside this step, with its checkpoints, approvals and effects; give its value.

        A pause in it pauses the step. `label`, by default the plan's name, is part of the identity
        of its effects.
        """
        return self._runtime.run(plan.wiring, input, label or plan.wiring.name)

    def call(self, fn: Callable[[], Any], *, timeout: Duration | None = None) -> Any:
        """The value of `fn()`, awaited if need be, within `timeout` and the step's own."""
        return self._runtime.call(fn, timeout)

    def check_deadline(self) -> None:
        """Raise if the step's timeout has passed. Blocking code runs on after it unless it asks."""
        self._runtime.check_deadline()

    @property
    def epoch(self) -> str:
        """Changes when inner checkpoints lapse: with the pass, the step's inputs or its code."""
        return f"{self.pass_}-{self._runtime.salt}"

    @property
    def shared(self) -> dict[str, Any]:
        """Notes that the steps and keys of this run share in memory. They are not an input."""
        return self._runtime.shared

    def forget(self) -> None:
        """Drop this step's inner checkpoints, before a failure that replaying them would repeat."""
        self._runtime.forget()

    def spend(self, amount: Cost, *, model: str | None = None, id: str | None = None) -> None:
        """Add to the run's cost. An `id` that was recorded before is not counted again."""
        id = id or uuid.uuid4().hex
        if self._paid_by:  # First, so that in one registry the payment is on its account alone.
            self._paid_by.spend(amount, model=model, id=id)
        node, owner = self._inner.payer if self._inner else (self.step, self.step)
        where = (self.plan, self.key, self.pass_, node, self.scope, owner, self.batch, self.run_id)
        if costs.record(self.registry, Payment(id, *where, model, amount)):
            tracing.spent(amount)

    @property
    def payer(self) -> "Context":
        # Whose key and backfill bear the cost: this step's, unless another step started its run.
        return self._paid_by or self

    @property
    def _definition(self) -> Any:
        """The partitions of this run, or else those that the plan has been run with."""
        return getattr(self.calendar, "definition", None) or self._stored_partitions()

    @property
    def _runtime(self) -> StepServices:
        if self._inner is None:
            raise RuntimeError("inner checkpoints are for steps, but not for isolated ones")
        return self._inner
