"""The common form in which code and values are described for hashing."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

ATOMS = frozenset({type(None), type(...), bool, int, float, complex, str, bytes})

# The id of the object that holds a value (0 if nothing can reassign it), its key there, the value.
Part = tuple[int, Any, Any]


class Node(NamedTuple):
    """One object: a label of plain data, and the objects that it leads to.

    `methods` are parts too, but they run only if other code calls them by name. A `live` object
    changes as it is used, and so does all that it holds.
    """

    label: Any
    parts: Iterable[Part] = ()
    methods: Iterable[Part] = ()
    live: bool = False


def fixed(*values: Any) -> list[Part]:
    """Parts that are told apart by position."""
    return [(0, None, value) for value in values]


def held(holder: Any, values: Mapping[Any, Any]) -> list[Part]:
    """Parts that are attributes or items of `holder`."""
    return [(id(holder), key, value) for key, value in list(values.items())]
