"""The common form in which code and values are described for hashing."""

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

ATOMS = frozenset({type(None), type(...), bool, int, float, complex, str, bytes})

# The id of the object that holds a value (0 if nothing can reassign it), its key there, the value.
Part = tuple[int, Any, Any]


class Node(NamedTuple):
    """One object: a label of plain data, and the objects that it leads to.

    `methods` are parts too, but they run only if other code calls them by name. A `live` object
    changes as it is used, and so does all that it holds. `dump` is the marshalled content of a
    flat list that has text, of which the label has only the hash. `caches` are the keys of its
    live parts.
    """

    label: Any
    parts: Iterable[Part] = ()
    methods: Iterable[Part] = ()
    live: bool = False
    dump: bytes = b""
    caches: Container[Any] = ()


def fixed(*values: Any) -> list[Part]:
    """Parts that are told apart by position."""
    return [(0, None, value) for value in values]


def held(holder: Any, values: Mapping[Any, Any]) -> list[Part]:
    """Parts that are attributes or items of `holder`."""
    identity = id(holder)
    return [(identity, key, value) for key, value in list(values.items())]


def texts_in(data: Iterable[Any]) -> Iterator[str]:
    """The strings in plain data, at any depth."""
    for each in data:
        if type(each) is str:
            yield each
        elif type(each) in (list, tuple, frozenset):
            yield from texts_in(each)
