"""The run config of steps: what a request gives, what its pass stores, and what a step gets."""

import json
import os
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, NamedTuple

from lazy_dagster._credentials import is_secret_name
from lazy_dagster.journal.passes import StoredConfig
from lazy_dagster.plan import Wiring
from lazy_dagster.plan.binding import did_you_mean
from lazy_dagster.registry.secrets import mask_secrets, remember_secret

_SHORTEST_BY_VALUE = 16
"""A shorter text that equals some resource's variable is more likely a schema than a secret."""
_HOW = "Give it in config=, or in Dagster under `steps` in the plan's run config."


class StepConfig(NamedTuple):
    """`public` has its values with the defaults and without secrets. It is the step's input."""

    instance: Any
    public: Any
    lacks_secrets: bool

    def load(self) -> Any:
        if self.lacks_secrets:
            raise LookupError(
                f"its config had a secret, which is not stored. {_HOW} Or use an EnvVar."
            )
        return deepcopy(self.instance)


class Configs:
    """For one request. `given` has the data of each step's config that it was given."""

    def __init__(self, wiring: Wiring, config: Mapping[str, Any] | None) -> None:
        self._wiring, self.given = wiring, as_data(wiring, config)
        self._known: dict[tuple[Any, str], tuple[Any, Any]] = {}

    def to_store(self, owners: frozenset[str]) -> dict[str, StoredConfig | None]:
        """For each step in these nodes that takes config: what was given, if anything."""
        steps = (name for name in self._wiring.configs if self._wiring.nodes[name].owner in owners)
        return {name: _stored(self.given[name]) if name in self.given else None for name in steps}

    def of(self, step: str, kind: Any, stored: Mapping[str, StoredConfig]) -> StepConfig:
        """The config that a pass has `stored` for a step, with its secrets if they were given."""
        former = stored.get(self._wiring.former_names.get(step, ""), StoredConfig({}, False))
        entry = stored.get(step, former)
        data, lacks_secrets = entry.data, entry.lacks_secrets
        if lacks_secrets and step in self.given and without_secrets(self.given[step]) == data:
            data, lacks_secrets = self.given[step], False
        if (id := (kind, json.dumps(data))) not in self._known:
            from lazy_dagster.runtime.dagster_objects import config_from_data

            try:
                instance = config_from_data(kind, data)
            except ValueError as error:
                problem = f"its config does not fit {kind.__name__}: {error} {_HOW}"
                raise ValueError(mask_secrets(problem)) from None
            values = _by_variable(instance.model_dump(mode="json", by_alias=True), data)
            self._known[id] = instance, without_secrets(values)
        return StepConfig(*self._known[id], lacks_secrets)


def as_data(wiring: Wiring, config: Mapping[str, Any] | None) -> dict[str, Any]:
    """Each step's `Config` or dict as plain data."""
    if config is None:
        return {}
    if not isinstance(config, Mapping):
        raise TypeError("config= maps the names of steps to their config: {'step': ...}")
    found = {}
    for name, given in config.items():
        if name not in wiring.configs:
            hint = did_you_mean(name, wiring.configs) or f" Those are {list(wiring.configs)}."
            raise ValueError(f"{name!r} is no step of {wiring.name} that takes a Config.{hint}")
        from lazy_dagster.runtime.dagster_objects import config_to_data

        found[name] = config_to_data(given)
        _remember_secrets(found[name])
    return found


def without_secrets(data: Any, name: str = "") -> Any:
    """A secret is text in a field with a name such as `password`, or whatever logs would mask."""
    if isinstance(data, Mapping):
        return {key: without_secrets(value, str(key)) for key, value in data.items()}
    if isinstance(data, list):
        return [without_secrets(value, name) for value in data]
    if not isinstance(data, str):
        return data
    if _is_secret(name, data):
        return "***"
    return mask_secrets(data) if len(data) >= _SHORTEST_BY_VALUE else data


def _is_secret(name: str, text: str) -> bool:
    """A short `key` is more often a column and a `token` a symbol. A change to those must count."""
    may_be_column = (
        name.lower().endswith(("key", "keys")) and len(text) < 20 and text.isidentifier()
    ) or (name.lower().endswith(("token", "tokens")) and len(text) < 12 and text.isalpha())
    is_api_key = any(word in name.lower() for word in ("api", "access", "secret", "private"))
    return bool(text) and is_secret_name(name) and (is_api_key or not may_be_column)


def _stored(data: Mapping[str, Any]) -> StoredConfig:
    public = without_secrets(data)
    return StoredConfig(public, public != data)


def _remember_secrets(data: Any, name: str = "") -> None:
    if isinstance(data, Mapping):
        for key, value in data.items():
            _remember_secrets(value, str(key))
    elif isinstance(data, list):
        for value in data:
            _remember_secrets(value, name)
    elif isinstance(data, str) and _is_secret(name, data):
        remember_secret(data)


def _by_variable(values: Any, data: Any) -> Any:
    """The values, with the name of its environment variable for each that came from one."""
    if isinstance(data, list) and isinstance(values, list) and len(data) == len(values):
        return list(map(_by_variable, values, data))
    if not isinstance(data, Mapping):
        return values
    if isinstance(values, dict):
        if len(data) == 1 and not data.keys() & values.keys():  # One choice of a union.
            return _by_variable(values, *data.values())
        return {key: _by_variable(value, data.get(key)) for key, value in values.items()}
    remember_secret(os.environ.get(data.get("env", ""), ""))
    return dict(data)
