"""Hold a plan's effects in a registry that lacks what this Dagster instance has seen it send.

The instance outlives a release's folder and a restored disk, so the note is in its cursor storage.
"""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import dagster as dg

from lazy_dagster.journal import decisions, effects, holds, passes
from lazy_dagster.orchestration.assets.specs import PlanSpecs, identifier
from lazy_dagster.orchestration.config import names_of
from lazy_dagster.orchestration.safety import REGISTRY_TAG
from lazy_dagster.registry import Registry
from lazy_dagster.registry.schema import HOLD
from lazy_dagster.runtime import NodeReport

_RECENT_RUNS = 25
_INDEX = f"{REGISTRY_TAG} index"
"""Cursors cannot be listed, so this one has each note's code location and plan."""


class _Note(NamedTuple):
    """A plan's registry and its last effect. `held` is a registry that was found to lack them."""

    registry: str
    effect: str | None = None
    claimed_at: float = 0.0
    held: str | None = None
    held_at: float = 0.0


class RegistryGuard:
    """Run a plan inside `watching`, with `on_node`. `origin` is Dagster's, of a job or a sensor."""

    def __init__(
        self, instance: dg.DagsterInstance, registry: Registry, specs: PlanSpecs, origin: Any = None
    ) -> None:
        self._instance, self._registry, self._specs = instance, registry, specs
        self._location: str | None = origin.location_name if origin else None
        self._plan, self._names = specs.plan.name, names_of(specs.plan)
        # Plans of one name under different prefixes are different plans, as their assets are.
        prefix = specs.options.key_prefix
        self._cursors = [f"{REGISTRY_TAG} {json.dumps([prefix, name])}" for name in self._names]
        self._lock, self._noted_up_to = threading.Lock(), 0.0

    @contextmanager
    def watching(self) -> Iterator[None]:
        self.check()
        try:
            yield
        finally:
            self._note_effects()

    def on_node(self, key: str, report: NodeReport) -> None:
        if (node := self._specs.wiring.nodes.get(report.name)) and node.effect_ids:
            self._note_effects(key)

    def check(self) -> None:
        """The old note stays until a person releases the hold, so that it is safe to go back."""
        if not self._specs.wiring.root.effect_ids:
            return
        registry, here = self._registry, self._registry.identity
        stored = self._read()
        note = stored or self._note_of_predecessor() or _Note(self._registry_of_last_run())
        releases = decisions.about(registry, [HOLD]) if note.held == here else []
        is_released = any(release.at.timestamp() > note.held_at for release in releases)
        if not is_released and (why := self._reason_to_hold(note)):
            holds.place(registry, self._plan, why)
            note = note if note.held == here else note._replace(held=here, held_at=time.time())
        elif is_released or note.registry != here:
            note = _Note(here)
        if note != stored:
            self._write(note)
        self._add_to_index()
        self._noted_up_to = note.claimed_at
        self._note_effects()

    def _note_effects(self, key: str | None = None) -> None:
        """Note the last effect of the plan, or of one key, unless a later one is noted."""
        if not self._specs.wiring.root.effect_ids:
            return
        with self._lock:
            last = holds.last_claimed(self._registry, self._plan, key)
            if last and last.claimed_at > self._noted_up_to:
                self._noted_up_to = last.claimed_at
                if not (note := self._read()) or last.claimed_at > note.claimed_at:
                    self._write(_Note(self._registry.identity, last.id, last.claimed_at))
                    self._add_to_index()  # Two plans that start together may lose an entry.

    def _reason_to_hold(self, note: _Note) -> str | None:
        registry = self._registry
        if note.registry != registry.identity:
            why = f"Dagster last ran {self._plan}, or a plan that it may replace, with another "
            why += f"registry, {note.registry}"
            if note.held == registry.identity or not passes.has_run(registry, self._plan):
                return why
        else:
            why = f"this registry lacks the last effect of {self._plan} that Dagster has seen"
        if note.effect and not effects.by_ids(registry, [note.effect]):
            return why
        return next(filter(None, (holds.reason(registry, old) for old in self._names[1:])), None)

    def _note_of_predecessor(self) -> _Note | None:
        """A note with an effect that this registry lacks, from another name or key prefix.

        The plans of one code location share a registry, and those of another may have their own.
        A run in process has no location, so there the plan's name must be the same.
        """
        cursors = [
            cursor
            for cursor, (location, plan) in self._index().items()
            if (location == self._location if location and self._location else plan in self._names)
        ]
        releases = decisions.about(self._registry, [HOLD])
        since = max((release.at.timestamp() for release in releases), default=0.0)
        lacking = [
            _Note(note.registry, note.effect, note.claimed_at)
            for note in self._notes(cursors)
            if note.effect and note.claimed_at > since
            if not effects.by_ids(self._registry, [note.effect])
        ]
        return max(lacking, key=lambda note: note.claimed_at, default=None)

    def _index(self) -> dict[str, list[Any]]:
        found = self._instance.daemon_cursor_storage.get_cursor_values({_INDEX})
        return dict(json.loads(found.get(_INDEX, "{}")))

    def _add_to_index(self) -> None:
        index, cursor = self._index(), self._cursors[0]
        location = self._location or index.get(cursor, [None])[0]
        entry = [location, self._plan]
        if index.get(cursor) != entry:
            pair = {_INDEX: json.dumps({**index, cursor: entry})}
            self._instance.daemon_cursor_storage.set_cursor_values(pair)

    def _registry_of_last_run(self) -> str:
        """For want of a note. Runs that began together with this one have this registry's tag."""
        instance, specs, here = self._instance, self._specs, self._registry.identity
        if passes.has_run(self._registry, self._plan):
            return here
        assets = {
            specs.options.key(asset.artifact.replace(f"{self._plan}/", f"{name}/", 1))
            for asset in specs.wiring.assets.values()
            for name in self._names
        }
        wanted = [dg.RunsFilter(job_name=identifier(name)) for name in self._names]
        made = instance.get_latest_materialization_events(assets).values()
        if ids := list({event.run_id for event in made if event}):
            wanted.append(dg.RunsFilter(run_ids=ids))
        runs = (run for some in wanted for run in instance.get_runs(some, limit=_RECENT_RUNS))
        return min({run.tags.get(REGISTRY_TAG, here) for run in runs} - {here}, default=here)

    def _read(self) -> _Note | None:
        return max(self._notes(self._cursors), key=lambda note: note.claimed_at, default=None)

    def _notes(self, cursors: list[str]) -> list[_Note]:
        found = self._instance.daemon_cursor_storage.get_cursor_values(set(cursors))
        return [_Note(**json.loads(found[name])) for name in cursors if name in found]

    def _write(self, note: _Note) -> None:
        # Under each name, for a deploy that is rolled back. Dagster cannot mix new and old keys.
        for name in self._cursors:
            pair = {name: json.dumps(note._asdict())}
            self._instance.daemon_cursor_storage.set_cursor_values(pair)
