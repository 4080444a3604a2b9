"""Where a parameter's value comes from, when its name does not say."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from inspect import Parameter
from typing import Any, TypeGuard

MISSING: Any = Parameter.empty
"""Marks a value that was not given, where `None` could be a real value."""
MAX_WINDOW = 100_000
COUNTS_IF_SET = {"counts_if_set": True}  # So that a field's default changes no fingerprint.


@dataclass(frozen=True)
class FromStep:
    name: str


@dataclass(frozen=True)
class FromStart:
    def __call__(self) -> "FromStart":
        return self


@dataclass(frozen=True)
class FromPreviousRound:
    name: str
    default: Any = MISSING


@dataclass(frozen=True)
class FromResource:
    name: str


@dataclass(frozen=True)
class FromArtifact:
    """A value in the registry. See `from_artifact`."""

    name: str
    window: int | None = None
    allow_missing: bool = False
    partition: str | Callable[[str], str] | None = None
    mapping: Any = field(default=None, hash=False, metadata=COUNTS_IF_SET)
    allow_stale: bool = field(default=False, metadata=COUNTS_IF_SET)

    def __post_init__(self) -> None:
        if self.mapping is not None and not hasattr(self.mapping, "validate_partition_mapping"):
            raise TypeError(f"mapping of {self.name!r} must be a Dagster PartitionMapping.")
        if self.mapping is not None and (self.window is not None or self.partition):
            raise ValueError(f"{self.name!r} has mapping=, which replaces window= and partition=.")
        if self.window is not None and not 0 <= self.window <= MAX_WINDOW:
            raise ValueError(f"window of {self.name!r} must be 0 to {MAX_WINDOW:,}: {self.window}")

    def __str__(self) -> str:
        """The text to fingerprint. A `partition` function counts by the partition that it gives."""
        chosen = "chosen" if callable(self.partition) else self.partition
        return f"{self.name} {self.window} {self.allow_missing} {chosen}"


@dataclass(frozen=True)
class FromAsset(FromArtifact):
    """An ordinary Dagster asset. `name` is its key, joined by slashes."""


@dataclass(frozen=True)
class FromLastRun(FromArtifact):
    """See `from_last_run`. Wiring sets `name` to the head of `node`."""

    node: str = ""
    default: Any = field(default=MISSING, hash=False)

    def __str__(self) -> str:
        return f"<last run of {self.node}>"


@dataclass(frozen=True)
class FromConfig(FromArtifact):
    """The run config of the node `name`."""

    def __str__(self) -> str:
        return f"<config of {self.name}>"


class DataVersion:
    """What a dependency is read as, in place of its value."""


DATA_VERSIONS: Any = dict[str, DataVersion] | None
Source = FromStep | FromStart | FromPreviousRound | FromResource | FromArtifact

from_start = FromStart()
"""The input of the plan that holds the step."""


def from_step(name: str) -> FromStep:
    """The value of an earlier node of this plan."""
    if not isinstance(name, str):
        raise TypeError(f"from_step takes the node's name, not {name!r}")
    return FromStep(name)


def from_previous_round(name: str, default: Any = MISSING) -> FromPreviousRound:
    """The value that a node of this loop had one round ago, or `default` if it had none."""
    return FromPreviousRound(name, default)


def from_last_run(name: str, default: Any = MISSING) -> FromLastRun:
    """The value that a node of this plan had in the last launch that ran to its end, or `default`.

    A partition reads the nearest earlier one that has a value. What it reads is fixed for the
    pass, and makes no value stale.
    """
    if not isinstance(name, str):
        raise TypeError(f"from_last_run takes the node's name, not {name!r}")
    return FromLastRun("", node=name, default=default)


def reads_heads(source: object) -> TypeGuard[FromArtifact]:
    """Whether it is a `from_artifact` or a `from_asset`."""
    return type(source) in (FromArtifact, FromAsset)


def dependencies(given: Any) -> Iterator[str | FromArtifact]:
    """One entry of `deps=`. Wiring decides whether a plain name is a node or an asset."""
    if isinstance(given, str) or reads_heads(given):
        yield given
    elif isinstance(given, FromStep):
        yield given.name
    elif hasattr(given, "keys_by_input_name"):
        yield from sorted(map(from_asset, given.keys), key=str)
    elif hasattr(given, "partition_mapping"):
        yield from_asset(given.asset_key, mapping=given.partition_mapping)
    elif hasattr(getattr(given, "key", given), "path") or isinstance(given, list):
        yield from_asset(given)
    else:
        raise TypeError(f"deps takes steps' names, assets or asset keys, not {given!r}")


def from_resource(name: str) -> FromResource:
    """A Dagster resource, or an entry of `plan.run(resources=)`, whatever its type."""
    return FromResource(name)


def from_artifact(
    name: str,
    *,
    window: int | None = None,
    allow_missing: bool = False,
    partition: str | Callable[[str], str] | None = None,
    mapping: Any = None,
    allow_stale: bool = False,
) -> FromArtifact:
    """The current value of `plan/step`, or of any name in the registry, for this key.

    `window=n` reads the n preceding partitions instead, as the parameter's type says: a
    `dict[str, T]`, a `list[T]`, or one table with a `partition` column. A missing or out-of-date
    value fails the step; `allow_missing` leaves it out of a window unless it is being made again,
    or gives `None` for a single value that was never produced. `partition` names another
    partition, or maps the key to one.

    A name that is partitioned otherwise is read by Dagster's partition mapping, or by `mapping`;
    several partitions arrive as a window does. `allow_stale` reads a value although something that
    it was made from has been corrected.
    """
    return FromArtifact(name, window, allow_missing, partition, mapping, allow_stale)


def from_asset(
    key: str | Sequence[str] | Any,
    *,
    window: int | None = None,
    allow_missing: bool = False,
    mapping: Any = None,
    allow_stale: bool = False,
) -> FromAsset:
    """The value of an ordinary Dagster asset, given by `"a/b"`, its parts, key or definition."""
    asset_key = getattr(key, "key", key)
    parts = getattr(asset_key, "path", asset_key)
    name = parts if isinstance(parts, str) else "/".join(parts)
    return FromAsset(name, window, allow_missing, None, mapping, allow_stale)
