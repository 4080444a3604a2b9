"""Carry an error out of a child process with its type, its words and the errors behind it.

`Retry(on=)` judges the type, and the fate of an effect depends on every error in the chain.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import cloudpickle

Packed = list[tuple[Any, dict[str, Any]]]
"""Each error with its links to others, which pickle leaves out. The first was raised."""

_LINKS = ("__cause__", "__context__", "__suppress_context__")


class _Call(NamedTuple):
    """Unpickles as the result of a call, given as `__reduce__` gives it."""

    reduced: Any

    def __reduce__(self) -> Any:
        return self.reduced


def pack_error(error: BaseException) -> Packed:
    """A part that cannot be pickled, such as a socket or a lock, becomes its `repr`."""
    errors: list[BaseException] = []
    copies: dict[int, tuple[Any, Any]] = {}  # Each keeps its original, so that no id is used again.

    def copy(part: Any) -> Any:
        if id(part) not in copies:
            copies[id(part)] = part, None  # What a part that holds itself gets.
            copies[id(part)] = part, first_copy(part)
        return copies[id(part)][1]

    def first_copy(part: Any) -> Any:
        if isinstance(part, BaseException):
            errors.append(part)
            return _portable(part, copy)
        if type(part) in (list, tuple):
            return type(part)(map(copy, part))
        if type(part) is dict:
            return {copy(key): copy(value) for key, value in part.items()}
        with suppress(Exception):
            cloudpickle.loads(cloudpickle.dumps(part))
            return part
        return repr(part)

    copy(error)
    # The list grows as the links are followed.
    return [(copy(each), {name: copy(getattr(each, name)) for name in _LINKS}) for each in errors]


def unpack_error(packed: Packed) -> BaseException:
    """The error that was packed, once it has been unpickled."""
    raised, *_ = (_with_state(error, links) for error, links in packed)
    return raised


def _portable(error: BaseException, copy: Callable[[Any], Any]) -> _Call:
    """Pickle calls `__init__` with the `args`, which many errors do not take, so try other ways."""
    words, cls = str(error), type(error)
    args = error.args
    if isinstance(error, BaseExceptionGroup):
        args = error.message, error.exceptions
    names = ("errno", "strerror") if isinstance(error, OSError) and error.errno else ()
    state = {name: getattr(error, name) for name in names} | vars(error)

    def rebuilt(cls: type) -> Any:
        return _without_init, (cls, args, state)

    def reworded(base: type) -> Any:
        """Its words need a part that stays behind, so a subclass of the same name repeats them."""
        return rebuilt(type(cls.__name__, (base,), {"__str__": lambda _: words}))

    ways: list[Any] = [(cls.__reduce__, error, cls), (rebuilt, cls, cls)]
    for way, start, wanted in [*ways, *((reworded, base, base) for base in cls.__mro__)]:
        with suppress(Exception):
            call = _Call(copy(way(start)))
            found = cloudpickle.loads(cloudpickle.dumps(call))
            if isinstance(found, wanted) and str(found) == words:
                return call
    return _Call((RuntimeError, (f"{cls.__name__}: {words}",)))


def _without_init(cls: Any, args: tuple[Any, ...], state: dict[str, Any]) -> BaseException:
    builtin = next(base for base in cls.__mro__ if base.__module__ == "builtins")
    return _with_state(builtin.__new__(cls, *args), {"args": args, **state})


def _with_state(error: BaseException, state: dict[str, Any]) -> BaseException:
    for name, value in state.items():
        object.__setattr__(error, name, value)
    return error
