"""Hold a plan's effects in a registry that lacks what this Dagster instance has seen it send.

The instance outlives a release's folder and a restored disk, so the note is in its cursor storage.
"""

import json
import threading
import time
from typing import NamedTuple

import dagster as dg

from lazy_dagster.journal import decisions, effects, holds, passes
from lazy_dagster.orchestration.assets.specs import PlanSpecs, identifier
from lazy_dagster.orchestration.config import names_of
from lazy_dagster.orchestration.safety import REGISTRY_TAG
from lazy_dagster.registry import Registry
from lazy_dagster.registry.schema import HOLD

_RECENT_RUNS = 25


class _Note(NamedTuple):
    """A plan's registry and its last effect. `held` is a registry that was found to lack them."""

    registry: str
    effect: str | None = None
    claimed_at: float = 0.0
    held: str | None = None
    held_at: float = 0.0


class RegistryGuard:
    """Call `check` before a plan's effects may be sent, and `note_effects` after."""

    def __init__(self, instance: dg.DagsterInstance, registry: Registry, specs: PlanSpecs) -> None:
        self._instance, self._registry, self._specs = instance, registry, specs
        self._plan, self._names = specs.plan.name, names_of(specs.plan)
        # Plans of one name under different prefixes are different plans, as their assets are.
        prefix = specs.options.key_prefix
        self._cursors = [f"{REGISTRY_TAG} {json.dumps([prefix, name])}" for name in self._names]
        self._lock, self._noted_up_to = threading.Lock(), 0.0

    def check(self) -> None:
        """The old note stays until a person releases the hold, so that it is safe to go back."""
        if not self._specs.wiring.root.effect_ids:
            return
        registry, here = self._registry, self._registry.identity
        stored = self._read()
        note = stored or _Note(self._registry_of_last_run())
        releases = decisions.about(registry, [HOLD]) if note.held == here else []
        is_released = any(release.at.timestamp() > note.held_at for release in releases)
        if not is_released and (why := self._reason_to_hold(note)):
            holds.place(registry, self._plan, why)
            note = note if note.held == here else note._replace(held=here, held_at=time.time())
        elif is_released or note.registry != here:
            note = _Note(here)
        if note != stored:
            self._write(note)
        self._noted_up_to = note.claimed_at
        self.note_effects()

    def note_effects(self, key: str | None = None) -> None:
        """Note the last effect of the plan, or of one key, unless a later one is noted."""
        if not self._specs.wiring.root.effect_ids:
            return
        with self._lock:
            last = holds.last_claimed(self._registry, self._plan, key)
            if last and last.claimed_at > self._noted_up_to:
                self._noted_up_to = last.claimed_at
                if not (note := self._read()) or last.claimed_at > note.claimed_at:
                    self._write(_Note(self._registry.identity, last.id, last.claimed_at))

    def _reason_to_hold(self, note: _Note) -> str | None:
        registry = self._registry
        if note.registry != registry.identity:
            why = f"Dagster last ran {self._plan} with another registry, {note.registry}"
            if note.held == registry.identity or not passes.has_run(registry, self._plan):
                return why
        else:
            why = f"this registry lacks the last effect of {self._plan} that Dagster has seen"
        if note.effect and not effects.by_ids(registry, [note.effect]):
            return why
        return next(filter(None, (holds.reason(registry, old) for old in self._names[1:])), None)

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
        found = self._instance.daemon_cursor_storage.get_cursor_values(set(self._cursors))
        notes = [_Note(**json.loads(found[name])) for name in self._cursors if name in found]
        return max(notes, key=lambda note: note.claimed_at, default=None)

    def _write(self, note: _Note) -> None:
        # Under each name, for a deploy that is rolled back. Dagster cannot mix new and old keys.
        for name in self._cursors:
            pair = {name: json.dumps(note._asdict())}
            self._instance.daemon_cursor_storage.set_cursor_values(pair)
