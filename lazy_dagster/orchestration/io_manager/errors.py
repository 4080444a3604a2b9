"""What the IO manager raises, and how it lists keys."""

from collections.abc import Sequence
from typing import Any

_KEYS_SHOWN = 20


class PartitionError(ValueError):
    """A value does not divide among a run's partitions, or theirs do not make one input."""


def listed(keys: Sequence[Any]) -> str:
    """The first few keys, for a message."""
    more = len(keys) - _KEYS_SHOWN
    return ", ".join(map(str, keys[:_KEYS_SHOWN])) + (f" and {more} more" if more > 0 else "")
