"""What a name pointed at, when, and who made it so."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from lazy_dagster.codecs import ArtifactRef

MAX_NAME_BYTES = 512
MAX_PARTITION_BYTES = 2000  # Together they fit in a PostgreSQL index entry.


@dataclass(frozen=True)
class Provenance:
    """Where a value came from. `inputs` maps a label to a hash.

    `order` ranks the keys that write one head: a lower one never replaces a higher one's value.
    `outdated` says why steps must refuse the value, if its producer has since failed to renew it.
    """

    plan: str | None = None
    step: str | None = None
    key: str | None = None
    pass_: int | None = None
    run_id: str | None = None
    code: str | None = None
    inputs: Mapping[str, str] = field(default_factory=dict, hash=False)
    order: float | None = None
    outdated: str | None = None


@dataclass(frozen=True)
class Revision:
    """One entry in a head's history.

    `hash` is None where the head was removed. `ref` is None then too, and once the value has been
    collected.
    """

    name: str
    partition: str | None
    revision: int
    ref: ArtifactRef[Any] | None
    provenance: Provenance
    created_at: datetime
    hash: str | None


@dataclass(frozen=True)
class Head(Revision):
    """A revision whose value is there: the current one, unless another was asked for."""

    ref: ArtifactRef[Any]
    hash: str


def check_address(name: str, partition: str | None) -> None:
    """Refuse a name or a partition key that some catalog could not hold as it is."""
    _check_text("name", name, MAX_NAME_BYTES)
    if not name:
        raise ValueError("A name cannot be empty.")
    if partition is not None:
        _check_text("partition key", partition, MAX_PARTITION_BYTES)


def _check_text(what: str, text: str, limit: int) -> None:
    if not isinstance(text, str):
        raise TypeError(f"A {what} is a str, not {type(text).__name__}: {text!r}.")
    if "\0" in text or len(text.encode()) > limit:
        raise ValueError(
            f"The {what} {text[:60]!r} must have at most {limit} bytes and no NUL character."
        )
