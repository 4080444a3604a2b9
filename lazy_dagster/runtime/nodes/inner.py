"""Work that a step does inside itself, on the same checkpoints as the plan around it."""

from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from lazy_dagster.codecs import ArtifactRef
from lazy_dagster.journal import scopes
from lazy_dagster.plan import MISSING, Wiring
from lazy_dagster.plan.nodes import is_effect_or_approval
from lazy_dagster.plan.policies import Duration
from lazy_dagster.plan.wired import INPUT
from lazy_dagster.runtime.engine.calls import by_deadline
from lazy_dagster.runtime.engine.carried_files import mentioned, merged
from lazy_dagster.runtime.engine.engine import Engine
from lazy_dagster.runtime.engine.frame import Frame, Host, Value
from lazy_dagster.runtime.engine.halts import Failed
from lazy_dagster.runtime.engine.task import COVERED, HOST, READ_INSIDE, Outcome, Start, Task
from lazy_dagster.runtime.nodes import late_heads, left_behind
from lazy_dagster.runtime.nodes.covering import with_outer
from lazy_dagster.runtime.renaming import carry_over_inside


@dataclass(eq=False)
class InnerWork:
    """Serves the context of one attempt at `task`. `frame` carries that attempt's deadline."""

    engine: Engine
    task: Task
    frame: Frame
    files: dict[str, list[str]]
    noted: dict[str, str]
    _entered: set[str] = field(default_factory=set)
    _results: dict[str, Value] = field(default_factory=dict)
    _caught_up: bool = False
    _plans_run: int = 0
    _has_tidied: bool = False

    @property
    def salt(self) -> str:
        return self.task.salt

    @property
    def shared(self) -> dict[str, Any]:
        return self.frame.settings.shared

    @property
    def payer(self) -> tuple[str, str]:
        host, node = self.frame.host, self.task.node
        return (host.name, host.owner) if host else (node.name, node.owner)

    def checkpoint(self, label: str, fn: Callable[[], Any], returns: Any) -> Any:
        engine, frame = self.engine, self._enter(label, {}, self.frame.wiring)
        task = Task.of(
            frame, replace(self.task.node, gates=()), {}, part="checkpoint", type=returns
        )

        def work(start: Start) -> Outcome:
            if not self._has_tidied and self.task.address in engine.record.rows:
                self._has_tidied = True
                _forget_lapsed(engine, self.task)
            plans_before = self._plans_run
            value = frame.settings.loop.call(fn, {}, frame.deadline)
            if self._plans_run > plans_before:  # What those plans have read is an input here too.
                noted = self.noted.copy().items()
                start.noted.update({k: v for k, v in noted if k.startswith(READ_INSIDE)})
            return Outcome(engine.registry.stage(value, as_=returns))

        try:
            value = engine.traced(task.name, frame, partial(engine.resolve, task, work))
        except Failed as failure:
            raise failure if failure.final else failure.error.__cause__ or failure.error from None
        if not (getattr(getattr(fn, "func", fn), "__module__", "") or "").startswith(
            "lazy_dagster."
        ):
            self._results[label] = value  # An agent's turns are not data of the step.
        return value.load(engine.registry, returns)

    def run(self, wiring: Wiring, input: Any, label: str) -> Any:
        engine, values = self.engine, {}
        self._plans_run += 1
        if wiring.input is not MISSING:
            if input is MISSING:
                raise ValueError(f"plan {wiring.name!r} needs an input")
            is_ref = isinstance(input, ArtifactRef)
            ref = input if is_ref else engine.registry.put(input, as_=wiring.input)
            read = {**self.task.files, **self.files}
            files = {**merged("", self.task.values.values()).files, **read}
            named = mentioned(engine.registry, ref, read)
            values[INPUT] = Value(ref.hash, wiring.input, ref=ref, files=files, names=named)
        frame = self._enter(label, values, wiring)
        carry_over_inside(
            engine.registry, engine.record.pass_, wiring, self.frame.scope, self.task.name, label
        )
        left_behind.check_removed_inside(engine, self.task, frame, wiring)
        late_heads.require_covered(engine, self.task, frame, wiring)
        try:
            engine.run_node(wiring.root, frame)
        except Failed as failure:
            # An effect in doubt passes through the step, which must not catch it and try again.
            if failure.final:
                raise
            raise failure.error from failure.error.__cause__
        value = frame.values[wiring.root.result]
        if not any(map(is_effect_or_approval, wiring.root.node.walk())):
            self._results[label] = value
        return value.load(engine.registry)

    def call(self, fn: Callable[[], Any], timeout: Duration | None) -> Any:
        frame = self.frame.within(timeout)
        frame.check_deadline()
        return by_deadline(frame, lambda: frame.settings.loop.call(fn, {}, frame.deadline))

    def check_deadline(self) -> None:
        self.frame.check_deadline()

    def forget(self) -> None:
        self.check_deadline()  # An attempt that was given up on must not undo the next one.
        self.engine.record.forget_under(scopes.inside(self.frame.scope, self.task.name))

    def _enter(self, label: str, values: dict[str, Value], wiring: Wiring) -> Frame:
        self.check_deadline()
        scope = scopes.inside(self.frame.scope, self.task.name, label)
        self._entered.add(scope)
        before_effect = partial(self._before_effect, scope)
        return self.frame._replace(
            values=ChainMap(values),
            absent=ChainMap(),
            scope=scope,
            guards=tuple(self.task.basis),
            host=Host(
                *self.payer,
                self.salt,
                self.files,
                self.noted,
                before_effect,
                partial(self._cover, wiring),
                wiring,
            ),
        )

    def _cover(self, asking: Wiring) -> dict[str, Value]:
        """The step's checkpoint notes these, so that it runs again if one of them changes."""
        values = self.task.covers()
        self.noted.update({COVERED + label: value.hash for label, value in values.items()})
        # A plan that only asks is a gate for what the step does next with all that it has so far.
        if asking.writes or not self.frame.wiring.coverage.leads_to_effect(self.task.node):
            return values
        return with_outer(self._results.copy(), values)

    def _before_effect(self, scope: str) -> None:
        if self.frame.host:
            self.frame.host.before_effect()
        if not self._caught_up:
            check = left_behind.check_relabelled
            self._caught_up = check(self.engine, self.task, scope, self._entered)


def _forget_lapsed(engine: Engine, task: Task) -> None:
    """Erase what a step has checkpointed for other inputs or code.

    If those came back, the half that this run had not overwritten would be taken for valid.
    """
    rows = engine.record.under(
        scopes.inside(task.frame.scope, task.name), f"{task.name}.checkpoint"
    )
    if lapsed := [
        row.address for row in rows if not row.inputs.get(HOST, "").startswith(task.salt)
    ]:
        engine.record.forget(lapsed)
